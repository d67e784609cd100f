"""`architectures.stabilizer`'s work at the output's size, as one kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vs_vsr.architectures.stabilizer import Neighbour, WarpedMean

from .jit import Kernel, get_table_image, kernel_function
from .lanes import LANES, load, read, store, write
from .memory import Image, Pool, get_address, make_image_table
from .sampling import F, get_cubic_weights, get_window, split_position

TAP_COUNT = 4
# The four taps' weights as polynomials of the fraction, highest power first.
CUBIC = ((-0.75, 1.25, -1.25, 0.75), (1.5, -2.25, 1.5, -0.75), (-0.75, 0, 0.75, 0), (0, 1, 0, 0))


@kernel_function
def _locate_linear_taps(index: int, ratio: float, size: int) -> Any:
    position = max((index + 0.5) * ratio - 0.5, 0.0)
    first = int(position)
    return first, min(first + 1, size - 1), F(position - first)


@kernel_function
def _interpolate_vectors(first: int, second: int, fraction: Any) -> Any:
    start = load(first, LANES, LANES)
    return start + fraction * (load(second, LANES, LANES) - start)


@kernel_function
def _get_cubic_vector(fraction: Any, coefficients: int) -> Any:
    """`get_cubic_weights` as one vector."""
    total = load(coefficients, TAP_COUNT, TAP_COUNT)
    for index in range(1, 4):
        total = total * fraction + load(coefficients + index * TAP_COUNT, TAP_COUNT, TAP_COUNT)
    return total


@kernel_function
def _filter_columns(image: Image, channel: int, top: int, left: int, v: Any, window: int) -> Any:
    plane = image.address + channel * image.height * image.width
    address, stride = get_window(plane, image.height, image.width, top, left, TAP_COUNT, window)
    total = v[0] * load(address, TAP_COUNT, TAP_COUNT)
    total = total + v[1] * load(address + stride, TAP_COUNT, TAP_COUNT)
    total = total + v[2] * load(address + 2 * stride, TAP_COUNT, TAP_COUNT)
    return total + v[3] * load(address + 3 * stride, TAP_COUNT, TAP_COUNT)


@kernel_function
def _upsample_row(maps: Image, y: int, out: Image, temporary: int, destination: int) -> None:
    top, bottom, fraction = _locate_linear_taps(y, maps.height / out.height, maps.height)
    for x in range(maps.width):
        first, second = (top * maps.width + x) * LANES, (bottom * maps.width + x) * LANES
        value = _interpolate_vectors(maps.address + first, maps.address + second, fraction)
        store(temporary + x * LANES, value, LANES)
    for x in range(out.width):
        left, right, fraction = _locate_linear_taps(x, maps.width / out.width, maps.width)
        value = _interpolate_vectors(temporary + left * LANES, temporary + right * LANES, fraction)
        store(destination + x * LANES, value, LANES)


@Kernel
def _blend_row(
    y: int, scratch: int, maps: Image, table: int, neighbour_count: int, cubic: int, out: Image
) -> None:
    """`out` and the entries of `table`, the centre's first, are the red planes of planar images.

    A pixel of `maps` is the offset, and then each neighbour's flow and weight.
    """
    height, width, centre = out.height, out.width, get_table_image(table, 0).address
    window, sums, upsampled = scratch, scratch + LANES, scratch + 2 * LANES
    _upsample_row(maps, y, out, upsampled + width * LANES, upsampled)
    for x in range(width):
        pixel, own_weight = upsampled + x * LANES, F(1)
        red = green = blue = load(sums, TAP_COUNT, 0)
        for index in range(1, neighbour_count + 1):
            image, flow = get_table_image(table, index), pixel + 3 * index
            left, x_fraction = split_position(F(x) + read(flow) * F(width / 2), width)
            top, y_fraction = split_position(F(y) + read(flow + 1) * F(height / 2), height)
            weight, v = read(flow + 2), get_cubic_weights(y_fraction)
            u, own_weight = weight * _get_cubic_vector(x_fraction, cubic), own_weight - weight
            red = red + u * _filter_columns(image, 0, top - 1, left - 1, v, window)
            green = green + u * _filter_columns(image, 1, top - 1, left - 1, v, window)
            blue = blue + u * _filter_columns(image, 2, top - 1, left - 1, v, window)
        store(sums, red, TAP_COUNT)
        store(sums + TAP_COUNT, green, TAP_COUNT)
        store(sums + 2 * TAP_COUNT, blue, TAP_COUNT)
        for channel in range(3):
            offset, taps = (channel * height + y) * width + x, sums + channel * TAP_COUNT
            warped = (read(taps) + read(taps + 1)) + (read(taps + 2) + read(taps + 3))
            own = own_weight * read(centre + offset) + read(pixel + channel)
            write(out.address + offset, own + warped)


class FastWarpedMean(WarpedMean):
    def __init__(self, _: WarpedMean, pool: Pool) -> None:
        super().__init__()
        self._pool, self._cubic = pool, torch.tensor(CUBIC, dtype=torch.float32, device="cpu")

    def forward(self, image: Tensor, offset: Tensor, neighbours: Sequence[Neighbour]) -> Tensor:
        images = [x.contiguous() for x in (image, *(x.image for x in neighbours))]
        if any(x.shape != (1, 3, *image.shape[2:]) for x in images):
            raise ValueError(f"expected RGB images of one size, got {[x.shape for x in images]}")
        parts = torch.cat([offset, *(part for x in neighbours for part in x[1:])], 1)
        maps = self._pool.allocate_image(LANES, *offset.shape[2:]).zero_()
        maps[:, : parts.shape[1]] = parts
        out, table = (
            self._pool.allocate_tensor(*image.shape),
            make_image_table([x[:, :1] for x in images]),
        )
        arguments = (
            Image.from_tensor(maps),
            get_address(table),
            len(neighbours),
            get_address(self._cubic),
        )
        scratch = (maps.shape[3] + image.shape[3]) * LANES
        _blend_row(image.shape[2], *arguments, Image.from_tensor(out[:, :1]), scratch=scratch)
        return out
