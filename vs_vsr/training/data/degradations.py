"""The degradations of real sources, applied as strongly as a clip's controls specify."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from vs_vsr.architectures import SCALE

from .codecs import sample_codec_options, transcode_pixels
from .image_ops import (
    blur_frames,
    convert_to_rgb,
    convert_to_tensor,
    convert_to_ycc,
    downscale_frames,
    pack_pixels,
    resize_frames,
    unpack_pixels,
)

MAX_BLUR_SIGMA = 1.1  # the σ that `sharpen=1` undoes, in LR pixels
MAX_PRIOR_UPSCALE = 1.4  # Or it undoes an earlier upscale by 1 + this.
# A clip is usually less blurred than its `sharpen`, so that too high a value does no harm.
TYPICAL_BLUR_FRACTION = 0.8
# For each downscaling kernel: its probability, and the blur level that it leaves.
DOWNSCALERS = {
    "bicubic": (0.72, 0.0),
    "area": (0.09, 0.0),
    "lanczos": (0.09, 0.0),
    "bilinear": (0.06, 0.2),
    "gaussian": (0.04, 0.2),
}
ALIASED_BLUR_LEVEL = -0.5
# For each codec: its probability with all controls at 0, and otherwise. "" is 4:2:0 alone.
CODECS = {
    None: (0.52, 0.08),
    "": (0.05, 0.08),
    "libx264": (0.31, 0.38),
    "mpeg2video": (0.05, 0.22),
    "mpeg4": (0.03, 0.12),
    "msmpeg4": (0.01, 0.03),
    "mjpeg": (0.01, 0.03),
    "libvpx": (0.02, 0.06),
}
MAX_DAMAGE_RMS = 8 / 255  # the luma error that counts as a damage level of 1


class Controls(NamedTuple):
    sharpen: float = 0.0
    denoise: float = 0.0
    aliased: float = 0.0


class DegradedClip(NamedTuple):
    hr: Tensor
    lr: Tensor
    blur_level: float = 0  # the `sharpen` that suits it, or below 0 if it is aliased
    damage_level: float = 0  # the RMS error of all that followed the downscaling
    is_compressed: bool = False


def sample_controls(rng: Generator) -> Controls:
    """At least one control above 0."""
    masks = [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1)]
    mask = masks[rng.choice(len(masks), p=[0.39, 0.41, 0.12, 0.075, 0.005])]
    values = rng.triangular(0, 0.7, 1.25), rng.uniform(0, 1.12), rng.uniform(0.4, 1.8)
    return Controls(*(np.minimum(values, 1) * mask).tolist())


def sample_blind_controls(rng: Generator) -> Controls:
    """Any degradation, from none to the strongest."""
    return Controls(*rng.uniform((-0.15, -0.1), (1.1, 1.15)).clip(0, 1).tolist())


def _downscale(hr: Tensor, controls: Controls, rng: Generator) -> tuple[Tensor, float]:
    size = hr.shape[-1] // SCALE
    if rng.random() < max(0.01, controls.aliased) and not controls.sharpen:
        # With no low-pass filter, as from a game, a line-skipping camera or OpenCV's resize.
        return downscale_frames(hr, str(rng.choice(["skipping", "decimating"]))), ALIASED_BLUR_LEVEL
    kernel = str(rng.choice(list(DOWNSCALERS), p=[p for p, _ in DOWNSCALERS.values()]))
    if not controls.sharpen:
        return downscale_frames(hr, kernel), DOWNSCALERS[kernel][1]
    fraction = rng.uniform(0.65, 1) if rng.random() < 0.9 else rng.uniform(0, 0.65)
    amount, skew = controls.sharpen * fraction, np.exp(rng.normal(0, rng.choice([0.08, 0.08, 0.3])))
    amounts = min(amount / skew, 1.2), min(amount * skew, 1.2)
    blur_level = float(np.hypot(amount / TYPICAL_BLUR_FRACTION, DOWNSCALERS[kernel][1]))
    if rng.random() < 0.7:
        blurred = blur_frames(hr, *(MAX_BLUR_SIGMA * SCALE * a for a in amounts))
        return downscale_frames(blurred, kernel), blur_level
    height, width = (round(size / (1 + MAX_PRIOR_UPSCALE * a)) for a in amounts)
    upscaler = str(rng.choice(["bicubic", "bilinear", "lanczos"]))
    return resize_frames(resize_frames(hr, height, width, kernel), size, size, upscaler), blur_level


def generate_grain(shape: torch.Size, denoise: float, rng: Generator) -> Tensor:
    noise = convert_to_tensor(rng.standard_normal(shape, np.float32))
    luma_sigma, chroma_sigma = rng.uniform(0.1, 0.8), rng.uniform(0.5, 2)
    luma = blur_frames(noise[:, :1], luma_sigma, luma_sigma * rng.uniform(1, 1.4))
    chroma = blur_frames(noise[:, 1:], chroma_sigma, chroma_sigma * rng.uniform(1, 2))
    chroma_gain = rng.uniform(0.1, 0.55 + 0.4 * denoise) * (rng.random() < 0.5 + 0.15 * denoise)
    planes = torch.cat([luma / luma.std(), chroma / chroma.std() * chroma_gain], 1)
    grain = convert_to_rgb(planes) * (rng.uniform(0.5, 4 + 8 * denoise) / 255)
    if rng.random() < 0.1:  # noise that repeats on held frames
        grain = grain[torch.arange(len(grain)) // int(rng.choice([2, 3, len(grain)]))]
    return grain


def simulate_deinterlacing(frames: Tensor) -> Tensor:
    """Drop alternate fields, and interpolate them within the temporal range, as yadif does."""
    previous, following = (
        torch.cat([frames[1:2], frames[:-1]]),
        torch.cat([frames[1:], frames[-2:-1]]),
    )
    rows = F.pad(frames, (0, 0, 3, 3), "reflect")
    near, far = rows[:, :, 2:-4] + rows[:, :, 4:-2], rows[:, :, :-6] + rows[:, :, 6:]
    limits = previous.minimum(following), previous.maximum(following)
    is_missing = (torch.arange(len(frames))[:, None] + torch.arange(frames.shape[2])) % 2 == 1
    return torch.where(
        is_missing[:, None, :, None], (0.6 * near - 0.1 * far).clamp(*limits), frames
    )


def _apply_codec(frames: Tensor, codec: str, severity: float, rng: Generator) -> Tensor:
    options = sample_codec_options(codec, severity, rng)
    return unpack_pixels(transcode_pixels(pack_pixels(frames), codec, options))


def _compress(lr: Tensor, codec: str, controls: Controls, rng: Generator) -> Tensor:
    sharpen, denoise, _ = controls
    if rng.random() < 0.1 * sharpen + 0.25 * denoise:  # an earlier generation, often upscaled
        size = lr.shape[-1]
        first_size = 2 * round(size / (1 + (0.1 + 0.6 * sharpen) * rng.random()) / 2)
        first_codec = str(rng.choice(["libx264", "mpeg4", "mpeg2video"]))
        lr = resize_frames(lr, first_size, first_size, "lanczos")
        lr = _apply_codec(lr, first_codec, rng.uniform(0.2, 0.6 + 0.3 * denoise), rng)
        lr = resize_frames(lr, size, size, "bicubic")
    severity = rng.triangular(0, 0.4, 0.75) if rng.random() < 0.85 else rng.uniform(0.6, 0.9)
    lr = _apply_codec(lr, codec, min(1.1, severity + denoise * rng.uniform(0, 0.5)), rng)
    return simulate_deinterlacing(lr) if (sharpen or denoise) and rng.random() < 0.1 else lr


def _add_analog_artifacts(lr: Tensor, controls: Controls, rng: Generator) -> Tensor:
    sharpen, denoise, _ = controls
    if rng.random() < (0.1 if denoise else 0.025):  # residual combing
        rows, following = slice(rng.integers(2), None, 2), torch.cat([lr[1:], lr[-1:]])
        lr = lr.clone()
        lr[:, :, rows] = lr[:, :, rows].lerp(following[:, :, rows], rng.uniform(0.08, 0.45))
    if rng.random() < 0.45 * denoise:  # edge-enhancement halos
        sigma = rng.uniform(0.7, 1.8)
        high_band = lr - blur_frames(lr, sigma * rng.choice([0, 1, 1]), sigma)
        lr = lr + high_band * rng.uniform(0.2, 1.3)
    if rng.random() < 0.3 * denoise + 0.1 * sharpen:  # a tape's low chroma bandwidth
        planes = convert_to_ycc(lr)
        planes[:, 1:] = blur_frames(planes[:, 1:], rng.uniform(0.3, 1), rng.uniform(0.8, 2.5))
        lr = convert_to_rgb(planes)
    return lr


def degrade_clip(hr: Tensor, controls: Controls, is_blind: bool, rng: Generator) -> DegradedClip:
    """Downscale square frames by 4 and degrade them. A blind clip's target never has grain."""
    sharpen, denoise, _ = controls
    reference, blur_level = _downscale(hr, controls, rng)
    lr = _add_analog_artifacts(reference, controls, rng)
    if rng.random() < min(0.65 if is_blind else 0.8, (0.4 if sharpen else 0.16) + 2 * denoise):
        grain_retention = 0 if is_blind else max(0, 1 - 2 * denoise)
        if rng.random() < (0.3 if grain_retention else 0.12):  # low contrast, where grain dominates
            mean, fade = lr.mean((0, 2, 3), True), rng.uniform(0.5, 1 if grain_retention else 0.8)
            lr, hr, reference = (x.lerp(mean, fade) for x in (lr, hr, reference))
        grain = generate_grain(lr.shape, denoise, rng)
        lr = lr + grain
        if grain_retention:
            hr = hr + resize_frames(grain_retention * grain, hr.shape[2], hr.shape[3], "bicubic")
    probabilities = [p[bool(sharpen or denoise)] for p in CODECS.values()]
    codec = list(CODECS)[rng.choice(len(CODECS), p=probabilities)]
    if codec is not None:
        lr = _compress(lr, codec, controls, rng)
    error = convert_to_ycc(lr - reference)[:, 0].square().mean().sqrt().item()
    return DegradedClip(hr, lr, blur_level, error / MAX_DAMAGE_RMS, bool(codec))
