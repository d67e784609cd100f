"""`vs-vsr evaluate`."""

import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from vs_vsr import api
from vs_vsr.utils.errors import VsrError

from .options import FilterSelection, with_filter_options

# Each metric's column heading and decimal places.
COLUMNS = {
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 4),
    "flicker": ("flicker", 2),
    "chroma": ("chroma", 2),
    "perceptual": ("VGG", 3),
}

type Scores = dict[str, dict[str, dict[str, float]]]  # by clip, method and metric


def _print_table(scores: Scores) -> None:
    methods = scores["mean"]
    metrics = list(methods["model"])
    typer.echo(" " * 24 + "".join(f"{method:>{8 * len(metrics)}}" for method in methods))
    typer.echo(f"{'clip':24}" + "".join(f"{COLUMNS[m][0]:>8}" for m in metrics) * len(methods))
    for clip, row in scores.items():
        cells = (f"{x:8.{COLUMNS[m][1]}f}" for score in row.values() for m, x in score.items())
        typer.echo(f"{Path(clip).stem[:23]:24}{''.join(cells)}")


@with_filter_options
def evaluate(
    truth: Annotated[
        list[Path], Argument(help="Ground truth: videos, image directories, or their parent.")
    ],
    degradation: Annotated[
        Literal["bi", "h264", "worn", "damaged", "bd"], Option(help="How the inputs are made.")
    ] = "bi",
    frames: Annotated[int, Option(min=6, help="The most frames to take from each clip.")] = 100,
    ablate: Annotated[
        bool, Option("--ablate", help="Also score the model fed one frame throughout.")
    ] = False,
    perceptual: Annotated[
        bool, Option("--perceptual", help="Also measure the VGG16 distance. It downloads VGG16.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    *,
    selection: FilterSelection,
) -> None:
    """Score a model through the real filter, beside Lanczos."""
    from vs_vsr.evaluation import protocols
    from vs_vsr.evaluation.metrics import PERCEPTUAL_STAGE_COUNT
    from vs_vsr.evaluation.scoring import score_upscaler
    from vs_vsr.training.vgg import load_vgg16

    arguments = selection.get_arguments()
    if arguments.get("scale", 4) not in (2, 4) or arguments.keys() & {"width", "height"}:
        raise VsrError("scoring takes --scale 2 or 4, and no --size")
    if degradation == "bd":  # Such input lies on the off-centre grid itself.
        arguments.setdefault("recenter", False)
    upscale = partial(getattr(api, selection.name), **arguments)
    vgg = load_vgg16(PERCEPTUAL_STAGE_COUNT) if perceptual else None
    scores: Scores = {}
    for path in protocols.find_clips(truth):
        ground_truth = protocols.read_ground_truth(path, frames)
        lr = protocols.apply_protocol(ground_truth, degradation, int(arguments.get("scale", 4)))
        scores[str(path)] = {
            method: {metric: x for metric, x in score._asdict().items() if x is not None}
            for method, score in score_upscaler(ground_truth, lr, upscale, ablate, vgg).items()
        }
    rows = list(scores.values())
    scores["mean"] = {
        method: {metric: fmean(row[method][metric] for row in rows) for metric in score}
        for method, score in rows[0].items()
    }
    if as_json:
        typer.echo(json.dumps(scores))
    else:
        _print_table(scores)
