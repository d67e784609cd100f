"""`architectures.detail` as kernels. The 16 HR pixels of an LR pixel are one vector."""

from math import exp
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vs_vsr.architectures.detail import GAIN, MAX_GATE, PHASES, SCALE, BicubicBase, Blend

from .jit import Kernel, get_table_image, kernel_function
from .lanes import LANES, load, maximum, minimum, read, store, write
from .memory import NULL_IMAGE, Image, Pool, get_address, make_image_table
from .sampling import clamp, get_cubic_weights, get_window, load_channels, split_position


@kernel_function
def _load_phases(image: Image, pixel: int, channel: int) -> Any:
    return load_channels(image, image.address + pixel * image.pitch + channel, PHASES)


@kernel_function
def _upsample_pixel(address: int, pitch: int, row_stride: int, taps: int) -> Any:
    """The bicubic upscale of the 5×5 pixels from `address`."""
    even = odd = load(taps, PHASES, 0)
    for y in range(5):
        for x in range(5):
            weights = load(taps + (5 * y + x) * PHASES, PHASES, PHASES)
            even, odd = odd, even + read(address + y * row_stride + x * pitch) * weights
    return even + odd


@kernel_function
def _store_shuffled(phases: Any, destination: int, width: int, temporary: int) -> None:
    store(temporary, phases, PHASES)
    for row in range(SCALE):
        store(destination + row * SCALE * width, load(temporary + row * SCALE, SCALE, SCALE), SCALE)


@Kernel
def _mix_and_pad(y: int, scratch: int, frame: Image, matrix: int, out: Image) -> None:
    """Mix R, G and B by the rows of a matrix, and repeat two pixels all round."""
    row_stride = frame.address + clamp(y - 2, 0, frame.height - 1) * frame.width * frame.pitch
    for channel in range(out.channels):
        row = matrix + 3 * channel
        r, g, b = read(row), read(row + 1), read(row + 2)
        for x in range(out.width):
            address = row_stride + clamp(x - 2, 0, frame.width - 1) * frame.pitch
            mixed = r * read(address) + g * read(address + 1) + b * read(address + 2)
            write(out.address + (y * out.width + x) * out.pitch + channel, mixed)


@Kernel
def _upscale_luma(y: int, scratch: int, padded: Image, taps: int, detail: Image, out: int) -> None:
    """With `detail`, the sum is laid out as an HR image."""
    width = padded.width - 4
    for x in range(width):
        value = _upsample_pixel(padded.address + y * padded.width + x, 1, padded.width, taps)
        if detail.address:
            value = value + _load_phases(detail, y * width + x, 0)
            _store_shuffled(value, out + y * width * PHASES + x * SCALE, width, scratch)
        else:
            store(out + (y * width + x) * PHASES, value, PHASES)


@kernel_function
def _filter_row(address: int, w: Any) -> Any:
    first = w[0] * load(address, SCALE, SCALE) + w[1] * load(address + 1, SCALE, SCALE)
    return first + (w[2] * load(address + 2, SCALE, SCALE) + w[3] * load(address + 3, SCALE, SCALE))


@Kernel
def _warp_detail(y: int, scratch: int, hr_luma: int, flow: Image, luma: Image, out: int) -> None:
    """All 16 pixels move by the same amount, so they share their weights and a 7×7 window."""
    height, width, scale = SCALE * flow.height, SCALE * flow.width, np.float32(SCALE)
    for x in range(flow.width):
        pixel = y * flow.width + x
        flow_address = flow.address + pixel * flow.pitch
        left, x_fraction = split_position((read(flow_address) + np.float32(x)) * scale, width)
        top, y_fraction = split_position((read(flow_address + 1) + np.float32(y)) * scale, height)
        address, row_stride = get_window(hr_luma, height, width, top - 1, left - 1, 7, scratch)
        u, v = get_cubic_weights(x_fraction), get_cubic_weights(y_fraction)
        a, b, c = (
            _filter_row(address, u),
            _filter_row(address + row_stride, u),
            _filter_row(address + 2 * row_stride, u),
        )
        for row in range(SCALE):
            d = _filter_row(address + (row + 3) * row_stride, u)
            own = load(luma.address + pixel * luma.pitch + row * SCALE, SCALE, SCALE)
            warped = (v[0] * a + v[1] * b) + (v[2] * c + v[3] * d)
            store(out + pixel * PHASES + row * SCALE, warped - own, SCALE)
            a, b, c = b, c, d


@Kernel
def _reconstruct_row(
    y: int,
    scratch: int,
    rgb: Image,
    ycc: int,
    taps: int,
    mix: int,
    luma: Image,
    chroma: Image,
    joint_chroma: int,
    out: int,
) -> None:
    row_stride, width, texture = 3 * rgb.width, luma.width, scratch + PHASES
    peaks = texture + 3 * width + LANES
    for i in range(0, 3 * width, LANES):
        address, count = ycc + y * row_stride + i, 3 * width - i
        low = high = load(address, LANES, count)
        for row in range(5):
            for column in range(5):
                value = load(address + row * row_stride + 3 * column, LANES, count)
                low, high = minimum(low, value), maximum(high, value)
        store(texture + i, minimum(high - low, 1), LANES)
        store(peaks + i, minimum(maximum(high, 0 - low), 1), LANES)
    for x in range(width):
        pixel, address = y * width + x, texture + 3 * x
        luma_detail = read(address) * _load_phases(luma, pixel, 0)
        blue_gate, red_gate = read(address + 1), read(address + 2)
        if joint_chroma:
            saturation = max(read(peaks + 3 * x + 1), read(peaks + 3 * x + 2))
            blue_gate = red_gate = max(read(address), blue_gate, red_gate) * saturation
        blue = blue_gate * _load_phases(chroma, pixel, 0)
        red = red_gate * _load_phases(chroma, pixel, PHASES)
        for plane in range(3):
            row = mix + 3 * plane
            detail = read(row) * luma_detail + read(row + 1) * blue + read(row + 2) * red
            base = _upsample_pixel(
                rgb.address + y * row_stride + 3 * x + plane, 3, row_stride, taps
            )
            destination = out + (plane * luma.height + y) * width * PHASES + x * SCALE
            _store_shuffled(base + detail, destination, width, scratch)


