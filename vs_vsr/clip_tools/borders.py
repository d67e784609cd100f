"""Detect and crop black borders."""

from typing import NamedTuple

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressFactory, null_progress

from .alpha import extract_alpha
from .colour import BT709, Colour

MAX_BORDER_LEVEL = 10  # 8-bit levels above black. A tape's borders are noisy and slightly raised.
# A line with this fraction of bright pixels has content, such as a subtitle or a logo.
MIN_BRIGHT_LEVEL, MIN_BRIGHT_FRACTION = 60, 0.02


class Borders(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


NO_BORDERS = Borders(0, 0, 0, 0)


def _count_black_lines(lines: NDArray[np.uint8]) -> int:
    """The number of leading rows of `lines` that have no content."""
    bright_fractions = (lines > MIN_BRIGHT_LEVEL).mean(1)
    has_content = (lines.mean(1) > MAX_BORDER_LEVEL) | (bright_fractions > MIN_BRIGHT_FRACTION)
    return int(has_content.argmax()) if has_content.any() else len(lines)


def find_borders(clip: vs.VideoNode, progress: ProgressFactory = null_progress) -> Borders:
    """The rows and columns at the edges that are black in every frame."""
    colour = Colour.from_frame(clip.get_frame(0))
    grey = clip.std.SetFrameProps(**colour.get_tags()).resize.Point(
        format=vs.GRAY8, matrix=colour.matrix or BT709, range_s="full"
    )
    widths = [clip.width, clip.height] * 2
    with progress(len(clip), 0) as advance:
        for frame in grey.frames():
            luma = np.asarray(frame[0])
            sides = luma.T, luma, luma.T[::-1], luma[::-1]
            widths = [_count_black_lines(side[:n]) for side, n in zip(sides, widths, strict=True)]
            advance(1)
            if not any(widths):
                break
    # Rounded up, because the line next to a border is half dark, and chroma is subsampled.
    left, top, right, bottom = ((width + 1) // 2 * 2 for width in widths)
    is_dark = 4 * (left + right) > 3 * clip.width or 4 * (top + bottom) > 3 * clip.height
    return NO_BORDERS if is_dark else Borders(left, top, right, bottom)


def crop_borders(clip: vs.VideoNode, borders: Borders) -> vs.VideoNode:
    """Crop a progressive clip and its alpha. Odd borders upsample the chroma."""
    left, top, right, bottom = borders
    if not any(borders):
        return clip
    if left + right >= clip.width or top + bottom >= clip.height:
        raise VsrError(f"--crop leaves nothing of {clip.width}×{clip.height}; give smaller borders")
    format, cropped = clip.format, clip
    if (left | right) % (1 << format.subsampling_w) or (top | bottom) % (1 << format.subsampling_h):
        cropped = clip.resize.Bicubic(format=format.replace(subsampling_w=0, subsampling_h=0).id)
    cropped = cropped.std.Crop(left, right, top, bottom)
    if "_Alpha" not in clip.get_frame(0).props:
        return cropped
    return cropped.std.ClipToProp(extract_alpha(clip).std.Crop(left, right, top, bottom), "_Alpha")
