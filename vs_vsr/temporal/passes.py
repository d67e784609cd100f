"""The order of OVSR's steps, which the filter and training share."""

from collections.abc import Callable

from .backward import BackwardStates
from .protocol import Task, Value

# (frame index, state at the previous frame of the pass) -> state
type PrecursorStep[Result] = Callable[[int, Value], Result]
# (frame index, last state, precursor state at the frame, and at the next one) -> state
type SuccessorStep[Result] = Callable[[int, Value, Value, Value], Result]


class OvsrPasses:
    """The two passes from frame `first` on. Call one of the `start_` methods, then `advance`."""

    def __init__(
        self,
        run_precursor: PrecursorStep[Task[Value]],
        run_successor: SuccessorStep[Task[Value]],
        first: int,
        precursor_state: Value,
        successor_state: Value,
    ) -> None:
        self._run_precursor, self._run_successor = run_precursor, run_successor
        self._precursor_state, self._successor_state = precursor_state, successor_state
        self._backward_states: BackwardStates | None = None
        self.next_index = first  # the frame that `advance` computes

    @property
    def state_count(self) -> int:
        return 2 + len(self._backward_states or ())

    def start_forward(self) -> Task[None]:
        state = self._precursor_state
        self._precursor_state = yield from self._run_precursor(self.next_index, state)

    def start_backward(self, last: int, last_needed: int, max_states: int) -> Task[None]:
        """Run the precursor down from frame `last`. The successor reads up to `last_needed`."""
        state = self._precursor_state
        for t in range(last, last_needed - 1, -1):
            state = yield from self._run_precursor(t, state)
        self._backward_states = BackwardStates(self._run_precursor, last_needed, state, max_states)
        self._precursor_state = yield from self._backward_states.take_state(self.next_index)

    def advance(self, ends_shot: bool) -> Task[tuple[Value, Value]]:
        """Run the successor on the next frame. Return its state there, and the precursor's."""
        t, present = self.next_index, self._precursor_state
        if ends_shot:
            future = present
        elif self._backward_states is None:
            future = yield from self._run_precursor(t + 1, present)
        else:
            future = yield from self._backward_states.take_state(t + 1)
        state = yield from self._run_successor(t, self._successor_state, present, future)
        self._successor_state, self._precursor_state, self.next_index = state, future, t + 1
        return state, present


def run_passes(
    run_precursor: PrecursorStep[Value],
    run_successor: SuccessorStep[Value],
    frames: range,
    is_backward: bool,
    precursor_state: Value,
    successor_state: Value,
) -> list[tuple[Value, Value]]:
    """The successor's and the precursor's state at each of `frames`, for a clip held in memory.

    The precursor also runs on the frame after the last. No step runs twice.
    """
    steps = _as_task(run_precursor), _as_task(run_successor)
    passes = OvsrPasses(*steps, frames.start, precursor_state, successor_state)
    if is_backward:
        _complete(passes.start_backward(frames.stop, frames.stop, len(frames) + 1))
    else:
        _complete(passes.start_forward())
    return [_complete(passes.advance(ends_shot=False)) for _ in frames]


def _as_task(function: Callable[..., Value]) -> Callable[..., Task[Value]]:
    def task(*arguments: Value) -> Task[Value]:
        yield from ()
        return function(*arguments)

    return task


def _complete[T](task: Task[T]) -> T:
    try:
        requested = next(task)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError(f"the task requested source frames {requested}")
