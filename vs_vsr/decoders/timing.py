"""Derive the video's timeline and the other tracks' timestamps from the indexes."""

import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vs_vsr.media.timeline import Timeline, format_duration
from vs_vsr.media.track import StreamSummary, Track

from .packet_index import PacketIndex
from .packets import allows_discontinuities, get_codec_name, to_fraction
from .stream_selection import StreamSelection
from .timestamps import (
    MAX_TIMESTAMP_GAP,
    Seconds,
    StreamTimestamps,
    close_discontinuities,
    estimate_frame_durations,
    make_continuous,
    remove_soft_pulldown,
    repair_frame_timestamps,
    repair_packet_timestamps,
)

MAX_DURATION_SHORTFALL = 0.5  # seconds by which an intact file may miss its declared duration
EMPTY_CUE_SIZE = 2  # bytes. QuickTime fills the gaps between cues with such packets.
FIXED_FRAME_SIZE_CODECS = ("aac", "ac3", "eac3", "mp2", "mp3")


class Timing(NamedTuple):
    timeline: Timeline
    tracks: dict[int, Track]
    discontinuity_count: int


def _get_exact_durations(stream: Any, packets: NDArray[Any]) -> Seconds | None:
    """The durations of audio packets, if the codec determines them. A container rounds them."""
    if stream.type != "audio":
        return None
    context, codec = stream.codec_context, get_codec_name(stream)
    if re.match(r"pcm_([suf]\d|alaw|mulaw)", codec) and context.bit_rate:
        return packets["size"] * 8 / context.bit_rate
    if context.sample_rate and codec in FIXED_FRAME_SIZE_CODECS:
        median = np.median(packets["duration"])
        # Their frame sizes are multiples of 32 samples.
        frame_size = context.frame_size or round(median * context.sample_rate / 32) * 32
        if frame_size and abs(median - frame_size / context.sample_rate) < 0.0011:
            return np.full(len(packets), frame_size / context.sample_rate)
    return None


def _repair_track(streams: list[Any], packets: PacketIndex) -> tuple[StreamTimestamps, bool]:
    """The timestamps of a track's streams, and whether the durations are exact."""
    indexes = np.flatnonzero(np.isin(packets.rows["stream"], [s.index for s in streams]))
    rows, is_exact = packets.rows[indexes], True
    durations = rows["duration"].copy()
    for stream in streams:
        is_own = rows["stream"] == stream.index
        if (exact := _get_exact_durations(stream, rows[is_own])) is not None:
            durations[is_own] = exact
        is_exact &= exact is not None
    timestamps = repair_packet_timestamps(rows["time"], durations)
    return StreamTimestamps(timestamps, durations, indexes), is_exact


def _create_audio_track(
    streams: list[Any], repaired: StreamTimestamps, is_exact: bool, packets: PacketIndex
) -> Track:
    inspected = [packets.metadata.audio[stream.index] for stream in streams]
    continuous = make_continuous(repaired.timestamps, repaired.durations, is_exact)
    start_time = (streams[0].start_time or 0) * to_fraction(streams[0].time_base)
    priming = start_time - packets.rows["time"][repaired.packet_indexes[0]]
    return Track(
        tuple(stream.index for stream in streams),
        repaired.timestamps if continuous is None else continuous,
        repaired.durations,
        repaired.timestamps[0] + (priming if priming > 0 else 0),
        is_continuous=continuous is not None,
        layouts=tuple(sorted({layout for each in inspected for layout in each.layouts})),
        is_damaged=not all(each.is_copyable for each in inspected),
        changes_codec=len(set(map(get_codec_name, streams))) > 1,
        is_decodable=any(each.is_decodable for each in inspected),
        undecodable_duration=sum(each.undecodable_duration for each in inspected),
    )


