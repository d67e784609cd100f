"""Rewrites of a trained network that do less work for the same result."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .detail import SCALE, BicubicBase, Matrix
from .layers import Conv
from .ovsr import OVSR
from .tdan import TDAN

REACH = 2  # of the upsampler, in LR pixels


class FoldedUpscale(nn.Module):
    """TDAN's upsampler has no activation, so it is one 5×5 convolution at a tenth of the work.

    That is untrue along the border, where its inner layers see zero padding. There the original
    runs, on thin strips.
    """

    def __init__(self, upscale: nn.Module, width: int) -> None:
        super().__init__()
        self.original, self.shuffle = upscale, nn.PixelShuffle(SCALE)
        size = 2 * REACH + 1
        # The response to an impulse in each channel, and to zeros, far enough from the border.
        impulses = torch.zeros(width + 1, width, size + 2, size + 2)
        impulses[:width, :, REACH + 1, REACH + 1] = torch.eye(width)
        with torch.no_grad():
            responses = F.pixel_unshuffle(upscale(impulses), SCALE)[..., 1:-1, 1:-1]
        with torch.device("meta"):
            self.folded = Conv(width, responses.shape[1], size=size)
        weight = (responses[:-1] - responses[-1]).transpose(0, 1).flip(2, 3).contiguous()
        self.folded.weight = nn.Parameter(weight, False)
        self.folded.bias = nn.Parameter(responses[-1, :, REACH, REACH].clone(), False)

    def forward(self, x: Tensor) -> Tensor:
        image, strip = self.shuffle(self.folded(x)), REACH + 1
        for axis in (2, 3):
            first_strip = self.original(x.narrow(axis, 0, strip)).narrow(axis, 0, SCALE)
            last_strip = self.original(x.narrow(axis, x.shape[axis] - strip, strip))
            last_strip = last_strip.narrow(axis, SCALE * REACH, SCALE)
            inner = image.narrow(axis, SCALE, image.shape[axis] - 2 * SCALE)
            image = torch.cat([first_strip, inner, last_strip], axis)
        return image


def fold_upsampler(network: nn.Module, shorter_side: int) -> None:
    if isinstance(network, TDAN) and not network.sizes.base and shorter_side >= 2 * REACH:
        network.upscale = FoldedUpscale(network.upscale, network.sizes.width)


def can_fold_output_matrix(network: OVSR | TDAN) -> bool:
    """Whether the whole output comes from `BicubicBase.compose_image`."""
    return network.sizes.memory if isinstance(network, OVSR) else network.sizes.base


def fold_output_matrix(network: OVSR | TDAN, matrix: Matrix) -> None:
    """Make `network` return `matrix` times RGB, which saves several passes over the 4× image."""
    rows = [*matrix, *[[0.0] * 3] * (3 - len(matrix))]
    network.base = BicubicBase(network.base.joint_chroma, rows)
