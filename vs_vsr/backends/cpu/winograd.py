"""3×3 convolution by Winograd's F(4×4, 3×3): 36 products for 16 pixels, where the sum takes 144.

See Lavin and Gray, Fast Algorithms for Convolutional Neural Networks (2016). A thread takes a few
tiles at a time through all three stages, so that nothing between the stages leaves its cache.
"""

from math import prod, sqrt
from typing import Any

import torch
from torch import Tensor

from .jit import Kernel, get_table_image, kernel_function
from .lanes import LANES, load, prefetch, store
from .memory import Image, get_address, make_image_table
from .product import ROWS, multiply_panels, pack_panels, store_output
from .sampling import load_channels

# With the points 0, ±A and ±B, fp32 errors are several times lower than with the usual 0, ±1, ±2.
A, B = sqrt(0.5), sqrt(2)
TILES_PER_TASK = 4 * ROWS


def transform_weights(weight: Tensor) -> Tensor:
    points = (0, A, -A, B, -B)
    rows = [[p**k / prod(p - q for q in points if q != p) for k in range(3)] for p in points]
    g = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return pack_panels(torch.einsum("ay,bx,oiyx->abio", g, g, weight.double()))


@kernel_function
def _transform_input(d: Any, destination: int, step: int) -> None:
    even_a, odd_a = d[4] - 2 * d[2], d[3] - 2 * d[1]
    even_b, odd_b = d[4] - 0.5 * d[2], d[3] - 0.5 * d[1]
    store(destination, d[0] - 2.5 * d[2] + d[4], LANES)
    store(destination + step, even_a + A * odd_a, LANES)
    store(destination + 2 * step, even_a - A * odd_a, LANES)
    store(destination + 3 * step, even_b + B * odd_b, LANES)
    store(destination + 4 * step, even_b - B * odd_b, LANES)
    store(destination + 5 * step, d[1] - 2.5 * d[3] + d[5], LANES)


@kernel_function
def _transform_output(m: Any) -> Any:
    sum_a, difference_a, sum_b, difference_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + sum_a + sum_b,
        A * difference_a + B * difference_b,
        0.5 * sum_a + 2 * sum_b,
        m[5] + 0.5 * A * difference_a + 2 * B * difference_b,
    )


@kernel_function
def _load_six(address: int, step: int) -> Any:
    return (
        load(address, LANES, LANES),
        load(address + step, LANES, LANES),
        load(address + 2 * step, LANES, LANES),
        load(address + 3 * step, LANES, LANES),
        load(address + 4 * step, LANES, LANES),
        load(address + 5 * step, LANES, LANES),
    )


@kernel_function
def _transform_tile(
    part: Image, channel: int, top: int, left: int, temporary: int, destination: int, step: int
) -> None:
    """Transform 16 channels of the 6×6 pixels from (top, left), with zeros outside the image."""
    count, row_stride = part.channels - channel, part.width * part.pitch
    corner = part.address + top * row_stride + left * part.pitch + channel
    inside = top >= 0 and left >= 0 and top + 6 <= part.height and left + 6 <= part.width
    # Lanes past `count` may hold the next pixel's channels. They land where nothing reads them.
    is_direct = (
        inside
        and not part.half
        and (count >= LANES or (top + 6 < part.height and row_stride >= LANES))
    )
    for y in range(6):
        address, pitch = corner + y * row_stride, part.pitch
        if not is_direct:
            for x in range(6):
                is_inside = 0 <= top + y < part.height and 0 <= left + x < part.width
                value = load_channels(part, address + x * pitch, count if is_inside else 0)
                store(temporary + (36 + x) * LANES, value, LANES)
            address, pitch = temporary + 36 * LANES, LANES
        _transform_input(_load_six(address, pitch), temporary + y * LANES, 6 * LANES)
    for x in range(6):
        _transform_input(
            _load_six(temporary + 6 * x * LANES, LANES), destination + x * step, 6 * step
        )


@Kernel
def _convolve_tiles(
    task_index: int,
    scratch: int,
    parts: int,
    weights: int,
    depth: int,
    bias: int,
    slopes: int,
    skip: Image,
    out: Image,
    step: int,
) -> None:
    tile_columns, panels = (out.width + 3) // 4, (out.channels + LANES - 1) // LANES
    first = task_index * TILES_PER_TASK
    tiles = min(TILES_PER_TASK, tile_columns * ((out.height + 3) // 4) - first)
    pitch = (depth + LANES - 1) // LANES * LANES
    # The 36 products each write over the inputs of the one before.
    temporary, sums = scratch, scratch + 48 * LANES
    inputs = sums + step
    for tile in range(tiles):
        top, left = divmod(first + tile, tile_columns)
        top, left = 4 * top - 1, 4 * left - 1
        channel_offset = index = 0
        while channel_offset < depth:
            part = get_table_image(parts, index)
            for channel in range(0, part.channels, LANES):
                prefetch_address = (
                    part.address + (top * part.width + left + 10) * part.pitch + channel
                )
                for y in range(6):
                    for x in range(4):
                        prefetch(prefetch_address + (y * part.width + x) * part.pitch)
                _transform_tile(
                    part,
                    channel,
                    top,
                    left,
                    temporary,
                    inputs + tile * pitch + channel_offset + channel,
                    step,
                )
            channel_offset, index = channel_offset + part.channels, index + 1
    for i in range(36):
        right = weights + i * panels * depth * LANES
        multiply_panels(inputs + i * step, tiles, pitch, right, depth, panels, sums + i * step)
    for tile in range(tiles):
        top, left = divmod(first + tile, tile_columns)
        for channel in range(0, out.channels, LANES):
            address = sums + tile * panels * LANES + channel
            bias_vector = load(bias + channel, LANES, LANES)
            slope_vector = load(slopes + channel, LANES, LANES)
            for x in range(6):
                column = _transform_output(_load_six(address + x * step, 6 * step))
                for y in range(4):
                    store(temporary + (6 * y + x) * LANES, column[y], LANES)
            for y in range(min(4, out.height - 4 * top)):
                row = _transform_output(_load_six(temporary + 6 * y * LANES, LANES))
                pixel = (4 * top + y) * out.width + 4 * left
                for x in range(4):
                    prefetch(out.address + (pixel + x + 8) * out.pitch + channel)
                    if 4 * left + x < out.width:
                        store_output(
                            row[x], bias_vector, slope_vector, skip, out, pixel + x, channel
                        )


def convolve(
    parts: list[Tensor], weights: Tensor, bias: Tensor, slopes: Tensor, skip: Image, out: Image
) -> None:
    """`weights` are from `transform_weights`. `skip` may be `out`; no part may."""
    *_, panels, depth, _ = weights.shape
    tiles = -(-out.height // 4) * -(-out.width // 4)
    step = (TILES_PER_TASK * max(panels, -(-depth // LANES)) + 1) * LANES
    table = make_image_table(parts)
    arguments = (
        get_address(table),
        get_address(weights),
        depth,
        get_address(bias),
        get_address(slopes),
    )
    task_count = -(-tiles // TILES_PER_TASK)
    _convolve_tiles(task_count, *arguments, skip, out, step, scratch=37 * step + 48 * LANES)
