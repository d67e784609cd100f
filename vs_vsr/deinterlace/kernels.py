"""The per-pixel loops of the field metrics. Each writes a result for every block, row by row.

A block is 16 frame lines by 8 columns, which is 8 lines of a field or 4 rows of a reduced field.
The loops accumulate whole rows before they sum across columns, so that they vectorize.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vs_vsr.utils.jit import compile_function

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]

BLOCK_ROWS, BLOCK_COLUMNS = 4, 8
COMB_THRESHOLD = 10  # the 8-bit levels by which adjacent lines must alternate


def _compile(parameters: str) -> Callable[[Callable[..., None]], Any]:
    return partial(compile_function, signature=f"void({parameters})")


@_compile("u1[:, ::1], u1[:, :, ::1], f4[:, :, ::1]")
def split_fields(luma: Pixels, lines: Pixels, fields: Floats) -> None:
    """Write both fields to `lines` at half width, and to `fields` at half width and height."""
    sums = np.empty((len(luma), lines.shape[2]), np.int16)
    for y in range(len(luma)):
        source, line, line_sums = luma[y], lines[y % 2, y // 2], sums[y]
        for x in range(len(line)):
            line[x] = source[2 * x]
            line_sums[x] = source[2 * x] + source[2 * x + 1]
    for parity in range(2):
        for row in range(fields.shape[1]):
            # A triangle filter, mirrored for the bottom field so that both have the same centre.
            y, step = (4 * row + 7, -2) if parity else (4 * row, 2)
            a, b, c, d = sums[y], sums[y + step], sums[y + 2 * step], sums[y + 3 * step]
            result = fields[parity, row]
            for x in range(len(result)):
                result[x] = np.float32(
                    np.int32(a[x] + 5 * b[x] + 7 * c[x] + 3 * d[x])
                ) / np.float32(32)


@_compile("f4[::1], i8, f4[::1], i8")
def _flush_sums(sums: Floats, row_count: int, means: Floats, block_row: int) -> None:
    """Write the means of one row of blocks from their column `sums`, and clear those."""
    block_count = len(sums) // BLOCK_COLUMNS
    scale = np.float32(1 / (row_count * BLOCK_COLUMNS))
    for block in range(block_count):
        total = np.float32(0)
        for x in range(BLOCK_COLUMNS):
            total += sums[np.uint64(block * BLOCK_COLUMNS + x)]
        means[block_row * block_count + block] = total * scale
    for x in range(len(sums)):
        sums[x] = 0


@_compile("f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1]")
def average_products(a: Floats, b: Floats, means: Floats) -> None:
    """For each pair of reduced fields in `a` and `b`, the block means of their product."""
    sums = np.zeros(a.shape[2], np.float32)
    for image in range(len(a)):
        for row in range(a.shape[1]):
            a_row, b_row = a[image, row], b[image, row]
            for x in range(len(sums)):
                sums[x] += a_row[x] * b_row[x]
            if row % BLOCK_ROWS == BLOCK_ROWS - 1:
                _flush_sums(sums, BLOCK_ROWS, means[image], row // BLOCK_ROWS)


@_compile("u1[:, ::1], u1[:, ::1], i8, f4[:, ::1]")
def average_shift_errors(a: Pixels, b: Pixels, first_shift: int, means: Floats) -> None:
    """The block means of (a[y] - b[y + shift])², for consecutive shifts from `first_shift`."""
    sums, line_count = np.zeros(a.shape[1], np.float32), 2 * BLOCK_ROWS
    for index in range(len(means)):
        for y in range(1, len(a) - 1):
            a_line, b_line = a[y], b[min(max(y + first_shift + index, 0), len(b) - 1)]
            for x in range(len(sums)):
                difference = np.float32(a_line[x]) - np.float32(b_line[x])
                sums[x] += difference * difference
            if y % line_count == 0:
                _flush_sums(sums, line_count, means[index], y // line_count - 1)


@_compile("u1[:, ::1], u1[:, ::1], f4[::1]")
def average_comb_mask(top: Pixels, bottom: Pixels, means: Floats) -> None:
    """The share of each block in which six consecutive lines alternate in brightness."""
    sums = np.zeros(top.shape[1], np.float32)
    for row in range(len(top) // 2 - 1):
        top_0, top_1, top_2 = top[2 * row], top[2 * row + 1], top[2 * row + 2]
        bottom_0, bottom_1, bottom_2 = bottom[2 * row], bottom[2 * row + 1], bottom[2 * row + 2]
        for x in range(len(sums)):
            steps = (
                np.int16(top_0[x] - bottom_0[x]),
                np.int16(top_1[x] - bottom_0[x]),
                np.int16(top_1[x] - bottom_1[x]),
                np.int16(top_2[x] - bottom_1[x]),
                np.int16(top_2[x] - bottom_2[x]),
            )
            sums[x] += np.float32((min(steps) > COMB_THRESHOLD) | (max(steps) < -COMB_THRESHOLD))
        if row % BLOCK_ROWS == BLOCK_ROWS - 1:
            _flush_sums(sums, BLOCK_ROWS, means, row // BLOCK_ROWS)
