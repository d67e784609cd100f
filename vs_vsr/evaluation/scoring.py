"""Score a model through the real filter, beside Lanczos."""

from collections.abc import Callable

import vapoursynth as vs
from PIL import Image

from vs_vsr.clip_tools.arrays import Pixels, convert_to_clip, convert_to_pixels
from vs_vsr.training.vgg import Vgg16

from .metrics import Score, compute_score
from .protocols import resize_pixels

Upscaler = Callable[[vs.VideoNode], vs.VideoNode]
ABLATION_REPEAT_COUNT = 5


def upscale_pixels(upscale: Upscaler, lr: Pixels) -> Pixels:
    return convert_to_pixels(upscale(convert_to_clip(lr)))


def upscale_lanczos(lr: Pixels, like: Pixels) -> Pixels:
    return resize_pixels(lr, like.shape[2], like.shape[1], Image.Resampling.LANCZOS)


def _upscale_without_neighbours(upscale: Upscaler, lr: Pixels) -> Pixels:
    """Each frame as the model upscales it from a shot of that frame repeated."""
    clip, count = convert_to_clip(lr), ABLATION_REPEAT_COUNT
    repeats = [clip.std.SetFrameProps(_SceneChangePrev=int(i == 0)) for i in range(count)]
    return convert_to_pixels(upscale(vs.core.std.Interleave(repeats))[count // 2 :: count])


def score_upscaler(
    ground_truth: Pixels,
    lr: Pixels,
    upscale: Upscaler,
    ablate: bool = False,
    vgg: Vgg16 | None = None,
) -> dict[str, Score]:
    outputs = {"Lanczos": upscale_lanczos(lr, ground_truth), "model": upscale_pixels(upscale, lr)}
    if ablate:
        outputs["one frame"] = _upscale_without_neighbours(upscale, lr)
    return {name: compute_score(frames, ground_truth, vgg) for name, frames in outputs.items()}
