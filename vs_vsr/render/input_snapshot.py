"""Detect that an input's files have changed."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from vs_vsr.decoders import open_input
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressFactory

from .job import Job
from .script_dependencies import record_dependencies
from .source_analysis import SourceAnalysis, analyze_source
from .track_source import attach_track_source

SAMPLE_COUNT = 8  # both of the files, and of the blocks in each of those files
SAMPLE_BYTES = 1 << 16


class InputChangedError(VsrError):
    pass


def compute_fingerprint(files: list[Path]) -> str:
    """A quick digest of each file's size and modification time, and of samples of the content."""
    stats = [file.stat() for file in files]
    digest = hashlib.sha256(repr([(stat.st_size, stat.st_mtime_ns) for stat in stats]).encode())
    for index in range(0, len(files), 1 + len(files) // SAMPLE_COUNT):
        with files[index].open("rb") as file:
            for block in range(SAMPLE_COUNT):
                file.seek(stats[index].st_size * block // SAMPLE_COUNT)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()


def compute_content_digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class InputSnapshot:
    path: Path  # as the user gave it
    files: list[Path]  # For a script, these include the files that it reads.
    fingerprint: str

    @classmethod
    def capture(cls, path: Path, files: list[Path]) -> "InputSnapshot":
        return cls(path, files, compute_fingerprint(files))

    def check_unchanged(self) -> None:
        with suppress(FileNotFoundError):
            if compute_fingerprint(self.files) == self.fingerprint:
                return
        subject = f"one of the files of {self.path}" if self.files[1:] else self.path
        raise InputChangedError(
            f"{subject} changed during the render; restore it and run the same command to resume, "
            "or pass --restart"
        ) from None

    @contextmanager
    def guard_inputs(self) -> Iterator[None]:
        """Check after the block, also if it fails: a change would be the cause of that."""
        try:
            yield
        except Exception:
            self.check_unchanged()
            raise
        self.check_unchanged()


def _watch_script(job: Job) -> AbstractContextManager[list[Path]]:
    return record_dependencies(job.input) if job.is_script else nullcontext([])


def _capture_files(job: Job, files: list[Path]) -> InputSnapshot:
    return InputSnapshot.capture(job.input, [*files, *filter(None, [job.tracks_from])])


def analyze_input(job: Job, progress: ProgressFactory) -> tuple[SourceAnalysis, InputSnapshot]:
    initial = InputSnapshot.capture(job.input, [job.input] if job.input.is_file() else [])
    with initial.guard_inputs(), _watch_script(job) as dependencies:
        analysis = analyze_source(job, progress)
    if job.tracks_from:
        analysis = attach_track_source(analysis, job.tracks_from, progress)
    return analysis, _capture_files(job, [*analysis.input.files, *dependencies])


def capture_input(job: Job) -> InputSnapshot:
    """As `analyze_input` would, but a video or single image is not decoded."""
    if job.input.is_file() and not job.is_script:
        return _capture_files(job, [job.input])
    with _watch_script(job) as dependencies:
        files = open_input(job.input).files
    return _capture_files(job, [*files, *dependencies])
