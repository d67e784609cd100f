"""Messages and progress, on stderr. File names in them are text, never markup."""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import av
import vapoursynth as vs
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.progress import ProgressCallback

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
# Seconds between log lines. The interval doubles, so that a short job also shows an estimate.
MIN_LOG_INTERVAL = 4
MAX_LOG_INTERVAL = 30
# Frames finish in bursts, so the speed is averaged over a long period.
_display = Progress(
    BarColumn(),
    TaskProgressColumn(),
    TextColumn("{task.completed:.0f}/{task.total}"),
    TextColumn("{task.description}", markup=False),
    TimeRemainingColumn(),
    "left",
    console=console,
    speed_estimate_period=3600,
    refresh_per_second=2,
    transient=True,
)


def log_message(message: str) -> None:
    console.print(message.encode(errors="backslashreplace").decode())


def format_error(error: Exception) -> str:
    """A one-line message for any exception."""
    if isinstance(error, VsrError | vs.Error):
        return str(error).strip().splitlines()[-1]
    if isinstance(error, OSError):
        is_disk_full = error.errno == errno.ENOSPC
        return f"{error}" + "; free some space and run the same command to resume" * is_disk_full
    if isinstance(error, av.FFmpegError):
        return f"FFmpeg failed ({summarize_error(error)}); try another container or preset"
    return (
        f"internal error ({type(error).__name__}: {summarize_error(error)}); "
        "please report it, with the output under VS_VSR_TRACEBACK=1"
    )


@contextmanager
def show_progress(
    total: int, initial: int, unit: str = "fps", log_summary: bool = True
) -> Iterator[ProgressCallback]:
    """Show a bar on a terminal, or else log a line periodically. Nested calls share one display.

    With `log_summary`, a line with the elapsed time and the speed follows.
    """
    start_time = last_log_time = time.monotonic()
    completed, speed = float(initial), 0.0
    first_sample: tuple[float, float] | None = None  # time and count

    def format_speed() -> str:
        """A `unit` that is not a rate, such as "files", is shown without a number."""
        is_rate = unit.endswith("/s") or "fps" in unit
        return f"{float(f'{speed:.3g}'):g} {unit}" if is_rate else unit

    def advance(count: float) -> None:
        nonlocal first_sample, last_log_time, completed, speed
        now, completed = time.monotonic(), completed + count
        # The time before the first report is mostly start-up, and would skew the estimate.
        first_sample = first_sample or (now, completed)
        speed = (completed - first_sample[1]) / max(now - first_sample[0], 1e-3)
        interval = min(max(last_log_time - start_time, MIN_LOG_INTERVAL), MAX_LOG_INTERVAL)
        _display.update(
            task, advance=count, total=max(total, round(completed)), description=format_speed()
        )
        if not console.is_terminal and now - last_log_time > interval and speed:
            last_log_time, remaining = now, max(0, total - completed) / speed
            position = f"{completed / total:.0%}, {completed:.0f}/{total}"
            log_message(f"{position}, {format_speed()}, {remaining:.0f} s left")

    with ExitStack() as stack:
        if console.is_terminal and not _display.tasks:
            stack.enter_context(_display)
            console.show_cursor()  # Ctrl-C ends the process without restoring the terminal.
        task = _display.add_task(format_speed(), total=total, completed=initial)
        stack.callback(_display.remove_task, task)
        yield advance
    if log_summary and completed > initial:
        elapsed = time.monotonic() - start_time
        speed = (completed - initial) / max(elapsed, 1e-3)
        log_message(f"{completed:.0f}/{total} in {elapsed:.0f} s, {format_speed()}")
