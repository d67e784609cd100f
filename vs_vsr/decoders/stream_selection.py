"""Choose the main video and group the streams into tracks, from the packets of the whole file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import av
import numpy as np

from .packet_index import PacketIndex
from .packets import get_codec_name

# The indexes of streams that replace one another when a programme changes its PIDs.
type StreamGroup = tuple[int, ...]

# A video below these fractions of the largest value is a preview or a thumbnail track.
MIN_PACKET_FRACTION, MIN_DURATION_FRACTION, MIN_AREA_FRACTION = 0.1, 0.5, 0.6


class StreamSelection(NamedTuple):
    video: StreamGroup
    audio: list[StreamGroup]
    subtitles: list[StreamGroup]
    other_program_indexes: set[int]


def _get_program_streams(packets: PacketIndex, group: StreamGroup) -> set[int]:
    return set[int]().union(*(p for p in packets.metadata.programs if p.intersection(group)))


def _group_streams(streams: list[Any], packets: PacketIndex) -> list[StreamGroup]:
    """Join streams of one type that the programme tables list in turn, but never together."""
    tables, by_index = packets.metadata.program_tables, {s.index: s for s in streams}
    listed = set[int]().union(*tables)

    def can_join(first: StreamGroup, second: StreamGroup) -> bool:
        a, b = by_index[first[-1]], by_index[second[0]]
        if a.type == "subtitle" and (a.language, get_codec_name(a)) != (
            b.language,
            get_codec_name(b),
        ):
            return False
        overlaps = any(t.intersection(first) and t.intersection(second) for t in tables)
        return listed.issuperset(first + second) and not overlaps

    def shares_program(first: StreamGroup, second: StreamGroup) -> bool:
        return second[0] in _get_program_streams(packets, first)

    def shares_language(first: StreamGroup, second: StreamGroup) -> bool:
        return bool(by_index[first[-1]].language == by_index[second[0]].language)

    groups: list[StreamGroup] = [(index,) for index in by_index]
    # The best matches are joined first.
    for rules in ([shares_program, shares_language], [shares_program], [shares_language], []):
        joined: list[StreamGroup] = []
        for group in groups:
            for n, earlier in enumerate(joined):
                if all(rule(earlier, group) for rule in (can_join, *rules)):
                    joined[n] += group
                    break
            else:
                joined.append(group)
        groups = joined
    return groups


def _select_video(container: Any, packets: PacketIndex, groups: list[StreamGroup]) -> StreamGroup:
    """Among the videos that are not previews, the first with the default flag, or the first."""
    times = {g: packets.rows["time"][np.isin(packets.rows["stream"], g)] for g in groups}

    def estimate_duration(group: StreamGroup) -> float:
        """From the median frame duration, because the timestamps may restart."""
        steps = np.diff(np.unique(times[group][~np.isnan(times[group])]))
        return float(np.median(steps)) * len(times[group]) if len(steps) else 0

    def get_area(group: StreamGroup) -> float:
        contexts = [container.streams[index].codec_context for index in group]
        return float(max(context.width * context.height for context in contexts))

    criteria: list[tuple[Callable[[StreamGroup], float], float]] = [
        (lambda group: get_area(group) > 0, 1),
        (lambda group: len(times[group]), MIN_PACKET_FRACTION),
        (estimate_duration, MIN_DURATION_FRACTION),
        (get_area, MIN_AREA_FRACTION),
        (lambda group: container.streams[group[0]].disposition & av.stream.Disposition.default, 1),
    ]
    for measure, min_fraction in criteria:
        threshold = min_fraction * max(map(measure, groups))
        groups = [group for group in groups if measure(group) >= threshold]
    return groups[0]


def select_streams(container: Any, packets: PacketIndex) -> StreamSelection | None:
    """None if no video stream has both packets and a decoder."""
    present = set(np.unique(packets.rows["stream"]).tolist())
    videos, audio, subtitles = (
        _group_streams([s for s in streams if s.index in present and s.codec_context], packets)
        for streams in (
            container.streams.video,
            container.streams.audio,
            container.streams.subtitles,
        )
    )
    if not videos:
        return None
    video = _select_video(container, packets, videos)
    own = _get_program_streams(packets, video)
    others = set[int]().union(*packets.metadata.programs) - own if own else set()
    audio, subtitles = ([g for g in gs if not others.issuperset(g)] for gs in (audio, subtitles))
    return StreamSelection(video, audio, subtitles, others.difference(*audio, *subtitles))
