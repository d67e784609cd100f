"""The default for `sharpen`: the source's blur, estimated on the host from its luma."""

import hashlib
import math
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import vapoursynth as vs
from numpy.typing import NDArray

from vs_vsr.architectures.detail import RGB_TO_YCC
from vs_vsr.architectures.estimator import MIN_PATCH_SIZE, PATCH_SIZE, LevelEstimator
from vs_vsr.checkpoints.registry import get_bundled_directory

PATCH_COUNT, DAMAGE_PATCH_COUNT = 12, 5
MAX_CANDIDATE_COUNT = 200  # squares that the search examines, so that its cost is bounded
QUANTIZATION_STEPS = 256  # of the automatic controls, so that few distinct rows are uploaded
# The `sharpen` and `aliased` controls as functions of the blur level. Around 0 both are off, so
# that a sharp source gets the faithful result.
SHARPEN_CURVE = ((0.15, 0.45, 1.0), (0.0, 0.45, 1.0))
ALIASED_CURVE = ((-0.35, -0.1), (1.0, 0.0))
# Fine grain looks like aliasing, which therefore fades in over this range of patch deviation.
ALIASING_CONTRAST = (6 / 255, 12 / 255)


class Estimate(NamedTuple):
    blur_level: float  # the `sharpen` that the frame needs, or below 0 if it is aliased
    damage_level: float  # its noise and compression artefacts


class Controls(NamedTuple):
    """The first three are the network's `controls` input. `damage` is only reported."""

    sharpen: float
    denoise: float
    aliased: float
    damage: float | None


def _get_estimator_path(name: str) -> Path:
    return get_bundled_directory() / f"{name}.safetensors"


@cache
def _load_estimator(name: str) -> LevelEstimator:
    with torch.device("meta"):
        estimator = LevelEstimator()
    weights = safetensors.torch.load_file(_get_estimator_path(name))
    estimator.load_state_dict(weights, assign=True)
    return estimator.requires_grad_(False)


def compute_estimator_digest() -> str:
    """The SHA-256 of the blur estimator's file. Unfinished renders store it."""
    return hashlib.sha256(_get_estimator_path("judge").read_bytes()).hexdigest()


def select_patches(planes: list[NDArray[Any]], count: int = PATCH_COUNT) -> NDArray[np.float32]:
    """The luma of the squares with the most detail, from one luma plane or three of RGB.

    Detail must lie along both axes, so that the edge of a black bar does not count as sharpness.
    """
    side = min(PATCH_SIZE, *planes[0].shape)
    rows, columns = (size // side for size in planes[0].shape)
    cells = [p[: rows * side, : columns * side].reshape(rows, side, columns, side) for p in planes]
    stride = math.ceil(math.sqrt(rows * columns / MAX_CANDIDATE_COUNT))
    cells = [plane[::stride, :, ::stride] for plane in cells]
    columns = cells[0].shape[2]
    sparse = np.nan_to_num(
        cells[len(cells) // 2][:, 1::4, :, 1::4].astype(np.float32), posinf=0, neginf=0
    )
    vertical, horizontal = (np.abs(np.diff(sparse, axis=axis)).sum((1, 3)) for axis in (1, 3))
    indices = np.argsort(-np.minimum(vertical, horizontal), None, stable=True)[:count]
    patches = np.array([c[indices // columns, :, indices % columns] for c in cells], np.float32)
    # A matrix product would wake the BLAS threads, which then spin on the network's cores.
    weights = np.array(RGB_TO_YCC[0] if planes[1:] else [1], np.float32)
    return (patches * weights[:, None, None, None]).sum(0)


def estimate_frame(frame: vs.VideoFrame) -> Estimate | None:
    """The estimate for a frame of any format, or None if it is too small or too flat."""
    if min(frame.width, frame.height) < MIN_PATCH_SIZE:
        return None
    format = frame.format
    planes = [np.asarray(frame[i]) for i in range(3 if format.color_family == vs.RGB else 1)]
    white = 1 if format.sample_type == vs.FLOAT else 2**format.bits_per_sample - 1
    patches = np.nan_to_num(select_patches(planes) / white).clip(-1, 2)
    if np.ptp(patches, (1, 2)).max() < 4 / 255:
        return None
    with torch.inference_mode():
        batch = torch.from_numpy(patches)[None]
        blur_level = _load_estimator("judge")(batch).item()
        damage_level = _load_estimator("damage")(batch[:, :DAMAGE_PATCH_COUNT]).item()
    if blur_level < 0:
        blur_level *= float(np.interp(patches.std((1, 2)).max(), ALIASING_CONTRAST, (0, 1)))
    return Estimate(blur_level, damage_level)


def select_controls(sharpen: float | None, denoise: float, estimates: list[Estimate]) -> Controls:
    """Without `sharpen`, the mean of `estimates` decides."""
    if sharpen is not None:
        return Controls(sharpen, denoise, 0.0, None)
    blur_level, damage_level = map(fmean, zip(*estimates or [Estimate(0, 0)], strict=True))
    sharpen, aliased = (
        round(np.interp(blur_level, *curve) * QUANTIZATION_STEPS) / QUANTIZATION_STEPS
        for curve in (SHARPEN_CURVE, ALIASED_CURVE)
    )
    return Controls(sharpen, denoise, aliased, min(1.0, max(0.0, damage_level)))