@kernel_function
def _tanh(x: Any) -> Any:
    """A Padé approximant at a quarter of the angle, doubled twice. Tests hold it to 1e-5."""
    x = 0.25 * minimum(maximum(x, -9), 9)
    square = x * x
    numerator = x * (135135 + square * (17325 + square * (378 + square))) * (1 / 135135)
    denominator = (135135 + square * (62370 + square * (3150 + square * 28))) * (1 / 135135)
    for _ in range(2):
        numerator, denominator = (
            2 * numerator * denominator,
            numerator * numerator + denominator * denominator,
        )
    return numerator / denominator


@Kernel
def _blend_details(y: int, scratch: int, values: Image, gates: Image, warped_details: int) -> None:
    hidden = values.channels - PHASES
    for pixel in range(y * values.width, (y + 1) * values.width):
        address = values.address + pixel * values.pitch
        total, mixed = np.float32(1), load(address, PHASES, 0)
        for i in range(gates.channels):
            odds = exp(min(read(gates.address + pixel * gates.pitch + i), np.float32(MAX_GATE)))
            total, mixed = (
                total + odds,
                mixed + odds * _load_phases(get_table_image(warped_details, i), pixel, 0),
            )
        detail = _load_phases(values, pixel, hidden) + np.float32(1) / total * mixed
        for channel in range(0, hidden, LANES):
            store(address + channel, _tanh(load(address + channel, LANES, LANES)), hidden - channel)
        store(address + hidden, minimum(maximum(detail, -GAIN), GAIN), PHASES)


class FastBicubicBase(BicubicBase):
    def __init__(self, original: BicubicBase, pool: Pool) -> None:
        super().__init__(original.joint_chroma, original.output_matrix)
        self._pool = pool
        self._taps = BicubicBase().rgb_kernel[:PHASES, 0].flatten(1).T.contiguous()
        self._to_luma = original.luma_kernel[0].sum((1, 2))[None]
        self._to_ycc = original.to_ycc[:3].flatten(1).contiguous()
        self._to_rgb = original.to_rgb[::PHASES, ::PHASES].flatten(1).contiguous()
        self._to_output = torch.tensor(self.output_matrix, dtype=torch.float32, device="cpu")

    def _pad_frame(self, frame: Tensor, matrix: Tensor) -> Tensor:
        frame = self._pool.to_channels_last(frame)
        out = self._pool.allocate_image(len(matrix), frame.shape[2] + 4, frame.shape[3] + 4)
        _mix_and_pad(
            out.shape[2], Image.from_tensor(frame), get_address(matrix), Image.from_tensor(out)
        )
        return out

    def _upscale_luma(self, frame: Tensor, detail: Image) -> Tensor:
        padded = self._pad_frame(frame, self._to_luma)
        out = self._pool.allocate_image(PHASES, *frame.shape[2:])
        _upscale_luma(
            out.shape[2],
            Image.from_tensor(padded),
            get_address(self._taps),
            detail,
            get_address(out),
        )
        return out

    def upscale_luma(self, frame: Tensor) -> Tensor:
        return self._upscale_luma(frame, NULL_IMAGE)

    def warp_detail(self, neighbour: Tensor, detail: Tensor, flow: Tensor, luma: Tensor) -> Tensor:
        flow, luma = (self._pool.to_channels_last(x, neighbour) for x in (flow, luma))
        detail = self._pool.to_channels_last(detail, neighbour, half=True)
        hr_luma = self._upscale_luma(neighbour, Image.from_tensor(detail))
        out = self._pool.allocate_image(PHASES, *flow.shape[2:])
        _warp_detail(
            out.shape[2],
            get_address(hr_luma),
            Image.from_tensor(flow),
            Image.from_tensor(luma),
            get_address(out),
        )
        return out

    def compose_image(self, frame: Tensor, luma_detail: Tensor, chroma_detail: Tensor) -> Tensor:
        height, width = frame.shape[2:]
        details = [
            self._pool.to_channels_last(x, frame, half=True) for x in (luma_detail, chroma_detail)
        ]
        rgb, ycc = self._pad_frame(frame, self._to_output), self._pad_frame(frame, self._to_ycc)
        out = self._pool.allocate_tensor(1, 3, SCALE * height, SCALE * width)
        tables = map(get_address, (ycc, self._taps, self._to_rgb))
        images = map(Image.from_tensor, details)
        arguments = (
            Image.from_tensor(rgb),
            *tables,
            *images,
            int(self.joint_chroma),
            get_address(out),
        )
        _reconstruct_row(height, *arguments, scratch=6 * width + LANES)
        return out


class FastBlend(Blend):
    """It writes its result over `values`."""

    def __init__(self, original: Blend, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def forward(self, values: Tensor, gates: Tensor, warped_details: list[Tensor]) -> Tensor:
        values, gates = (
            self._pool.to_channels_last(values),
            self._pool.to_channels_last(gates, values),
        )
        warped_details = [self._pool.to_channels_last(x, values, half=True) for x in warped_details]
        table = make_image_table(warped_details)
        _blend_details(
            values.shape[2], Image.from_tensor(values), Image.from_tensor(gates), get_address(table)
        )
        return values
