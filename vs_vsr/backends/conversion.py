"""From a frame's samples to the networks' RGB, and from their image to the finished frame.

This is plain torch, so it runs wherever the network does. It follows the order of VapourSynth's
resizer, to which the tests hold it. It uses no matrix product or convolution, whose precision
would depend on torch's global settings.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vs_vsr.clip_tools.layout import Affine, ConversionSpec, PlaneLayout

from .resize import Resize, Taps

MAX_FLOAT_SAMPLE = 256.0  # Far above any real white, and still safe in fp16.
DITHER_SIDE = 8


def get_sample_dtype(layout: PlaneLayout) -> torch.dtype:
    return getattr(torch, layout.sample)


class ColourMatrix:
    """Applies an affine colour matrix to planes, and returns new ones.

    `fused` halves the operators with multiply-adds. On a CPU, those round differently in a vector
    and in a loop's tail, so the bits would depend on how threads share the work.
    """

    def __init__(self, affine: Affine, fused: bool) -> None:
        self._rows: list[list[float]] = affine.tolist()
        self._fused = fused

    def __call__(self, planes: Sequence[Tensor]) -> list[Tensor]:
        outputs = []
        for *factors, offset in self._rows:
            (total, factor), *others = [(p, k) for p, k in zip(planes, factors, strict=True) if k]
            if self._fused:
                total = torch.rsub(total, offset, alpha=-factor)
                for plane, factor in others:
                    total = total.add_(plane, alpha=factor)
            else:  # Horner's rule needs no temporaries.
                divisors = [k for _, k in others] + [1]
                total = total * (factor / divisors[0])
                for (plane, factor), divisor in zip(others, divisors[1:], strict=True):
                    total = total.add_(plane).mul_(factor / divisor)
                total = total.add_(offset) if offset else total
            outputs.append(total)
        return outputs


def _make_dither_pattern() -> Tensor:
    """Bayer's, within half a level of 0. It is constant in time, and keeps exact values."""
    order = np.zeros((1, 1))
    while len(order) < DITHER_SIDE:
        order = np.block([[4 * order, 4 * order + 2], [4 * order + 3, 4 * order + 1]])
    return torch.from_numpy((order + 0.5) / order.size - 0.5).float()


class Unpack(nn.Module):
    """From a source frame's flat samples to 1 × 3 × height × width, channels last."""

    def __init__(self, layout: PlaneLayout, fused: bool = False) -> None:
        super().__init__()
        self.layout, self.colour_matrix = layout, ColourMatrix(layout.to_rgb(), fused)
        axes = zip(layout.size, layout.subsampling, layout.chroma_shift, strict=True)
        self.chroma = Resize(
            *(Taps.for_resize(size // n, size, -shift / n, size // n) for size, n, shift in axes)
        )

    def forward(self, samples: Tensor) -> Tensor:
        planes = self.layout.split(samples.float())
        chroma = [self.chroma(plane).contiguous() for plane in planes[1:]]
        rgb = torch.stack(self.colour_matrix([planes[0], *chroma]), 2)
        if self.layout.is_float:
            rgb = rgb.nan_to_num(0, 1, 0).clamp(-MAX_FLOAT_SAMPLE, MAX_FLOAT_SAMPLE)
        return rgb[None].permute(0, 3, 1, 2)


def _compute_axis_taps(conversion_spec: ConversionSpec, axis: int) -> tuple[Taps, Taps, Taps]:
    """The taps before the colour matrix, and luma's and chroma's after it.

    The matrix is applied at the smaller of the image's and the output's sizes.
    """
    output = conversion_spec.output
    size, count = conversion_spec.get_image_size()[axis], output.size[axis]
    start, length = conversion_spec.region[axis::2]
    first = Taps.make_identity(size)
    if count <= size:
        first = Taps.for_resize(size, count, start, length)
        size, start, length = count, 0, count
    shifted = start + output.chroma_shift[axis] * length / count
    chroma = Taps.for_resize(size, count // output.subsampling[axis], shifted, length)
    return first, Taps.for_resize(size, count, start, length), chroma


class Band(nn.Module):
    """From rows `input_range` of the network's image to rows `rows` of each finished plane."""

    pattern: Tensor

    def __init__(
        self,
        conversion_spec: ConversionSpec,
        horizontal: Sequence[Taps],
        vertical: Sequence[Taps],
        rows: range,
        fused: bool,
    ) -> None:
        super().__init__()
        self.layout, self.dither = conversion_spec.output, conversion_spec.dither
        affine = self.layout.from_rgb()
        self.colour_matrix = (
            None if conversion_spec.is_matrix_folded else ColourMatrix(affine, fused)
        )
        self.offsets: list[float] = affine[:, -1].tolist()
        n = self.layout.subsampling[1]
        self.rows = [rows, *[range(rows.start // n, rows.stop // n)] * 2]
        luma, chroma = vertical[1].select_outputs(rows), vertical[2].select_outputs(self.rows[1])
        top = min(luma.input_range.start, chroma.input_range.start)
        first = vertical[0].select_outputs(
            range(top, max(luma.input_range.stop, chroma.input_range.stop))
        )
        self.input_range = first.input_range
        self.first = Resize(horizontal[0], first.relative_to(self.input_range.start))
        self.luma = Resize(horizontal[1], luma.relative_to(top))
        self.chroma = Resize(horizontal[2], chroma.relative_to(top))
        self.register_buffer("pattern", _make_dither_pattern(), persistent=False)

    def forward(self, image: Tensor) -> list[Tensor]:
        """The samples have their final values, but are still in fp32."""
        if self.colour_matrix:
            planes = self._resize(self.colour_matrix([self.first(image[0, i]) for i in range(3)]))
        else:
            planes = self._resize([self.first(image[0, i]) for i in range(len(self.offsets))])
            planes = [plane + offset for plane, offset in zip(planes, self.offsets, strict=True)]
        return [self._quantize(plane) for plane in planes]

    def _resize(self, planes: list[Tensor]) -> list[Tensor]:
        return [self.luma(planes[0]), *map(self.chroma, planes[1:])]

    def _quantize(self, plane: Tensor) -> Tensor:
        if self.layout.is_float:
            return plane
        if self.dither:
            height, width = plane.shape
            tiled = self.pattern.repeat(height // DITHER_SIDE + 1, width // DITHER_SIDE + 1)
            plane = plane.add_(tiled[:height, :width])
        return plane.round_().clamp_(0, 2**self.layout.bits - 1)


def create_bands(conversion_spec: ConversionSpec, rows: int, fused: bool = False) -> list[Band]:
    """`rows` of the output at a time. It must keep every plane's dither in step."""
    horizontal, vertical = (_compute_axis_taps(conversion_spec, axis) for axis in (0, 1))
    height = conversion_spec.output.size[1]
    row_ranges = [range(top, min(top + rows, height)) for top in range(0, height, rows)]
    return [
        Band(conversion_spec, horizontal, vertical, row_range, fused) for row_range in row_ranges
    ]


class Pack(nn.Module):
    """From the network's whole image to the finished frame's flat samples."""

    def __init__(self, conversion_spec: ConversionSpec, fused: bool = False) -> None:
        super().__init__()
        [self.band] = create_bands(conversion_spec, conversion_spec.output.size[1], fused)
        self.dtype = get_sample_dtype(conversion_spec.output)

    def forward(self, image: Tensor) -> Tensor:
        planes = self.band(image[:, :, self.band.input_range.start : self.band.input_range.stop])
        cast = [p.to(self.dtype, memory_format=torch.contiguous_format) for p in planes]
        return torch.cat([plane.flatten() for plane in cast])
