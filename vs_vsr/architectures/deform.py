"""Deformable convolution, in operators that every device has."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Conv, ConvolutionMixin
from .sampling import PixelGridMixin

# "fade": samples fade to zero within a pixel of the edge, as in mmagic, torchvision and ONNX.
# "cut": the last row and column repeat, and all outside is zero, as in the TDAN authors' kernel.
Border = Literal["fade", "cut"]
TAPS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]


class DeformConv(nn.Module, ConvolutionMixin, PixelGridMixin):
    """A 3×3 convolution of `values`, each tap displaced by an offset predicted from `guide`."""

    taps: Tensor  # x before y

    def __init__(self, width: int, groups: int, border: Border) -> None:
        super().__init__()
        self.groups, self.border = groups, border
        self.offsets = Conv(width, groups * len(TAPS) * 2).zero_parameters()
        self.weight = nn.Parameter(torch.empty(width, width, 3, 3))
        nn.init.kaiming_uniform_(self.weight, nonlinearity="linear")
        taps = torch.tensor(TAPS, dtype=torch.float32, device="cpu").flip(1)[..., None, None]
        self.register_buffer("taps", taps, persistent=False)

    def forward(self, values: Tensor, guide: Tensor) -> Tensor:
        return self.deform(values, self.offsets(guide))

    def deform(self, values: Tensor, offsets: Tensor) -> Tensor:
        """`offsets` is laid out by group, then tap, then y before x."""
        batch, channels, height, width = values.shape
        planes = values.float().reshape(batch * self.groups, -1, height, width).contiguous()
        tap_offsets = offsets.float().reshape(batch * self.groups, len(TAPS), 2, height, width)
        grid, total = self.get_pixel_grid(values), values.new_zeros(())
        padding = "zeros" if self.border == "fade" else "border"
        # One tap at a time: all nine at once take 4.8 GB at 1080p.
        for tap, (row, column) in enumerate(TAPS):
            flow = tap_offsets[:, tap].flip(1) + self.taps[tap]
            samples = F.grid_sample(planes, grid.displace(flow), "bilinear", padding, False)
            if self.border == "cut":
                positions = flow + grid.positions
                is_inside = (positions >= 0) & (positions < grid.size)
                samples = samples * (is_inside[:, :1] & is_inside[:, 1:])
            samples = samples.reshape(batch, channels, height, width).to(self.weight.dtype)
            total = total + self.convolve(
                samples, self.weight[:, :, row + 1, column + 1, None, None]
            )
        return total
