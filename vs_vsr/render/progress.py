"""Measure a render's progress in network stages, since OVSR works long before it gives a frame."""

from collections import Counter, deque
from itertools import groupby
from threading import Lock

from vs_vsr.encoders.encode import FRAME_STAGE, PACKET_STAGE
from vs_vsr.filters.settings import LENGTH
from vs_vsr.utils.progress import ProgressCallback

from .plan import RenderPlan

# Each stage's share of a frame's time on a CPU. The precursor's includes motion and estimation.
STAGE_WEIGHTS = {"precursor": 0.36, "successor": 0.43, FRAME_STAGE: 0.08, PACKET_STAGE: 0.13}


def count_stage_runs(plan: RenderPlan, frames: range, mode: str | None) -> Counter[str]:
    """The runs of each stage that the output `frames` need, if they contain no scene cut."""
    counts, settings = Counter({FRAME_STAGE: len(frames)}), plan.job.filter.settings
    length, warmup = (settings.length, settings.warmup) if settings.length else (LENGTH, 0)
    window = plan.source.get_window()
    indexes = [plan.source.frame_map[index] - window.start for index in frames] if mode else []
    for block, group in groupby(indexes, lambda index: index // length):
        start, stop = max(0, block * length - warmup), max(group) + 1
        backward_stop = min((block + 1) * length + warmup, len(window))
        counts["successor"] += stop - start
        counts["precursor"] += (backward_stop if mode == "global" else stop) - start
    return counts


def _compute_work(counts: Counter[str]) -> float:
    return sum(weight * counts[stage] for stage, weight in STAGE_WEIGHTS.items())


class ProgressTracker:
    """Converts stage runs into fractions of frames. Any thread may report to it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self.stop()

    def start(self, expected: list[Counter[str]], advance: ProgressCallback) -> None:
        """`expected` has the stage runs of each pending segment, in order."""
        with self._lock:
            self._remaining, self._advance = deque(expected), advance
            total = sum(expected, Counter[str]())
            total[PACKET_STAGE] = total[FRAME_STAGE]
            self._frames_per_work = total[FRAME_STAGE] / (_compute_work(total) or 1)

    def report_stage(self, stage: str) -> None:
        with self._lock:
            if stage == PACKET_STAGE:  # An encoder's delay reaches past the segment's last frame.
                return self._advance(STAGE_WEIGHTS[stage] * self._frames_per_work)
            # Stages that are recomputed to save memory exceed the count, and are ignored.
            if not self._remaining or not self._remaining[0][stage]:
                return
            self._remaining[0][stage] -= 1
            work = STAGE_WEIGHTS[stage]
            if not self._remaining[0][FRAME_STAGE]:  # Scene cuts save some of the expected runs.
                work += _compute_work(self._remaining.popleft())
            self._advance(work * self._frames_per_work)

    def stop(self) -> None:
        self.start([], lambda _: None)
