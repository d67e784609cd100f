"""Run the network on only the pixels and the frames that a region of the output needs."""

import math
from typing import NamedTuple

import vapoursynth as vs

from vs_vsr.clip_tools.colour import Colour
from vs_vsr.filters.frames import FULL_FRAME_PROP
from vs_vsr.render.graph import NetworkInput
from vs_vsr.render.job import FilterSpec
from vs_vsr.render.source import pad_to_length
from vs_vsr.utils.errors import VsrError

from .requests import RegionQuery


class Context(NamedTuple):
    """What the network gets beyond the region."""

    frame_count: int | None  # on each side; None runs the render's own blocks
    margin: int  # source pixels
    alignment: int  # of the crop, so that the motion pyramid's cells are the render's


CONTEXTS = {"draft": Context(2, 16, 4), "warm": Context(12, 32, 16), "final": Context(None, 48, 64)}


def _pad_interval(start: float, length: float, limit: int, context: Context) -> tuple[int, int]:
    """The offset and the length of the crop along one axis."""
    first = math.floor((start - context.margin) / context.alignment) * context.alignment
    stop = math.ceil((start + length + context.margin) / 4) * 4
    return max(first, 0), min(stop, limit) - max(first, 0)


def upscale_region(source: NetworkInput, filter: FilterSpec, region: RegionQuery) -> vs.VideoNode:
    """A clip as long as the source, in which the frames of `region` are valid."""
    clip, context = source.clip, CONTEXTS[region.quality]
    image_width, image_height = source.framing.image_size
    if region.left + region.width > image_width or region.top + region.height > image_height:
        raise VsrError(f"the region exceeds the {image_width}×{image_height} output")
    src_left, src_width = (n * clip.width / image_width for n in (region.left, region.width))
    src_top, src_height = (n * clip.height / image_height for n in (region.top, region.height))
    left, width = _pad_interval(src_left, src_width, clip.width, context)
    top, height = _pad_interval(src_top, src_height, clip.height, context)
    window = range(len(clip))
    if (count := context.frame_count) is not None:
        window = window[max(0, region.first - count) : region.first + region.count + count]
    # The default matrix of an untagged clip depends on its size.
    tagged = clip.std.SetFrameProps(**Colour.from_frame(clip.get_frame(0)).get_tags())
    cropped = tagged.std.CropAbs(width, height, left, top).std.ClipToProp(tagged, FULL_FRAME_PROP)
    upscaled = filter.apply(
        cropped[window.start : window.stop],
        (region.width, region.height),
        format=source.format,
        src_left=src_left - left,
        src_top=src_top - top,
        src_width=src_width,
        src_height=src_height,
    )
    return pad_to_length(upscaled, window, len(clip))
