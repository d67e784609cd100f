"""Run one case in a vspipe process."""

import json
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from vs_vsr.utils import hugepages
from vs_vsr.utils.errors import VsrError

from .case import Case

VSPIPE = Path(sysconfig.get_path("scripts"), "vspipe")
SCRIPT = Path(__file__).with_name("script.py")
POLL_SECONDS = 0.05


class Timing(NamedTuple):
    target: str
    frame_count: int
    fps: float  # by vspipe's own clock, from the first request to the last frame
    peak_host_bytes: int
    peak_device_bytes: int | None
    check_frame: bytes | None


class VspipeRun:
    """A process that warms up at once, and is timed when `measure` is called."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self._process, self._log = process, log

    def _read_log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def _make_error(self) -> VsrError:
        status = self._process.wait()
        last_line = self._read_log().strip().rpartition("\n")[2]
        return VsrError(f"vspipe exited with status {status}: {last_line}")

    @cached_property
    def _first_line(self) -> bytes:
        assert self._process.stdout
        return self._process.stdout.readline()

    def wait_until_ready(self) -> None:
        """Return once the process is warm, or has failed."""
        _ = self._first_line

    def measure(self) -> Timing:
        if not self._first_line:
            raise self._make_error()
        report: dict[str, Any] = json.loads(self._first_line)
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        peak_host_bytes = 0
        with suppress(psutil.Error):  # It may exit between two polls.
            script_process = psutil.Process(report["pid"])  # `vspipe` is a wrapper around it.
            while self._process.poll() is None:
                peak_host_bytes = max(peak_host_bytes, script_process.memory_info().rss)
                time.sleep(POLL_SECONDS)
        status = self._process.wait()
        if status or not (summary := re.search(r"seconds \(([\d.]+) fps", self._read_log())):
            raise self._make_error()
        report |= json.loads(self._process.stdout.readline())
        return Timing(
            report["target"],
            report["frame_count"],
            float(summary[1]),
            peak_host_bytes,
            report["peak_device_bytes"],
            report["check_frame"] and bytes.fromhex(report["check_frame"]),
        )


@contextmanager
def start_vspipe(case: Case) -> Iterator[VspipeRun]:
    """Leaving the block ends the process, with its children."""
    command = [VSPIPE, "--arg", f"case_json={case.model_dump_json()}", SCRIPT, os.devnull]
    # The script imports torch before it calls a filter, which would otherwise set this.
    environment = {hugepages.SETTING: "1"} | os.environ
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
        ) as process,
    ):
        try:
            yield VspipeRun(process, log)
        finally:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
