"""TDAN's sliding window."""

from cachetools import LRUCache

from .protocol import FrameProcessor, IntermediateCallback, Task, Value
from .source import Source

RADIUS = 2


def reflect_index(i: int, first: int, last: int) -> int:
    """Mirror index `i` into the range `first` to `last`, repeatedly if needed."""
    period = 2 * (last - first)
    offset = (i - first) % period if period else 0
    return first + min(offset, period - offset)


class Window:
    def __init__(
        self, processor: FrameProcessor, source: Source, states: int, has_flow: bool
    ) -> None:
        self._processor, self._source, self._has_flow = processor, source, has_flow
        self._features: LRUCache[int, Value] = LRUCache(max(states, 2 * RADIUS + 2))
        self._flows: LRUCache[tuple[int, ...], Value] = LRUCache(max(states, 2 * RADIUS))

    def compute_output_inputs(
        self, n: int, on_intermediate: IntermediateCallback
    ) -> Task[list[Value]]:
        """The output inputs of frame n: five frames, their features, three flows and controls."""
        self._source.prefetch_limit = n + RADIUS + 1
        first = yield from self._source.find_shot_start(n, n - RADIUS)
        last = yield from self._source.find_shot_end(n, n + RADIUS)
        window = tuple(reflect_index(i, first, last) for i in range(n - RADIUS, n + RADIUS + 1))
        frames, features, flows = [], [], []
        controls = {}
        for i in sorted(set(window)):
            controls[i] = yield from self._source.get_control_inputs(i)
        for i in window:
            frames.append((yield from self._source.get_frame(i)))
            if i not in self._features:
                self._features[i] = self._processor.run("features", frames[-1], *controls[i])
            features.append(self._features[i])
        for i in range(len(window) - 2 if self._has_flow else 0):
            if (triple := window[i : i + 3]) not in self._flows:
                self._flows[triple] = self._processor.run("motion", *frames[i : i + 3])
            flows.append(self._flows[triple])
        return [*frames, *features, *flows, *controls[n]]
