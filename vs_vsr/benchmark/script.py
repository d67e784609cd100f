"""The VapourSynth script that vspipe times.

It warms the filter up, writes a line of JSON to stdout, and waits for a line on stdin before it
sets its output. The last frame writes a second line, with the device's peak memory.
"""

import json
import os
import time
from itertools import accumulate

import torch
import vapoursynth as vs

from vs_vsr.backends.target import Target, parse_device
from vs_vsr.benchmark.case import Case
from vs_vsr.benchmark.source import make_source_clip
from vs_vsr.filters.graph import prepare_filter

TARGET_SECONDS = 2
# In descending order, each shot starts on a boundary of OVSR's blocks.
SHOT_LENGTHS = [2**exponent for exponent in range(10, -1, -1)]


def _send_report(**values: object) -> None:
    os.write(1, f"{json.dumps(values)}\n".encode())  # VapourSynth replaces `sys.stdout`.


def _get_peak_device_bytes(target: Target) -> int | None:
    """Only torch reports it."""
    if target.backend != "torch" or parse_device(target.device)[0] not in ("cuda", "xpu"):
        return None
    return torch.get_device_module(target.device).max_memory_reserved(target.device)


def build_warm_clip(case: Case) -> vs.VideoNode:
    """The frames to time, from a filter that has loaded and compiled every stage.

    One filter upscales a series of shots. Shots of one frame warm it up and estimate its speed,
    and the estimate selects the shot to return. No shot's work overlaps another's.
    """
    candidates = [case.frame_count] if case.frame_count else SHOT_LENGTHS
    lengths = [*candidates, 1, 1]
    source = make_source_clip(case.size, max(lengths))
    source = source[0].std.SetFrameProps(_SceneChangePrev=1) + source
    clip = case.upscale_clip(vs.core.std.Splice([source[:length] for length in lengths]))
    clip.get_frame(len(clip) - 1)
    index = 0
    if not case.frame_count:
        start_time = time.perf_counter()
        clip.get_frame(len(clip) - 2)
        affordable = max(1, TARGET_SECONDS / (time.perf_counter() - start_time))
        index = next(i for i, length in enumerate(candidates) if length <= affordable)
    stop = list(accumulate(lengths))[index]
    return clip[stop - lengths[index] : stop]


def run_script(case: Case) -> None:
    target = prepare_filter(case.filter_name, **case.arguments).target
    check_frame = case.render_check_frame().tobytes().hex() if case.check_output else None
    clip = build_warm_clip(case)
    _send_report(
        pid=os.getpid(), target=str(target), frame_count=len(clip), check_frame=check_frame
    )
    os.read(0, 1)

    def report_memory(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        _send_report(peak_device_bytes=_get_peak_device_bytes(target))
        return f

    last = clip[-1].std.ModifyFrame(clip[-1], report_memory)
    (clip[:-1] + last if len(clip) > 1 else last).set_output()


if "case_json" in globals():  # vspipe's --arg
    run_script(Case.model_validate_json(globals()["case_json"]))
