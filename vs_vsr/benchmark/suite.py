"""Choose the benchmark's cases, run them, and compare each with the CPU and the baseline."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from vs_vsr.architectures import SCALE
from vs_vsr.backends import devices
from vs_vsr.backends.onnx import adapters, providers
from vs_vsr.backends.target import CPU_AS_GPU
from vs_vsr.filters.graph import prepare_filter
from vs_vsr.utils.errors import VsrError

from .baseline import measure_baseline
from .case import Case, get_model_arguments
from .vspipe import Timing, VspipeRun, start_vspipe

MAX_DEFAULT_HEIGHT = 2160
MAX_FRAME_SECONDS = 4  # Unless `frame_count` is given, a size predicted to be slower is skipped.
MIN_PSNR = 50  # against the CPU's output, in dB


@dataclass
class Result:
    """One row of the report. A field that was not measured is None."""

    model: str
    size: tuple[int, int]
    scale: float
    arguments: dict[str, Any] = field(default_factory=dict)  # those that select the device
    target: str | None = None
    frame_count: int | None = None
    fps: float | None = None
    peak_host_bytes: int | None = None
    peak_device_bytes: int | None = None
    max_difference: int | None = None  # from the CPU's output, in 8-bit levels
    baseline_device: str | None = None
    baseline_fps: float | None = None
    flops_per_frame: float | None = None
    skipped: str | None = None
    error: str | None = None


def list_device_arguments() -> list[dict[str, Any]]:
    """Each working `backend` and `device`, except software adapters and slow-starting TensorRT."""
    pairs = [("torch", device) for device in [*devices.list_working_gpus(), "cpu"]]
    pairs += [
        ("ort", device)
        for device in providers.list_working_devices()
        if device != "trt" and not (device == "webgpu" and adapters.list_adapters()[0].is_software)
    ]
    return [{"backend": backend, "device": device} for backend, device in pairs]


def _get_baseline_device(case: Case) -> str:
    """The case's own device if torch has it, and otherwise torch's default."""
    device = case.arguments["device"]
    if device in ("cpu", CPU_AS_GPU):
        return "cpu"
    matching = [gpu for gpu in devices.list_working_gpus() if device in (gpu, gpu.split(":")[0])]
    return matching[0] if matching else devices.select_default_device()[0]


def _record_timing(result: Result, case: Case, timing: Timing) -> None:
    result.target, result.frame_count, result.fps = timing.target, timing.frame_count, timing.fps
    result.peak_host_bytes = timing.peak_host_bytes
    result.peak_device_bytes = timing.peak_device_bytes
    if timing.check_frame:
        expected = case.render_check_frame(backend="torch", device="cpu", fp16=False)
        difference = np.frombuffer(timing.check_frame, np.uint8) - expected.astype(float)
        result.max_difference = int(np.abs(difference).max())
        if np.mean(difference**2) > 255**2 / 10 ** (MIN_PSNR / 10):
            result.error = "the output differs from the CPU's; update the driver, or try fp16=False"


def _predict_frame_seconds(result: Result, previous: Result) -> float:
    """From the same model and device at the previous size; infinite if that was skipped."""
    if previous.skipped:
        return math.inf
    return math.prod(result.size) / math.prod(previous.size) / (previous.fps or math.inf)


def run_benchmark(
    models: Sequence[str],
    device_arguments: Sequence[dict[str, Any]],
    sizes: Sequence[tuple[int, int]],
    scale: float | None = None,
    frame_count: int | None = None,
    with_baseline: bool = False,
    preload: bool = False,
) -> Iterator[Result]:
    """Each combination's result, smallest size first. `preload` warms all of them up at once."""
    sizes, measure_baseline_once = sorted(set(sizes), key=math.prod), cache(measure_baseline)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model_arguments = {model: get_model_arguments(model, directory) for model in models}
        rows = []
        for model, arguments, size in product(models, device_arguments, sizes):
            size_scale = scale or min(SCALE, max(1, MAX_DEFAULT_HEIGHT / size[1]))
            case = Case(
                size=size,
                arguments=model_arguments[model] | arguments | {"scale": size_scale},
                frame_count=frame_count,
                check_output=size == sizes[0],
            )
            # Report a bad model or scale before any timing. A device is probed in its own process.
            prepare_filter(
                case.filter_name, **case.arguments | {"backend": "torch", "device": "cpu"}
            )
            rows.append((Result(model, size, size_scale, arguments), case))
        runs: list[VspipeRun] = [stack.enter_context(start_vspipe(c)) for _, c in rows if preload]
        for run in runs:
            run.wait_until_ready()
        for index, (result, case) in enumerate(rows):
            is_bounded = not frame_count and case.size != sizes[0]
            if (
                is_bounded
                and _predict_frame_seconds(result, rows[index - 1][0]) > MAX_FRAME_SECONDS
            ):
                result.skipped = f"over {MAX_FRAME_SECONDS} s a frame; give --frames to time it"
                yield result
                continue
            try:
                with ExitStack() as case_stack:
                    run = runs[index] if preload else case_stack.enter_context(start_vspipe(case))
                    _record_timing(result, case, run.measure())
                if with_baseline:
                    result.baseline_device = _get_baseline_device(case)
                    result.baseline_fps, result.flops_per_frame = measure_baseline_once(
                        case.arguments["model"], case.size, result.baseline_device
                    )
            except VsrError as error:
                result.error = str(error)
            yield result


def select_fastest_arguments(results: Sequence[Result]) -> dict[str, Any] | None:
    """For the first model, at the largest size timed. A device with any error is never selected."""
    failed = [result.arguments for result in results if result.error]
    usable = [
        result
        for result in results
        if result.fps and result.model == results[0].model and result.arguments not in failed
    ]
    fastest = max(usable, key=lambda result: (math.prod(result.size), result.fps), default=None)
    return fastest.arguments if fastest else None
