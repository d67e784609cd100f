"""Convolutions that gather each pixel's taps into a row, and multiply: any size, or deformable."""

from math import isqrt

import numpy as np
from torch import Tensor

from vs_vsr.architectures.deform import TAPS

from .jit import Kernel, get_table_image, kernel_function
from .lanes import LANES, load, prefetch, read, store
from .memory import NULL_IMAGE, Image, get_address, make_image_table
from .product import ROWS, multiply_panels, pack_panels, store_output
from .sampling import load_channels

PIXELS_PER_TASK = 8 * ROWS
TAP_COUNT = len(TAPS)
HALF_LANES = LANES // 2


def transform_weights(weight: Tensor) -> Tensor:
    return pack_panels(weight.permute(2, 3, 1, 0).flatten(0, 2))


@kernel_function
def _gather_window(parts: int, depth: int, size: int, y: int, x: int, destination: int) -> None:
    for row in range(y - size // 2, y + size // 2 + 1):
        for column in range(x - size // 2, x + size // 2 + 1):
            stop, index = destination + depth // (size * size), 0
            while destination < stop:
                part = get_table_image(parts, index)
                is_inside = 0 <= row < part.height and 0 <= column < part.width
                address = part.address + (row * part.width + column) * part.pitch
                for channel in range(0, part.channels, LANES):
                    prefetch(address + 16 * part.pitch + channel)
                    count = part.channels - channel if is_inside else 0
                    store(
                        destination + channel, load_channels(part, address + channel, count), LANES
                    )
                destination, index = destination + part.channels, index + 1


@kernel_function
def _gather_deformed(
    values: Image, offsets: Image, cut: int, y: int, x: int, destination: int
) -> None:
    """As `DeformConv.deform`."""
    groups = offsets.channels // (2 * TAP_COUNT)
    group_channels, row_stride = values.channels // groups, values.width * values.pitch
    shifts = offsets.address + (y * offsets.width + x) * offsets.pitch
    for tap in range(TAP_COUNT):
        for group in range(groups):
            shift = shifts + 2 * (group * TAP_COUNT + tap)
            prefetch(shift + 4 * offsets.pitch)
            v, u = (
                read(shift) + np.float32(y + tap // 3 - 1),
                read(shift + 1) + np.float32(x + tap % 3 - 1),
            )
            if 0 <= v < np.float32(values.height - 1) and 0 <= u < np.float32(values.width - 1):
                top, left = int(v), int(u)
                bottom_weight, right_weight = v - np.float32(top), u - np.float32(left)
                top_weight, left_weight, row_step, column_step = (
                    np.float32(1) - bottom_weight,
                    np.float32(1) - right_weight,
                    row_stride,
                    values.pitch,
                )
            else:
                top, row_step, top_weight, bottom_weight = _get_edge_taps(v, values.height, cut)
                left, column_step, left_weight, right_weight = _get_edge_taps(u, values.width, cut)
                row_step, column_step = row_step * row_stride, column_step * values.pitch
            address = (
                values.address + top * row_stride + left * values.pitch + group * group_channels
            )
            for channel in range(0, group_channels, HALF_LANES):
                a, count = address + channel, group_channels - channel
                upper = left_weight * load(a, HALF_LANES, count) + right_weight * load(
                    a + column_step, HALF_LANES, count
                )
                a += row_step
                lower = left_weight * load(a, HALF_LANES, count) + right_weight * load(
                    a + column_step, HALF_LANES, count
                )
                store(destination + channel, top_weight * upper + bottom_weight * lower, HALF_LANES)
            destination += group_channels


@kernel_function
def _get_edge_taps(position: float, size: int, cut: int) -> tuple[int, int, np.float32, np.float32]:
    """The first of two pixels to read, the step to the second, and their weights."""
    zero, one = np.float32(0), np.float32(1)
    if not -1 < position < size or (cut and position < 0):
        return 0, 0, zero, zero
    if position < 0:
        return 0, 0, one + position, zero
    first = int(position)
    fraction = position - np.float32(first)
    if first == size - 1:
        return first, 0, one if cut else one - fraction, zero
    return first, 1, one - fraction, fraction


@Kernel
def _convolve_pixels(
    task_index: int,
    scratch: int,
    parts: int,
    weights: int,
    depth: int,
    bias: int,
    slopes: int,
    skip: Image,
    out: Image,
    size: int,
    offsets: Image,
    cut: int,
) -> None:
    first, panels = task_index * PIXELS_PER_TASK, (out.channels + LANES - 1) // LANES
    pixels, pitch = min(PIXELS_PER_TASK, out.height * out.width - first), depth + LANES
    for i in range(pixels):
        y, x = divmod(first + i, out.width)
        if offsets.address:
            _gather_deformed(get_table_image(parts, 0), offsets, cut, y, x, scratch + i * pitch)
        else:
            _gather_window(parts, depth, size, y, x, scratch + i * pitch)
    sums = scratch + PIXELS_PER_TASK * pitch
    multiply_panels(scratch, pixels, pitch, weights, depth, panels, sums)
    for i in range(pixels):
        for channel in range(0, out.channels, LANES):
            total = load(sums + i * panels * LANES + channel, LANES, LANES)
            bias_vector = load(bias + channel, LANES, LANES)
            slope_vector = load(slopes + channel, LANES, LANES)
            store_output(total, bias_vector, slope_vector, skip, out, first + i, channel)


def convolve(
    parts: list[Tensor],
    weights: Tensor,
    bias: Tensor,
    slopes: Tensor,
    skip: Image,
    out: Image,
    offsets: Image = NULL_IMAGE,
    cut: bool = False,
) -> None:
    """`weights` are from `transform_weights`. With `offsets`, there is one part."""
    panels, depth, _ = weights.shape
    size = isqrt(depth // sum(part.shape[1] for part in parts))
    table = make_image_table(parts)
    arguments = (
        get_address(table),
        get_address(weights),
        depth,
        get_address(bias),
        get_address(slopes),
    )
    count, scratch = (
        -(-out.height * out.width // PIXELS_PER_TASK),
        PIXELS_PER_TASK * (depth + (panels + 1) * LANES),
    )
    _convolve_pixels(count, *arguments, skip, out, size, offsets, cut, scratch=scratch)
