"""Scores by the usual video super-resolution protocol, on 8-bit RGB frames."""

from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vs_vsr.architectures.detail import RGB_TO_YCC
from vs_vsr.clip_tools.arrays import Pixels
from vs_vsr.training.data.image_ops import unpack_pixels
from vs_vsr.training.vgg import Vgg16

BORDER = 8
END_FRAME_COUNT = 2
PERCEPTUAL_STAGE_COUNT = 3
PERCEPTUAL_FRAME_INTERVAL = 10


class Score(NamedTuple):
    psnr: float
    ssim: float
    flicker: float  # the mean frame-to-frame change of the luma error, in 8-bit levels
    chroma: float  # the PSNR of Cb and Cr
    perceptual: float | None = None


def _crop_border(frame: Pixels) -> Pixels:
    return frame[BORDER:-BORDER, BORDER:-BORDER]


def extract_luma(frame: Pixels) -> Tensor:
    """BT.601 in limited range, without the border."""
    return torch.from_numpy(_crop_border(frame) @ (np.array(RGB_TO_YCC[0]) * 219 / 255) + 16)


def _extract_chroma(frame: Pixels) -> Tensor:
    return torch.from_numpy(_crop_border(frame) @ (np.array(RGB_TO_YCC[1:]).T * 224 / 255))


def _convert_to_psnr(error: Tensor) -> float:
    return float(10 * np.log10(255**2 / max(error.square().mean().item(), 1e-10)))


def compute_luma_psnr(frame: Pixels, ground_truth: Pixels) -> float:
    return _convert_to_psnr(extract_luma(frame) - extract_luma(ground_truth))


def _compute_ssim(x: Tensor, y: Tensor) -> float:
    taps = torch.exp(-0.5 * (torch.arange(-5, 6) / 1.5) ** 2)
    kernel = (taps / taps.sum()).expand(5, 1, 1, -1)
    x, y = x.float() - 128, y.float() - 128  # Centred, so that fp32 holds the variances.
    terms = torch.stack([x, y, x * x, y * y, x * y])[None]
    mx, my, xx, yy, xy = F.conv2d(F.conv2d(terms, kernel, groups=5), kernel.mT, groups=5)[0]
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    structure = (2 * (xy - mx * my) + c2) / (xx - mx * mx + yy - my * my + c2)
    mx, my = mx + 128, my + 128
    return ((2 * mx * my + c1) / (mx * mx + my * my + c1) * structure).mean().item()


@torch.inference_mode()
def compute_perceptual_distance(frame: Pixels, ground_truth: Pixels, vgg: Vgg16) -> float:
    """The mean squared distance of unit-length features, averaged over VGG's stages."""
    stages = vgg(unpack_pixels(np.stack([_crop_border(frame), _crop_border(ground_truth)])))
    return fmean(F.normalize(x).diff(dim=0).square().sum(1).mean().item() for x in stages)


def compute_score(frames: Pixels, ground_truth: Pixels, vgg: Vgg16 | None = None) -> Score:
    scored = range(END_FRAME_COUNT, len(ground_truth) - END_FRAME_COUNT)
    psnr, ssim, flicker, chroma, previous_error = [], [], [], [], None
    for n in scored:
        actual, expected = extract_luma(frames[n]), extract_luma(ground_truth[n])
        error = actual - expected
        psnr.append(_convert_to_psnr(error))
        ssim.append(_compute_ssim(actual, expected))
        chroma.append(
            _convert_to_psnr(_extract_chroma(frames[n]) - _extract_chroma(ground_truth[n]))
        )
        if previous_error is not None:
            flicker.append((error - previous_error).abs().mean().item())
        previous_error = error
    perceptual = None
    if vgg is not None:
        sampled = scored[::PERCEPTUAL_FRAME_INTERVAL]
        perceptual = fmean(
            compute_perceptual_distance(frames[n], ground_truth[n], vgg) for n in sampled
        )
    return Score(fmean(psnr), fmean(ssim), fmean(flicker), fmean(chroma), perceptual)
