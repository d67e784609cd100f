"""The threads of a filter. They start on first use, and end when the filter is freed."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import torch

from vs_vsr.temporal.protocol import Deferred

MAX_QUEUED_CALLS = 16  # Each may hold a source frame.


def create_executor(thread_count: int, name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, name, partial(torch.set_flush_denormal, True))


class BackgroundQueue:
    """Starts calls in the order of submission. With no threads, `submit` makes the call itself."""

    def __init__(self, thread_count: int) -> None:
        self._executor = create_executor(thread_count, "vsr-analysis") if thread_count else None
        self._queued: deque[Future[Any]] = deque()

    def submit[T](self, function: Callable[..., T], *arguments: object) -> Deferred[T]:
        if self._executor is None:
            result = function(*arguments)
            return lambda: result
        if len(self._queued) == MAX_QUEUED_CALLS:
            self._queued.popleft().exception()  # It waits. The caller that needs it raises.
        self._queued.append(future := self._executor.submit(function, *arguments))
        return cache(future.result)
