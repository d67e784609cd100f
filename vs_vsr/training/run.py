"""A training run from start to finish: devices, the schedule, saving and validation."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torch.distributed as dist
from filelock import FileLock, Timeout

from vs_vsr import checkpoints
from vs_vsr.backends.devices import has_fast_bf16, resolve_torch_device
from vs_vsr.checkpoints.registry import RUN_MODEL_FILENAME
from vs_vsr.utils.errors import VsrError

from .data.clips import CLIP_LENGTH, Clip, ClipGenerator
from .data.sampler import MARGIN, Sampler, collate_samples, crop_sample
from .data.source_cache import SourceCache
from .data.sources import SourceFiles
from .data.workers import map_in_workers
from .initialization import create_network
from .losses import extract_ycc_plane
from .recipe import Recipe
from .state import FILE_NAME, TrainingProgress, read_state, restore_state, save_state
from .trainer import LOSS_NAMES, Trainer

WARMUP_STEPS = 40
DEFAULT_RATE, DEFAULT_FINE_TUNING_RATE = 2e-3, 2e-4
VALIDATION_INTERVAL = 1000  # steps
VALIDATION_CLIP_COUNT = 40
VALIDATION_BATCH_SIZE = 8
MAX_DEFAULT_WORKER_COUNT = 15

type Metrics = dict[str, float]


@dataclass(frozen=True)
class RunConfig:
    recipe_name: str
    recipe: Recipe
    source_cache: SourceCache
    validation_files: SourceFiles | None
    directory: Path
    start_from: str | None = None
    device: str = "auto"
    worker_count: int | None = None
    save_interval: float = 120
    max_seconds: float | None = None


def get_rank() -> int:
    return int(os.environ.get("RANK", 0))


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Refuse a directory that another run is writing, or whose model no run wrote."""
    if get_rank():
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / "lock").acquire(timeout=0)
    except Timeout:
        raise VsrError(
            f"another run is writing to {directory}; wait for it, or choose another directory"
        ) from None
    with lock:
        if (directory / RUN_MODEL_FILENAME).exists() and not (directory / FILE_NAME).exists():
            raise VsrError(
                f"{directory} has a {RUN_MODEL_FILENAME} but no {FILE_NAME} to resume; choose "
                "another directory for --out, and give this one as --from to use its model"
            )
        yield


@torch.no_grad()
def compute_validation_scores(trainer: Trainer, clips: list[Clip]) -> Metrics:
    """Mean luma PSNR over whole held-out clips, for each category of clip."""
    scores: dict[str, list[float]] = {}
    recipe = trainer.recipe
    times = np.arange(-MARGIN - 1, CLIP_LENGTH + MARGIN + 1).clip(0, CLIP_LENGTH - 1)
    for start in range(0, len(clips), VALIDATION_BATCH_SIZE):
        group = clips[start : start + VALIDATION_BATCH_SIZE]
        samples = [crop_sample(clip, times, 0, 0, recipe.data.size) for clip in group]
        batch = collate_samples(samples, group, ends_shot=True)
        states = [trainer.create_zero_state(batch)] * 2
        images = trainer.predict_batch(recipe.mode == "global", batch, *states).images
        errors = extract_ycc_plane(images.clamp(0, 1) - batch.hr / 255, 0).square().mean((0, 2, 3))
        for clip, error in zip(group, errors.clamp_min(1e-5).log10().tolist(), strict=True):
            category = "compressed" if clip.is_compressed else "clean"
            category = "worn" if any(clip.controls) or recipe.data.blind else category
            scores.setdefault(category, []).append(-10 * error)
    return {category: round(fmean(values), 3) for category, values in sorted(scores.items())}


def get_schedule_fraction(recipe: Recipe, progress: TrainingProgress) -> float:
    config = recipe.training
    if config.steps:
        return progress.step / config.steps
    return progress.seconds / 60 / (config.minutes or 1)


def _get_learning_rate(recipe: Recipe, progress: TrainingProgress) -> float:
    config = recipe.training
    decay = (1 - get_schedule_fraction(recipe, progress)) / config.decay_share
    peak = config.rate or (DEFAULT_FINE_TUNING_RATE if progress.start_from else DEFAULT_RATE)
    return peak * min(1, (progress.step + 1) / WARMUP_STEPS, decay)


