"""The files that a render writes, and the checks that protect existing ones."""

from pathlib import Path

from vs_vsr.decoders.images import FRAME_NUMBER_PATTERN
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.files import append_suffix

from .job import Job
from .source_analysis import SourceAnalysis


def get_workspace_directory(output: Path) -> Path:
    return output.with_name(append_suffix(output.name, ".vsr-parts"))


def list_output_files(job: Job, analysis: SourceAnalysis, frame_range: range) -> list[Path]:
    if job.writes_stdout:
        return []
    name = job.output.name
    placeholder = None if job.is_in_batch else FRAME_NUMBER_PATTERN.search(name)
    if job.container or (len(frame_range) == 1 and not placeholder):
        return [job.output]
    source_numbers = analysis.input.frame_numbers or []
    keeps_numbers = job.keep_frame_numbers and len(source_numbers) == len(analysis.clip)
    numbers = [source_numbers[index] for index in frame_range] if keeps_numbers else frame_range
    if not placeholder:
        return [job.output.with_stem(f"{job.output.stem}_{number:06}") for number in numbers]
    prefix, suffix = name[: placeholder.start()], name[placeholder.end() :]
    return [job.output.with_name(prefix + placeholder[0] % number + suffix) for number in numbers]


def _get_file_id(path: Path) -> object:
    stat = path.stat()
    # Some network drives on Windows report 0 as the inode of every file.
    return (stat.st_dev, stat.st_ino) if stat.st_ino else path.resolve()


def check_output_files(output_files: list[Path], input_files: list[Path], overwrite: bool) -> None:
    input_ids = set(map(_get_file_id, input_files))
    for path in filter(Path.exists, output_files):
        if _get_file_id(path) in input_ids:
            raise VsrError(f"{path} is the input; choose another name for the output")
        if not path.is_file():
            raise VsrError(f"{path} exists, and is not a regular file; choose another name")
        if not overwrite:
            raise VsrError(f"{path} exists; choose another name, or pass --overwrite")
