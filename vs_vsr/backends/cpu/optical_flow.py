"""`architectures.motion` as kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vs_vsr.architectures.optical_flow import (
    BINOMIAL,
    DAMPING,
    ITERATIONS_PER_LEVEL,
    MISMATCH_GAIN,
    WINDOW,
    LucasKanadeFlow,
)

from .jit import Kernel, get_table_image, kernel_function
from .lanes import LANES, load, read, store, write
from .memory import Image, Pool, get_address, make_image_table
from .sampling import clamp, get_cubic_weights, get_window, load_channels, split_position

F = np.float32
CELL_STRIDE = 8  # floats kept for a cell, of which five are used
BAND_ROWS = 16
BINOMIAL_WEIGHTS = tuple(F(tap / sum(BINOMIAL)) for tap in BINOMIAL)
WINDOW_WEIGHTS = tuple(F(tap / sum(WINDOW)) for tap in WINDOW)


@kernel_function
def _get_nearest_address(values: Image, flow_address: int, y: int, x: int) -> int:
    column = int(clamp(np.rint(read(flow_address)) + F(x), F(0), F(values.width - 1)))
    row = int(clamp(np.rint(read(flow_address + 1)) + F(y), F(0), F(values.height - 1)))
    return values.address + (row * values.width + column) * values.pitch


@Kernel
def _align_row(y: int, scratch: int, values: Image, flow: Image, out: Image) -> None:
    for x in range(out.width):
        pixel = y * out.width + x
        address = _get_nearest_address(values, flow.address + pixel * flow.pitch, y, x)
        for channel in range(0, out.channels, LANES):
            count = out.channels - channel
            store(
                out.address + pixel * out.pitch + channel,
                load_channels(values, address + channel, count),
                count,
            )


@Kernel
def _compute_mismatch(
    y: int, scratch: int, neighbour: Image, frame: Image, flow: Image, out: Image
) -> None:
    for x in range(out.width):
        pixel = y * out.width + x
        flow_address, destination = (
            flow.address + pixel * flow.pitch,
            out.address + pixel * out.pitch,
        )
        address, own = (
            _get_nearest_address(neighbour, flow_address, y, x),
            frame.address + pixel * frame.pitch,
        )
        for i in range(3):
            write(destination + i, (read(address + i) - read(own + i)) * F(MISMATCH_GAIN))
        for i in range(2):
            write(
                destination + 3 + i,
                F(2) * (read(flow_address + i) - np.rint(read(flow_address + i))),
            )


@kernel_function
def _read_grey(source: Image, y: int, x: int) -> Any:
    """From an RGB frame, which is padded, or from the level above, which is halved."""
    if source.channels == 3:
        pixel = min(y, source.height - 1) * source.width + min(x, source.width - 1)
        address = source.address + pixel * source.pitch
        return (read(address) + read(address + 1) + read(address + 2)) * F(1 / 3)
    address = source.address + 2 * (y * source.width + x)
    return (
        read(address)
        + read(address + 1)
        + read(address + source.width)
        + read(address + source.width + 1)
    ) / F(4)


@Kernel
def _build_level(task_index: int, scratch: int, sources: int, out: Image) -> None:
    """A band of one frame's level in the pyramid, smoothed by (1, 2, 1) each way."""
    bands, row_stride = (out.height + BAND_ROWS - 1) // BAND_ROWS, out.width + 2
    frame, top = task_index // bands, task_index % bands * BAND_ROWS
    source, rows = get_table_image(sources, frame), min(BAND_ROWS, out.height - top)
    for row in range(rows + 2):
        y, destination = clamp(top + row - 1, 0, out.height - 1), scratch + row * row_stride
        for x in range(out.width):
            write(destination + x + 1, _read_grey(source, y, x))
        write(destination, read(destination + 1))
        write(destination + row_stride - 1, read(destination + row_stride - 2))
    for row in range(rows):
        destination = out.address + (frame * out.height + top + row) * out.width
        for x in range(0, out.width, LANES):
            total = load(scratch, LANES, 0)
            for y in range(3):
                for i in range(3):
                    value = load(scratch + (row + y) * row_stride + x + i, LANES, LANES)
                    total = total + BINOMIAL_WEIGHTS[y] * BINOMIAL_WEIGHTS[i] * value
            store(destination + x, total, out.width - x)


@kernel_function
def _dot(address: int, w: Any) -> Any:
    return (w[0] * read(address) + w[1] * read(address + 1)) + (
        w[2] * read(address + 2) + w[3] * read(address + 3)
    )


