"""Score models on drawn animation: each image is moved, and held for three frames at a time."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import vs_vsr
from vs_vsr.checkpoints import get_architecture
from vs_vsr.clip_tools.arrays import Pixels
from vs_vsr.evaluation.metrics import compute_score, extract_luma
from vs_vsr.evaluation.protocols import Protocol, apply_protocol
from vs_vsr.evaluation.scoring import upscale_lanczos, upscale_pixels
from vs_vsr.training.data.sources import read_image

WIDTH, HEIGHT, FRAME_COUNT, HOLD = 384, 256, 18, 3
SCALES: dict[Protocol, int] = {"h264": 4, "worn": 2}


def compute_shimmer(frames: Pixels) -> float:
    """The mean change of luma, in 8-bit levels, between frames that show the same drawing."""
    luma = [extract_luma(frame) for frame in frames]
    return float(
        np.mean([(luma[n] - luma[n - 1]).abs().mean() for n in range(FRAME_COUNT) if n % HOLD])
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="+", type=Path)
parser.add_argument("--models", nargs="+", default=["ovsr-global", "animation", "tdan-animation"])
arguments = parser.parse_args()

for protocol, scale in SCALES.items():
    rows: dict[str, list[tuple[float, float]]] = {}
    for path in arguments.images:
        image = np.array(read_image(path))
        corners = [(60 + n // HOLD * 3, 100 + n // HOLD * 7) for n in range(FRAME_COUNT)]
        ground_truth = np.array([image[y : y + HEIGHT, x : x + WIDTH] for y, x in corners])
        lr = apply_protocol(ground_truth, protocol, scale)
        outputs = {"Lanczos": upscale_lanczos(lr, ground_truth)}
        for model in arguments.models:
            upscale = partial(getattr(vs_vsr, get_architecture(model)), model=model, scale=scale)
            outputs[model] = upscale_pixels(upscale, lr)
        for name, frames in outputs.items():
            psnr = compute_score(frames, ground_truth).psnr
            rows.setdefault(name, []).append((psnr, compute_shimmer(frames)))
    for name, values in rows.items():
        print("{} {}: {:.2f} dB, shimmer {:.2f}".format(protocol, name, *np.mean(values, 0)))
