"""Removes a single-image model's flicker and colour shifts, by comparison with its source."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .optical_flow import WINDOW, LucasKanadeFlow, filter_channels, make_blur_kernel
from .sampling import PixelGridMixin, sample_image
from .tdan import CENTRE_INDEX, NEIGHBOURS

TOLERANCE = 12 / 255  # A neighbour's weight is a Gaussian of its RMS mismatch, with this sigma.
# In source pixels. Colour is corrected on a blur of these cells, since a finer correction would
# bring back the blocks and blotches that the model removed.
COLOUR_CELL_SIZE = 4


class Neighbour(NamedTuple):
    image: Tensor
    flow: Tensor  # at the source's size, in `grid_sample`'s units
    weight: Tensor  # at the source's size


class WarpedMean(nn.Module, PixelGridMixin):
    """All the work at the output's size. Maps at the source's size are upsampled bilinearly."""

    def forward(self, image: Tensor, offset: Tensor, neighbours: Sequence[Neighbour]) -> Tensor:
        """`image` plus `offset`, moved toward each warped neighbour by its weight."""

        def upsample(values: Tensor) -> Tensor:
            return F.interpolate(values, image.shape[2:], mode="bilinear")

        output = image + upsample(offset)
        for other_image, flow, weight in neighbours:
            coordinates = self.get_pixel_grid(image).normalized + upsample(flow)
            warped = sample_image(other_image, coordinates.permute(0, 2, 3, 1), "bicubic")
            output.addcmul_(warped.sub_(image), upsample(weight))
        return output


class Stabilizer(nn.Module, PixelGridMixin):
    """Frames are the source, and images the model's output for them, of any size. All are RGB."""

    kernel: Tensor

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength, self.guide = strength, LucasKanadeFlow(unbiased=True)
        self.warped_mean = WarpedMean()
        with torch.device("cpu"):
            self.register_buffer("kernel", make_blur_kernel(WINDOW, 4), persistent=False)

    def _blur(self, image: Tensor) -> Tensor:
        return filter_channels(image, self.kernel[: image.shape[1]])

    def correct_colour(self, frame: Tensor, image: Tensor) -> Tensor:
        """`image` with the low frequencies of `frame`."""
        size = frame.shape[2:]
        error = frame - F.interpolate(image, size, mode="area")
        cell_counts = [-(-side // COLOUR_CELL_SIZE) for side in size]
        cells = self._blur(F.interpolate(error, cell_counts, mode="area"))
        return self.warped_mean(image, F.interpolate(cells, size, mode="bilinear"), [])

    def forward(self, frames: list[Tensor], images: list[Tensor], flows: list[Tensor]) -> Tensor:
        """The weighted mean of a window of five. `flows` are the middle three frames'."""
        frame, neighbour_flows = frames[CENTRE_INDEX], self.guide.get_window_flows(flows)
        grid = self.get_pixel_grid(frame)
        differences = torch.cat(
            [
                frame - sample_image(frames[index], grid.displace(flow), "bicubic")
                for index, flow in zip(NEIGHBOURS, neighbour_flows, strict=True)
            ]
        )
        errors = self._blur(differences.square().mean(1)[None])
        # The maximum over 3×3 keeps the edge of an occlusion from ghosting.
        errors = F.max_pool2d(errors.contiguous(memory_format=torch.channels_last), 3, 1, 1)
        weights = self.strength * (errors / (-2 * TOLERANCE**2)).exp().transpose(0, 1)
        weights = weights / (1 + weights.sum(0))
        # Lighting comes from this frame, so that a fade does not lag.
        offset = self._blur(self._blur((differences * weights).sum(0, keepdim=True)))
        neighbours = [
            Neighbour(images[index], flow * grid.scale, weight[None])
            for index, flow, weight in zip(NEIGHBOURS, neighbour_flows, weights, strict=True)
        ]
        return self.warped_mean(images[CENTRE_INDEX], offset, neighbours)