@Kernel
def _warp_row(
    task_index: int, scratch: int, moving: int, flow: Image, bicubic: int, warped: int
) -> None:
    """Here and below, the two directions lie one after the other, and `flow` is the first."""
    height, width = flow.height, flow.width
    plane, y = moving + task_index // height * height * width, task_index % height
    for x in range(width):
        flow_address = flow.address + 2 * (task_index * width + x)
        left, right = split_position(read(flow_address) + F(x), width)
        top, y_fraction = split_position(read(flow_address + 1) + F(y), height)
        if bicubic:
            address, row_stride = get_window(plane, height, width, top - 1, left - 1, 4, scratch)
            v = get_cubic_weights(y_fraction)
            upper = v[0] * load(address, 4, 4) + v[1] * load(address + row_stride, 4, 4)
            lower = v[2] * load(address + 2 * row_stride, 4, 4) + v[3] * load(
                address + 3 * row_stride, 4, 4
            )
            store(scratch + LANES, upper + lower, 4)
            value = _dot(scratch + LANES, get_cubic_weights(right))
        else:
            address, row_stride = get_window(plane, height, width, top, left, 2, scratch)
            above = read(address) + right * (read(address + 1) - read(address))
            below = read(address + row_stride) + right * (
                read(address + row_stride + 1) - read(address + row_stride)
            )
            value = above + y_fraction * (below - above)
        write(warped + task_index * width + x, value)


