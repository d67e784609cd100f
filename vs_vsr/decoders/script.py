"""Open a VapourSynth script as an input."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from fractions import Fraction
from pathlib import Path
from typing import Any

import vapoursynth as vs

from vs_vsr.clip_tools.geometry import check_clip
from vs_vsr.media.timeline import Timeline
from vs_vsr.utils.errors import VsrError, summarize_error

from .input import Input


def get_frame_duration(frame: vs.VideoFrame) -> float:
    """In seconds, and 0 if the frame has no duration."""
    props: Any = frame.props
    return props.get("_DurationNum", 0) / (props.get("_DurationDen") or 1)


def iter_frame_durations(clip: vs.VideoNode) -> Iterator[float]:
    return map(get_frame_duration, clip.frames())


def open_script(path: Path) -> Input:
    vs.clear_outputs()
    try:
        with redirect_stdout(sys.stderr), chdir(path.parent):  # as vspipe does
            runpy.run_path(str(path), run_name="__vapoursynth__")
    except (Exception, SystemExit) as error:
        raise VsrError(
            f"{path} failed ({type(error).__name__}: {summarize_error(error)})"
        ) from None
    outputs = vs.get_outputs()
    output = outputs.get(0)
    if not isinstance(output, vs.VideoOutputTuple):
        raise VsrError(f"{path} has no video output 0; end it with clip.set_output()")
    clip = output.clip.std.ClipToProp(output.alpha, "_Alpha") if output.alpha else output.clip
    if not (clip.width and clip.format):
        check_clip(clip)
    timeline = Timeline.from_frame_rate(len(clip), clip.fps or Fraction(25))
    if not clip.fps:
        if not any(durations := list(iter_frame_durations(clip))):
            raise VsrError(f"{path} has neither a frame rate nor durations; call std.AssumeFPS")
        timeline = Timeline.from_durations(durations, Fraction(1 / next(filter(None, durations))))
    return Input(
        clip,
        timeline,
        [path],
        audio_nodes=[node for _, node in sorted(outputs.items()) if isinstance(node, vs.AudioNode)],
        is_upscaled="VsrUpscaled" in clip.get_frame(0).props,
        is_timed=not clip.fps,
    )
