"""CPU time per frame on the thread that queues a GPU's stages: host_time.py MODEL WIDTHxHEIGHT

The stages and the download are stubbed, so it needs no GPU.
"""

import sys
import time
from typing import Any
from unittest import mock

import torch

from vs_vsr.backends import FrameFuture
from vs_vsr.backends.gpu import GpuRunner
from vs_vsr.benchmark.case import Case
from vs_vsr.benchmark.script import build_warm_clip

FRAME_COUNT = 512
DEVICE_BUDGET = 40_000_000_000  # about that of an 80 GB card


def main(model: str, size: str) -> None:
    width, height = map(int, size.split("x"))
    samples = torch.zeros(24 * width * height, dtype=torch.uint8)  # 4× in YUV420P8
    thread_times = []

    def finish(runner: GpuRunner, *_: Any) -> FrameFuture:
        thread_times.append(time.thread_time())
        return FrameFuture(runner.conversion_spec.output, samples)

    stubs = {"run": lambda *_: None, "create_zero_state": lambda _: None, "finish": finish}
    with mock.patch.multiple(GpuRunner, budget=DEVICE_BUDGET, **stubs):  # type: ignore[call-overload]
        arguments = {"model": model, "device": "cpu-as-gpu"}
        clip = build_warm_clip(
            Case(size=(width, height), frame_count=FRAME_COUNT, arguments=arguments)
        )
        start_time = thread_times[-1]
        for _ in clip.frames(close=True):
            pass
    print(f"{1e3 * (thread_times[-1] - start_time) / FRAME_COUNT:.2f} ms per frame")


if __name__ == "__main__":
    main(*sys.argv[1:])
