"""Pixel losses. Images are … × 3 × height × width, in RGB from 0 to 1."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vs_vsr.architectures.detail import RGB_TO_YCC

from .data.image_ops import downscale_frames
from .recipe import TrainingConfig

RGB_WEIGHT = 0.15  # in the "rms" loss, relative to luma
LOW_BAND_WEIGHT = 0.9  # for a sample with a 2× target, whose top octave is unknown


def extract_ycc_plane(rgb: Tensor, index: int) -> Tensor:
    (red, green, blue), weights = rgb.unbind(-3), RGB_TO_YCC[index]
    return (red * weights[0]).add(green, alpha=weights[1]).add(blue, alpha=weights[2])


def compute_distance(config: TrainingConfig, error: Tensor) -> Tensor:
    """One value for each image."""
    if config.loss == "l1":
        distance = error.abs().mean((-3, -2, -1))
    elif config.loss == "charbonnier":
        distance = (error.square() + 1e-6).sqrt().mean((-3, -2, -1))
    else:
        # A root for each image, so that easy and hard ones both count, as they do in mean PSNR.
        luma = extract_ycc_plane(error, 0).square().mean((-2, -1))
        distance = (luma + RGB_WEIGHT * error.square().mean((-3, -2, -1)) + 1e-6).sqrt()
    if config.chroma:
        blue, red = (extract_ycc_plane(error, i).square().mean((-2, -1)) for i in (1, 2))
        distance = distance + config.chroma * ((blue + red) / 2 + 1e-6).sqrt()
    return distance


def compute_pixel_losses(
    config: TrainingConfig, error: Tensor, is_half_resolution: Tensor
) -> tuple[Tensor, Tensor]:
    """The spatial loss, and its sum with the loss on the frame-to-frame change of the error.

    `error` is time × batch × 3 × height × width.
    """
    low_band, weight = downscale_frames(error, "lanczos", 2), LOW_BAND_WEIGHT * is_half_resolution

    def compute_loss(full: Tensor, low: Tensor) -> Tensor:
        return compute_distance(config, full).lerp(compute_distance(config, low), weight).mean()

    spatial = compute_loss(error, low_band)
    if not config.steadiness:
        return spatial, spatial
    temporal = compute_loss(error.diff(dim=0), low_band.diff(dim=0))
    return spatial, spatial + config.steadiness * temporal


def compute_high_band(images: Tensor) -> Tensor:
    return images - F.avg_pool2d(F.pad(images, (2, 2, 2, 2), "replicate"), 5, 1)


def sharpen_targets(targets: Tensor, amount: float) -> Tensor:
    """An unsharp mask, limited to each 3×3 neighbourhood's range so that it adds no halos."""
    images = targets.flatten(0, 1)
    limits = -F.max_pool2d(-images, 3, 1, 1), F.max_pool2d(images, 3, 1, 1)
    return torch.clamp(images + amount * compute_high_band(images), *limits).view_as(targets)
