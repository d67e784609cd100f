"""The temporal code's configuration, and the interface that it needs from a back end."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Value = Any  # a tensor of whichever runtime
Controls = Any  # one frame's control values, on the host
# Returns a result that another thread may still be computing.
type Deferred[T] = Callable[[], T]
# A generator that yields a range of source frames, and resumes once they have been delivered.
type Task[T] = Generator[range, None, T]
# Takes the output inputs of a frame that was computed on the way to the requested one.
type IntermediateCallback = Callable[[int, list[Value]], None]


@dataclass(frozen=True)
class TemporalConfig:
    """All that decides which computation gives frame n."""

    propagation_mode: Literal["global", "local", "window"]
    frame_count: int
    length: int = 0  # of a block; 0 is the whole shot
    warmup: int = 0
    detects_cuts: bool = True
    has_flow: bool = False
    has_controls: bool = False  # the network takes controls
    estimates_controls: bool = False  # and they follow estimates of the source's blur


@dataclass(frozen=True)
class Capacity:
    """How many of each thing may be kept. It changes the speed, never the result."""

    frames: int  # source frames, each with its motion
    states: int  # of the global precursor; or frames' features, in TDAN
    unfinished: int  # intermediate frames, as the inputs of the output stage
    finished: int  # output frames. With 0, the output stage runs again for each request.


@dataclass(frozen=True)
class SourceFrame:
    """A source frame, as the network, the cut detector and the blur estimator see it."""

    value: Value
    thumbnail: Deferred[Any] | None = None
    estimate: Deferred[Any] | None = None


class FrameProcessor(Protocol):
    def read(self, n: int, frame: Any) -> SourceFrame: ...

    def detect_cut(self, thumbnails: list[Any]) -> Deferred[bool]:
        """Whether there is a cut in the middle of four frames. A clip's end frames repeat."""

    def run(self, step: str, *inputs: Value) -> Value:
        """Run one of the network's stages."""

    def select_controls(self, estimates: list[Any]) -> Controls:
        """The controls for a frame, given its estimate and those of the frames before."""

    def upload_controls(self, controls: Controls) -> Value: ...

    def create_zero_state(self) -> Value: ...

    def finish(self, inputs: list[Value], controls: Controls | None) -> Any:
        """Run the output stage, and return the output frame. Its download may be incomplete."""
