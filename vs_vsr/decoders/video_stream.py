"""A video stream's decoded frames, and the joining of streams that replace one another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

from vs_vsr.clip_tools.colour import UNSPECIFIED

from .bestsource import get_hdr_props, preserves_format
from .frame_format import FrameFormat, split_runs
from .frame_index import FrameIndex
from .frames import create_clip
from .icc import select_profile
from .packet_index import PacketIndex
from .reader import FrameReader


@dataclass(frozen=True)
class VideoStream:
    rows: NDArray[Any]  # FRAME_DTYPE, but `packet` counts the packets of all streams
    formats: list[FrameFormat]  # of each frame
    get_run: Callable[[range, FrameFormat], vs.VideoNode]  # consecutive frames of one format


def _set_field_props(clip: vs.VideoNode, rows: NDArray[Any]) -> vs.VideoNode:
    def set_props(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, row = f.copy(), rows[n]
        order = vs.FIELD_TOP if row["is_top_first"] else vs.FIELD_BOTTOM
        frame.props["_FieldBased"] = order if row["is_interlaced"] else vs.FIELD_PROGRESSIVE
        frame.props["RepeatField"] = int(row["repeated_fields"] == 1)
        return frame

    return clip.std.ModifyFrame(clip, set_props)


def open_stream(
    path: Path,
    packets: PacketIndex,
    frames: FrameIndex,
    stream_index: int,
    indexed_clip: vs.VideoNode | None,
    error_tolerant: bool,
) -> VideoStream:
    """Frames come from BestSource's `indexed_clip` if that has all of them intact."""
    metadata, rows = frames.metadata, frames.rows.copy()
    rows["packet"] = np.flatnonzero(packets.rows["stream"] == stream_index)[rows["packet"]]
    profile = select_profile(bytes.fromhex(metadata.icc_profile_hex))
    formats = [
        replace(format, icc_profile=profile) if format.primaries == UNSPECIFIED else format
        for format in metadata.formats
    ]
    is_intact = indexed_clip is not None and len(indexed_clip) == len(rows)
    is_intact &= not (error_tolerant or metadata.error_count)
    reader, hdr_props = None, {}
    if not (is_intact and all(preserves_format(indexed_clip, format) for format in formats)):
        reader = FrameReader(path, packets, frames, stream_index)
        hdr_props = {} if indexed_clip is None else get_hdr_props(indexed_clip)

    def get_run(run: range, format: FrameFormat) -> vs.VideoNode:
        if reader:
            clip = create_clip(reader.read_frame, run, format).std.SetFrameProps(**hdr_props)
        else:
            assert indexed_clip is not None
            clip = indexed_clip[run.start : run.stop]
        # BestSource clears the field flags of every frame in a file that has any soft pulldown.
        if reader or rows["repeated_fields"].any():
            clip = _set_field_props(clip, rows[run.start : run.stop])
        if clip.width and clip.format:
            return clip
        tagged = clip.std.SetFrameProps(**format.tags)
        return tagged.resize.Point(format.width, format.height, format.format_id)

    return VideoStream(rows, [formats[n] for n in rows["format"]], get_run)


def attach_alpha(video: VideoStream, alpha: VideoStream) -> VideoStream:
    """Use the luma of `alpha`, which has one format, as the alpha plane of `video`."""
    if len(alpha.rows) != len(video.rows):
        return video

    def get_run(run: range, format: FrameFormat) -> vs.VideoNode:
        luma = alpha.get_run(run, alpha.formats[0]).std.ShufflePlanes(0, vs.GRAY)
        return video.get_run(run, replace(format, has_alpha=False)).std.ClipToProp(luma, "_Alpha")

    return VideoStream(video.rows, [replace(f, has_alpha=True) for f in video.formats], get_run)


def join_streams(streams: Sequence[VideoStream], packets: PacketIndex) -> VideoStream:
    """Interleave the frames of streams that replace one another, in file order."""
    if len(streams) == 1:
        return streams[0]
    # The demuxer holds back a stream's last packets until it resumes or the file ends, so only
    # their byte positions give their true order.
    positions = packets.rows["position"]
    keys = np.concatenate([np.maximum.accumulate(positions[s.rows["packet"]]) for s in streams])
    order = np.argsort(keys, kind="stable")
    rows = np.concatenate([stream.rows for stream in streams])[order]
    rows["packet"] = np.minimum.accumulate(rows["packet"][::-1])[::-1]
    sources = [(k, n) for k, stream in enumerate(streams) for n in range(len(stream.rows))]
    sources = [sources[n] for n in order]

    def get_run(run: range, format: FrameFormat) -> vs.VideoNode:
        clips, selected = [], sources[run.start : run.stop]
        for part, k in split_runs([k for k, _ in selected]):
            first = selected[part.start][1]
            clips.append(streams[k].get_run(range(first, first + len(part)), format))
        return vs.core.std.Splice(clips)

    return VideoStream(rows, [streams[k].formats[n] for k, n in sources], get_run)
