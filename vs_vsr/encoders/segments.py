"""Encode a clip in segments, each of which is either complete or absent."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import av
import numpy as np
import vapoursynth as vs
from pydantic import BaseModel, ConfigDict, Field

from vs_vsr.decoders.packets import iter_packets
from vs_vsr.decoders.script import get_frame_duration
from vs_vsr.utils.files import atomic_write
from vs_vsr.utils.progress import StageListener

from .encode import EncoderConfig, encode_frames

# Limits on how far the network may run ahead of the encoder.
MAX_BACKLOG_BYTES = 1 << 29
MAX_BACKLOG_FRAMES = 64


class SegmentIndex(BaseModel):
    """The contents of a segment when it was written. The aliases are the stored keys."""

    model_config = ConfigDict(populate_by_name=True)

    size: int
    frame_offsets: list[int] = Field(alias="order")  # of each packet, within the segment
    checksums: list[int] = Field(alias="sums")  # CRC-32 of each packet
    durations: list[float]  # from each frame's props; empty if unknown
    prop_means: dict[str, float] = {}  # of the filter's control props

    @classmethod
    def from_file(cls, path: Path, durations: list[float]) -> "SegmentIndex":
        with av.open(path) as container:
            packets = [(packet.pts, zlib.crc32(packet)) for packet in iter_packets(container)]
        return cls(
            size=path.stat().st_size,
            frame_offsets=np.argsort([pts for pts, _ in packets]).argsort().tolist(),
            checksums=[checksum for _, checksum in packets],
            durations=durations,
        )


@dataclass(frozen=True)
class Segment:
    frames: range
    path: Path

    @property
    def _index_path(self) -> Path:
        return self.path.with_suffix(".json")

    def read_index(self) -> SegmentIndex | None:
        """None unless the segment is complete. `iter_packets` detects same-size corruption."""
        with suppress(OSError, ValueError):
            index = SegmentIndex.model_validate_json(self._index_path.read_bytes())
            if (index.size, len(index.checksums)) == (self.path.stat().st_size, len(self.frames)):
                return index
        return None

    def write_index(self, index: SegmentIndex) -> None:
        with atomic_write(self._index_path) as temporary_path:
            temporary_path.write_text(index.model_dump_json(by_alias=True))

    def invalidate(self) -> None:
        self._index_path.unlink(missing_ok=True)

    def write_frames(
        self, config: EncoderConfig, frames: Iterator[vs.VideoFrame], report_stage: StageListener
    ) -> None:
        durations, props = [], defaultdict[str, list[float]](list)

        def iter_own_frames() -> Iterator[vs.VideoFrame]:
            for frame in islice(frames, len(self.frames)):
                durations.append(get_frame_duration(frame))
                for name, value in frame.props.items():
                    if name.startswith("Vsr") and isinstance(value, float):
                        props[name].append(value)
                yield frame

        with atomic_write(self.path) as temporary_path:
            encode_frames(config, iter_own_frames(), temporary_path, report_stage)
            index = SegmentIndex.from_file(temporary_path, durations)
            index.prop_means = {name: fmean(values) for name, values in props.items()}
            self.write_index(index)

    def iter_packets(self) -> Iterator[tuple[int, Any]]:
        """Yield each packet in decoding order, with its frame's index in the output clip."""
        index, packet_count = self.read_index(), 0
        if index:
            with suppress(av.FFmpegError), av.open(self.path) as container:
                for packet, offset, checksum in zip(
                    iter_packets(container), index.frame_offsets, index.checksums, strict=False
                ):
                    if zlib.crc32(packet) != checksum:
                        break
                    packet_count += 1
                    yield self.frames[offset], packet
        if packet_count < len(self.frames):
            raise CorruptSegmentError(self)


class CorruptSegmentError(Exception):
    def __init__(self, segment: Segment) -> None:
        super().__init__(f"{segment.path} is corrupt")
        self.segment = segment


def prefetch_frames(clip: vs.VideoNode, config: EncoderConfig) -> Any:
    """A generator of the frames, which are computed ahead of the encoder."""
    frame_bytes = sum(len(chunk) for chunk in config.template_frame.readchunks())
    backlog = max(vs.core.num_threads, min(MAX_BACKLOG_FRAMES, MAX_BACKLOG_BYTES // frame_bytes))
    return clip.frames(backlog=backlog)


def render_segments(
    clip: vs.VideoNode,
    config: EncoderConfig,
    segments: list[Segment],
    report_stage: StageListener,
    on_segment: Callable[[Segment], None],
) -> None:
    """One frame iterator feeds all segments, so the network runs while an encoder flushes."""
    if not segments:
        return
    pending = vs.core.std.Splice([clip[s.frames.start : s.frames.stop] for s in segments])
    with closing(prefetch_frames(pending, config)) as frames:
        for segment in segments:
            segment.write_frames(config, frames, report_stage)
            on_segment(segment)
