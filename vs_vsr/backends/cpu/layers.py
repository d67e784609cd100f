"""`architectures.layers` and `architectures.deform` on the convolution kernels."""

from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from vs_vsr.architectures.deform import DeformConv
from vs_vsr.architectures.layers import Conv, ResidualBlock

from . import direct, winograd
from .jit import Kernel
from .lanes import LANES, read, write
from .memory import NULL_IMAGE, Image, Pool

BAND_BYTES = 125_000_000  # At 1080p, a band then fits the pool's idle 16-channel images.
HALO = 2  # the rows that two 3×3 convolutions reach


class FastConv(nn.Module):
    overwrites_skip = True

    def __init__(self, conv: Conv, pool: Pool) -> None:
        super().__init__()
        method = winograd if conv.kernel_size == (3, 3) else direct
        self._convolve, self._weights = method.convolve, method.transform_weights(conv.weight)
        self._input_channels, self._output_channels, self._pool = (
            conv.in_channels,
            conv.out_channels,
            pool,
        )
        bias = conv.weight.new_zeros(self._output_channels) if conv.bias is None else conv.bias
        self._bias = F.pad(bias, (0, LANES))
        self._slopes = self._bias.new_full(
            self._bias.shape, 1 if conv.slope is None else conv.slope
        )
        self._steering = None if conv.steering is None else F.pad(conv.steering, (0, LANES))

    def fuse_activation(self, activation: nn.PReLU) -> None:
        self._slopes[: self._output_channels] = activation.weight

    def forward(
        self, *parts: Tensor, skip: Tensor | None = None, controls: Tensor | None = None
    ) -> Tensor:
        bias = self._bias
        if controls is not None and self._steering is not None:
            bias = bias.addmm(controls, self._steering)
        images = [self._pool.to_channels_last(part, parts[0], half=True) for part in parts]
        if sum(part.shape[1] for part in parts) != self._input_channels:
            raise ValueError(f"expected {self._input_channels} input channels")
        skip = None if skip is None else self._pool.to_channels_last(skip, parts[0])
        if skip is not None and self.overwrites_skip:
            out = skip
        else:
            out = self._pool.allocate_image(self._output_channels, *parts[0].shape[2:])
        start = NULL_IMAGE if skip is None else Image.from_tensor(skip)
        self._convolve(images, self._weights, bias, self._slopes, start, Image.from_tensor(out))
        return out


class FastResidualBlock(nn.Module):
    """It works in place, and on a large image in bands, so that it needs no second image."""

    def __init__(self, block: ResidualBlock, pool: Pool) -> None:
        super().__init__()
        self._block, self._pool = block, pool
        for name, conv in block.named_children():
            setattr(block, name, FastConv(cast(Conv, conv), pool))

    def forward(self, x: Tensor, controls: Tensor | None = None) -> Tensor:
        x, height = self._pool.to_channels_last(x), x.shape[2]
        count = -(-x.nbytes // BAND_BYTES)
        rows = 4 * -(-height // (4 * count))  # With its halo, a band is whole Winograd tiles.
        if rows >= height:
            return self._block(x, controls)
        above = x[:, :, :0]  # the rows above the band, as they were at first
        for top in range(0, height, rows):
            first, bottom = max(0, top - HALO), top + rows
            finished_rows, boundary_rows = (
                x[:, :, first:top].clone(),
                x[:, :, bottom - HALO : bottom + HALO].clone(),
            )
            x[:, :, first:top] = above
            self._block(x[:, :, first : bottom + HALO], controls)
            # The halo's own results are wrong, since it lacks neighbours.
            x[:, :, first:top], x[:, :, bottom : bottom + HALO] = (
                finished_rows,
                boundary_rows[:, :, HALO:],
            )
            above = boundary_rows[:, :, :HALO]
        return x


class FastDeformConv(nn.Module):
    def __init__(self, layer: DeformConv, pool: Pool) -> None:
        super().__init__()
        self._offsets, self._weights = (
            FastConv(layer.offsets, pool),
            direct.transform_weights(layer.weight),
        )
        self._bias = layer.weight.new_zeros(len(layer.weight) + LANES)
        self._slopes = self._bias + 1
        self._cut, self._pool = layer.border == "cut", pool

    def forward(self, values: Tensor, guide: Tensor) -> Tensor:
        values, offsets = self._pool.to_channels_last(values, guide), self._offsets(guide)
        out = self._pool.allocate_image(*values.shape[1:])
        arguments = self._weights, self._bias, self._slopes, NULL_IMAGE, Image.from_tensor(out)
        direct.convolve([values], *arguments, Image.from_tensor(offsets), self._cut)
        return out


@Kernel
def _shuffle(y: int, scratch: int, source: Image, factor: int, out: Image) -> None:
    for x in range(source.width):
        address = (
            source.address + (y // factor * source.width + x) * source.pitch + y % factor * factor
        )
        destination = out.address + (y * out.width + x * factor) * out.pitch
        for column in range(factor):
            for channel in range(out.channels):
                write(
                    destination + column * out.pitch + channel,
                    read(address + channel * factor**2 + column),
                )


class FastShuffle(nn.Module):
    def __init__(self, shuffle: nn.PixelShuffle, pool: Pool) -> None:
        super().__init__()
        self._factor, self._pool = shuffle.upscale_factor, pool

    def forward(self, x: Tensor) -> Tensor:
        x, factor, (channels, height, width) = (
            self._pool.to_channels_last(x),
            self._factor,
            x.shape[1:],
        )
        out = self._pool.allocate_image(channels // factor**2, factor * height, factor * width)
        _shuffle(factor * height, Image.from_tensor(x), factor, Image.from_tensor(out))
        return out
