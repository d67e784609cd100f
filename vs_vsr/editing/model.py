"""What the timeline formats have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from vs_vsr.clip_tools.shaping import Size
from vs_vsr.media.timecode import Timecode

from .timecode import MIDNIGHT

EPSILON = 1e-4  # frames; it absorbs the rounding of rates that are stored as floats


@dataclass(frozen=True)
class MediaReference:
    """Everything that a timeline says about which file a clip shows."""

    url: str = ""
    names: tuple[str, ...] = ()
    reel: str = ""

    def __str__(self) -> str:
        return self.url or next(iter(self.names), "") or f"reel {self.reel}"


@dataclass(frozen=True)
class Media:
    path: Path
    size: Size  # as stored, after any rotation
    pixel_aspect: Fraction
    rate: Fraction
    frame_count: int
    timecode: Timecode | None
    reel: str

    def get_effective_rate(self, declared_rate: float, declared_frame_count: float) -> float:
        """An editor can play a file's frames at another rate, and then declares that rate."""
        has_same_frames = abs(declared_frame_count - self.frame_count) <= 1
        return declared_rate if declared_rate and has_same_frames else float(self.rate)

    def extend_range(self, frames: range, first: float, stop: float) -> range:
        """Extend `frames` to `first` and `stop`, as far as the file has frames."""
        extension = cover_interval(max(first, 0), min(stop, self.frame_count))
        return range(min(frames.start, extension.start), max(frames.stop, extension.stop))


@dataclass(frozen=True)
class Excerpt:
    """An upscaled file that holds `frames` of `source`."""

    path: Path
    source: Media
    frames: range
    size: Size
    timecode: str  # of its first frame


def cover_interval(start: float, end: float) -> range:
    """The frames that an interval of fractional frame indexes touches; at least one."""
    first = math.floor(start + EPSILON)
    return range(first, max(first + 1, math.ceil(end - EPSILON)))


class Event(ABC):
    """One use of a media file in a timeline."""

    label: str  # tells the user where it is in the timeline
    reference: MediaReference
    is_visible: bool  # False for audio and for disabled clips

    @abstractmethod
    def get_frame_range(self, media: Media) -> range:
        """The frames that it shows, with its transitions and at its speed."""

    @abstractmethod
    def relink(self, excerpt: Excerpt) -> None:
        """Make it show the same frames from `excerpt`."""

    def count_shifted_frames(self, media: Media, frames: range) -> int:
        """How many of its frames would show another source frame, in an excerpt of `frames`."""
        return 0

    def get_default_timecode(self, media: Media) -> Timecode:
        """The start that the timeline assumes of a file that has no timecode."""
        return MIDNIGHT


class Document(ABC):
    """A timeline file. Relinking changes it in place, so that all else in it is kept."""

    events: Sequence[Event]
    frame_size: Size | None = None

    @abstractmethod
    def serialize(self) -> bytes: ...
