"""Where the time goes on a CPU: time_shares.py MODEL WIDTHxHEIGHT FRAME_COUNT"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vs_vsr.backends.cpu.detail import FastBicubicBase
from vs_vsr.backends.cpu.layers import FastConv, FastDeformConv
from vs_vsr.backends.cpu.optical_flow import FastLucasKanadeFlow
from vs_vsr.backends.torch_runner import TorchRunner
from vs_vsr.benchmark.case import Case
from vs_vsr.benchmark.script import build_warm_clip

CATEGORIES: dict[str, list[tuple[type, str]]] = {
    "convolutions": [(FastConv, "forward"), (FastDeformConv, "forward")],
    "the rest of the network": [(TorchRunner, "run"), (FastBicubicBase, "compose_image")],
    "optical flow": [(FastLucasKanadeFlow, "forward")],
    "motion compensation": [
        (FastLucasKanadeFlow, "align"),
        (FastLucasKanadeFlow, "compensate"),
        (FastBicubicBase, "warp_detail"),
    ],
}


class CategoryTimer:
    """Charges each interval to the innermost instrumented method."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._stack, self._last_time = ["cuts, colour and copies"], time.perf_counter()

    def charge_interval(self) -> None:
        now = time.perf_counter()
        self.seconds[self._stack[-1]] += now - self._last_time
        self._last_time = now

    def instrument(self, category: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            self.charge_interval()
            self._stack.append(category)
            result = method(*arguments, **keywords)
            self.charge_interval()
            self._stack.pop()
            return result

        return call


def main(model: str, size: str, frame_count: str) -> None:
    timer = CategoryTimer()
    for category, methods in CATEGORIES.items():
        for owner, name in methods:
            setattr(owner, name, timer.instrument(category, getattr(owner, name)))
    width, height = map(int, size.split("x"))
    arguments = {"model": model, "device": "cpu"}
    clip = build_warm_clip(
        Case(size=(width, height), frame_count=int(frame_count), arguments=arguments)
    )
    timer.charge_interval()
    timer.seconds.clear()
    for _ in clip.frames(close=True):
        pass
    timer.charge_interval()
    total = sum(timer.seconds.values())
    for category, seconds in sorted(timer.seconds.items(), key=lambda item: -item[1]):
        print(f"{1e3 * seconds / len(clip):7.1f} ms {seconds / total:6.1%}  {category}")


if __name__ == "__main__":
    main(*sys.argv[1:])
