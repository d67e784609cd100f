"""The part of the input that is written to the output."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimeRange:
    """In input seconds. `start` is the output's time zero. With no `end`, no track is trimmed."""

    start: float
    end: float | None

    def intersect(self, start: float, duration: float) -> tuple[float, float] | None:
        """The start and end, in output seconds, of the part of an event that is in the range."""
        end = start + duration if self.end is None else min(start + duration, self.end)
        start = max(start, self.start)
        return (start - self.start, end - self.start) if end > start else None
