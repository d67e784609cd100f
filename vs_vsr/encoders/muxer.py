"""Join the segments and the source's other tracks into one file, without encoding video."""

import heapq
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av

from vs_vsr.media.timeline import FINE_TIME_BASE
from vs_vsr.utils.interrupts import kill_on_interrupt

from .record_tag import append_record_box, set_record_tag
from .segments import CorruptSegmentError, Segment
from .side_data import create_hdr_boxes, open_video_template
from .spec import OutputSpec
from .tracks import TrackMuxer
from .video_tags import tag_stream


def _get_reorder_delay(segments: list[Segment]) -> int:
    """The most frames by which any packet's decoding follows its position in display order."""
    delay = 0
    for segment in segments:
        if not (index := segment.read_index()):
            raise CorruptSegmentError(segment)
        delay = max(delay, *(n - offset for n, offset in enumerate(index.frame_offsets)))
    return delay


def _iter_video_packets(spec: OutputSpec, segments: list[Segment], stream: Any) -> Iterator[Any]:
    timeline = spec.timeline
    time_base = FINE_TIME_BASE if spec.lead_in else timeline.time_base
    start, ratio = round(spec.lead_in / time_base), timeline.time_base / time_base
    timestamps = [start + round(timestamp * ratio) for timestamp in timeline.timestamps]
    frame_duration = round(1 / (timeline.rate * time_base))
    packets = (pair for segment in segments for pair in segment.iter_packets())
    for position, (frame_index, packet) in enumerate(packets, -_get_reorder_delay(segments)):
        offset = frame_index - spec.frame_range.start
        packet.stream, packet.time_base = stream, time_base
        packet.pts = timestamps[offset]
        packet.duration = timestamps[offset + 1] - timestamps[offset]
        packet.dts = timestamps[position] if position >= 0 else start + position * frame_duration
        yield packet


def mux_output(
    spec: OutputSpec, segments: list[Segment], header_path: Path, path: Path
) -> Counter[str]:
    """Write to `path`, with the video stream's headers taken from the segment at `header_path`.

    Returns the number of streams of each type that received a packet.
    """
    container, encoder = spec.container, spec.encoder
    assert container
    tracks = TrackMuxer(
        spec.source, spec.mappings, spec.time_range, spec.copy_metadata, spec.default_tags
    )
    options = tracks.get_container_options(container)
    with ExitStack() as stack:
        output = stack.enter_context(av.open(path, "w", container, container_options=options))
        hdr_boxes = create_hdr_boxes(encoder.template_frame, spec.source.ambient_environment)
        template = stack.enter_context(open_video_template(header_path, hdr_boxes))
        video = output.add_stream_from_template(template, opaque=True)
        video.time_base = spec.timeline.time_base
        if encoder.preset.codec_tag and container in ("mp4", "mov"):
            video.codec_context.codec_tag = encoder.preset.codec_tag
        video.codec_context.framerate = encoder.rate
        tag_stream(video, encoder.template_frame)
        video.set_display_matrix(spec.display_matrix)
        iterators = [
            _iter_video_packets(spec, segments, video),
            *stack.enter_context(tracks.add_streams(output, spec.frame_range.start, encoder.rate)),
        ]
        if spec.record:
            set_record_tag(output, spec.record)
        output.start_encoding()
        stream_types = {}
        for packet in heapq.merge(*iterators, key=lambda p: (p.dts or 0) * float(p.time_base)):
            stream_types[packet.stream_index] = packet.stream.type
            output.mux(packet)
        with kill_on_interrupt():  # This moves all of an MP4, and PyAV holds the GIL.
            output.close()
    tracks.finalize(path)
    if spec.record:
        append_record_box(path, container, spec.record)
    return Counter(stream_types.values())
