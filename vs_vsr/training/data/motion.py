"""The HR frames of a training clip: images set in motion, or real footage."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from vs_vsr.architectures import SCALE

from .image_ops import blur_frames, convert_to_rgb, convert_to_tensor, convert_to_ycc, resize_frames
from .source_cache import SourceCache, SourceType

LAYER_SCALE = 1.5  # the size of a layer's image, relative to the frame


def _render_layer(doubled: Tensor, coordinates: Tensor) -> Tensor:
    """A layer is upsampled 2× first, so that a frame is equally sharp at any subpixel offset."""
    grid = (coordinates * (4 / doubled.shape[-1])).flatten(0, 1)[None]
    sampled = F.grid_sample(doubled.contiguous(), grid, "bicubic", "reflection", False)
    return sampled[0].unflatten(1, coordinates.shape[:2]).transpose(0, 1).clamp(0, 1)


class MotionSynthesizer:
    """Generates one clip of frames × 3 × size × size, in 0..1."""

    def __init__(
        self, cache: SourceCache, size: int, frame_count: int, drawn_share: float, rng: Generator
    ) -> None:
        self._cache, self._size, self._frame_count = cache, size, frame_count
        self._drawn_share, self._rng = drawn_share, rng
        axis = torch.arange(size) - (size - 1) / 2
        self._grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)

    def _sample_image(self, side: int) -> Tensor:
        rng = self._rng
        source_type: SourceType = "drawing" if rng.random() < self._drawn_share else "image"
        source_type = source_type if self._cache.files.images else "video"
        crop = self._cache.sample_crop(source_type, side * max(1, rng.uniform(0.6, 1.8)), rng)
        frame = crop._replace(pixels=crop.pixels[:1]).read_frames()
        return resize_frames(frame, side, side, "lanczos")

    def _sample_smooth_noise(self, channel_count: int, cell_count: int, size: int) -> Tensor:
        noise = convert_to_tensor(self._rng.normal(size=(channel_count, cell_count, cell_count)))
        return resize_frames(noise, size, size, "bicubic")

    def _sample_translation(self) -> tuple[NDArray[np.float64], bool]:
        """An offset for each frame, and whether the motion follows one axis."""
        rng = self._rng
        speed = np.exp(rng.uniform(np.log(0.25), np.log(8 if rng.random() < 0.85 else 24)))
        shake = rng.normal(0, speed * rng.uniform(0, 0.4), (self._frame_count, 2))
        velocity = rng.normal(0, speed * 0.7, 2) + shake
        # An axis-aligned pan adds no information along the other axis. A network that has seen few
        # of them amplifies its own estimates there, into stripes.
        if is_axis_aligned := rng.random() < 0.4:
            velocity[:, rng.integers(2)] *= rng.choice([0, 0.03, 0.15])
        return velocity.cumsum(0) - velocity.cumsum(0).mean(0), is_axis_aligned

    def _sample_coordinates(self) -> Tensor:
        """For each pixel of each frame, its offset from the layer's centre, in pixels."""
        rng, time = self._rng, np.arange(self._frame_count) - self._frame_count / 2
        translation, is_axis_aligned = self._sample_translation()
        drift = rng.normal(0, 0.0004 if is_axis_aligned else 0.003, 2)
        angle = drift[0] * time + (rng.normal(0, 0.2) if rng.random() < 0.4 else 0)
        zoom = np.exp(drift[1] * time)
        sway = rng.uniform(0.5, 4) * np.sin(time * rng.uniform(0.1, 0.5) + rng.uniform(0, 7))
        table = np.stack([zoom * np.cos(angle), zoom * np.sin(angle), *translation.T, sway])
        cos, sin, dx, dy, warp_amplitude = convert_to_tensor(table)[..., None, None]
        x, y = self._grid[..., 0] + dx, self._grid[..., 1] + dy
        coordinates = torch.stack([cos * x - sin * y, sin * x + cos * y], -1)
        if rng.random() < (0.15 if is_axis_aligned else 0.5):
            warp = self._sample_smooth_noise(2, int(rng.integers(3, 8)), self._size)
            coordinates = coordinates + warp.permute(1, 2, 0) * warp_amplitude[..., None]
        return coordinates

    def _render_held_layer(self, layer: Tensor) -> Tensor:
        """As in drawn animation: each pose is redrawn, and is held for a few frames."""
        rng = self._rng
        hold = int(rng.choice([2, 2, 3, 3, 4, 8]))
        poses = self._sample_coordinates()[::hold]
        warp = self._sample_smooth_noise(2 * len(poses), int(rng.integers(3, 7)), self._size)
        poses = poses + warp.unflatten(0, (-1, 2)).permute(0, 2, 3, 1) * rng.uniform(0, 2.5) ** 2
        jumps = rng.normal(0, 40, (len(poses), 2)) * (rng.random((len(poses), 1)) < 0.15)
        poses = poses + convert_to_tensor(jumps.cumsum(0))[:, None, None]
        return _render_layer(layer, poses)[torch.arange(self._frame_count) // hold]

    def _render_moving_layer(self, layer: Tensor, shutter: float) -> Tensor:
        coordinates = self._sample_coordinates()
        if not shutter:
            return _render_layer(layer, coordinates)
        step = (torch.gradient(coordinates, dim=0)[0] * shutter / 3).clamp(-1.5, 1.5)
        return torch.stack([_render_layer(layer, coordinates + k * step) for k in (-1, 0, 1)]).mean(
            0
        )

    def _add_alpha(self, layer: Tensor, has_outline: bool) -> Tensor:
        rng, side = self._rng, layer.shape[-1]
        field = self._sample_smooth_noise(1, int(rng.integers(4, 9)), side)
        field += self._sample_smooth_noise(1, 32, side) * rng.uniform(0, 0.2)
        if not has_outline:
            return torch.cat([layer, ((field[None] - 0.5) * 30).clamp(0, 1)], 1)
        distance = (field[None] - 0.5) / (torch.hypot(*torch.gradient(field[0])) + 1e-4)
        fill = ((distance - rng.uniform(5, 14)) / 2.5).clamp(0, 1)
        ink = torch.full_like(layer, rng.uniform(0, 0.25))
        return torch.cat([ink.lerp(layer, fill), (distance / 2.5).clamp(0, 1)], 1)

    def render_layers(self, is_held: bool) -> Tensor:
        """Layers that translate, rotate, zoom and warp. With `is_held`, they move as cels do."""
        rng, side = self._rng, int(self._size * LAYER_SCALE)
        shutter = rng.uniform(0.3, 0.8) if rng.random() < 0.05 else 0
        clip = torch.empty(0)
        for depth in range(
            rng.choice([1, 2, 3], p=[0.3, 0.6, 0.1] if is_held else [0.55, 0.37, 0.08])
        ):
            layer = resize_frames(self._sample_image(side), 2 * side, 2 * side, "lanczos")
            layer = self._add_alpha(layer, is_held) if depth else layer
            if is_held and (depth or rng.random() < 0.4):
                frames = self._render_held_layer(layer)
            elif rng.random() < (0.55 if is_held else 0.08 if depth else 0.12):
                frames = _render_layer(layer, self._grid[None]).expand(
                    self._frame_count, -1, -1, -1
                )
            else:
                frames = self._render_moving_layer(layer, shutter)
            clip = torch.lerp(clip, frames[:, :3], frames[:, 3:]) if depth else frames
        if is_held and rng.random() < 0.35:  # A faint change of drawing is easily taken for noise.
            clip = clip.lerp(
                clip.mean((0, 2, 3), True) * rng.uniform(0.3, 1), rng.uniform(0.5, 0.88)
            )
        return clip

    def render_pan(self) -> tuple[Tensor, tuple[int, int]]:
        """A constant pan over a tiled image, and its displacement (x, y) in LR pixels.

        The frame after the last is the first, rolled by that displacement, so the clip can loop
        indefinitely. A network that has seen no such pans grows a texture on slow ones.
        """
        rng, size = self._rng, self._size
        image = self._sample_image(round(size * min(1, rng.uniform(0.4, 1.8))))
        tile = F.pad(resize_frames(image, size, size, "lanczos"), (8,) * 4, "circular")
        layer = resize_frames(tile, 2 * size + 32, 2 * size + 32, "lanczos")
        direction = np.array([1, rng.choice([0, rng.uniform(-1, 1)])])
        distance = np.exp(rng.uniform(-0.3, 4.1)) * rng.choice([-1, 1])
        displacement = (rng.permutation(direction) * distance).round()
        offsets = np.arange(self._frame_count)[:, None] * displacement * SCALE / self._frame_count
        coordinates = (self._grid + convert_to_tensor(offsets)[:, None, None] + size / 2) % size
        frames = _render_layer(layer, coordinates - size / 2)
        return frames, (int(displacement[0]), int(displacement[1]))

    def crop_footage(self) -> Tensor:
        """Real footage. Half gets added camera motion, in whole pixels so that nothing blurs."""
        rng, size = self._rng, self._size
        crop = self._cache.sample_crop("video", size * max(1, rng.uniform(0.7, 1.9)), rng)
        corners = self._sample_translation()[0] * rng.choice([0, 0.6]) + (crop.top, crop.left)
        corners = corners.clip(0, np.array(crop.pixels.shape[1:3]) - crop.side).round().astype(int)
        first = int(rng.integers(len(crop.pixels) - self._frame_count + 1))
        frames = [
            crop._replace(pixels=crop.pixels[t : t + 1], top=top, left=left).read_frames()
            for t, (top, left) in enumerate(corners.tolist(), first)
        ]
        return resize_frames(torch.cat(frames), size, size, "lanczos").clamp(0, 1)


def augment_clip(clip: Tensor, rng: Generator) -> Tensor:
    """Colour changes, and features of real video: fades, flicker, repeated frames, black bars."""
    frame_count = len(clip)
    if rng.random() < 0.2:
        clip = clip[:, rng.permutation(3).tolist()]
    if rng.random() < 0.05:
        clip = clip.mean(1, keepdim=True).expand_as(clip)
    if rng.random() < 0.25:
        clip = (clip + 1e-4) ** np.exp(rng.uniform(-0.35, 0.45))
    if rng.random() < 0.25:  # Video has less chroma resolution than a downscaled photograph.
        planes, sigma = convert_to_ycc(clip), rng.uniform(0.7, 2)
        planes[:, 1:] = blur_frames(planes[:, 1:], sigma, sigma)
        clip = convert_to_rgb(planes).clamp(0, 1)
    if rng.random() < 0.12:
        gain = np.linspace(rng.uniform(0.3, 1), rng.uniform(0.3, 1), frame_count)
        gain *= 1 + rng.normal(0, rng.choice([0, 0.01]), frame_count)
        clip = clip * convert_to_tensor(gain)[:, None, None, None]
    if rng.random() < 0.04:
        hold = int(rng.integers(2, 4))
        clip = clip[torch.arange(frame_count) // hold * hold]
    if rng.random() < 0.03:
        rows = torch.arange(clip.shape[2])
        clip = clip * (rows > rng.uniform(0.05, 0.3) * len(rows))[:, None]
    return clip
