"""`vs-vsr train`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import log_message, show_progress


def train(
    recipe_name: Annotated[
        str, Argument(metavar="RECIPE", help="A TOML file, or a bundled recipe's name.")
    ],
    data: Annotated[list[Path], Argument(help="Images, videos, and directories of them.")],
    directory: Annotated[
        Path, Option("--out", help="The run's directory. An unfinished run there is resumed.")
    ],
    validate: Annotated[
        list[Path] | None, Option(help="Held-out files; by default a twentieth of the data.")
    ] = None,
    start_from: Annotated[str | None, Option("--from", help="A model to fine-tune.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Overrides the recipe's.")] = None,
    finish_in: Annotated[
        float | None, Option(min=0, help="Fit the whole schedule into this many minutes.")
    ] = None,
    rate: Annotated[float | None, Option(help="Overrides the recipe's learning rate.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", help="Overrides any recipe key: training.batch=16.")
    ] = None,
    minutes: Annotated[float | None, Option(min=0, help="Save and stop after this long.")] = None,
    device: Annotated[str, Option(help="cpu, cuda, cuda:1 or mps.")] = "auto",
    workers: Annotated[int | None, Option(min=0, help="Processes that generate clips.")] = None,
    save_seconds: Annotated[float, Option(min=0, help="How often to save.")] = 120,
) -> None:
    """Train a model, or fine-tune one, on your own footage."""
    from vs_vsr.checkpoints.registry import RUN_MODEL_FILENAME
    from vs_vsr.training import run
    from vs_vsr.training.data.source_cache import SourceCache
    from vs_vsr.training.data.sources import SourceFiles
    from vs_vsr.training.data.validation import validate_sources
    from vs_vsr.training.recipe import read_recipe
    from vs_vsr.training.state import FILE_NAME, TrainingProgress, read_state

    options = {"steps": steps, "minutes": finish_in, "rate": rate}
    overrides = [f"training.{key}={value}" for key, value in options.items() if value is not None]
    state = read_state(directory / FILE_NAME, start_from)
    stored = state["recipe"] if state else None
    recipe = read_recipe(recipe_name, start_from, [*overrides, *(assignments or [])], stored)
    held_out = SourceFiles.find_files(validate) if validate else None
    training_files, validation_files = SourceFiles.find_files(data).split_validation(held_out)
    for files in filter(None, (training_files, validation_files)):
        validate_sources(files)
    config = run.RunConfig(
        recipe_name,
        recipe,
        SourceCache(training_files),
        validation_files,
        directory,
        start_from,
        device,
        workers,
        save_seconds,
        None if minutes is None else minutes * 60,
    )
    total = recipe.training.steps or round(60 * (recipe.training.minutes or 0))
    advance, shown_count = None, 0
    with ExitStack() as stack:
        stack.enter_context(run.lock_run_directory(directory))
        if validation_files is None:
            log_message(
                "There are too few files to hold any out, so nothing will tell whether the model "
                "gets better or worse; pass --validate to get scores."
            )

        def report_progress(progress: TrainingProgress, metrics: dict[str, float]) -> None:
            nonlocal advance, shown_count
            count = min(total, round(run.get_schedule_fraction(recipe, progress) * total))
            if advance is None:
                unit = "steps/s" if recipe.training.steps else "s/s"
                advance, shown_count = stack.enter_context(show_progress(total, count, unit)), count
            advance(count - shown_count)
            shown_count = count
            if metrics:
                values = ", ".join(f"{name} {value}" for name, value in metrics.items())
                log_message(f"step {progress.step}: {values}")

        progress, scores = run.train_model(config, report_progress)
    if run.get_rank():
        return
    fraction = min(1, run.get_schedule_fraction(recipe, progress))
    log_message(
        f"At step {progress.step}, {fraction:.0%} of the schedule. "
        f"The model is {directory / RUN_MODEL_FILENAME}"
    )
    if recipe.training.perceptual or recipe.training.adversarial:  # These trade PSNR away.
        return
    for category, start_score in progress.start_scores.items():
        if scores.get(category, start_score) < start_score:
            log_message(
                f"On {category} clips it is worse than {progress.start_from}: {scores[category]} "
                f"dB against {start_score}. Train for longer, or at a lower --rate."
            )
