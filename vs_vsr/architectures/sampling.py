"""Sampling an image along a flow.

A flow is (x, y) in source pixels: the displacement from each pixel of a frame to its match in a
neighbour. Flows and sampling coordinates are always fp32.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class PixelGrid(NamedTuple):
    """The constants of one image size. Each has x and y as its first axis, of three."""

    positions: Tensor  # of every pixel, in pixels
    first: Tensor  # the position of the first pixel
    last: Tensor
    size: Tensor
    scale: Tensor  # from pixels to `grid_sample`'s units, in which the image spans -1..1
    normalized: Tensor  # `positions` in those units

    def displace(self, flow: Tensor) -> Tensor:
        """The coordinates that `flow` points at, as `grid_sample` takes them."""
        return torch.addcmul(self.normalized, flow, self.scale).permute(0, 2, 3, 1)


def make_pixel_grid(height: int, width: int, device: torch.device) -> PixelGrid:
    columns = torch.arange(width, device=device, dtype=torch.float32)
    rows = torch.arange(height, device=device, dtype=torch.float32)
    positions = torch.stack([columns.expand(height, -1), rows[:, None].expand(-1, width)])
    first, last = positions[:, :1, :1], positions[:, -1:, -1:]
    size = last + 1
    scale = 2 / size
    return PixelGrid(positions, first, last, size, scale, (positions + 0.5) * scale - 1)


class PixelGridMixin:
    """A module whose `make_pixel_grid` a back end may memoize."""

    make_pixel_grid: Callable[[int, int, torch.device], PixelGrid] = staticmethod(make_pixel_grid)

    def get_pixel_grid(self, image: Tensor) -> PixelGrid:
        return self.make_pixel_grid(image.shape[-2], image.shape[-1], image.device)


def sample_image(image: Tensor, coordinates: Tensor, mode: str = "bilinear") -> Tensor:
    return F.grid_sample(image, coordinates, mode, "border", False)


def compute_pixel_indices(grid: PixelGrid, whole_flow: Tensor) -> Tensor:
    """For `gather_pixels`: the int32 index of the pixel that an integer-valued flow points at.

    The arithmetic is in fp32, which is exact up to 2**24 pixels. WebGPU has no int64.
    """
    batch, _, height, width = whole_flow.shape
    x, y = (whole_flow + grid.positions).clamp(grid.first, grid.last).split(1, 1)
    indices = torch.addcmul(x, y, grid.size[0]).int()
    if batch > 1:
        images = torch.arange(batch, device=indices.device, dtype=torch.int32)
        indices = indices + images[:, None, None, None] * (height * width)
    return indices.flatten()


def gather_pixels(image: Tensor, indices: Tensor) -> Tensor:
    batch, channels, height, width = image.shape
    pixels = image.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, indices)
    return pixels.view(batch, height, width, channels).permute(0, 3, 1, 2)
