"""Repair the timestamps of a file's streams, so that they share one monotonic clock.

This is arithmetic on arrays of seconds, in which NaN is a missing timestamp.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]

MAX_TIMESTAMP_GAP = 10.0  # In MPEG streams a longer gap is a discontinuity, as it is to FFmpeg.
MAX_INTERLEAVE = 5.0  # the distance in the file between simultaneous video and audio packets
MIN_OUTLIER_DISTANCE = 1.0  # from both neighbouring timestamps
MAX_AUDIO_OVERLAP = 0.1  # the audio that may be dropped at a discontinuity to keep the frame rate
SYNC_TOLERANCE = 0.02  # less than a packet of any common audio codec, and than a frame at 50 fps
MAX_REORDER_DISTANCE = 17  # frames


@dataclass(frozen=True)
class StreamTimestamps:
    timestamps: Seconds
    durations: Seconds
    packet_indexes: NDArray[np.intp]  # in file order, counting the packets of all streams


def _mask_outliers(timestamps: Seconds) -> Seconds:
    timestamps, known = timestamps.copy(), np.flatnonzero(~np.isnan(timestamps))
    steps = np.diff(timestamps[known])
    before, after = steps[:-1], steps[1:]
    is_spike = (before * after < 0) & (np.minimum(abs(before), abs(after)) > MIN_OUTLIER_DISTANCE)
    # A restart after a long still frame is also a spike, but its two steps do not cancel.
    timestamps[known[1:-1][is_spike & (abs(before + after) < MIN_OUTLIER_DISTANCE)]] = np.nan
    return timestamps


def _fill_missing_timestamps(timestamps: Seconds, durations: Seconds) -> Seconds:
    """Extrapolate from the previous timestamp, or interpolate if that would pass the next one."""
    elapsed = np.cumsum(durations) - durations
    known = np.flatnonzero(~np.isnan(timestamps))
    if not len(known):
        return elapsed
    previous = known[np.maximum(np.searchsorted(known, np.arange(len(timestamps)), "right") - 1, 0)]
    extrapolated = timestamps[previous] + elapsed - elapsed[previous]
    interpolated = np.interp(elapsed, elapsed[known], timestamps[known], right=np.inf)
    is_bounded = np.isnan(timestamps) & (interpolated > timestamps[previous])
    return np.where(is_bounded, np.minimum(extrapolated, interpolated), extrapolated)


def _find_restarts(timestamps: Seconds, frame_duration: float) -> list[int]:
    """The indexes at which the timestamps step back further than frame reordering explains."""
    known = np.flatnonzero(~np.isnan(timestamps))
    values, restarts = timestamps[known], []
    for i in np.flatnonzero(np.diff(values) < -2.5 * frame_duration) + 1:
        recent = values[max(0, i - MAX_REORDER_DISTANCE) : i]
        if values[i] < recent.min() or abs(recent - values[i]).min() < 0.75 * frame_duration:
            restarts.append(int(known[i]))
    return restarts


def estimate_frame_durations(
    timestamps: Seconds, repeated_fields: NDArray[np.int8], nominal_rate: float
) -> Seconds:
    """Each frame's duration if no frame were dropped."""
    weights, known = 1 + repeated_fields / 2, np.flatnonzero(~np.isnan(timestamps))
    steps = np.diff(np.sort(timestamps[known])) / np.diff((np.cumsum(weights) - weights)[known])
    measured = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1 / nominal_rate
    # The nominal rate is the more precise, provided that it is roughly right.
    return weights * (1 / nominal_rate if abs(measured * nominal_rate - 1) < 0.3 else measured)


def repair_frame_timestamps(timestamps: Seconds, durations: Seconds) -> tuple[Seconds, list[int]]:
    """Timestamps that increase except at restarts, and the indexes of those restarts."""
    timestamps = _mask_outliers(timestamps)
    restarts = _find_restarts(timestamps, float(durations.min()))
    for start, stop in pairwise([0, *restarts, len(timestamps)]):
        run = timestamps[start:stop]
        known = np.flatnonzero(~np.isnan(run))
        run[known] = np.sort(run[known])
        run[known[1:][np.diff(run[known]) == 0]] = np.nan
        run[:] = _fill_missing_timestamps(run, durations[start:stop])
    return timestamps, restarts


def remove_soft_pulldown(timestamps: Seconds, repeated_fields: NDArray[np.int8]) -> Seconds:
    """Space evenly the film frames that are flagged to last three and two fields in turn."""
    delayed = np.flatnonzero((repeated_fields[:-2] == 1) & (repeated_fields[1:-1] == 0)) + 1
    delayed = delayed[timestamps[delayed + 1] - timestamps[delayed - 1] < 0.11]
    timestamps = timestamps.copy()
    timestamps[delayed] = (timestamps[delayed - 1] + timestamps[delayed + 1]) / 2
    return timestamps


def repair_packet_timestamps(timestamps: Seconds, durations: Seconds) -> Seconds:
    """Replace outliers and NaNs in `timestamps`, extrapolating from `durations`."""
    return _fill_missing_timestamps(_mask_outliers(timestamps), durations)


def _get_gap(stream: StreamTimestamps, index: int | NDArray[np.intp]) -> Seconds:
    """The time from the end of packet `index - 1` to the start of packet `index`."""
    return stream.timestamps[index] - stream.timestamps[index - 1] - stream.durations[index - 1]


