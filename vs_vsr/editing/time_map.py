"""The mapping from a Final Cut XML clip's own frames to positions in its media."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .model import EPSILON

Positions = NDArray[np.float64]


@dataclass(frozen=True)
class TimeMap:
    """Times and positions are in frames at the clip's rate. `keyframes` outrank `speed`."""

    speed: float = 1
    keyframes: tuple[tuple[float, float], ...] = ()  # time and position, sorted by time

    def get_positions(self, times: Positions) -> Positions:
        if not self.keyframes:
            return times * self.speed
        points = np.array(self.keyframes)
        return np.interp(times, points[:, 0], points[:, 1])

    def find_window(self, time: float, low: float, high: float) -> tuple[float, float]:
        """The times around `time` for which the position stays from `low` to `high`."""
        if not self.keyframes:
            return low / self.speed, high / self.speed
        times = np.arange(np.ceil(self.keyframes[0][0]), np.floor(self.keyframes[-1][0]) + 1)
        positions = self.get_positions(times)
        outside = times[(positions < low - EPSILON) | (positions > high + EPSILON)]
        first = outside[outside < time].max(initial=min(times[0], time) - 1) + 1
        return float(first), float(outside[outside > time].min(initial=times[-1] + 1) - 1)
