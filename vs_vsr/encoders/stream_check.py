"""Compare an output's streams with the source's, from a fresh pass over the packets of both.

Nothing here comes from the stream index or the repaired timestamps that the render relied on.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from vs_vsr.decoders.packets import get_codec_name, is_cover_art, iter_packets, open_media

from .spec import OutputSpec

ABSOLUTE_TOLERANCE = 0.6  # seconds
RELATIVE_TOLERANCE = 0.02
MAX_INTERLEAVE_SECONDS = 30
PGS_CODEC, PGS_END_SEGMENT = "hdmv_pgs_subtitle", b"\x80\0\0"
MAX_TIMESTAMP_STEP = 1.0  # seconds between packets; more is a discontinuity


@dataclass
class StreamTotals:
    packet_count: int = 0
    content_seconds: float = 0  # the sum of the packets' durations
    start: float = math.inf
    end: float = -math.inf

    def add_packet(self, time: float | None, duration: float) -> None:
        self.packet_count += 1
        self.content_seconds += duration
        if time is not None:
            self.start, self.end = min(self.start, time), max(self.end, time + duration)

    @property
    def span_seconds(self) -> float:
        return max(0, self.end - self.start)

    @property
    def min_seconds(self) -> float:
        """Overlapping packets inflate the content, and gaps inflate the span."""
        return min(self.content_seconds, self.span_seconds)

    @property
    def max_seconds(self) -> float:
        return max(self.content_seconds, self.span_seconds)


@dataclass(frozen=True)
class PacketTotals:
    streams: dict[int, StreamTotals]  # Streams without packets are absent.
    is_continuous: bool  # If so, the file's timestamps are those that the render used.

    def get_stream(self, index: int) -> StreamTotals:
        return self.streams.get(index, StreamTotals())


def _allows_discontinuities(container: InputContainer) -> bool:
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def _is_partial_subtitle(packet: Any) -> bool:
    """A Blu-ray has a packet for each PGS segment, and Matroska one for each display set."""
    is_pgs = packet.stream.type == "subtitle" and get_codec_name(packet.stream) == PGS_CODEC
    return is_pgs and not bytes(packet).endswith(PGS_END_SEGMENT)


def sum_packets(
    container: InputContainer, start: float = -math.inf, end: float = math.inf
) -> PacketTotals:
    """Total the packets that begin from `start` to `end` seconds."""
    streams, last_times = defaultdict[int, StreamTotals](StreamTotals), dict[int, float]()
    is_continuous = True
    may_jump = _allows_discontinuities(container)
    for packet in iter_packets(container):
        if packet.is_discard or is_cover_art(packet.stream) or _is_partial_subtitle(packet):
            continue
        index, time_base = packet.stream_index, float(packet.time_base)
        timestamp = packet.dts if packet.pts is None else packet.pts
        time = None if timestamp is None else timestamp * time_base
        if time is None:
            is_continuous &= packet.stream.type != "video"
        elif packet.stream.type in ("video", "audio"):
            step, last_times[index] = time - last_times.get(index, time), time
            is_continuous &= (
                -MAX_TIMESTAMP_STEP < step < (MAX_TIMESTAMP_STEP if may_jump else math.inf)
            )
        if time is None or start <= time < end:
            streams[index].add_packet(time, (packet.duration or 0) * time_base)
        elif packet.stream.type == "video" and time > end + MAX_INTERLEAVE_SECONDS:
            break
    return PacketTotals(dict(streams), is_continuous)


def _get_tolerance(seconds: float) -> float:
    return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * seconds


def _count_decodable_frames(spec: OutputSpec) -> int:
    count = 0
    with spec.source.open_container() as container:
        streams: Any = [container.streams[index] for index in spec.source.video_indexes]
        for packet in iter_packets(container, *streams):
            with suppress(av.FFmpegError):
                count += len(packet.decode())
    return count


def _iter_video_mismatches(spec: OutputSpec, source: PacketTotals, actual: float) -> Iterator[str]:
    """`actual` is the duration of the output's video, which is to hold all of the source's."""
    parts = [source.get_stream(index) for index in spec.source.video_indexes]
    expected = sum(part.min_seconds for part in parts)
    # MP4 stores durations in decoding order, so that of the last frame may not read back.
    tolerance = _get_tolerance(expected) + np.diff(spec.timeline.to_seconds()[-2:])[0]
    if actual < expected - tolerance:  # Packets before a keyframe, or damaged, give no frame.
        expected *= min(1, _count_decodable_frames(spec) / sum(p.packet_count for p in parts))
    longest = sum(part.max_seconds for part in parts)
    is_too_long = (
        source.is_continuous and len(parts) == 1 and expected and actual > longest + tolerance
    )
    if actual < expected - tolerance or is_too_long:
        yield f"its video lasts {actual:.2f} s, and the source's {expected:.2f} s"


def _iter_track_mismatches(
    spec: OutputSpec, type: str, source: PacketTotals, outputs: Iterable[StreamTotals]
) -> Iterator[str]:
    remaining = iter(outputs)  # They are in order, but a track that is empty here may be absent.
    for mapping in spec.mappings:
        if mapping.type != type or not mapping.track:
            continue
        parts = [source.get_stream(index) for index in mapping.track.stream_indexes]
        packet_count = sum(p.packet_count for p in parts)
        seconds = sum(p.min_seconds for p in parts)
        min_seconds = seconds - _get_tolerance(seconds) if type == "audio" else 0
        if type == "subtitle":  # A conversion merges cues, and drops those that last no time.
            min_count = min(1, math.ceil(seconds)) if mapping.encoder else packet_count - 1
        else:  # If packets state no duration, only their count can be compared.
            min_count = 0 if seconds or mapping.encoder else int(0.9 * packet_count) - 2
        if (min_seconds > 0 or min_count > 0) and not any(
            output.packet_count >= min_count
            and (output.content_seconds or output.span_seconds) >= min_seconds
            for output in remaining
        ):
            yield (
                f"it lacks some or all of {mapping.label}, which has {packet_count} packets "
                f"and {seconds:.2f} s in the source"
            )


def sum_source_packets(spec: OutputSpec) -> PacketTotals:
    time_range = spec.time_range
    with spec.source.open_container() as container:
        seek_time = time_range.start - MAX_INTERLEAVE_SECONDS
        # Otherwise only a pass from the start shows whether the timestamps are continuous.
        is_regular = not (_allows_discontinuities(container) or spec.source.warnings)
        if is_regular and spec.frame_range.start and seek_time > 0:
            with suppress(av.FFmpegError):
                container.seek(round(seek_time * av.time_base))
        totals = sum_packets(container, time_range.start, time_range.end or math.inf)
    if totals.is_continuous or spec.is_trimmed:
        return totals
    with spec.source.open_container() as container:  # Timestamps may restart below the first.
        return sum_packets(container)


def iter_stream_mismatches(spec: OutputSpec, source: PacketTotals, path: Path) -> Iterator[str]:
    if spec.is_trimmed and not source.is_continuous:
        return  # The source's own timestamps do not say which packets are in the range.
    with open_media(path) as container:
        totals = sum_packets(container)
        outputs = {
            type: [totals.get_stream(s.index) for s in container.streams if s.type == type]
            for type in ("video", "audio", "subtitle")
        }
    if not spec.is_trimmed:
        yield from _iter_video_mismatches(spec, source, outputs["video"][0].max_seconds)
    for type in ("audio", "subtitle"):
        yield from _iter_track_mismatches(spec, type, source, outputs[type])
