"""`vs-vsr conform`."""

from dataclasses import replace
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vs_vsr.deinterlace import FieldMode
from vs_vsr.encoders.presets import PRESETS
from vs_vsr.render.execution import Execution
from vs_vsr.render.job import FilterSpec, Job
from vs_vsr.render.validation import validate_job
from vs_vsr.utils.errors import VsrError

from . import output_options
from .batch import run_batch
from .console import log_message
from .options import FilterSelection, with_filter_options
from .render_options import Fields, Overwrite, Restart, create_renderer

if TYPE_CHECKING:
    from vs_vsr.editing.conform import Inventory


def _check_arguments(timeline: Path, output_directory: Path, media: list[Path], job: Job) -> None:
    if not util.find_spec("opentimelineio"):
        raise VsrError("conform needs OpenTimelineIO; install vs_vsr with the extra editing")
    if not timeline.is_file():
        raise VsrError(f"{timeline} is not a file; give an .otio, .edl or .xml timeline")
    if output_directory.is_file():
        raise VsrError(f"{output_directory} is a file; give a directory for the upscaled clips")
    for directory in media:
        if not directory.is_dir():
            raise VsrError(f"--media {directory} is not a directory; give one that holds the clips")
    if not job.container:
        raise VsrError(f"--preset {job.preset} writes images, which hold no timecode; use prores")
    validate_job(job)


def _report_inventory(inventory: "Inventory", skip_missing: bool) -> None:
    for name in dict.fromkeys(inventory.graphics):
        log_message(f"Leaving {name} alone: it is a still or an image sequence.")
    for problem in inventory.problems:
        log_message(f"Missing: {problem}.")
    if inventory.problems and not skip_missing:
        raise VsrError(
            "the media listed above is missing or ambiguous; give the directory that holds it with "
            "--media, or pass --skip-missing to leave those clips as they are"
        )


@with_filter_options
def conform(
    timeline: Annotated[
        Path, Argument(help="An .otio, a CMX 3600 .edl, or a Final Cut Pro 7 .xml.")
    ],
    output_directory: Annotated[
        Path, Argument(help="For the upscaled clips and the relinked timeline.")
    ],
    media: Annotated[
        list[Path] | None,
        Option(help="A directory to search for media; the timeline's by default.", metavar="DIR"),
    ] = None,
    handles: Annotated[
        int, Option(help="Extra source frames before and after each range.", min=0)
    ] = 12,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave clips without media as they are.")
    ] = False,
    preset: output_options.Preset = None,
    crf: output_options.Crf = None,
    bits: output_options.Bits = None,
    encoder_options: output_options.EncoderOptions = None,
    keep_colour: output_options.KeepColour = False,
    source_check: output_options.SourceCheck = True,
    fields: Fields = FieldMode.AUTO,
    overwrite: Overwrite = False,
    restart: Restart = False,
    *,
    selection: FilterSelection,
) -> None:
    """Upscale the ranges that a timeline uses, and write it relinked. Run it again to resume.

    Clips are fitted within --size: by default an XML sequence's size, or else 1920x1080.
    """
    extensions = PRESETS[preset].extensions if preset else (".mov",)
    # Editors read timecode from QuickTime and MXF, and not from Matroska.
    extension = next((e for e in extensions if e in (".mov", ".mxf")), extensions[0])
    template = Job(
        timeline.absolute(),
        output_directory.resolve() / f"clip{extension}",
        FilterSpec(settings=selection.settings),
        fields=fields,
        keep_colour=keep_colour,
        preset=preset,
        crf=crf,
        bits=int(bits) if bits else None,
        encoder_options=output_options.parse_encoder_options(encoder_options or []),
        check_source=source_check,
    )
    _check_arguments(timeline, output_directory, media or [], template)
    execution = Execution(selection.devices)

    from vs_vsr.editing import conform as editing
    from vs_vsr.editing.formats import read_document
    from vs_vsr.editing.locator import MediaLocator

    document, directory = read_document(timeline), timeline.absolute().parent
    inventory = editing.locate_media(document, MediaLocator(directory, media or [directory]))
    _report_inventory(inventory, skip_missing)
    sources = {}
    for source, events in inventory.events.items():
        if not any(event.is_visible for event in events):
            continue
        if editing.compute_target_size(source, selection.settings, document.frame_size):
            sources[source] = events
        else:
            log_message(f"Leaving {source.path} alone: it is {'×'.join(map(str, source.size))}.")
    if not sources:
        raise VsrError("no clip is smaller than the target size; give a larger --size")

    renderer = create_renderer(execution, overwrite, restart)
    template = replace(template, filter=selection.filter)
    renderer.load_filter(template.filter)
    planner = editing.ExcerptPlanner(renderer, template, handles, document.frame_size)
    prefixes = editing.assign_name_prefixes([source.path for source in sources])
    plans = [
        plan
        for source, events in sources.items()
        for plan in planner.plan_source(source, events, prefixes[source.path])
    ]
    for warning in (warning for plan in plans for warning in plan.warnings):
        log_message(f"Warning: {warning}.")
    if plans:
        run_batch(renderer, [plan.job for plan in plans], {})
    path = output_directory / f"{timeline.stem}-upscaled{timeline.suffix}"
    path = editing.write_relinked_timeline(document, plans, path, overwrite)
    log_message(f"Wrote the relinked timeline to {path}")
