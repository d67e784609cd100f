"""Long shots, on which a recurrent network can amplify its own errors into a false texture.

Each frame of a long shot is compared with the same frame from a clip of nine, where none can grow.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import vapoursynth as vs
from PIL import Image

from vs_vsr.architectures import SCALE
from vs_vsr.clip_tools.arrays import Pixels, convert_to_clip, convert_to_pixels
from vs_vsr.training.data.codecs import compress_pixels
from vs_vsr.training.data.drawing import draw_cel
from vs_vsr.training.data.image_ops import (
    blur_frames,
    downscale_frames,
    pack_pixels,
    resize_frames,
    unpack_pixels,
)

from .metrics import compute_luma_psnr
from .scoring import Upscaler

LR_SIZE = 32
RADIUS = 4  # frames on each side in the short clip
MAX_LOSS = 0.3  # dB


class CameraMotion(NamedTuple):
    horizontal: float = 0  # LR pixels a frame
    vertical: float = 0
    zoom: float = 0  # a frame
    hold: int = 1  # frames for which each image is held; with more than 1, the image is a drawing


MOTIONS = {
    "still": CameraMotion(),
    "pan 0.02 right": CameraMotion(0.02),
    "pan 0.05 up": CameraMotion(0, -0.05),
    "pan 0.1 right": CameraMotion(0.1),
    "pan 0.15 diagonal": CameraMotion(-0.12, 0.09),
    "pan 0.5 down": CameraMotion(0, 0.5),
    "pan 2 diagonal": CameraMotion(-1.9, -0.62),
    "zoom in": CameraMotion(zoom=-0.001),
    "zoom out": CameraMotion(zoom=0.002),
    "held drawing": CameraMotion(0.1, 0.03, hold=3),
}
DEGRADATIONS = ("clean", "compressed", "worn")


def render_shot(image: Pixels, motion: CameraMotion, frame_count: int) -> Pixels:
    """HR frames of a camera that moves over `image`, which is mirrored indefinitely."""
    if motion.hold > 1:
        image = np.array(draw_cel(256, Image.fromarray(image), np.random.default_rng(0)))
    height, width, _ = image.shape
    doubled = resize_frames(unpack_pixels(image[None]), 2 * height, 2 * width, "lanczos")
    axis = torch.arange(LR_SIZE * SCALE) - (LR_SIZE * SCALE - 1) / 2
    points = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    time = (torch.arange(frame_count) // motion.hold * motion.hold)[:, None, None, None]
    coordinates = points * (motion.zoom * time).exp() + time * SCALE * torch.tensor(motion[:2])
    grid = (coordinates * 2 / torch.tensor([width, height])).flatten(0, 1)[None]
    sampled = F.grid_sample(doubled, grid, "bicubic", "reflection", False)
    return pack_pixels(sampled[0].unflatten(1, (frame_count, -1)).transpose(0, 1))


def degrade_shot(ground_truth: Pixels, degradation: str) -> Pixels:
    hr = unpack_pixels(ground_truth)
    if degradation == "worn":
        noise = np.random.default_rng(0).normal(0, 2.5 / 255, (len(hr), 1, LR_SIZE, LR_SIZE))
        blurred = downscale_frames(blur_frames(hr, 2.6, 2.6), "bicubic")
        return compress_pixels(pack_pixels(blurred + torch.from_numpy(noise)), "mpeg2video", 4)
    lr = pack_pixels(downscale_frames(hr, "bicubic"))
    return compress_pixels(lr, "libx264", 23) if degradation == "compressed" else lr


def _create_short_clip(lr: Pixels, centre: int) -> vs.VideoNode:
    clip = convert_to_clip(lr[centre - RADIUS : centre + RADIUS + 1])
    return clip[0].std.SetFrameProps(_SceneChangePrev=1) + clip[1:].std.SetFrameProps(
        _SceneChangePrev=0
    )


def measure_losses(
    ground_truth: Pixels, lr: Pixels, upscalers: list[Upscaler], interval: int
) -> list[float]:
    """For each upscaler, the most dB by which a frame is below its short clip's.

    The upscalers may differ only in their blocks, since the first serves for all the short clips.
    """
    indices = range(RADIUS, len(ground_truth) - RADIUS, interval)

    def compute_psnrs(clip: vs.VideoNode) -> np.ndarray:
        pairs = zip(convert_to_pixels(clip), ground_truth[indices], strict=True)
        return np.array([compute_luma_psnr(*pair) for pair in pairs])

    short_clips = vs.core.std.Splice([_create_short_clip(lr, n) for n in indices])
    expected = compute_psnrs(upscalers[0](short_clips)[RADIUS :: 2 * RADIUS + 1])
    outputs = (
        upscale(convert_to_clip(lr))[RADIUS : indices.stop : interval] for upscale in upscalers
    )
    return [float((expected - compute_psnrs(output)).max()) for output in outputs]
