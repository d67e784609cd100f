"""Read a backward recurrence forwards, holding a bounded number of its states."""

from collections.abc import Callable
from math import comb

from .protocol import Task, Value


def count_steps_to_skip(count: int, free_slots: int) -> int:
    """How many of `count` states to skip before a checkpoint, with `free_slots` for more.

    This is Griewank's binomial schedule (1992), which repeats the fewest steps.
    """

    def count_reachable(slots: int, runs: int) -> int:
        return comb(slots + runs, slots) - 1 if runs > 0 else 0

    runs = 1
    while count_reachable(free_slots, runs) < count:
        runs += 1
    return max(
        count_reachable(free_slots, runs - 2), count - 1 - count_reachable(free_slots - 1, runs)
    )


class BackwardStates:
    """The states at frames up to `top`, where `step(t, state at t + 1)` gives the state at t."""

    def __init__(
        self, step: Callable[[int, Value], Task[Value]], top: int, state: Value, max_states: int
    ) -> None:
        self._step, self._max_states = step, max_states
        self._checkpoints = [(top, state)]

    def __len__(self) -> int:
        return len(self._checkpoints)

    def take_state(self, t: int) -> Task[Value]:
        """The state at t. Frames are taken once each, in rising order."""
        while self._checkpoints[-1][0] > t:
            upper_index, state = self._checkpoints[-1]
            checkpoint_index = (
                upper_index
                - 1
                - count_steps_to_skip(
                    upper_index - t, self._max_states + 1 - len(self._checkpoints)
                )
            )
            for i in range(upper_index - 1, checkpoint_index - 1, -1):
                state = yield from self._step(i, state)
            self._checkpoints.append((checkpoint_index, state))
        return self._checkpoints.pop()[1]
