"""Source frames and what follows from them alone: cuts, motion and controls."""

from typing import Any

from cachetools import LRUCache

from .protocol import Controls, Deferred, FrameProcessor, SourceFrame, Task, TemporalConfig, Value

FETCH_SIZE = 4  # frames requested at once
CUT_SCAN_LENGTH = 128  # frames that one search for a cut reads forwards
ESTIMATE_HISTORY = 11  # earlier frames whose estimates count, so that the controls change slowly


class Source:
    def __init__(self, config: TemporalConfig, processor: FrameProcessor, frames: int) -> None:
        self._config, self._processor = config, processor
        self._source_frames: LRUCache[int, SourceFrame] = LRUCache(max(frames, 2 * FETCH_SIZE))
        self._flows: LRUCache[int, Value] = LRUCache(
            frames if config.propagation_mode == "global" else 4
        )
        self._cuts: LRUCache[int, Deferred[bool]] = LRUCache(4096)
        self._estimates: LRUCache[int, Deferred[Any] | None] = LRUCache(4096)
        self.selected_controls: LRUCache[int, Controls] = LRUCache(4096)
        self.prefetch_limit = 0  # Nothing past this frame is requested before it is needed.

    def deliver(self, n: int, frame: Any) -> None:
        if n not in self._source_frames:
            self._source_frames[n] = self._processor.read(n, frame)
            self._estimates[n] = self._source_frames[n].estimate
            self._start_cut_detection(n - 1)

    def _get_cut_window(self, n: int) -> list[int]:
        return [min(max(i, 0), self._config.frame_count - 1) for i in range(n - 2, n + 2)]

    def _start_cut_detection(self, n: int) -> None:
        """Start early on the cut before frame n, if its four frames are available."""
        window = self._get_cut_window(n)
        if not self._config.detects_cuts or n < 1 or n in self._cuts:
            return
        if all(i in self._source_frames for i in window):
            self._cuts[n] = self._processor.detect_cut(
                [self._source_frames[i].thumbnail for i in window]
            )

    def _get_source_frame(self, n: int) -> Task[SourceFrame]:
        while n not in self._source_frames:
            first = n - n % FETCH_SIZE
            last = min(
                first + FETCH_SIZE - 1, max(n, self.prefetch_limit), self._config.frame_count - 1
            )
            missing = [i for i in range(first, last + 1) if i not in self._source_frames]
            yield range(missing[0], missing[-1] + 1)
        return self._source_frames[n]

    def get_frame(self, n: int) -> Task[Value]:
        return (yield from self._get_source_frame(n)).value

    def starts_shot(self, n: int) -> Task[bool]:
        """True at 0 and at the clip's length too. It reads frames n - 2 to n + 1."""
        if not 0 < n < self._config.frame_count:
            return True
        if not self._config.detects_cuts:
            return False
        if n not in self._cuts:
            window, thumbnails = self._get_cut_window(n), {}
            for i in window:
                thumbnails[i] = (yield from self._get_source_frame(i)).thumbnail
            if n not in self._cuts:
                self._cuts[n] = self._processor.detect_cut([thumbnails[i] for i in window])
        return self._cuts[n]()

    def find_shot_start(self, n: int, lower_bound: int) -> Task[int]:
        """The first frame of n's shot, or `lower_bound` if that is later."""
        lower_bound = max(lower_bound, 0)
        # Decoders are slow backwards, so each range is read forwards.
        for end in range(n, lower_bound, -CUT_SCAN_LENGTH):
            found = None
            for i in range(max(lower_bound, end - CUT_SCAN_LENGTH) + 1, end + 1):
                if (yield from self.starts_shot(i)):
                    found = i
            if found is not None:
                return found
        return lower_bound

    def find_shot_end(self, n: int, upper_bound: int) -> Task[int]:
        """The last frame of n's shot, or `upper_bound` if that is earlier."""
        while n < upper_bound and not (yield from self.starts_shot(n + 1)):
            n += 1
        return n

    def precompute_flows(self, first: int, upper_bound: int) -> Task[None]:
        """Compute the flows from `first` to the shot's end or `upper_bound`, if they all fit.

        A GPU then has work while the host decodes a block and searches it for cuts.
        """
        if upper_bound - first + 2 * FETCH_SIZE > self._flows.maxsize:
            return
        for n in range(first, upper_bound + 1):
            yield from self.get_flow_inputs(n)
            if n < upper_bound and (yield from self.starts_shot(n + 1)):
                return

    def get_adjacent_frames(self, n: int) -> Task[list[Value]]:
        """Frames n - 1, n and n + 1. At either end of a shot, frame n replaces the missing one."""
        first = yield from self.find_shot_start(n, n - 1)
        last = yield from self.find_shot_end(n, n + 1)
        frames = []
        for i in (first, n, last):
            frames.append((yield from self.get_frame(i)))  # noqa: PERF401
        return frames

    def get_flow_inputs(self, n: int) -> Task[list[Value]]:
        """Frame n's flow as an input of a stage: nothing, if the network has no guide."""
        if not self._config.has_flow:
            return []
        if n not in self._flows:
            self._flows[n] = self._processor.run(
                "motion", *(yield from self.get_adjacent_frames(n))
            )
        return [self._flows[n]]

    def get_control_inputs(self, n: int) -> Task[list[Value]]:
        """Frame n's controls as the last input of a stage: nothing, if the network has none."""
        if not self._config.has_controls:
            return []
        if n not in self.selected_controls:
            estimates = []
            if self._config.estimates_controls:
                for i in range((yield from self.find_shot_start(n, n - ESTIMATE_HISTORY)), n + 1):
                    if i not in self._estimates:
                        self._estimates[i] = (yield from self._get_source_frame(i)).estimate
                    estimates.append(self._estimates[i])
            self.selected_controls[n] = self._processor.select_controls(estimates)
        return [self._processor.upload_controls(self.selected_controls[n])]
