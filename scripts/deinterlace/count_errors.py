"""Count the errors of field analysis on clips generated from footage. It runs no network.

python scripts/deinterlace/count_errors.py FOOTAGE... [--clips N] [--seed N] [--cache DIRECTORY]
"""

import argparse
import hashlib
import subprocess
import tempfile
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import vapoursynth as vs
from synthetic_clips import CLIP_SPECS, GroundTruth, generate_clip

from vs_vsr.deinterlace import FieldPlan, SourceHints, plan_fields
from vs_vsr.deinterlace.field_plan import FieldAction, ScanType

EXPECTED_SCAN_TYPES = {
    "progressive": ScanType.PROGRESSIVE,
    "shifted": ScanType.SHIFTED,
    "video": ScanType.VIDEO,
    "film": ScanType.FILM,
    "camera film": ScanType.FILM,
    "PAL film": ScanType.PAL_FILM,
}
FILM_PARTS = {"shifted", "film", "camera film", "PAL film"}
Outcomes = dict[str, list[bool]]  # for each type of error, whether it occurred in each trial


def find_errors(ground_truth: GroundTruth, field_plan: FieldPlan) -> Outcomes:
    outcomes: Outcomes = defaultdict(list)
    differ, parts = ground_truth.images_differ, ground_truth.parts
    first, second = ground_truth.image_indices[::2], ground_truth.image_indices[1::2]
    top, bottom = (first, second) if ground_truth.top_first else (second, first)
    output_images, unaltered_frames = [], set()
    for n, action, is_second in field_plan.iter_sources():
        is_deinterlaced = action in (FieldAction.DEINTERLACE_TOP, FieldAction.DEINTERLACE_BOTTOM)
        if is_deinterlaced:
            a = b = (top if (action == FieldAction.DEINTERLACE_TOP) != is_second else bottom)[n]
        else:
            a = top[n - (action == FieldAction.MATCH_BOTTOM)]
            b = bottom[n - (action == FieldAction.MATCH_TOP)]
        output_images.append(a)
        if action == FieldAction.KEEP:
            unaltered_frames.add(n)
        outcomes["output frames that comb"].append(differ(a, b))
        if parts[n] in FILM_PARTS:
            outcomes["film frames deinterlaced instead of woven"].append(is_deinterlaced)
    for n, part in enumerate(parts):
        if part == "progressive":
            outcomes["progressive frames altered"].append(n not in unaltered_frames)
    outcomes["steps back in time"] = [b < a and differ(a, b) for a, b in pairwise(output_images)]
    if parts[0].startswith("titled"):  # Under a video title, either frame rate is correct.
        return outcomes
    for image in set(ground_truth.image_indices):
        nearby = {image - 1, image, image + 1}.intersection(output_images)
        outcomes["images lost"].append(all(differ(image, other) for other in nearby))
    if parts[0] not in EXPECTED_SCAN_TYPES:
        return outcomes
    scan_types = [run.scan_type for run in field_plan.runs for _ in run.actions]
    is_wrong = [t != EXPECTED_SCAN_TYPES[part] for t, part in zip(scan_types, parts, strict=True)]
    outcomes["frames with the wrong scan type"] = is_wrong
    outcomes["clips with over a tenth of such frames"] = [sum(is_wrong) > len(is_wrong) / 10]
    return outcomes


def prepare_clip(footage: list[Path], seed: int, index: int, cache: Path) -> tuple[str, Path]:
    """Generate clip number `index` unless it is cached. Return its description and directory."""
    name, spec = list(CLIP_SPECS.items())[index % len(CLIP_SPECS)]
    random = np.random.default_rng([seed, index])
    paths = [footage[i] for i in random.permutation(len(footage))[: len(spec.parts)]]
    description = f"{index} {name} ({', '.join(path.name for path in paths)})"
    key = hashlib.sha256(f"{description} {len(footage)}".encode()).hexdigest()[:8]
    directory = cache / f"{seed}-{index}-{key}"
    if not (directory / "ground_truth.json").exists():
        directory.mkdir(parents=True, exist_ok=True)
        ground_truth = generate_clip(spec, paths, directory / "clip.mkv", random)
        (directory / "ground_truth.json").write_text(ground_truth.model_dump_json())
    return description, directory


def evaluate_clip(directory: Path) -> Outcomes:
    path = directory / "clip.mkv"
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context.codec.canonical_name
    clip = vs.core.bs.VideoSource(str(path), cachemode=4, cachepath=str(path), threads=1)
    field_plan = plan_fields(clip, SourceHints(clip.fps, codec), cache_directory=directory)
    ground_truth = GroundTruth.model_validate_json((directory / "ground_truth.json").read_text())
    return find_errors(ground_truth, field_plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", nargs="+", type=Path, help="progressive videos, three or more")
    parser.add_argument("--clips", type=int, default=4 * len(CLIP_SPECS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="keeps the clips and their field metrics")
    arguments = parser.parse_args()
    error_counts, trial_counts = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as temporary_directory:
        footage, cache = arguments.footage, arguments.cache or Path(temporary_directory)
        for index in range(arguments.clips):
            try:
                description, directory = prepare_clip(footage, arguments.seed, index, cache)
            except subprocess.CalledProcessError as failure:
                print(f"{index} is not counted: ffmpeg exited with status {failure.returncode}")
                continue
            outcomes = evaluate_clip(directory)
            counts = Counter({error: sum(trials) for error, trials in outcomes.items()})
            error_counts += counts
            trial_counts.update({error: len(trials) for error, trials in outcomes.items()})
            if errors := [f"{error} {count}" for error, count in counts.items() if count]:
                print(f"{description}: {', '.join(errors)}")
    print("\n| error | count | of | rate |\n|---|---|---|---|")
    for error, total in trial_counts.items():
        count = error_counts[error]
        print(f"| {error} | {count:,} | {total:,} | {count / total:.2%} |")


if __name__ == "__main__":
    main()
