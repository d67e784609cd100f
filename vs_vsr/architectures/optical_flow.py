"""Optical flow with no learned weights, and motion compensation by whole pixels."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .sampling import PixelGridMixin, compute_pixel_indices, gather_pixels, sample_image

BINOMIAL = (1, 2, 1)
WINDOW = (1, 2, 2, 2, 1)  # in cells of 2×2 pixels
DAMPING = 1e-5  # Where the image is flat, the coarser level's estimate is kept.
# torch's bicubic overshoots small shifts, so the flow found through it is biased toward whole
# pixels, by up to this much. On a slow pan that is a sixth of the motion, and states accumulate it.
SUBPIXEL_BIAS = 0.03
MAX_PYRAMID_LEVELS = 6
ITERATIONS_PER_LEVEL = 2
MISMATCH_GAIN = 8
# The normal equations of a cell are [[XX, XY], [XY, YY]] @ flow = [U, V]. By Cramer's rule, the two
# numerators and the determinant are the first row times the second, less XY times the third.
XX, YY, XY, U, V = range(5)
CRAMER_OPERANDS = (YY, XX, XX), (U, V, YY), (V, U, XY), (XY,)


def get_pyramid_level_count(shorter_side: int) -> int:
    return min(MAX_PYRAMID_LEVELS, max(1, (shorter_side // 8).bit_length()))


def make_blur_kernel(taps: tuple[int, ...], channels: int) -> Tensor:
    line = torch.tensor(taps) / sum(taps)
    return torch.outer(line, line).repeat(channels, 1, 1, 1)


def filter_channels(
    image: Tensor, kernel: Tensor, bias: Tensor | None = None, outputs_per_channel: int = 1
) -> Tensor:
    """A depthwise convolution with replicated edges. With several groups, CUDA uses no TF32."""
    outputs, _, _, size = map(int, kernel.shape)
    padded = F.pad(image, (size // 2,) * 4, "replicate").contiguous()
    return F.conv2d(padded, kernel, bias, groups=outputs // outputs_per_channel)


class LucasKanadeFlow(nn.Module, PixelGridMixin):
    """Coarse-to-fine Lucas-Kanade, solved on cells of 2×2 pixels.

    Most of its tensors are small, so on a GPU its time is the number of its operators.
    """

    pyramid_kernel: Tensor
    gradient_kernel: Tensor
    window_kernel: Tensor
    window_bias: Tensor
    cramer_indices: Tensor
    one: Tensor

    def __init__(self, unbiased: bool = False) -> None:
        super().__init__()
        self.unbiased = unbiased
        with torch.device("cpu"):
            # The negative gradient of the mean of two images, from their sum.
            horizontal = torch.tensor([[0, 0, 0], [0.25, 0, -0.25], [0, 0, 0]])
            buffers = {
                "pyramid_kernel": make_blur_kernel(BINOMIAL, 4),
                "gradient_kernel": torch.stack([horizontal, horizontal.T] * 2)[:, None],
                "window_kernel": make_blur_kernel(WINDOW, 5),
                "window_bias": torch.tensor([float(term in (XX, YY)) for term in range(5)]),
                "cramer_indices": torch.tensor(sum(CRAMER_OPERANDS, ()), dtype=torch.int32),
                "one": torch.ones(1, 1, 1, 1),
            }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, before: Tensor, frame: Tensor, after: Tensor, levels: int) -> Tensor:
        """Four channels: the flow to `before`, then the flow to `after`."""
        batch, _, height, width = frame.shape
        cell = 2**levels
        size = (height + cell - 1) // cell * cell, (width + cell - 1) // cell * cell
        pyramid = self.build_pyramid(before, frame, after, size, levels)
        flow = frame.new_zeros(2 * batch, 2, *pyramid[-1][0].shape[2:])
        for level in reversed(range(levels)):
            flow = self.refine_flow(*pyramid[level], flow, "bilinear" if level else "bicubic")
            if level:
                flow = self.upsample_flow(flow, 2)
        if self.unbiased:
            flow = flow.add((flow * math.tau).sin(), alpha=SUBPIXEL_BIAS)
        return flow.reshape(batch, 4, *flow.shape[2:])[..., :height, :width]

    def build_pyramid(
        self, before: Tensor, frame: Tensor, after: Tensor, size: tuple[int, int], levels: int
    ) -> list[tuple[Tensor, Tensor]]:
        """The grey fixed and moving images of each level, with both directions in the batch.

        The first level is padded to `size`. Intensities are scaled so that the damping is 1.
        """
        grey = torch.stack([frame, frame, before, after], 1).sum(2) * (DAMPING**-0.5 / 3)
        grey = F.pad(grey, (0, size[1] - grey.shape[3], 0, size[0] - grey.shape[2]), "replicate")
        pyramid = []
        for level in range(levels):
            grey = filter_channels(F.avg_pool2d(grey, 2) if level else grey, self.pyramid_kernel)
            fixed, moving = (pair.reshape(-1, 1, *grey.shape[2:]) for pair in grey.split(2, 1))
            pyramid.append((fixed, moving))
        return pyramid

    def refine_flow(self, fixed: Tensor, moving: Tensor, flow: Tensor, mode: str) -> Tensor:
        grid, (count, _, height, width) = self.get_pixel_grid(flow), flow.shape
        for _ in range(ITERATIONS_PER_LEVEL):
            coordinates = grid.displace(flow)
            warped = sample_image(moving, coordinates, mode)
            # 0 where the flow leaves the frame, since such pixels say nothing about the motion.
            ones = self.one.expand(count, -1, -1, -1)
            is_inside = F.grid_sample(ones, coordinates, "nearest", "zeros", False)
            pairs = (warped + fixed).view(-1, 2, height, width)
            descent = filter_channels(pairs, self.gradient_kernel, None, 2)
            descent = descent.view_as(flow) * is_inside
            (dx, dy), (u, v) = descent.split(1, 1), flow.split(1, 1)
            error = (warped - fixed).addcmul(dx, u).addcmul(dy, v)
            terms = torch.cat([descent * descent, dx * dy, flow.addcmul(descent, error)], 1)
            sums = filter_channels(F.avg_pool2d(terms, 2), self.window_kernel, self.window_bias)
            first, second, third, xy = sums.index_select(1, self.cramer_indices).split(3, 1)
            numerators, determinant = (first * second).addcmul(xy, third, value=-1).split(2, 1)
            flow = self.upsample_flow(numerators / determinant.clamp_min(1), 1)
        return flow

    def upsample_flow(self, flow: Tensor, gain: float) -> Tensor:
        return F.interpolate(flow if gain == 1 else gain * flow, scale_factor=2.0, mode="bilinear")

    def align(self, values: Tensor, flow: Tensor) -> Tensor:
        """Move a frame or a hidden state by whole pixels, so that no interpolation blurs it."""
        return gather_pixels(values, compute_pixel_indices(self.get_pixel_grid(flow), flow.round()))

    def compensate(
        self, neighbour: Tensor, frame: Tensor, flow: Tensor, *states: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The neighbour's mismatch, and its `states` aligned.

        The mismatch is five channels, in parts: the aligned neighbour less `frame`, and the
        subpixel offset.
        """
        whole_flow = flow.round()
        indices = compute_pixel_indices(self.get_pixel_grid(flow), whole_flow)
        difference = (gather_pixels(neighbour, indices) - frame) * MISMATCH_GAIN
        aligned = [gather_pixels(state, indices) for state in states]
        return [difference, get_subpixel_offset(flow, whole_flow)], aligned

    def get_window_flows(self, flows: Sequence[Tensor]) -> list[Tensor]:
        """From the centre of five frames to the other four, given the middle three's flows."""
        backward, forward = flows[1].split(2, 1)
        first = self.compose_flows(backward, flows[0][:, :2])
        return [first, backward, forward, self.compose_flows(forward, flows[2][:, 2:])]

    def compose_flows(self, first: Tensor, second: Tensor) -> Tensor:
        """The flow across two frames, from the flow to the one between and that frame's flow on."""
        return first + sample_image(second, self.get_pixel_grid(first).displace(first))


def get_subpixel_offset(flow: Tensor, whole_flow: Tensor) -> Tensor:
    """The fraction of a pixel that an alignment by `whole_flow` leaves, in -1..1."""
    return 2 * (flow - whole_flow)
