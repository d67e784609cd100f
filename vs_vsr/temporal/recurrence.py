"""OVSR's two passes over a block."""

from functools import partial

from .passes import OvsrPasses
from .protocol import Capacity, FrameProcessor, IntermediateCallback, Task, TemporalConfig, Value
from .source import Source


class Cursor:
    """The position of the successor in one block of one shot. Create it, then `open` it."""

    def __init__(
        self, config: TemporalConfig, processor: FrameProcessor, source: Source, n: int
    ) -> None:
        self._config, self._processor, self._source = config, processor, source
        length = config.length or config.frame_count
        self.block = range(n - n % length, min(n - n % length + length, config.frame_count))
        self._n = n
        self.is_finished = False

    @property
    def next_index(self) -> int:
        return self._passes.next_index

    @property
    def state_count(self) -> int:
        return self._passes.state_count

    def open(self, capacity: Capacity) -> Task[None]:
        """Go to the start of the warm-up, and run the precursor as far as that frame."""
        config, source, n = self._config, self._source, self._n
        first = yield from source.find_shot_start(n, self.block.start - config.warmup)
        # Bound to the source and not to this cursor, so that dropping it frees the states at once.
        precursor, successor = (
            partial(_run_pass, self._processor, source, name) for name in ("precursor", "successor")
        )
        create_zero_state = self._processor.create_zero_state()
        self._passes = OvsrPasses(precursor, successor, first, create_zero_state, create_zero_state)
        if config.propagation_mode == "local":
            yield from self._passes.start_forward()
            return
        yield from source.precompute_flows(first, self.block.stop + config.warmup)
        last = yield from source.find_shot_end(n, self.block.stop + config.warmup)
        yield from self._passes.start_backward(last, min(last, self.block.stop), capacity.states)

    def can_reach(self, n: int) -> Task[bool]:
        if n not in self.block or n < self.next_index:
            return False
        return (yield from self._source.find_shot_start(n, self.next_index)) == self.next_index

    def advance(self) -> Task[list[Value]]:
        """Run the successor on the next frame, and return the inputs of its output stage."""
        t = self.next_index
        ends_shot = yield from self._source.starts_shot(t + 1)
        states = yield from self._passes.advance(ends_shot)
        self.is_finished = ends_shot or self.next_index == self.block.stop
        return [(yield from self._source.get_frame(t)), *states]


def _run_pass(
    processor: FrameProcessor, source: Source, name: str, t: int, *states: Value
) -> Task[Value]:
    controls = yield from source.get_control_inputs(t)
    frames = yield from source.get_adjacent_frames(t)
    flow = yield from source.get_flow_inputs(t)
    return processor.run(name, *frames, *states, *flow, *controls)


class Recurrence:
    """Computes any frame, resuming from an earlier request where possible."""

    MAX_CURSORS = 4

    def __init__(
        self, config: TemporalConfig, processor: FrameProcessor, source: Source, capacity: Capacity
    ) -> None:
        self._config = config
        self._processor = processor
        self._source = source
        self._capacity = capacity
        self._cursors: list[Cursor] = []

    def _acquire_cursor(self, n: int) -> Task[Cursor]:
        for cursor in self._cursors:
            if (yield from cursor.can_reach(n)):
                self._cursors.remove(cursor)
                return cursor
        while self._cursors and (
            len(self._cursors) >= self.MAX_CURSORS
            or sum(cursor.state_count for cursor in self._cursors)
            > max(6, self._capacity.states // 2)
        ):
            del self._cursors[0]
        cursor = Cursor(self._config, self._processor, self._source, n)
        yield from cursor.open(self._capacity)
        return cursor

    def compute_output_inputs(
        self, n: int, on_intermediate: IntermediateCallback
    ) -> Task[list[Value]]:
        """The output inputs of frame n. The block's earlier frames go to `on_intermediate`."""
        config = self._config
        length = config.length or config.frame_count
        block_end = n - n % length + length + config.warmup + 2
        self._source.prefetch_limit = n + 3 if config.propagation_mode == "local" else block_end
        # While it works, a cursor is on no list: if the task is abandoned, it is freed too.
        cursor = yield from self._acquire_cursor(n)
        while cursor.next_index < n:
            t = cursor.next_index
            inputs = yield from cursor.advance()
            if t in cursor.block:
                on_intermediate(t, inputs)
        inputs = yield from cursor.advance()
        if not cursor.is_finished:
            self._cursors.append(cursor)
        return inputs
