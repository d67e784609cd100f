"""A GPU's time by kernel, and its utilization: kernel_profile.py MODEL WIDTHxHEIGHT DEVICE

On another device than "cuda", the host's operators replace the kernels.
"""

import sys
import time
from collections import Counter

import torch
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from vs_vsr.benchmark.case import Case
from vs_vsr.benchmark.script import build_warm_clip


def measure_union(intervals: list[tuple[float, float]]) -> float:
    """The time in which at least one interval is open. Copies overlap kernels."""
    total = latest_end = 0.0
    for start, end in sorted(intervals):
        total += max(0, end - max(start, latest_end))
        latest_end = max(latest_end, end)
    return total


def main(model: str, size: str, device: str) -> None:
    is_cuda, (width, height) = device.startswith("cuda"), map(int, size.split("x"))
    arguments, frame_count = {"model": model, "device": device}, 32 if is_cuda else 2
    clip = build_warm_clip(Case(size=(width, height), frame_count=frame_count, arguments=arguments))
    # The filter has a thread of its own.
    config = None if is_cuda else torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    activity = ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU
    with profile(activities=[activity], experimental_config=config) as profiler:
        start_time = time.perf_counter()
        for _ in clip.frames(close=True):
            pass
        seconds = time.perf_counter() - start_time
    device_type = DeviceType.CUDA if is_cuda else DeviceType.CPU
    events = [
        e for e in profiler.events() or [] if e.device_type == device_type and not e.cpu_parent
    ]
    microseconds: Counter[str] = Counter()
    for event in events:
        microseconds[event.name] += event.time_range.elapsed_us()
    call_counts = Counter(event.name for event in events)
    busy_seconds = measure_union([(e.time_range.start, e.time_range.end) for e in events]) / 1e6
    print(
        f"{frame_count / seconds:.3g} fps under the profiler; busy {busy_seconds / seconds:.0%}\n"
    )
    print("| ms per frame | calls per frame | kernel |\n|---|---|---|")
    for name, total in microseconds.most_common(40):
        milliseconds, calls = total / 1e3 / frame_count, call_counts[name] / frame_count
        print(f"| {milliseconds:.3f} | {calls:.1f} | {name[:140]} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
