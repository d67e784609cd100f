"""Resizing, blurring and format conversion of float tensors of frames × 3 × height × width."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from vs_vsr.architectures import SCALE
from vs_vsr.architectures.detail import RGB_TO_YCC, catmull_rom
from vs_vsr.clip_tools.arrays import Pixels

# Each kernel is a function of the distance in pixels of the smaller image.
KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "bicubic": catmull_rom,
    "area": lambda x: (x.abs() < 0.5).float(),
    "bilinear": lambda x: (1 - x.abs()).clamp_min(0),
    "lanczos": lambda x: x.sinc() * (x / 3).sinc() * (x.abs() < 3),
    "gaussian": lambda x: torch.exp(-0.5 * (x / 0.4) ** 2),
    # These two have no low-pass filter: they sample between the middle pixels of each four.
    "skipping": lambda x: (x.abs() < 0.25).float(),
    "decimating": lambda x: catmull_rom(x * SCALE),
}


def convert_to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


def quantize_frames(frames: Tensor) -> Tensor:
    return (frames * 255).round_().clamp_(0, 255).byte()


def pack_pixels(frames: Tensor) -> Pixels:
    return quantize_frames(frames).permute(0, 2, 3, 1).contiguous().numpy()


def unpack_pixels(pixels: Pixels) -> Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def convert_to_ycc(frames: Tensor) -> Tensor:
    return torch.einsum("ij,tjyx->tiyx", torch.tensor(RGB_TO_YCC), frames)


def convert_to_rgb(planes: Tensor) -> Tensor:
    return torch.einsum("ij,tjyx->tiyx", torch.tensor(RGB_TO_YCC).inverse(), planes)


@lru_cache(256)
def _build_resampling_matrix(source: int, target: int, kernel: str) -> Tensor:
    step = source / target
    distance = torch.arange(source) + 0.5 - (torch.arange(target)[:, None] + 0.5) * step
    weights = KERNELS[kernel](distance / max(step, 1))
    return weights / weights.sum(1, keepdim=True)


@cache  # A CUDA graph keeps the matrix's address, so it must never be evicted.
def _upload_resampling_matrix(source: int, target: int, kernel: str, device: str) -> Tensor:
    return _build_resampling_matrix(source, target, kernel).to(device)


def resize_frames(frames: Tensor, height: int, width: int, kernel: str) -> Tensor:
    """Resize the last two axes on the centred grid, as Pillow does."""
    if frames.shape[-2:] == (height, width):
        return frames
    vertical, horizontal = (
        _build_resampling_matrix(*sizes, kernel)
        if frames.is_cpu
        else _upload_resampling_matrix(*sizes, kernel, str(frames.device))
        for sizes in zip(frames.shape[-2:], (height, width), strict=True)
    )
    return vertical @ (frames @ horizontal.T)


def downscale_frames(frames: Tensor, kernel: str, factor: int = SCALE) -> Tensor:
    return resize_frames(frames, frames.shape[-2] // factor, frames.shape[-1] // factor, kernel)


def blur_frames(frames: Tensor, vertical_sigma: float, horizontal_sigma: float) -> Tensor:
    """A Gaussian blur of square frames."""
    axis = torch.arange(frames.shape[-1])
    squares = (axis - axis[:, None]).square().float()
    # Without the floor, distant weights are denormal numbers, which a CPU multiplies slowly.
    rows, columns = (
        (squares / (-2 * max(sigma, 0.01) ** 2)).clamp_min(-30).softmax(1)
        for sigma in (vertical_sigma, horizontal_sigma)
    )
    return rows @ (frames @ columns.T)


def downscale_bd(frames: Tensor) -> Tensor:
    """The papers' BD: a 13×13 Gaussian of σ 1.6 that keeps pixels 0, 4, 8…"""
    taps = torch.exp(-0.5 * (torch.arange(-6, 7) / 1.6) ** 2)
    kernel = (torch.outer(taps, taps) / taps.sum() ** 2).expand(3, 1, -1, -1)
    return F.conv2d(F.pad(frames, (6, 6, 6, 6), "reflect"), kernel, stride=SCALE, groups=3)
