"""Read a muxed file back, and compare it with its specification before it is renamed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from vs_vsr.decoders.packets import is_cover_art, iter_packets, open_media

from .spec import OutputSpec

AUDIO_TOLERANCE = 0.25  # seconds, in addition to one packet: encoders pad, and containers round
MAX_PACKET_SECONDS = 2  # for audio packets that state no duration


def _iter_audio_end_ranges(spec: OutputSpec) -> Iterator[tuple[float, float]]:
    """The earliest and the latest valid end of each track that has audio in the time range."""
    start, end = spec.time_range.start, spec.time_range.end or np.inf
    for track in (m.track for m in spec.mappings if m.track and m.type == "audio"):
        timestamps = track.timestamps[(track.timestamps >= start) & (track.timestamps < end)]
        if len(timestamps):
            tolerance = AUDIO_TOLERANCE + (track.durations.max() or MAX_PACKET_SECONDS)
            yield timestamps.max() - tolerance - start, min(track.end, end) + tolerance - start
    for node in spec.source.audio_nodes:
        if (duration := min(node.num_samples / node.sample_rate, end) - start) > 0:
            yield duration - AUDIO_TOLERANCE, duration + AUDIO_TOLERANCE


def _iter_mismatches(spec: OutputSpec, path: Path, muxed_counts: Counter[str]) -> Iterator[str]:
    with open_media(path) as container:
        video, frame_times, ends = container.streams.video[0], [], defaultdict[int, float](float)
        for packet in iter_packets(container):
            if packet.pts is not None and not is_cover_art(packet.stream):
                time_base, index = float(packet.time_base), packet.stream_index
                ends[index] = max(ends[index], (packet.pts + (packet.duration or 0)) * time_base)
                if index == video.index:
                    frame_times.append(packet.pts * time_base)
        stream_counts = Counter(container.streams[index].type for index in ends)
        audio_ends = [ends[s.index] for s in container.streams.audio if s.index in ends]
    if len(frame_times) != len(spec.frame_range):
        yield f"it has {len(frame_times)} frames, not {len(spec.frame_range)}"
    # Matroska shifts all tracks equally when one starts before zero.
    expected_times = spec.timeline.to_seconds()[:-1] - spec.time_range.start
    shift, frame_duration = min(frame_times) - expected_times[0], float(1 / spec.timeline.rate)
    max_error = np.abs(np.sort(frame_times) - shift - expected_times).max()
    if max_error > frame_duration / 2 + 0.002:
        yield f"a frame's timestamp is off by {max_error:.3f} s"
    if abs(shift) > AUDIO_TOLERANCE + frame_duration:
        yield f"its video starts {shift:.3f} s from the expected time"
    if stream_counts["subtitle"] < muxed_counts["subtitle"]:
        yield f"it has {stream_counts['subtitle']} subtitle tracks, not {muxed_counts['subtitle']}"
    # The tracks are in order, but one that is silent in this time range may be absent.
    remaining_ends = iter(audio_ends)
    for earliest, latest in _iter_audio_end_ranges(spec):
        if not any(earliest <= end <= latest for end in remaining_ends):
            yield f"it lacks an audio track that ends near {(earliest + latest) / 2:.1f} s"
    with av.open(path) as container:
        frame, expected = next(container.decode(video=0), None), spec.encoder.template_frame
    if not frame or (frame.width, frame.height) != (expected.width, expected.height):
        yield f"its first frame is not {expected.width}×{expected.height}"


def find_structure_mismatch(spec: OutputSpec, path: Path, muxed_counts: Counter[str]) -> str | None:
    """`muxed_counts` is the result of `mux_output`."""
    try:
        return next(_iter_mismatches(spec, path, muxed_counts), None)
    except (av.FFmpegError, IndexError):
        return "it cannot be read"
