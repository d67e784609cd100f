"""The callbacks through which long operations report messages and progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

MessageLogger = Callable[[str], None]
# Adds to the count of completed units.
ProgressCallback = Callable[[float], None]
# Takes the total and the initially completed count.
ProgressFactory = Callable[[int, int], AbstractContextManager[ProgressCallback]]
StageListener = Callable[[str], None]

# A filter reads this when its graph is built, and calls it with the name of each stage it runs.
stage_listener: ContextVar[StageListener] = ContextVar("stage_listener", default=lambda _: None)


def null_progress(total: int, completed: int) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(lambda _: None)
