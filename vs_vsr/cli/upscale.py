"""`vs-vsr upscale`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vs_vsr.deinterlace import FieldMode
from vs_vsr.encoders.presets import PRESETS, STDOUT_NAME
from vs_vsr.render import batch
from vs_vsr.render.execution import Execution
from vs_vsr.render.validation import check_existing_files, validate_job
from vs_vsr.utils.errors import VsrError

from . import output_options
from .batch import run_batch
from .options import FilterSelection, with_filter_options
from .render_options import (
    End,
    Fields,
    Overwrite,
    Restart,
    Start,
    create_job,
    create_renderer,
    prepare_paths,
)


def _is_batch(inputs: list[Path], output: Path) -> bool:
    is_file_name = any(output.suffix.lower() in preset.extensions for preset in PRESETS.values())
    if output.is_dir() or not output.suffix:
        return True
    listing = batch.list_directory(inputs[0]) if inputs[0].is_dir() else batch.DirectoryListing()
    if not is_file_name:
        return bool(inputs[1:] or listing.videos)
    # A directory of images may also hold a video, such as an earlier output.
    if inputs[1:] or (listing.videos and not listing.images):
        raise VsrError(f"several videos cannot go in {output.name}; give a directory as the output")
    return False


@with_filter_options
def upscale(
    inputs: Annotated[
        list[Path],
        Argument(help="Videos, a .vpy, a directory of videos or images, or like %04d.png."),
    ],
    output: Annotated[
        Path,
        Argument(
            help="A .mp4, .mkv, .mov or .mxf, like frames/%06d.png, a directory, or - for y4m."
        ),
    ],
    preset: output_options.Preset = None,
    container: output_options.Container = None,
    crf: output_options.Crf = None,
    bits: output_options.Bits = None,
    encoder_options: output_options.EncoderOptions = None,
    fit: output_options.FitOption = None,
    crop: output_options.Crop = None,
    fps: output_options.Fps = None,
    deinterlace: output_options.Deinterlace = "double",
    keep_colour: output_options.KeepColour = False,
    source_check: output_options.SourceCheck = True,
    tracks_from: output_options.TracksFrom = None,
    fields: Fields = FieldMode.AUTO,
    start: Start = None,
    end: End = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    *,
    selection: FilterSelection,
) -> None:
    """Upscale a file or a batch, keeping audio, subtitles and tags. Run it again to resume.

    Repeat --device to distribute the work over several GPUs.
    """
    writes_stdout = str(output) == STDOUT_NAME
    prepare_paths(inputs, None if writes_stdout else output)
    execution = Execution(selection.devices, scheduler)
    job = replace(
        create_job(
            inputs[0], output, selection.settings, fields, deinterlace, crop, fit, keep_colour
        ),
        fps=output_options.parse_frame_rate(fps) if fps else None,
        start=start,
        end=end,
        tracks_from=tracks_from and tracks_from.absolute(),
        preset=preset,
        crf=crf,
        bits=int(bits) if bits else None,
        encoder_options=output_options.parse_encoder_options(encoder_options or []),
        check_source=source_check,
    )
    if writes_stdout:
        if inputs[1:] or container or execution.is_distributed:
            raise VsrError("standard output takes one input, on one device, and no --container")
        validate_job(job)
        job = replace(job, filter=selection.filter)
        create_renderer(execution, overwrite, restart).render_to_stdout(job)
        return
    if not _is_batch(inputs, output):
        if container:
            raise VsrError("--container is for a batch; a single output's extension selects it")
        validate_job(job)
        check_existing_files(job, overwrite)
        job = replace(job, filter=selection.filter)
        create_renderer(execution, overwrite, restart).render(job)
        return
    if tracks_from:
        raise VsrError("--tracks-from is for one input; name a file as the output")
    default_extension = next(iter(PRESETS[preset].extensions if preset else ()), ".mkv")
    extension = f".{container}" if container else default_extension
    sources, skipped = batch.expand_inputs([path.absolute() for path in inputs])
    outputs = batch.assign_outputs(sources, job.output, extension)
    validate_job(replace(job, output=outputs[sources[0]]))
    job = replace(job, filter=selection.filter, is_in_batch=True)
    jobs = [replace(job, input=source, output=target) for source, target in outputs.items()]
    run_batch(create_renderer(execution, overwrite, restart), jobs, skipped)
