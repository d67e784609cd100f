"""The checks of a job that need neither its input's content nor torch."""

import sys

from vs_vsr.decoders.images import FRAME_NUMBER_PATTERN
from vs_vsr.encoders.presets import PRESETS, select_preset
from vs_vsr.utils.errors import VsrError

from .job import Job
from .output_paths import check_output_files, get_workspace_directory
from .positions import validate_positions


def validate_job(job: Job) -> None:
    preset_name, settings = select_preset(job.output, job.preset), job.filter.settings
    if job.crf is not None and not PRESETS[preset_name].quality_option:
        raise VsrError(f"--crf is for H.264, H.265 and AV1, not {preset_name}; leave it out")
    if job.fit and not (settings.width or settings.height):
        raise VsrError("--fit says how the image is fitted to --size; give that too")
    if job.tracks_from and not job.container:
        raise VsrError("--tracks-from needs a video file as the output")
    if job.writes_stdout and sys.stdout.isatty():
        raise VsrError("standard output is a terminal; pipe it into an encoder, or name a file")
    validate_positions(job)


def check_existing_files(job: Job, overwrite: bool) -> None:
    """Fail early on a missing input or an existing video. The render repeats both checks."""
    if not job.input.exists() and not FRAME_NUMBER_PATTERN.search(job.input.name):
        raise VsrError(f"{job.input} does not exist; give a video, a .vpy or a directory of images")
    # With a workspace beside it, the output may be this job's own.
    if job.container and job.input.exists() and not get_workspace_directory(job.output).exists():
        check_output_files([job.output], [job.input], overwrite)
