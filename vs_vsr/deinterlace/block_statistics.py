"""Read a clip's luma, and reduce each frame to a few statistics for each block."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

from . import kernels
from .kernels import BLOCK_COLUMNS, BLOCK_ROWS, Floats, Pixels

MAX_WIDTH = 176
SLIDE_SHIFTS = -2, -1, 1, 2  # in columns of a reduced field
MAX_SCROLL = 3  # in field lines per frame


class BlockStatistics(NamedTuple):
    """Block means, on the last axis. The axis before it is the weave, unless noted."""

    gap_energy: Floats  # of the gap: the bottom minus the top field
    motion_energy: Floats  # of the motion: the temporal derivative of the two fields' sum
    covariance: Floats  # of gap and motion
    comb_share: Floats
    change: Floats  # the squared change since the previous frame, of the top and the bottom field
    next_change: Floats  # the same for the next frame
    scroll_error: Floats  # against the previous top field, shifted by each of ±MAX_SCROLL lines
    line_error: Floats  # between bottom lines and the top lines that are -3, -1, 1 and 3 away
    slide_error: Floats  # the least gap energy of OWN with its top field shifted horizontally
    flags: Any  # the _FieldBased and RepeatField props


class _Frame(NamedTuple):
    lines: Pixels  # both fields at reduced width
    fields: Floats  # both fields at reduced width and height
    flags: tuple[Any, bool]


def _iter_frames(clip: vs.VideoNode) -> Iterator[_Frame]:
    """Yield the frames of `clip`, and then the last one again."""
    luma = clip.std.ShufflePlanes(int(clip.format.color_family == vs.RGB), vs.GRAY)
    width = max(min(clip.width // 2, MAX_WIDTH) // BLOCK_COLUMNS, 1) * BLOCK_COLUMNS
    # Tapes have caption data in their first lines, and head switching noise in their last.
    margin = clip.height // 200 * 4
    row_count = max((clip.height - 2 * margin - 4) // 4 // BLOCK_ROWS, 1) * BLOCK_ROWS
    height = 4 * row_count + 4
    # With _FieldBased set, the resizer would process each field separately.
    luma = luma.std.RemoveFrameProps().resize.Point(
        2 * width, height, vs.GRAY8, src_top=margin, src_height=height
    )
    for frame in luma.std.CopyFrameProps(clip).frames(close=True):
        lines = np.empty((2, height // 2, width), np.uint8)
        fields = np.empty((2, row_count, width), np.float32)
        kernels.split_fields(np.array(frame[0]), lines, fields)
        flags = frame.props.get("_FieldBased", 0), bool(frame.props.get("RepeatField"))
        yield _Frame(lines, fields, flags)
    yield _Frame(lines, fields, flags)


def _get_weaves(current: NDArray[Any], previous: NDArray[Any]) -> list[tuple[Any, Any]]:
    """The top and the bottom field of the weaves OWN, TOP and BOTTOM."""
    return [(current[0], current[1]), (current[0], previous[1]), (previous[0], current[1])]


def iter_block_statistics(clip: vs.VideoNode) -> Iterator[BlockStatistics]:
    frames = _iter_frames(clip)
    previous = next(frames)
    _, row_count, width = previous.fields.shape
    block_count = row_count // BLOCK_ROWS * (width // BLOCK_COLUMNS)

    def allocate_means(count: int) -> Floats:
        return np.empty((count, block_count), np.float32)

    def average_products(a: Floats, b: Floats) -> Floats:
        kernels.average_products(a, b, means := allocate_means(len(a)))
        return means

    def average_shift_errors(a: Pixels, b: Pixels, first_shift: int, count: int) -> Floats:
        kernels.average_shift_errors(a, b, first_shift, means := allocate_means(count))
        return means

    gap, motion = np.empty((2, 3, row_count, width), np.float32)
    previous_trend, change = np.zeros_like(previous.fields), np.zeros((2, block_count), np.float32)
    for current, following in pairwise(chain([previous], frames)):
        step, trend = following.fields - current.fields, following.fields - previous.fields
        trend *= 0.5
        next_change, comb_share = average_products(step, step), allocate_means(3)
        for weave, (top, bottom) in enumerate(_get_weaves(current.fields, previous.fields)):
            np.subtract(bottom, top, out=gap[weave])
        for weave, (top, bottom) in enumerate(_get_weaves(trend, previous_trend)):
            np.add(bottom, top, out=motion[weave])
        for weave, (top, bottom) in enumerate(_get_weaves(current.lines, previous.lines)):
            kernels.average_comb_mask(top, bottom, comb_share[weave])
        top, bottom = current.fields
        slid_gaps = np.array([bottom - np.roll(top, shift) for shift in SLIDE_SHIFTS])
        top, bottom = current.lines
        yield BlockStatistics(
            average_products(gap, gap),
            average_products(motion, motion),
            average_products(gap, motion),
            comb_share,
            change,
            next_change,
            average_shift_errors(top, previous.lines[0], -MAX_SCROLL, 2 * MAX_SCROLL + 1),
            average_shift_errors(bottom, top, -1, 4),
            average_products(slid_gaps, slid_gaps).min(0),
            current.flags,
        )
        previous, previous_trend, change = current, trend, next_change
