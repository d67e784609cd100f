"""Training clips. Each is a function of its index alone."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from vs_vsr.architectures import SCALE
from vs_vsr.architectures.optical_flow import LucasKanadeFlow, get_pyramid_level_count
from vs_vsr.training.recipe import Recipe

from .degradations import (
    Controls,
    DegradedClip,
    degrade_clip,
    sample_blind_controls,
    sample_controls,
)
from .image_ops import downscale_bd, downscale_frames, quantize_frames, resize_frames
from .motion import MotionSynthesizer, augment_clip
from .source_cache import SourceCache
from .workers import map_in_workers

CLIP_LENGTH = 30
PAN_INTERVAL = 10  # Each clip whose index is a multiple of this is a looping pan.


class Clip(NamedTuple):
    """Tensors are frames × channels × height × width. `lr` and `hr` have 8 bits."""

    lr: Tensor
    flow: Tensor
    hr: Tensor
    controls: Controls = Controls()
    is_compressed: bool = False
    is_half_resolution: bool = False  # `hr` is an upsampled 2× target
    pan_displacement: tuple[int, int] | None = None  # see `MotionSynthesizer.render_pan`

    def to_device(self, device: torch.device) -> "Clip":
        lr, flow, hr = (x.to(device, non_blocking=True) for x in (self.lr, self.flow, self.hr))
        return self._replace(lr=lr, flow=flow, hr=hr)


class ClipGenerator:
    def __init__(self, cache: SourceCache, recipe: Recipe, seed: list[int]) -> None:
        self._cache, self._recipe, self._seed = cache, recipe, seed
        self._flow_estimator = LucasKanadeFlow(recipe.sizes.unbiased)

    def get_key(self, index: int) -> tuple[int, bool]:
        """The clip's number, which wraps at `data.clips`, and whether it is a pan."""
        return index % (self._recipe.data.clips or index + 1), index % PAN_INTERVAL == 0

    @torch.no_grad()
    def generate_clip(self, key: tuple[int, bool]) -> Clip:
        data, files, is_pan = self._recipe.data, self._cache.files, key[1]
        rng, controls, displacement = np.random.default_rng([*self._seed, *key]), Controls(), None
        if data.blind:
            controls = sample_blind_controls(rng)
        elif data.degradation == "real" and self._recipe.sizes.controls:
            controls = sample_controls(rng) if rng.random() < data.worn_share else controls
        # Real sources have less detail per pixel than a photograph that was downscaled by 4.
        half_share = data.half_resolution_share * (1 if data.blind or any(controls) else 0.35)
        is_half = not is_pan and not controls.aliased and rng.random() < half_share
        size = data.size * SCALE
        motion = MotionSynthesizer(self._cache, size >> is_half, CLIP_LENGTH, data.drawn_share, rng)
        if is_pan:
            hr, displacement = motion.render_pan()
        elif files.videos and (not files.images or rng.random() < data.video_share):
            hr = augment_clip(motion.crop_footage(), rng)
        else:
            hr = augment_clip(motion.render_layers(rng.random() < data.held_share), rng)
        hr = resize_frames(hr, size, size, "lanczos")
        if data.degradation == "real":
            degraded = degrade_clip(hr, controls, data.blind, rng)
        else:
            is_bd = data.degradation == "bd"
            degraded = DegradedClip(
                hr, downscale_bd(hr) if is_bd else downscale_frames(hr, "bicubic")
            )
        lr = quantize_frames(degraded.lr)
        x = torch.cat([lr[:1], lr, lr[-1:]]) / 255
        flow = self._flow_estimator(
            x[:-2], x[1:-1], x[2:], get_pyramid_level_count(data.size)
        ).contiguous()
        if is_pan:
            flow[0, :2], flow[-1, 2:] = flow[1, :2], flow[-2, 2:]
        controls = Controls() if data.blind else controls
        hr = quantize_frames(degraded.hr)
        return Clip(lr, flow, hr, controls, degraded.is_compressed, is_half, displacement)


class ClipPool:
    """The newest `capacity` clips, on the training device. Without workers, it generates lazily."""

    def __init__(
        self, generator: ClipGenerator, capacity: int, device: torch.device, worker_count: int
    ) -> None:
        self._generator, self._device, self._worker_count = generator, device, worker_count
        self._clips: LRUCache[tuple[int, bool], Clip] = LRUCache(capacity)
        self._stream: Iterator[Clip] | None = None
        self._next_index = 0

    def prefetch_clips(self, indices: range) -> None:
        """Receive the workers' clips up to the end of `indices`, which only moves forwards."""
        if not self._worker_count:
            return
        if self._stream is None:
            self._next_index = indices.start
            keys = map(self._generator.get_key, count(indices.start))
            is_cuda = self._device.type == "cuda"
            generate = self._generator.generate_clip
            self._stream = map_in_workers(generate, keys, self._worker_count, pin_memory=is_cuda)
        for index in range(self._next_index, indices.stop):
            self._clips[self._generator.get_key(index)] = next(self._stream).to_device(self._device)
        self._next_index = max(self._next_index, indices.stop)

    def get_clip(self, index: int) -> Clip:
        if (key := self._generator.get_key(index)) not in self._clips:
            self._clips[key] = self._generator.generate_clip(key).to_device(self._device)
        return self._clips[key]
