"""Train the estimator of blur, which sets the default `sharpen`, or that of damage."""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from vs_vsr.architectures.estimator import LevelEstimator
from vs_vsr.filters.estimation import select_patches
from vs_vsr.training.data import degradations
from vs_vsr.training.data.image_ops import quantize_frames, resize_frames
from vs_vsr.training.data.motion import augment_clip
from vs_vsr.training.data.source_cache import SourceCache, SourceType
from vs_vsr.training.data.sources import SourceFiles
from vs_vsr.training.data.workers import map_in_workers

HR_SIZE, FRAME_COUNT, PATCH_COUNT, MAX_SPEED = 384, 5, 5, 6
VARIANT_COUNT, FRAMES_PER_VARIANT, BATCH_SIZE = 3, 2, 32
SOURCE_PROBABILITIES: dict[SourceType, float] = {"image": 0.62, "video": 0.2, "drawing": 0.18}
LEVELS = ("blur", "damage")

type Array = NDArray[np.float32]


def sample_shot(cache: SourceCache, rng: Generator) -> Tensor:
    """A few frames that move by whole pixels, which is far cheaper than the trainer's clips."""
    margin, source_type = (
        MAX_SPEED * FRAME_COUNT,
        list(SOURCE_PROBABILITIES)[rng.choice(3, p=list(SOURCE_PROBABILITIES.values()))],
    )
    crop = cache.sample_crop(source_type, (HR_SIZE + margin) * max(1, rng.uniform(0.6, 2)), rng)
    if crop.side < 0.75 * HR_SIZE:  # It would hold too few patches.
        return sample_shot(cache, rng)
    side = min(HR_SIZE + margin, crop.side)
    frames = crop._replace(pixels=crop.pixels[:FRAME_COUNT]).read_frames()
    frames = resize_frames(frames, side, side, "lanczos").expand(FRAME_COUNT, -1, -1, -1)
    size, (dy, dx) = (side - margin) // 8 * 8, rng.integers(0, MAX_SPEED + 1, 2)
    moved = [frame[:, t * dy :, t * dx :][:, :size, :size] for t, frame in enumerate(frames)]
    return augment_clip(torch.stack(moved).clamp(0, 1), rng)


def sample_variant(hr: Tensor, rng: Generator) -> degradations.DegradedClip:
    if rng.random() < 0.04:  # Grain alone is neither blurred nor aliased.
        grain = degradations.generate_grain(hr[..., ::4, ::4].shape, 0.3 * rng.random(), rng)
        damage_level = grain.std().item() / degradations.MAX_DAMAGE_RMS
        return degradations.DegradedClip(hr, hr.mean() + grain, 0, damage_level)
    options = [
        degradations.Controls(),
        degradations.Controls(aliased=1),
        degradations.sample_controls(rng),
        degradations.sample_blind_controls(rng),
    ]
    controls = options[rng.choice(4, p=[0.27, 0.06, 0.47, 0.2])]
    return degradations.degrade_clip(hr, controls, False, rng)


def generate_examples(cache: SourceCache, seed: int) -> tuple[Array, Array]:
    rng, patches, labels = np.random.default_rng(seed), [], []
    hr = sample_shot(cache, rng)
    for _ in range(VARIANT_COUNT):
        clip = sample_variant(hr, rng)
        for frame in quantize_frames(clip.lr)[rng.choice(FRAME_COUNT, FRAMES_PER_VARIANT, False)]:
            selected = select_patches(list(frame.numpy()), PATCH_COUNT) / 255
            patches.append(np.resize(selected, (PATCH_COUNT, *selected.shape[1:])))
            labels.append((clip.blur_level, min(clip.damage_level, 1.5)))
    return np.array(patches, np.float32), np.array(labels, np.float32)


def generate_dataset(directory: Path, seeds: range, worker_count: int) -> list[Tensor]:
    cache = SourceCache(SourceFiles.find_files([directory]))
    cache.preload_sources(worker_count if len(seeds) > 1000 else 0)
    examples = map_in_workers(partial(generate_examples, cache), seeds, worker_count)
    return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*examples, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("level", choices=LEVELS)
    for name in ("data", "validation", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--shots", type=int, default=8000)
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    validation_seeds = range(arguments.shots, arguments.shots * 21 // 20)
    validation = generate_dataset(arguments.validation, validation_seeds, arguments.workers)
    dataset = generate_dataset(arguments.data, range(arguments.shots), arguments.workers)
    patches, labels = (x.to(arguments.device) for x in dataset)
    column = LEVELS.index(arguments.level)
    labels = labels[:, column]
    estimator = LevelEstimator().to(arguments.device)
    optimizer = torch.optim.AdamW(estimator.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, arguments.steps, pct_start=0.1)
    for step in range(arguments.steps):
        indices = torch.randint(len(labels), (BATCH_SIZE,), device=labels.device)
        x = patches[indices].flip([axis for axis in (2, 3) if step >> axis & 1])
        x = 1 - x if step & 2 else x
        optimizer.zero_grad()
        F.smooth_l1_loss(estimator(x.mT if step & 1 else x), labels[indices], beta=0.1).backward()
        optimizer.step()
        schedule.step()
    safetensors.torch.save_file(estimator.cpu().state_dict(), arguments.output)
    patches, labels = validation[0], validation[1][:, column]
    errors = estimator(patches).detach() - labels
    for low, high in ((-1, -0.1), (-0.1, 0.1), (0.1, 0.4), (0.4, 0.7), (0.7, 2)):
        if len(error := errors[(labels > low) & (labels <= high)]) > 1:
            print(f"{low} to {high}: bias {error.mean():+.2f}, deviation {error.std():.2f}")


if __name__ == "__main__":
    main()
