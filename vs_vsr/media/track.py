"""Descriptions of an input's streams and tracks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class StreamSummary:
    """One stream as the demuxer gives it, before any timestamp repair. Times are in seconds."""

    type: str
    codec: str
    packet_count: int
    start: float
    duration: float


@dataclass(frozen=True)
class Track:
    """An audio or subtitle track, with each packet's timestamp on the video's clock."""

    stream_indexes: tuple[int, ...]  # several if its programme changes PIDs
    timestamps: NDArray[np.float64]
    durations: NDArray[np.float64]
    start: float  # The first presented time. Earlier audio packets only prime the decoder.
    is_continuous: bool = True  # The audio has no gap, overlap or drift.
    layouts: tuple[tuple[str, int], ...] = ()  # each channel layout and sample rate that occurs
    charset: str | None = None  # of subtitle text that is not UTF-8
    is_damaged: bool = False  # A muxer would reject some packet, so it cannot be copied.
    changes_codec: bool = False
    is_decodable: bool = True  # at least in part
    undecodable_duration: float = 0  # seconds, not counting isolated errors

    @property
    def end(self) -> float:
        return float((self.timestamps + self.durations).max())