@Kernel
def _accumulate_terms(
    task_index: int, scratch: int, fixed: int, warped: int, flow: Image, out: int
) -> None:
    """The normal equations of a row of cells, blurred along the row."""
    height, width, cells = flow.height, flow.width, flow.width // 2
    for cell in range(cells):
        xx = xy = yy = u = v = F(0)
        for row in range(2 * task_index, 2 * task_index + 2):
            y = 2 * (task_index % (height // 2)) + row % 2
            above, below = -width if y else 0, width if y < height - 1 else 0
            for x in range(2 * cell, 2 * cell + 2):
                i, left, right = row * width + x, -1 if x else 0, 1 if x < width - 1 else 0
                a, b = fixed + y * width + x, warped + i
                dx, dy = read(flow.address + 2 * i), read(flow.address + 2 * i + 1)
                inside = F(-0.5) < dx + F(x) < F(width - 0.5) and F(-0.5) < dy + F(y) < F(
                    height - 0.5
                )
                weight = F(0.25) if inside else F(0)
                gx = (
                    read(a + right) + read(b + right) - (read(a + left) + read(b + left))
                ) * weight
                gy = (
                    read(a + below) + read(b + below) - (read(a + above) + read(b + above))
                ) * weight
                error = read(b) - read(a) - gx * dx - gy * dy
                xx, xy, yy = xx + gx * gx, xy + gx * gy, yy + gy * gy
                u, v = u + (F(DAMPING) * dx - gx * error), v + (F(DAMPING) * dy - gy * error)
        for index, term in enumerate((xx, xy, yy, u, v)):
            write(scratch + cell * CELL_STRIDE + index, term)
    for cell in range(cells):
        total = load(scratch, CELL_STRIDE, 0)
        for tap in range(5):
            address = scratch + clamp(cell + tap - 2, 0, cells - 1) * CELL_STRIDE
            total = total + WINDOW_WEIGHTS[tap] * load(address, CELL_STRIDE, 5)
        store(out + (task_index * cells + cell) * CELL_STRIDE, 0.25 * total, CELL_STRIDE)


@Kernel
def _solve_cells(task_index: int, scratch: int, terms: int, out: Image) -> None:
    y = task_index % out.height
    for x in range(out.width):
        total = load(terms, CELL_STRIDE, 0)
        for tap in range(5):
            row = task_index - y + clamp(y + tap - 2, 0, out.height - 1)
            total = total + WINDOW_WEIGHTS[tap] * load(
                terms + (row * out.width + x) * CELL_STRIDE, CELL_STRIDE, CELL_STRIDE
            )
        store(scratch, total, CELL_STRIDE)
        xx, xy, yy = read(scratch) + F(DAMPING), read(scratch + 1), read(scratch + 2) + F(DAMPING)
        u, v = read(scratch + 3), read(scratch + 4)
        determinant = max(xx * yy - xy * xy, F(DAMPING**2))
        destination = out.address + 2 * (task_index * out.width + x)
        write(destination, (yy * u - xy * v) / determinant)
        write(destination + 1, (xx * v - xy * u) / determinant)


@Kernel
def _upsample_row(task_index: int, scratch: int, flow: Image, gain: float, out: int) -> None:
    """One row of a bilinear upscale."""
    row, width = task_index // 2, flow.width
    y = row % flow.height
    other = row - y + clamp(y + 2 * (task_index % 2) - 1, 0, flow.height - 1)
    near, far = flow.address + 2 * row * width, flow.address + 2 * other * width
    for i in range(0, 2 * width, LANES):
        count = 2 * width - i
        mixed = 0.75 * load(near + i, LANES, count) + 0.25 * load(far + i, LANES, count)
        store(scratch + i, gain * mixed, LANES)
    for x in range(width):
        own, destination = 0.75 * load(scratch + 2 * x, 2, 2), out + 4 * (task_index * width + x)
        store(destination, own + 0.25 * load(scratch + 2 * max(x - 1, 0), 2, 2), 2)
        store(destination + 2, own + 0.25 * load(scratch + 2 * min(x + 1, width - 1), 2, 2), 2)


class FastLucasKanadeFlow(LucasKanadeFlow):
    def __init__(self, original: LucasKanadeFlow, pool: Pool) -> None:
        super().__init__(original.unbiased)
        self._pool = pool

    def forward(self, before: Tensor, frame: Tensor, after: Tensor, levels: int) -> Tensor:
        flow = super().forward(before, frame, after, levels)
        return self._pool.allocate_image(*flow.shape[1:]).copy_(flow)

    def build_pyramid(
        self, before: Tensor, frame: Tensor, after: Tensor, size: tuple[int, int], levels: int
    ) -> list[tuple[Tensor, Tensor]]:
        """Intensities stay in 0..1, and the two directions share one fixed image."""
        sources, pyramid = [self._pool.to_channels_last(x) for x in (frame, before, after)], []
        height, width = size
        for _ in range(levels):
            out, table = (
                self._pool.allocate_tensor(len(sources), 1, height, width),
                make_image_table(sources),
            )
            sources, bands = list(out.split(1)), len(sources) * -(-height // BAND_ROWS)
            _build_level(
                bands,
                get_address(table),
                Image.from_tensor(sources[0]),
                scratch=(BAND_ROWS + 2) * (width + 2),
            )
            pyramid.append((out[:1], out[1:]))
            height, width = height // 2, width // 2
        return pyramid

    def align(self, values: Tensor, flow: Tensor) -> Tensor:
        values, flow = (
            self._pool.to_channels_last(values, half=True),
            self._pool.to_channels_last(flow, values),
        )
        out = self._pool.allocate_image(*values.shape[1:])
        _align_row(
            out.shape[2], Image.from_tensor(values), Image.from_tensor(flow), Image.from_tensor(out)
        )
        return out

    def compensate(
        self, neighbour: Tensor, frame: Tensor, flow: Tensor, *states: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        inputs = [self._pool.to_channels_last(x, frame) for x in (neighbour, frame, flow)]
        out = self._pool.allocate_image(5, *frame.shape[2:])
        _compute_mismatch(out.shape[2], *map(Image.from_tensor, inputs), Image.from_tensor(out))
        return [out], [self.align(state, flow) for state in states]

    def upsample_flow(self, flow: Tensor, gain: float) -> Tensor:
        count, _, height, width = flow.shape
        flow = flow.contiguous(memory_format=torch.channels_last)
        out = self._pool.allocate_image(2, 2 * height, 2 * width, count)
        _upsample_row(
            2 * count * height,
            Image.from_tensor(flow[:1]),
            gain,
            get_address(out),
            scratch=2 * width,
        )
        return out

    def refine_flow(self, fixed: Tensor, moving: Tensor, flow: Tensor, mode: str) -> Tensor:
        for _ in range(ITERATIONS_PER_LEVEL):
            flow = self._refine_cells(fixed, moving, flow, mode)
        return flow

    def _refine_cells(self, fixed: Tensor, moving: Tensor, flow: Tensor, mode: str) -> Tensor:
        count, _, height, width = flow.shape
        flow = flow.contiguous(memory_format=torch.channels_last)
        first, rows = Image.from_tensor(flow[:1]), count * height
        warped, terms = (
            self._pool.allocate_tensor(rows, width),
            self._pool.allocate_tensor(rows // 2, width // 2, CELL_STRIDE),
        )
        cells = self._pool.allocate_image(2, height // 2, width // 2, count)
        _warp_row(rows, get_address(moving), first, mode == "bicubic", get_address(warped))
        images = get_address(fixed), get_address(warped)
        _accumulate_terms(
            rows // 2, *images, first, get_address(terms), scratch=width // 2 * CELL_STRIDE
        )
        _solve_cells(rows // 2, get_address(terms), Image.from_tensor(cells[:1]))
        return self.upsample_flow(cells, 1)
