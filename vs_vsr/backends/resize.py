"""A Catmull-Rom resize of one plane, with the taps of VapourSynth's resizer."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_vsr.architectures.detail import catmull_rom


class Taps(NamedTuple):
    """A row for each output sample along one axis: the input samples it sums, and their weights."""

    indices: Tensor
    weights: Tensor

    @classmethod
    def for_resize(cls, size: int, count: int, start: float, length: float) -> "Taps":
        """`count` samples from the interval `start`, `length` of `size`. The edges mirror."""
        output_indices = torch.arange(count, device="cpu")[:, None]
        if length == count and start % 1 == 0 and 0 <= start <= size - count:
            return cls(
                output_indices + int(start), torch.ones_like(output_indices, dtype=torch.float32)
            )
        support_scale = max(1, length / count)
        centres = start + (output_indices.double() + 0.5) * (length / count) - 0.5
        radius = math.ceil(2 * support_scale)
        indices = centres.floor().long() + torch.arange(1 - radius, radius + 1, device="cpu")
        weights = catmull_rom((indices - centres) / support_scale)
        indices = torch.where(indices < 0, -1 - indices, indices.minimum(2 * size - 1 - indices))
        return cls(indices.clamp(0, size - 1), (weights / weights.sum(1, keepdim=True)).float())

    @classmethod
    def make_identity(cls, size: int) -> "Taps":
        return cls.for_resize(size, size, 0, size)

    @property
    def input_range(self) -> range:
        return range(int(self.indices.min()), int(self.indices.max()) + 1)

    def select_outputs(self, outputs: range) -> "Taps":
        return Taps(*(table[outputs.start : outputs.stop] for table in self))

    def relative_to(self, first: int) -> "Taps":
        return Taps(self.indices - first, self.weights)


class Resample(nn.Module):
    """Along one axis of a plane."""

    indices: Tensor
    weights: Tensor

    def __init__(self, axis: int, taps: Taps) -> None:
        super().__init__()
        self.axis = axis
        self.crop = (
            (taps.input_range.start, len(taps.indices)) if taps.indices.shape[1] == 1 else None
        )
        # `embedding_bag` sums weighted rows in one pass, but a compiler cannot fuse it, and in
        # ONNX it becomes a loop.
        self.traceable = False
        self.register_buffer("indices", taps.indices, persistent=False)
        self.register_buffer("weights", taps.weights, persistent=False)

    def forward(self, plane: Tensor) -> Tensor:
        if self.crop:
            return plane.narrow(self.axis, *self.crop)
        rows = plane.transpose(0, self.axis)
        if self.traceable:
            output = (rows[self.indices] * self.weights[..., None]).sum(1)
        else:
            output = F.embedding_bag(
                self.indices, rows.contiguous(), mode="sum", per_sample_weights=self.weights
            )
        return output.transpose(0, self.axis)


class Resize(nn.Module):
    def __init__(self, horizontal: Taps, vertical: Taps) -> None:
        super().__init__()
        self.horizontal, self.vertical = Resample(1, horizontal), Resample(0, vertical)

    def forward(self, plane: Tensor) -> Tensor:
        """The result may be a transposed view. The axis that needs no transposing goes first."""
        if plane.stride(0) < plane.stride(1):
            return self.vertical(self.horizontal(plane))
        return self.horizontal(self.vertical(plane))


def make_traceable(module: nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, Resample):
            part.traceable = True
