"""Rotation, padding, cropping and colour conversion, for both inputs and outputs."""

from fractions import Fraction
from typing import Any

import vapoursynth as vs

from .colour import BT709, UNSPECIFIED

Size = tuple[int, int]
# The H.273 transfer functions of SDR television. Displays treat all of them as BT.709.
TELEVISION_TRANSFERS = {1, 4, 5, 6, 7, 14, 15}


def swaps_dimensions(display_matrix: tuple[int, ...] | None) -> bool:
    return display_matrix is not None and abs(display_matrix[1]) > abs(display_matrix[0])


def apply_rotation(clip: vs.VideoNode, display_matrix: tuple[int, ...] | None) -> vs.VideoNode:
    """Rotate and flip the pixels, as a player would."""
    if display_matrix is None:
        return clip
    horizontal, vertical = display_matrix[0], display_matrix[4]
    if swaps_dimensions(display_matrix):
        clip, horizontal, vertical = clip.std.Transpose(), display_matrix[3], display_matrix[1]
    clip = clip.std.FlipHorizontal() if horizontal < 0 else clip
    return clip.std.FlipVertical() if vertical < 0 else clip


def round_to_multiple(length: Fraction, multiple: int) -> int:
    return multiple * max(1, round(length / multiple))


def fit_size(ratio: Fraction, bounds: Size, multiples: Size, cover: bool = False) -> Size:
    """The largest size of aspect `ratio` within `bounds`, or with `cover` the smallest over it."""
    width, height = bounds[1] * ratio, bounds[0] / ratio
    # A difference of less than one multiple is a rounding error, and needs no padding or crop.
    if min(abs(width - bounds[0]) / multiples[0], abs(height - bounds[1]) / multiples[1]) < 1:
        return bounds
    if (width < bounds[0]) != cover:
        return round_to_multiple(width, multiples[0]), bounds[1]
    return bounds[0], round_to_multiple(height, multiples[1])


def pad_or_crop(clip: vs.VideoNode, width: int, height: int, is_full_range: bool) -> vs.VideoNode:
    """Centre `clip` in `width` × `height`, by cropping it or by padding it with black."""
    if (clip.width, clip.height) == (width, height):
        return clip
    format, horizontal, vertical = clip.format, width - clip.width, height - clip.height
    left = abs(horizontal) // 2 & -(1 << format.subsampling_w)
    top = abs(vertical) // 2 & -(2 << format.subsampling_h)
    if horizontal < 0 or vertical < 0:
        return clip.std.CropAbs(width, height, left, top)
    unit = 1 << format.bits_per_sample - 8 if format.sample_type == vs.INTEGER else 0
    black = [0 if is_full_range else 16 * unit] * format.num_planes
    if format.color_family == vs.YUV:
        black[1:] = 128 * unit, 128 * unit
    return clip.std.AddBorders(left, horizontal - left, top, vertical - top, black)


def set_pixel_aspect(clip: vs.VideoNode, aspect: Fraction) -> vs.VideoNode:
    return clip.std.SetFrameProps(_SARNum=aspect.numerator, _SARDen=aspect.denominator)


def convert_colour(
    clip: vs.VideoNode,
    source_tags: dict[str, int],
    target_tags: dict[str, int],
    format: vs.VideoFormat,
    size: Size,
) -> vs.VideoNode:
    """Convert between colour tags. Primaries that either side leaves unspecified are kept."""
    conversion: dict[str, Any] = {}
    primaries = [tags["_Primaries"] for tags in (source_tags, target_tags)]
    transfers = [
        BT709 if tags["_Transfer"] in TELEVISION_TRANSFERS | {UNSPECIFIED} else tags["_Transfer"]
        for tags in (source_tags, target_tags)
    ]
    if UNSPECIFIED not in primaries and (
        primaries[0] != primaries[1] or transfers[0] != transfers[1]
    ):
        conversion = {"primaries_in": primaries[0], "primaries": primaries[1]}
        conversion |= {"transfer_in": transfers[0], "transfer": transfers[1]}
    untagged = clip.std.SetFrameProps(**source_tags).std.RemoveFrameProps(
        ["_Primaries", "_Transfer"]
    )
    return untagged.resize.Bicubic(
        *size,
        format.id,
        matrix=target_tags["_Matrix"],
        range_s="full" if target_tags["_Range"] else "limited",
        chromaloc=target_tags["_ChromaLocation"],
        **conversion,
    ).std.SetFrameProps(**target_tags)
