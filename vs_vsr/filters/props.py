"""The output's frame props."""

from fractions import Fraction

import vapoursynth as vs

from vs_vsr.clip_tools.alpha import extract_alpha, resize_alpha
from vs_vsr.clip_tools.colour import Colour
from vs_vsr.clip_tools.geometry import get_pixel_aspect
from vs_vsr.clip_tools.layout import Region


def output_props(
    source: vs.VideoNode,
    format: vs.VideoFormat,
    width: int,
    height: int,
    first_frame: vs.VideoFrame | None = None,
    region: Region | None = None,
) -> vs.VideoNode:
    """A blank clip with each source frame's props, made true of the output. It runs no network."""
    first_frame = first_frame or source.get_frame(0)
    region = region or Region(0, 0, source.width, source.height)
    output_colour = Colour.from_frame(first_frame).for_output(first_frame, format, (width, height))
    blank = source.std.BlankClip(width, height, format=format.id, keep=True)
    output = blank.std.CopyFrameProps(source)
    # So that `vs-vsr upscale` does not enlarge a script's output again.
    output = output.std.SetFrameProps(VsrUpscaled=1)
    if output_colour.family != vs.YUV:
        output = output.std.RemoveFrameProps("_ChromaLocation")
    converts = format != source.format
    if tags := {
        k: v
        for k, v in output_colour.get_tags().items()
        if converts or first_frame.props.get(k) != v
    }:
        output = output.std.SetFrameProps(**tags)

    if isinstance(first_frame.props.get("_Alpha"), vs.VideoFrame):
        alpha = resize_alpha(extract_alpha(source), (width, height), format, region)
        output = output.std.ClipToProp(alpha, "_Alpha")

    stretch = Fraction(region.width) * height / (Fraction(region.height) * width)
    if region.width % 1 or region.height % 1:  # Such a size is itself rounded.
        stretch = stretch.limit_denominator(1000) or Fraction(1, 1000)

    def keep_display_aspect(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, aspect = f.copy(), get_pixel_aspect(f) * stretch
        frame.props.update(_SARNum=aspect.numerator, _SARDen=aspect.denominator)
        return frame

    return output if stretch == 1 else output.std.ModifyFrame(output, keep_display_aspect)
