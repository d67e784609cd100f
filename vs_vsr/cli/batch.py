"""Render several jobs, and report those that failed at the end."""

from pathlib import Path
from typing import TYPE_CHECKING

from vs_vsr.render.job import Job
from vs_vsr.utils.errors import VsrError

from .console import format_error, log_message, show_progress

if TYPE_CHECKING:
    from vs_vsr.render.pipeline import Renderer


def run_batch(renderer: "Renderer", jobs: list[Job], skipped: dict[Path, str]) -> None:
    renderer.load_filter(jobs[0].filter)
    for path, reason in skipped.items():
        log_message(f"Skipping {path}: {reason}.")
    failures, done_count = [], 0
    with show_progress(len(jobs), 0, "files", log_summary=False) as advance:
        for number, job in enumerate(jobs, 1):
            log_message(f"{number}/{len(jobs)}: {job.input}")
            try:
                if not renderer.overwrite and renderer.is_complete(job):
                    log_message(f"{job.output.name} is done already.")
                    done_count += 1
                else:
                    renderer.render(job)
            except Exception as error:
                failures.append(f"{job.input.name}: {format_error(error)}")
                log_message(f"Failed: {format_error(error)}")
            advance(1)
    written_count = len(jobs) - done_count - len(failures)
    summary = f"{written_count} written, {done_count} done already, {len(failures)} failed."
    log_message(f"{len(skipped)} skipped, {summary}" if skipped else summary)
    for failure in failures:
        log_message(f"  {failure}")
    if failures:
        raise VsrError(f"{len(failures)} of {len(jobs)} failed; fix those, and run this again")
