"""Clip size limits, pixel aspect, and the rule that gives the output size."""

from fractions import Fraction

import vapoursynth as vs

from vs_vsr.utils.errors import VsrError

MAX_SOURCE_PIXELS = 4096 * 2304
MAX_SOURCE_DIMENSION = 8192


def check_clip(clip: object) -> None:
    if not isinstance(clip, vs.VideoNode):
        raise VsrError(f"clip must be a video clip, not {type(clip).__name__}")
    if not (clip.width and clip.format):
        raise VsrError("the clip's size or format varies; make both constant with core.resize")
    width, height = clip.width, clip.height
    if width * height > MAX_SOURCE_PIXELS or max(width, height) > MAX_SOURCE_DIMENSION:
        raise VsrError(
            f"the clip is {width}×{height}, and the limit is the area of 4096×2304 with "
            f"no side over {MAX_SOURCE_DIMENSION}; crop it or scale it down"
        )


def get_pixel_aspect(frame: vs.VideoFrame) -> Fraction:
    match frame.props.get("_SARNum"), frame.props.get("_SARDen"):
        case int(numerator), int(denominator) if numerator > 0 and denominator > 0:
            return Fraction(numerator, denominator)
    return Fraction(1)


def get_size_multiples(format: vs.VideoFormat) -> tuple[int, int]:
    """The numbers that chroma subsampling requires the width and the height to be multiples of."""
    return 1 << format.subsampling_w, 1 << format.subsampling_h


def compute_output_size(
    source_size: tuple[float, float],
    requested_size: tuple[int | None, int | None],
    scale: float,
    format: vs.VideoFormat,
) -> tuple[int, int]:
    """A side that is not requested follows the other's scale, or `scale` if neither is."""
    sides = list(zip(requested_size, source_size, get_size_multiples(format), strict=True))
    for name, (requested, source, multiple) in zip(("width", "height"), sides, strict=True):
        if requested and requested % multiple:
            raise VsrError(f"{name}={requested} must be a multiple of {multiple} for {format.name}")
        scale = requested / source if requested else scale
    width, height = (
        requested or multiple * max(1, int(min(source * scale, 1e9) / multiple + 0.5))
        for requested, source, multiple in sides
    )
    return width, height