def _find_matching_jump(audio: StreamTimestamps, video: StreamTimestamps, frame: int) -> int | None:
    """The audio packet whose timestamp jumps as the video's does at `frame`."""
    radius = round(MAX_INTERLEAVE / video.durations[frame])
    first, last = max(frame - radius, 0), min(frame + radius, len(video.timestamps) - 1)
    low, high = np.searchsorted(audio.packet_indexes, np.sort(video.packet_indexes[[first, last]]))
    candidates = np.arange(max(low, 1), min(high + 1, len(audio.timestamps)))
    if not len(candidates):
        return None
    jump = float(_get_gap(video, frame))
    errors = abs(_get_gap(audio, candidates) - jump)
    if errors.min() > abs(jump) - SYNC_TOLERANCE:
        return None
    # Take the first match: earlier discontinuities are closed, and the next may be equally large.
    return int(candidates[errors <= errors.min() + min(abs(jump) / 4, MIN_OUTLIER_DISTANCE)][0])


def _has_audio_in_gap(audio: StreamTimestamps, video: StreamTimestamps, frame: int) -> bool:
    """Whether the audio continues through the gap before `frame`, as it does under a still."""
    bounds = video.packet_indexes[[max(0, frame - MAX_REORDER_DISTANCE), frame]]
    nearby = audio.timestamps[slice(*np.searchsorted(audio.packet_indexes, bounds))]
    start, end = video.timestamps[frame - 1], video.timestamps[frame]
    margin = (end - start) / 4
    return bool(((nearby > start + margin) & (nearby < end - margin)).any())


def _close_audio_jumps(audio: StreamTimestamps, video: StreamTimestamps, close_gaps: bool) -> None:
    """Where only the audio jumps, move the run that is far from the video next to its neighbour."""
    gaps = np.diff(audio.timestamps) - audio.durations[:-1]
    if not (close_gaps or (gaps < -MAX_INTERLEAVE).any()):
        return
    edges = [0, *(np.flatnonzero(abs(gaps) > MAX_INTERLEAVE) + 1).tolist(), len(audio.timestamps)]
    video_times = np.interp(
        audio.packet_indexes[edges[:-1]], np.sort(video.packet_indexes), video.timestamps
    )
    is_far = abs(audio.timestamps[edges[:-1]] - video_times) > MAX_TIMESTAMP_GAP
    anchor = int(is_far.argmin())
    for run in range(1, anchor + 1):
        audio.timestamps[: edges[run]] += gaps[edges[run] - 1]
    for run in range(anchor + 1, len(is_far)):
        start, stop = edges[run : run + 2]
        gap = _get_gap(audio, start)
        if is_far[run] or gap < -MAX_INTERLEAVE:
            audio.timestamps[start:stop] -= gap


def close_discontinuities(
    video: StreamTimestamps,
    restarts: list[int],
    audio_tracks: list[StreamTimestamps],
    subtitle_tracks: list[StreamTimestamps],
    close_gaps: bool,
) -> int:
    """Shift all tracks alike, in place, after each discontinuity, and return how many there were.

    With `close_gaps`, gaps over MAX_TIMESTAMP_GAP count as well as `restarts`. A shorter gap is a
    dropout, and stays in both the video and the audio.
    """
    is_gap = close_gaps & (np.diff(video.timestamps) > MAX_TIMESTAMP_GAP)
    gaps = [
        frame
        for frame in (np.flatnonzero(is_gap) + 1).tolist()
        if not any(_has_audio_in_gap(audio, video, frame) for audio in audio_tracks)
    ]
    for frame in sorted([*restarts, *gaps]):
        step = video.durations[frame - 1]
        shift = video.timestamps[frame - 1] + step - video.timestamps[frame]
        jumps = [_find_matching_jump(audio, video, frame) for audio in audio_tracks]
        overlaps = [
            -float(_get_gap(audio, jump)) - shift
            for audio, jump in zip(audio_tracks, jumps, strict=True)
            if jump is not None
        ]
        if (overlap := max(overlaps, default=0)) > MAX_AUDIO_OVERLAP:
            shift += step * np.ceil(overlap / step)
        jumps += [None] * len(subtitle_tracks)
        for track, jump in zip([*audio_tracks, *subtitle_tracks], jumps, strict=True):
            first = jump or np.searchsorted(track.packet_indexes, video.packet_indexes[frame])
            track.timestamps[first:] += shift
        video.timestamps[frame:] += shift
    for audio in audio_tracks:
        _close_audio_jumps(audio, video, close_gaps)
    return len(restarts) + len(gaps)


def make_continuous(timestamps: Seconds, durations: Seconds, is_exact: bool) -> Seconds | None:
    """The times of audio packets played back to back, or None if those drift from `timestamps`.

    Unless `is_exact`, the sum of `durations` is meaningless, and only a sudden jump is detected.
    """
    if not is_exact:
        errors = abs(np.diff(timestamps) - durations[:-1])[durations[:-1] > 0]
        return None if (errors > SYNC_TOLERANCE).any() else timestamps
    elapsed = np.cumsum(durations) - durations
    offsets = timestamps - elapsed
    if np.ptp(offsets) > SYNC_TOLERANCE and len(offsets) > 64:  # Ignore short-lived jitter.
        offsets = np.median(offsets[: len(offsets) // 8 * 8].reshape(-1, 8), 1)
    return None if np.ptp(offsets) > SYNC_TOLERANCE else elapsed + offsets[0]
