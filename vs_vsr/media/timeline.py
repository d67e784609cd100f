"""The presentation time of each frame."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from vs_vsr.utils.errors import VsrError

STANDARD_RATES = [
    *(Fraction(n * 1000, 1001) for n in (15, 24, 30, 48, 60, 120)),
    *(Fraction(n) for n in (12, 15, 24, 25, 30, 48, 50, 60, 120)),
]
FINE_TIME_BASE = Fraction(1, 120000)  # It divides the frame duration of every standard rate.


@dataclass(frozen=True)
class Timeline:
    """Frame n starts at `origin + timestamps[n] * time_base` seconds, and ends at the next."""

    timestamps: range | list[int]
    time_base: Fraction
    origin: Fraction = Fraction(0)

    @classmethod
    def from_frame_rate(
        cls, frame_count: int, rate: Fraction, origin: Fraction = Fraction(0)
    ) -> "Timeline":
        return cls(range(frame_count + 1), 1 / rate, origin)

    @classmethod
    def from_timestamps(
        cls,
        times: NDArray[np.float64],
        estimated_rate: Fraction,
        rounding: float = 0,
        has_jitter: bool = False,
    ) -> "Timeline":
        """`times` holds the start of each frame and the end of the last, in seconds.

        Times that follow a constant rate to within `rounding` are snapped to that rate, and a gap
        extends the frame before it. With `has_jitter`, the tolerance is most of a frame.
        """
        origin, count = Fraction(times[0]).limit_denominator(10**9), len(times) - 1
        seconds, indexes = times - times[0], np.arange(count)
        starts, last_duration = seconds[:-1], seconds[-1] - seconds[-2]
        median_step = float(np.median(np.diff(starts))) if count > 1 else last_duration
        # An estimate with a large denominator is only the mean of rounded timestamps.
        is_exact = estimated_rate.denominator <= 1001
        rates = [estimated_rate, *STANDARD_RATES] if is_exact else [*STANDARD_RATES, estimated_rate]
        rates.sort(key=lambda rate: round(abs(median_step * rate - 1) * 20))
        for allows_gaps, rate in product((False, True), rates):
            step = 1 / float(rate)
            tolerance = 0.7 * step if has_jitter else min(max(rounding, 0.0011), 0.1 * step)
            step_tolerance = max(0.15 * step * has_jitter, min(2 * tolerance, 0.1 * step))
            if abs(median_step - step) > step_tolerance:
                continue
            skipped = np.maximum.accumulate(np.round(starts / step) - indexes) * allows_gaps
            errors = np.abs(starts - (indexes + skipped) * step)
            # MPEG muxers misplace the timestamps of tiny frames, but the error does not persist.
            recovers = has_jitter and errors[-1] <= tolerance and np.mean(errors > tolerance) < 0.25
            matches = errors.max() <= (4.5 * step if recovers else tolerance)
            # With jitter, any timestamps would match a high rate that has many gaps.
            if matches and not (
                has_jitter and np.count_nonzero(np.diff(skipped)) > 2 + count // 50
            ):
                snapped = (indexes + skipped).astype(int).tolist()
                end = snapped[-1] + max(1, int(last_duration / step + 0.4))
                return cls(range(count + 1) if end == count else [*snapped, end], 1 / rate, origin)
        # Frames are kept at least 1 ms apart, which is Matroska's resolution.
        spacing = 120 * np.arange(count + 1)
        fine = np.maximum.accumulate(np.round(seconds / float(FINE_TIME_BASE)) - spacing)
        return cls((fine + spacing).astype(int).tolist(), FINE_TIME_BASE, origin)

    @classmethod
    def from_durations(
        cls, durations: Sequence[float], rate: Fraction, origin: Fraction = Fraction(0)
    ) -> "Timeline":
        """A duration of 0 stands for one frame at `rate`."""
        times = np.cumsum([float(origin), *(d or float(1 / rate) for d in durations)])
        return cls.from_timestamps(times, rate.limit_denominator(60000))

    def __len__(self) -> int:
        return len(self.timestamps) - 1

    def __getitem__(self, frames: range) -> "Timeline":
        first = self.timestamps[frames.start]
        shifted = [time - first for time in self.timestamps[frames.start : frames.stop + 1]]
        constant = range(len(shifted))
        timestamps = constant if shifted == list(constant) else shifted
        return Timeline(timestamps, self.time_base, self.get_time(frames.start))

    @property
    def is_constant_frame_rate(self) -> bool:
        return isinstance(self.timestamps, range)

    @cached_property
    def rate(self) -> Fraction:
        """The median frame rate."""
        step = 1 if self.is_constant_frame_rate else median_low(np.diff(self.timestamps).tolist())
        return 1 / (step * self.time_base)

    def get_time(self, n: int) -> Fraction:
        return self.origin + self.timestamps[n] * self.time_base

    def to_seconds(self) -> NDArray[np.float64]:
        return float(self.origin) + np.array(self.timestamps) * float(self.time_base)

    def remap_frames(self, positions: NDArray[np.float64], ratio: Fraction | None) -> "Timeline":
        """The timeline of new frames that start at the fractional frame indexes `positions`.

        `ratio` is the number of new frames per old frame, or None if that varies.
        """
        if ratio == 1:
            return self
        if ratio and self.is_constant_frame_rate:
            return Timeline.from_frame_rate(len(positions) - 1, self.rate * ratio, self.origin)
        times = np.interp(positions, np.arange(len(self) + 1), self.to_seconds())
        return Timeline.from_timestamps(times, self.rate * (ratio or 1), has_jitter=ratio != 2)

    def resample(self, rate: Fraction) -> tuple["Timeline", list[int]]:
        """The same duration at a constant `rate`, and the source frame of each new frame."""
        count = max(1, round(self.timestamps[-1] * self.time_base * rate))
        # Sampled just before each frame's centre, so that halving the rate has no rounding ties.
        sample_times = (np.arange(count) + 0.499) / float(rate * self.time_base)
        sources = np.searchsorted(self.timestamps, sample_times, "right").clip(1, len(self)) - 1
        return Timeline.from_frame_rate(count, rate, self.origin), sources.tolist()

    def select_range(self, start: str | None, end: str | None) -> range:
        """The frames from `--start` to `--end`. A frame number in `end` is inclusive."""
        first = self._find_frame("--start", start, 0) if start else 0
        stop = min(self._find_frame("--end", end, 1), len(self)) if end else len(self)
        if first >= stop:
            raise VsrError(f"--start and --end leave no frames; the clip has 0 to {len(self) - 1}")
        return range(first, stop)

    def _find_frame(self, option: str, text: str, frame_number_offset: int) -> int:
        position = parse_position(option, text)
        if isinstance(position, int):
            return position + frame_number_offset
        return bisect_left(self.timestamps, position / self.time_base)


def parse_position(option: str, text: str) -> int | Fraction:
    """A frame number (int) or a time in seconds (Fraction)."""
    if text.isdecimal():
        return int(text)
    if not re.fullmatch(r"(\d+:){1,2}\d+(\.\d+)?|\d+(\.\d+)?s", text):
        raise VsrError(f"{option} {text!r} is unclear; give a frame (120) or a time (4.5s, 1:30)")
    parts = reversed(text.removesuffix("s").split(":"))
    return sum((Fraction(part) * 60**power for power, part in enumerate(parts)), Fraction(0))


def format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds, 1), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{remainder:04.1f}".removeprefix("0:")
