"""`vs-vsr compare`."""

import re
from collections.abc import Callable
from functools import partial
from itertools import batched, product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vs_vsr.deinterlace import FieldMode
from vs_vsr.render.execution import Execution
from vs_vsr.render.job import Job
from vs_vsr.render.validation import check_existing_files, validate_job
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import append_suffix

from .options import FilterSelection, with_filter_options
from .render_options import End, Fields, Overwrite, Restart, Start, create_renderer, prepare_paths

MAX_CANDIDATES = 64


def _make_list_option(help: str) -> Any:
    return Option(help=help, rich_help_panel="Settings to compare", show_default=False)


def _parse_models(texts: list[str]) -> list[str]:
    groups = ([text] if Path(text).expanduser().exists() else text.split(",") for text in texts)
    return list(dict.fromkeys(name for names in groups for name in names if name))


def _parse_levels(option: str, texts: list[str] | None) -> list[float | None]:
    """None stands for the filter's default."""
    items = [item.strip() for text in texts or ["auto"] for item in text.split(",")]
    try:
        return list(dict.fromkeys(None if item == "auto" else float(item) for item in items))
    except ValueError:
        raise VsrError(
            f"{option} {','.join(items)!r} is invalid; give values like 0,0.5,1"
        ) from None


def _parse_centre(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+), ?(\d+)", text)):
        raise VsrError(f"--at {text!r} is invalid; give a pixel of the source like 360,240")
    return int(match[1]), int(match[2])


@with_filter_options
def compare(
    input: Annotated[
        Path, Argument(help="A video, a .vpy, a directory of images or a pattern like %04d.png.")
    ],
    output: Annotated[
        Path | None, Argument(help="An image or a video; IN-compare.png here by default.")
    ] = None,
    model: Annotated[
        list[str] | None, _make_list_option("Names or files, like tdan,ovsr-local.")
    ] = None,
    strength: Annotated[
        list[str] | None, _make_list_option("Values from 0 to 1, like 0,0.5,1, with --model.")
    ] = None,
    sharpen: Annotated[
        list[str] | None, _make_list_option("Values from 0 to 1, like auto,0,0.5.")
    ] = None,
    denoise: Annotated[
        list[str] | None, _make_list_option("Values from 0 to 1, like 0,0.5,1.")
    ] = None,
    at: Annotated[str | None, Option(help="X,Y: the source pixel at the region's centre.")] = None,
    is_full_frame: Annotated[bool, Option("--whole", help="Show the full frame.")] = False,
    fields: Fields = FieldMode.AUTO,
    start: Start = None,
    end: End = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    *,
    select_filter: Callable[..., FilterSelection],
) -> None:
    """Show a detailed region upscaled by Lanczos and by each combination of the given settings."""
    output = output or Path(append_suffix(input.absolute().stem.replace("%", ""), "-compare.png"))
    prepare_paths([input], output)
    if at and is_full_frame:
        raise VsrError("give --at or --whole, but not both")
    centre = _parse_centre(at) if at else None
    axes: dict[str, list[Any]] = {
        "model": _parse_models(model or []) or [None],
        "strength": _parse_levels("--strength", strength),
        "sharpen": _parse_levels("--sharpen", sharpen),
        "denoise": _parse_levels("--denoise", denoise),
    }
    combinations = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if len(combinations) > MAX_CANDIDATES:
        raise VsrError(f"that makes {len(combinations)} settings; compare at most {MAX_CANDIDATES}")
    selections = [select_filter(**values) for values in combinations]
    job = Job(
        input.absolute(), output.absolute(), fields=fields, start=start, end=end, is_comparison=True
    )
    validate_job(job)
    check_existing_files(job, overwrite)

    from vs_vsr.comparison.builder import Candidate, write_comparison
    from vs_vsr.comparison.region import RegionRequest

    candidates = [
        Candidate.load(values["model"] or selection.name, selection.bind_device())
        for selection, values in zip(selections, combinations, strict=True)
    ]
    column_count = next((len(values) for values in reversed(axes.values()) if values[1:]), 1)
    rows = [list(row) for row in batched(candidates, column_count)]
    renderer = create_renderer(Execution(), overwrite, restart)
    request = RegionRequest(is_full_frame, centre)
    renderer.retry_error_tolerant(
        job, partial(write_comparison, renderer, rows=rows, request=request)
    )
