"""Progress follows the network's work, and arguments are checked before torch is imported."""

from contextlib import contextmanager

import pytest
from helpers import SAMPLE, needs_ffmpeg, run_ffmpeg, run_program
from media import make_pattern_input

from vs_vsr.cli import render_options
from vs_vsr.render.progress import ProgressTracker


@needs_ffmpeg
@pytest.mark.parametrize("mode", ["global", "local"])
def test_progress_counts_the_stages_before_the_first_frame(cli, tiny_models, monkeypatch, mode):
    increments, frame_positions, report_stage = [], [], ProgressTracker.report_stage

    @contextmanager
    def record_progress(total, initial, unit="fps", **_):
        yield increments.append if unit == "fps" else lambda _: None

    def record_stage(tracker, stage):
        if stage == "frame":
            frame_positions.append(sum(increments))
        report_stage(tracker, stage)

    monkeypatch.setattr(render_options, "show_progress", record_progress)
    monkeypatch.setattr(ProgressTracker, "report_stage", record_stage)
    run_ffmpeg(*make_pattern_input(1.6, "16x16"), "in.mkv")
    model = ["--model", tiny_models["ovsr"], "--mode", mode, "--no-sc"]
    cli("upscale", "in.mkv", "o.mkv", *model, "--start", 20, "--end", 23)
    assert sum(increments) == pytest.approx(4)
    # No step is large, so the expected counts of the stages were the true ones.
    assert max(increments) < 0.2 and frame_positions[0] > 3


def test_bad_arguments_are_rejected_without_importing_torch(tmp_path):
    code = f"""
import sys
from vs_vsr.cli import app
from vs_vsr.utils.errors import VsrError
sample = {str(SAMPLE)!r}
for arguments in (
    ["upscale", sample, "o.mp4", "--model", "tdan", "--start", "soon"],
    ["upscale", sample, "o.mp4", "--denoise", "2"],
    ["upscale", sample, "o.avi"],
    ["upscale", "missing.mp4", "o.mp4"],
    ["upscale", sample, sample],
    ["upscale", sample, sample, "out", "--crop", "some"],
    ["compare", sample, "--model", "tdan", "--sharpen", "0,2"],
):
    try:
        app(arguments, standalone_mode=False)
    except VsrError:
        print("torch" in sys.modules, end=" ")
"""
    assert run_program("python", "-c", code, cwd=tmp_path).stdout.split() == [b"False"] * 7
