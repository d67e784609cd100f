"""Weave HEVC field pictures into frames. FFmpeg outputs each field as a frame of half height."""

from dataclasses import replace
from functools import cache

import numpy as np
import vapoursynth as vs

from .frame_format import FrameFormat, split_runs
from .video_stream import VideoStream


def _find_frame_starts(stream: VideoStream) -> list[int]:
    """The first picture of each frame, followed by the picture count."""
    is_field, is_top, is_key = (
        stream.rows[name].tolist() for name in ("is_interlaced", "is_top_first", "is_key")
    )
    starts, count, is_top_first = [0], len(is_field), None
    while (n := starts[-1]) < count:
        if is_key[n] or is_top_first is None:
            is_top_first = is_top[n]
        # A field whose partner is lost stays single, so that the field order does not flip.
        has_partner = (
            is_field[n : n + 2] == [True, True]
            and is_top[n : n + 2] == [is_top_first, not is_top_first]
            and stream.formats[n] == stream.formats[n + 1]
        )
        starts.append(n + 1 + has_partner)
    return starts


@cache
def _double_height(format: FrameFormat) -> FrameFormat:
    return replace(format, height=2 * format.height)


def get_field_picture_order(woven: VideoStream) -> str | None:
    """The field order, if every frame was woven."""
    if not woven.rows["is_interlaced"].all():
        return None
    return "tff" if woven.rows["is_top_first"].mean() >= 0.5 else "bff"


def weave_field_pictures(stream: VideoStream) -> VideoStream:
    """The HEVC decoder marks a picture as interlaced only if it is a single field."""
    if not stream.rows["is_interlaced"].any():
        return stream
    starts = _find_frame_starts(stream)
    rows = stream.rows[starts[:-1]]
    rows["duration"] = np.add.reduceat(stream.rows["duration"], starts[:-1])
    formats = [
        _double_height(stream.formats[n]) if is_field else stream.formats[n]
        for n, is_field in zip(starts, rows["is_interlaced"], strict=False)
    ]

    def weave_run(run: range) -> vs.VideoNode:
        first, stop = starts[run.start], starts[run.stop]
        pictures = stream.get_run(range(first, stop), stream.formats[first])
        if not rows["is_interlaced"][run.start]:
            return pictures
        fields = pictures.std.RemoveFrameProps(["_Field", "_FieldBased"])

        def weave_frame(n: int) -> vs.VideoNode:
            pair = fields[starts[run[n]] - first] + fields[starts[run[n] + 1] - 1 - first]
            return pair.std.DoubleWeave(tff=bool(rows["is_top_first"][run[n]]))[0]

        blank = fields.std.BlankClip(height=2 * fields.height, length=len(run))
        return blank.std.FrameEval(weave_frame, clip_src=fields)

    def get_run(run: range, format: FrameFormat) -> vs.VideoNode:
        """Progressive frames and woven ones may have the same format."""
        parts = split_runs(rows["is_interlaced"][run.start : run.stop].tolist())
        return vs.core.std.Splice([weave_run(run[part.start : part.stop]) for part, _ in parts])

    return VideoStream(rows, formats, get_run)
