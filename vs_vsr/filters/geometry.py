"""The output's format and size."""

import vapoursynth as vs

from vs_vsr.architectures import SCALE
from vs_vsr.clip_tools.geometry import MAX_SOURCE_PIXELS, compute_output_size
from vs_vsr.clip_tools.layout import Region
from vs_vsr.utils.errors import VsrError

from .settings import MAX_OUTPUT_DIMENSION, Settings


def resolve_output_format(clip: vs.VideoNode, settings: Settings) -> vs.VideoFormat:
    if settings.format is None:
        return clip.format
    try:
        if settings.format:
            return vs.core.std.BlankClip(format=settings.format).format
    except (vs.Error, OverflowError, ValueError):
        pass
    raise VsrError(f"format={settings.format} is not a video format; give one like vs.YUV420P10")


def resolve_source_region(clip: vs.VideoNode, settings: Settings) -> Region:
    """The part of the source that fills the output. As in the resizers, it may overhang."""
    width, height = settings.src_width or clip.width, settings.src_height or clip.height
    for edge, start, side, length, clip_length in (
        ("src_left", settings.src_left, "src_width", width, clip.width),
        ("src_top", settings.src_top, "src_height", height, clip.height),
    ):
        if not (-clip_length <= start < clip_length and 0 < start + length <= 2 * clip_length):
            raise VsrError(
                f"{edge}={start:g} with {side}={length:g} lies too far outside the clip; "
                f"give a part of its {clip_length} pixels"
            )
    return Region(settings.src_left, settings.src_top, width, height)


def resolve_output_size(
    region: Region, settings: Settings, format: vs.VideoFormat, model_scale: int
) -> tuple[int, int]:
    if settings.scale and (settings.width, settings.height) != (None, None):
        raise VsrError("give scale, or width and height, but not both")
    width, height = compute_output_size(
        (region.width, region.height),
        (settings.width, settings.height),
        settings.scale or model_scale,
        format,
    )
    if width * height > SCALE**2 * MAX_SOURCE_PIXELS or max(width, height) > MAX_OUTPUT_DIMENSION:
        raise VsrError(
            f"the output would be {width}×{height}, and the limit is the area of 16384×9216 with "
            f"no side over {MAX_OUTPUT_DIMENSION}; give a smaller scale, width or height"
        )
    return width, height
