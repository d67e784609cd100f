"""Train the bundled models, and optionally the large one, on one GPU. It needs Linux.

The stages run in lanes, one process each, so that one's start-up overlaps another's steps. The same
command resumes after an interruption.
"""

import argparse
import multiprocessing
import os
import sys
from pathlib import Path
from typing import NamedTuple

import torch

from vs_vsr.training import run
from vs_vsr.training.data.source_cache import SourceCache
from vs_vsr.training.data.sources import SourceFiles
from vs_vsr.training.recipe import read_recipe
from vs_vsr.training.state import TrainingProgress


class Stage(NamedTuple):
    recipe: str
    start_from: str | None  # an earlier stage, or else a bundled model
    minutes: float
    rate: float
    batch_size: int
    frame_count: int


LANES = (
    (
        Stage("ovsr-global", "ovsr-global", 6.3, 1e-3, 16, 10),
        Stage("ovsr-restore", "ovsr-global", 7.3, 4e-4, 16, 6),
        Stage("ovsr-animation", "ovsr-restore", 1.8, 2.5e-4, 16, 6),
    ),
    (
        Stage("tdan", "tdan", 3.5, 1e-3, 24, 4),
        Stage("tdan-restore", "tdan", 4, 4e-4, 16, 4),
        Stage("tdan-animation", "tdan-restore", 1.2, 2.5e-4, 16, 4),
        Stage("ovsr-large-global", None, 16, 1.5e-3, 16, 10),
    ),
)
GPU_SETTINGS = ["data.size=64", "data.reuse=4", "training.patch=56", "training.perceptual_frames=2"]
OVSR_SETTINGS = ["ovsr.joint_chroma=true", "bidirectional=true"]


def run_stage(stage: Stage, cache: SourceCache, arguments: argparse.Namespace) -> None:
    start_from = stage.start_from
    if start_from and start_from != stage.recipe and (arguments.output / start_from).is_dir():
        start_from = str(arguments.output / start_from)
    assignments = [
        f"training.minutes={stage.minutes}",
        f"training.rate={stage.rate}",
        f"training.batch={stage.batch_size}",
        f"training.frames={stage.frame_count}",
        *GPU_SETTINGS,
        *(OVSR_SETTINGS if stage.recipe.startswith("ovsr") else ["tdan.joint_chroma=true"]),
        *arguments.set,
    ]
    config = run.RunConfig(
        stage.recipe,
        read_recipe(stage.recipe, start_from, assignments),
        cache,
        SourceFiles.find_files([arguments.validation]),
        arguments.output / stage.recipe,
        start_from,
        arguments.device,
        arguments.workers,
        save_interval=30,
    )

    def print_metrics(progress: TrainingProgress, metrics: run.Metrics) -> None:
        if metrics:
            print(stage.recipe, progress.step, f"{progress.seconds:.0f} s", metrics, flush=True)

    with run.lock_run_directory(config.directory):
        run.train_model(config, print_metrics)


def run_lane(stages: list[Stage], caches: list[SourceCache], arguments: argparse.Namespace) -> None:
    for stage in stages:
        # A process for each stage returns its device memory and ends its workers.
        cache = caches[stage.recipe.endswith("animation")]
        process = multiprocessing.Process(target=run_stage, args=(stage, cache, arguments))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"stage {stage.recipe} failed")


def main() -> None:
    core_count = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "drawn", "validation", "output"):
        parser.add_argument(name, type=Path, help=f"the {name} directory")
    parser.add_argument("--stages", nargs="+", help="the recipes to run; all by default")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--workers", type=int, default=max(1, core_count // 2 - 1))
    parser.add_argument("--set", action="append", default=[], help="as in vs-vsr train")
    arguments = parser.parse_args()
    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    selected = arguments.stages or [stage.recipe for lane in LANES for stage in lane]
    caches = [SourceCache(SourceFiles.find_files([x])) for x in (arguments.data, arguments.drawn)]
    if arguments.device != "cpu":
        caches[0].preload_sources(core_count)
    lanes = [[stage for stage in lane if stage.recipe in selected] for lane in LANES]
    processes = [
        multiprocessing.Process(target=run_lane, args=(x, caches, arguments)) for x in lanes
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
