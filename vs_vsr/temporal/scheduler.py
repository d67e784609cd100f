"""Turns requests that arrive in any order into one job at a time.

A frame server cannot make a request wait, only have it request source frames. So every request
that resumes works on the current job, whichever frame that is for, and fetches what it needs.
Jobs never interleave, and no number of requests in flight can multiply the states held.
"""

from collections import Counter
from typing import Any

from cachetools import LRUCache

from .protocol import Capacity, Controls, FrameProcessor, Task, TemporalConfig, Value
from .recurrence import Recurrence
from .source import Source
from .window import Window


class Scheduler:
    """Not thread-safe. Each request is `begin`, then `poll` until it has its frame, then `end`."""

    def __init__(
        self, config: TemporalConfig, processor: FrameProcessor, capacity: Capacity
    ) -> None:
        self._config, self._processor, self._capacity = config, processor, capacity
        self._waiting: Counter[int] = Counter()
        self._ready: dict[int, Any] = {}
        self._reset()

    def _reset(self) -> None:
        config, processor, capacity = self._config, self._processor, self._capacity
        self._source = Source(config, processor, capacity.frames)
        self._passes = (
            Window(processor, self._source, capacity.states, config.has_flow)
            if config.propagation_mode == "window"
            else Recurrence(config, processor, self._source, capacity)
        )
        self._unfinished: LRUCache[int, tuple[list[Value], Controls | None]] = LRUCache(
            capacity.unfinished
        )
        self._finished: LRUCache[int, Any] = LRUCache(capacity.finished)
        self._job: tuple[int, Task[Any]] | None = None

    def begin(self, n: int) -> None:
        self._waiting[n] += 1

    def end(self, n: int) -> None:
        """Request n was answered, or has failed."""
        self._waiting -= Counter([n])
        if n not in self._waiting:
            self._ready.pop(n, None)
            if self._job and self._job[0] == n:
                self._job = None

    def poll(self, n: int, delivered: dict[int, Any]) -> Any | range:
        """Frame n, or the source frames to deliver with the next call."""
        try:
            return self._poll(n, delivered)
        except BaseException:
            self._reset()  # This also frees all memory for a retry.
            raise

    def _poll(self, n: int, delivered: dict[int, Any]) -> Any | range:
        for i, frame in delivered.items():
            self._source.deliver(i, frame)
        if n in self._ready:
            return self._ready[n]
        if n in self._finished or n in self._unfinished:
            return self._get_cached_output(n)
        if self._job is None:
            target = min(self._waiting.keys() - self._ready.keys())
            self._job = target, self._compute_output(target)
        target, task = self._job
        try:
            return next(task)
        except StopIteration as done:
            self._job, self._ready[target] = None, done.value
        # This job was another request's, so return to the core, which lets that one finish.
        return self._ready[n] if target == n else range(target, target + 1)

    def _get_cached_output(self, n: int) -> Any:
        if n in self._finished:
            return self._finished[n]
        frame = self._processor.finish(*self._unfinished[n])
        if self._capacity.finished:
            self._finished[n] = frame
            del self._unfinished[n]
        return frame

    def _store_unfinished(self, n: int, inputs: list[Value]) -> None:
        self._unfinished[n] = inputs, self._source.selected_controls.get(n)

    def _compute_output(self, n: int) -> Task[Any]:
        if n not in self._finished and n not in self._unfinished:
            self._store_unfinished(
                n, (yield from self._passes.compute_output_inputs(n, self._store_unfinished))
            )
        return self._get_cached_output(n)
