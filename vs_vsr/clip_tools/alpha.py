"""Extract and resize the alpha plane, which VapourSynth keeps in the frame prop `_Alpha`."""

import vapoursynth as vs

from .colour import select_dither_type
from .layout import Region


def extract_alpha(clip: vs.VideoNode) -> vs.VideoNode:
    return clip.std.PropToClip("_Alpha").std.SetFrameProps(_Range=1)


def resize_alpha(
    alpha: vs.VideoNode,
    size: tuple[int, int],
    format: vs.VideoFormat,
    region: Region | None = None,
) -> vs.VideoNode:
    """Resize `region` of `alpha` (all of it by default) to accompany a clip in `format`."""
    grey = format.replace(color_family=vs.GRAY, subsampling_w=0, subsampling_h=0)
    crop = {f"src_{name}": value for name, value in region._asdict().items()} if region else {}
    dither_type = select_dither_type(alpha.format, grey)
    return alpha.resize.Bicubic(*size, grey.id, range_s="full", dither_type=dither_type, **crop)