def _create_subtitle_track(
    streams: list[Any], repaired: StreamTimestamps, origin: float, packets: PacketIndex
) -> Track:
    # Earlier cues are hidden by an edit list, or have a wrong timestamp.
    is_broadcast = allows_discontinuities(streams[0].container)
    is_shown = repaired.timestamps >= (origin - MAX_TIMESTAMP_GAP if is_broadcast else 0)
    is_shown &= packets.rows["size"][repaired.packet_indexes] > EMPTY_CUE_SIZE
    return Track(
        tuple(stream.index for stream in streams),
        repaired.timestamps,
        repaired.durations,
        float(repaired.timestamps[is_shown].min(initial=np.inf)),
        charset=packets.metadata.charsets.get(streams[0].index),
    )


def compute_timing(
    stream: Any, frames: NDArray[Any], packets: PacketIndex, selection: StreamSelection
) -> Timing:
    """`stream` is the main video stream, and `frames` are the rows of a VideoStream."""
    container, repeated_fields = stream.container, frames["repeated_fields"]
    rate = to_fraction(stream.guessed_rate) or Fraction(25)
    durations = estimate_frame_durations(frames["time"], repeated_fields, float(rate))
    timestamps, restarts = repair_frame_timestamps(frames["time"], durations)
    groups = [[container.streams[i] for i in g] for g in (*selection.audio, *selection.subtitles)]
    repairs = [_repair_track(streams, packets) for streams in groups]
    discontinuity_count = close_discontinuities(
        StreamTimestamps(timestamps, durations, frames["packet"]),
        restarts,
        [repaired for repaired, _ in repairs[: len(selection.audio)]],
        [repaired for repaired, _ in repairs[len(selection.audio) :]],
        allows_discontinuities(container),
    )
    tracks = {
        streams[0].index: _create_audio_track(streams, repaired, is_exact, packets)
        if streams[0].type == "audio"
        else _create_subtitle_track(streams, repaired, timestamps[0], packets)
        for streams, (repaired, is_exact) in zip(groups, repairs, strict=True)
    }
    end = timestamps[-1] + (frames["duration"][-1] or durations[-1])
    timeline = Timeline.from_timestamps(
        np.append(remove_soft_pulldown(timestamps, repeated_fields), end),
        rate,
        float(to_fraction(stream.time_base)),
        has_jitter=(repeated_fields == 1).any() or container.format.name == "mpeg",
    )
    return Timing(timeline, tracks, discontinuity_count)


def summarize_stream(stream: Any, packets: PacketIndex) -> StreamSummary:
    rows = packets.rows[packets.rows["stream"] == stream.index]
    timed = rows[~np.isnan(rows["time"])]
    start = float(timed["time"].min()) if len(timed) else 0
    end = float((timed["time"] + timed["duration"]).max(initial=start))
    return StreamSummary(stream.type, get_codec_name(stream), len(rows), start, end - start)


def describe_damage(
    stream: Any, packets: PacketIndex, timing: Timing, error_count: int
) -> str | None:
    """A warning if the file is truncated or has frames with errors."""
    container, timeline = stream.container, timing.timeline
    declared = (container.duration or 0) / 1e6 * (container.duration_estimation_method == "stream")
    if container.format.name == "avi":  # FFmpeg scales its duration to the truncated size.
        declared = float(stream.frames * to_fraction(stream.time_base))
    end = max(
        float(timeline.get_time(len(timeline))),
        np.nanmax(packets.rows["time"] + packets.rows["duration"], initial=0),
        *(track.end for track in timing.tracks.values()),
    )
    faults, frame_duration = [], 1 / float(timeline.rate)
    if declared > end + max(MAX_DURATION_SHORTFALL, 2 * frame_duration):
        faults.append(f"it ends at {format_duration(end)} of a stated {format_duration(declared)}")
    if error_count:
        faults.append(f"{error_count} frames have errors")
    steps = np.diff(timeline.to_seconds())
    lost = (steps[steps > 1.5 * frame_duration] - frame_duration).sum()
    if lost and (error_count or packets.rows["is_corrupt"].any()):
        faults.append(f"the video freezes for {lost:.3g} s of missing frames")
    if not faults:
        return None
    readable = f"{len(timeline)} frames can be read"
    return f"Warning: the input is damaged: {', and '.join(faults)}. {readable}."