def _initialize_device(name: str) -> torch.device:
    """This also joins the other processes of a `torchrun`, if there are any."""
    device = resolve_torch_device(name)
    if dist.is_torchelastic_launched():
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _generate_validation_clips(
    run: RunConfig, device: torch.device, worker_count: int
) -> list[Clip]:
    if not run.validation_files or get_rank():
        return []
    generator = ClipGenerator(SourceCache(run.validation_files), run.recipe, [1])
    clip_count = min(VALIDATION_CLIP_COUNT, run.recipe.data.clips or VALIDATION_CLIP_COUNT)
    keys = [(index, False) for index in range(clip_count)]
    return [
        x.to_device(device) for x in map_in_workers(generator.generate_clip, keys, worker_count)
    ]


def train_model(
    run: RunConfig, report: Callable[[TrainingProgress, Metrics], None]
) -> tuple[TrainingProgress, Metrics]:
    """Train to the recipe's end or for `run.max_seconds`. Return the progress and last scores."""
    recipe, state_path, rank = run.recipe, run.directory / FILE_NAME, get_rank()
    device, state = _initialize_device(run.device), read_state(state_path, run.start_from)
    torch.set_flush_denormal(True)
    dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    trainer = Trainer(
        recipe, create_network(recipe, None if state else run.start_from), device, dtype
    )
    progress = TrainingProgress(start_from=run.start_from)
    if state:
        progress = restore_state(state, trainer, rank, run.start_from)
    worker_count = run.worker_count
    if worker_count is None:
        spare_core_count = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        worker_count = (
            0 if device.type == "cpu" else min(MAX_DEFAULT_WORKER_COUNT, spare_core_count)
        )
    validation_clips = _generate_validation_clips(run, device, worker_count)
    scores: Metrics = {}

    def log_metrics(metrics: Metrics) -> None:
        with (run.directory / "log.jsonl").open("a") as log:
            entry = {"step": progress.step, "seconds": round(progress.seconds, 1)} | metrics
            log.write(json.dumps(entry) + "\n")

    if validation_clips and progress.start_from and not progress.step:
        progress.start_scores = compute_validation_scores(trainer, validation_clips)
        log_metrics(progress.start_scores)
        report(progress, progress.start_scores)
    run.source_cache.preload_sources(0 if recipe.data.clips else worker_count)
    sampler = Sampler(run.source_cache, recipe, device, rank, worker_count)
    start_time = save_time = time.monotonic()
    prior_seconds, losses = progress.seconds, []
    is_finished = get_schedule_fraction(recipe, progress) >= 1
    while not is_finished:
        chunk, rate = sampler.get_chunk(progress.step), _get_learning_rate(recipe, progress)
        losses.append(trainer.train_step(chunk, progress.step, rate))
        elapsed = [time.monotonic() - start_time, time.monotonic() - save_time]
        if dist.is_initialized():
            dist.broadcast_object_list(elapsed)
        progress.step, progress.seconds = progress.step + 1, prior_seconds + elapsed[0]
        is_timed_out = run.max_seconds is not None and elapsed[0] > run.max_seconds
        is_finished = is_timed_out or get_schedule_fraction(recipe, progress) >= 1
        should_validate = is_finished or progress.step % VALIDATION_INTERVAL == 0
        metrics: Metrics = {}
        if should_validate or elapsed[1] > run.save_interval:
            means = torch.stack(losses).mean(0).tolist()
            metrics = {name: round(x, 5) for name, x in zip(LOSS_NAMES, means, strict=False)}
            if validation_clips and should_validate:
                metrics |= (scores := compute_validation_scores(trainer, validation_clips))
            save_state(state_path, trainer, progress, run.recipe_name)
            if rank == 0:
                checkpoints.save_model(trainer.get_model(), run.directory / RUN_MODEL_FILENAME)
                log_metrics(metrics)
            save_time, losses = time.monotonic(), []
        if rank == 0:
            report(progress, metrics)
    if rank == 0 and state:  # The last process may have stopped between the two files.
        checkpoints.save_model(trainer.get_model(), run.directory / RUN_MODEL_FILENAME)
    if dist.is_initialized():
        dist.destroy_process_group()
    return progress, scores
