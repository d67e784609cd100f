"""Choose the size of the upscaled image, and of the output frame that holds it."""

from dataclasses import dataclass
from fractions import Fraction

import vapoursynth as vs

from vs_vsr.clip_tools.geometry import compute_output_size, get_size_multiples
from vs_vsr.clip_tools.shaping import Size, fit_size, round_to_multiple
from vs_vsr.utils.errors import VsrError

from .job import Fit


@dataclass(frozen=True)
class Framing:
    image_size: Size  # of the network's output
    frame_size: Size  # after padding or cropping
    pixel_aspect: Fraction


def compute_framing(
    source_size: Size,
    source_aspect: Fraction,
    requested_size: tuple[int | None, int | None],
    scale: float,
    fit: Fit,
    format: vs.VideoFormat,
) -> Framing:
    """`scale` applies if `requested_size` has neither side, and keeps the pixel aspect."""
    multiples = get_size_multiples(format)
    for side, multiple in zip(requested_size, multiples, strict=True):
        if side and side % multiple:
            raise VsrError(
                f"--size must be in multiples of {multiple} for {format.name}, not {side}"
            )
    display_aspect = source_size[0] * source_aspect / source_size[1]
    if fit == Fit.ANAMORPHIC or not any(requested_size):
        size = compute_output_size(source_size, requested_size, scale, format)
        return Framing(size, size, display_aspect * size[1] / size[0])
    width, height = requested_size
    even_multiples = max(2, multiples[0]), max(2, multiples[1])
    frame_size = (
        width or round_to_multiple((height or 0) * display_aspect, even_multiples[0]),
        height or round_to_multiple((width or 0) / display_aspect, even_multiples[1]),
    )
    if fit == Fit.STRETCH or not all(requested_size):
        return Framing(frame_size, frame_size, Fraction(1))
    image_size = fit_size(display_aspect, frame_size, even_multiples, cover=fit == Fit.CROP)
    return Framing(image_size, frame_size, Fraction(1))
