"""The options that the rendering commands share, and the job and renderer that they configure."""

import gc
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vs_vsr.deinterlace import FieldMode
from vs_vsr.filters.settings import Settings
from vs_vsr.media.extensions import SCRIPT_EXTENSION
from vs_vsr.render.execution import Execution
from vs_vsr.render.job import FilterSpec, Fit, Job
from vs_vsr.render.script_dependencies import enable_graph_inspection
from vs_vsr.utils.errors import VsrError

from .console import log_message, show_progress
from .output_options import parse_borders

if TYPE_CHECKING:
    from vs_vsr.render.pipeline import Renderer

STREAM_NAME = re.compile(r"-$|(pipe|fd):\d*$|[a-z][a-z0-9+]+:/")

Start = Annotated[
    str | None, Option(help="The first frame (120), a time (4.5s, 1:30) or a timecode.")
]
End = Annotated[str | None, Option(help="The last frame, or the time or timecode to stop at.")]
Fields = Annotated[FieldMode, Option(help="The input's scan type; auto detects it.")]
Overwrite = Annotated[bool, Option("--overwrite", "-y", help="Replace the output if it exists.")]
Restart = Annotated[bool, Option("--restart", help="Discard an unfinished render.")]


def prepare_paths(inputs: list[Path], output: Path | None) -> None:
    """Reject names that mean a stream to FFmpeg. Call this before the core is first used."""
    for path in filter(None, (*inputs, output)):
        if STREAM_NAME.match(path.as_posix()) and not (path in inputs and path.exists()):
            raise VsrError(f"{path} names a pipe or a URL; give the path of a file")
    if any(path.suffix.lower() == SCRIPT_EXTENSION for path in inputs):
        enable_graph_inspection()


def create_job(
    input: Path,
    output: Path,
    settings: Settings,
    fields: FieldMode,
    deinterlace: str,
    crop: str | None,
    fit: Fit | None,
    keep_colour: bool,
) -> Job:
    """A job with the options that decide its pixels, which a preview must share with a render."""
    return Job(
        input.absolute(),
        output.absolute(),
        FilterSpec(settings=settings),
        fields=fields,
        same_rate=deinterlace == "same",
        crop=parse_borders(crop) if crop else None,
        fit=fit,
        keep_colour=keep_colour,
    )


def create_renderer(execution: Execution, overwrite: bool, restart: bool) -> "Renderer":
    """This imports torch, so call it after the arguments are validated."""
    from vs_vsr.render.pipeline import Renderer

    # Each `clip.frames()` ends with a full collection, which takes 0.2 s if it visits torch too.
    gc.freeze()
    analysis_progress = partial(show_progress, unit="fps, reading the input", log_summary=False)
    return Renderer(log_message, show_progress, analysis_progress, execution, overwrite, restart)
