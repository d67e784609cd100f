"""Wrap PyAV frames as a VapourSynth clip."""

from collections.abc import Callable
from typing import Any

import vapoursynth as vs
from av.video.reformatter import ColorRange

from vs_vsr.media.pixel_formats import get_av_planes, get_ffmpeg_planes, get_pixel_format

from .frame_format import FrameFormat


def create_clip(
    read_frame: Callable[[int], Any], frames: range, frame_format: FrameFormat
) -> vs.VideoNode:
    """`read_frame` returns the PyAV frame for an index in `frames`."""
    size = frame_format.width, frame_format.height
    blank = vs.core.std.BlankClip(None, *size, frame_format.format_id, len(frames))
    format, create_frame = blank.format, vs.core.create_video_frame
    pixel_format = get_pixel_format(format, frame_format.has_alpha)
    grey = format.replace(color_family=vs.GRAY, subsampling_w=0, subsampling_h=0)
    colour_range = ColorRange.JPEG if frame_format.is_full_range else ColorRange.MPEG

    def convert_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        decoded, frame = read_frame(frames[n]), create_frame(format, *size)
        # With the same range on both sides, swscale repacks the values without changing them.
        planar = decoded.reformat(
            *size,
            pixel_format,
            interpolation="BICUBIC",
            src_color_range=colour_range,
            dst_color_range=colour_range,
        )
        alpha = create_frame(grey, *size) if frame_format.has_alpha else None
        for target, source in zip(
            get_ffmpeg_planes(frame, alpha), get_av_planes(planar), strict=True
        ):
            target[:] = source
        if alpha:
            frame.props["_Alpha"] = alpha
        return frame

    return blank.std.ModifyFrame(blank, convert_frame)
