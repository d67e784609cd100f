"""Random access through PyAV, for a video that BestSource would crop, lose alpha of, or fail on."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from cachetools import FIFOCache

from vs_vsr.utils.errors import VsrError

from .frame_index import FrameIndex
from .packet_index import PacketIndex
from .packets import allows_discontinuities, create_video_decoder, iter_packets, open_media

CACHE_SIZE = 32  # frames, because requests arrive out of order
RECOVERY_DISTANCE = 300  # frames before a keyframe that a damaged stream may depend on

type NumberedPackets = Iterator[tuple[int, Any]]


class FrameReader:
    """A frame is identified by the packet that it came from, so no timestamp has to be right."""

    def __init__(
        self, path: Path, packets: PacketIndex, frames: FrameIndex, stream_index: int
    ) -> None:
        self._path, self._stream_index = path, stream_index
        self._probe_size = packets.metadata.probe_size
        self._packets = packets.rows[packets.rows["stream"] == stream_index]
        self._keyframes = np.flatnonzero(frames.rows["is_key"])
        self._frame_packets: list[int] = frames.rows["packet"].tolist()
        self._first_frames = {p: n for n, p in reversed(list(enumerate(self._frame_packets)))}
        locations = enumerate(self._packets[["position", "size"]].tolist())
        self._packet_numbers = {key: n for n, key in reversed(list(locations)) if key[0] >= 0}
        self._cache: FIFOCache[int, Any] = FIFOCache(CACHE_SIZE)
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._position, self._lock = len(self._frame_packets), threading.Lock()
        self._stream: Any = None

    def read_frame(self, n: int) -> Any:
        with self._lock:
            if n not in self._cache:
                keyframe = int(self._keyframes[self._keyframes <= n].max(initial=0))
                can_continue = keyframe - CACHE_SIZE <= self._position < n
                starts = dict.fromkeys([keyframe, max(0, keyframe - RECOVERY_DISTANCE), 0])
                if not any(
                    self._advance_to(n, start) for start in [None] * can_continue + [*starts]
                ):
                    raise VsrError(
                        f"cannot decode frame {n} of {self._path}; was the file changed?"
                    )
            return self._cache[n]

    def _advance_to(self, target: int, start: int | None) -> bool:
        """Decode from the frame `start`, or from the current position if that is None."""
        if start is not None:
            self._frames = self._decode_from(start)
        for n, frame in self._frames:
            self._position, self._cache[n] = n, frame
            if n >= target:
                break
        return target in self._cache

    def _reopen_container(self) -> None:
        if self._stream:
            self._stream.container.close()
        self._stream = open_media(self._path, self._probe_size).streams[self._stream_index]

    def _seek_to_packet(self, target: int) -> NumberedPackets | None:
        """The packets from one at or before `target`, or None if seeking finds no such packet."""
        if not self._stream:
            self._reopen_container()
        stream, earlier = self._stream, self._packets[: max(1, target - 2)]
        with suppress(av.FFmpegError, IndexError, ValueError):
            if allows_discontinuities(stream.container):
                position = earlier["position"][earlier["position"] >= 0][-1]
                stream.container.seek(int(position), unsupported_byte_offset=True)
            else:
                stream.container.seek(round(earlier["time"][-1] / stream.time_base), stream=stream)
            packets = iter_packets(stream.container, stream)
            for packet in packets:
                if (number := self._packet_numbers.get((packet.pos, packet.size))) is not None:
                    return enumerate(chain([packet], packets), number) if number <= target else None
        return None

    def _decode_from(self, start: int) -> Iterator[tuple[int, Any]]:
        first = self._frame_packets[start] if start else 0
        if not (packets := self._seek_to_packet(first) if first > 0 else None):
            self._reopen_container()  # This repeats exactly what built the frame index.
            packets = enumerate(iter_packets(self._stream.container, self._stream))
        decoder, n = create_video_decoder(self._stream, frame_threads=False), start - 1
        for number, packet in chain(dropwhile(lambda p: p[0] < first, packets), [(-1, None)]):
            if packet is not None:
                packet.opaque = [number]
            with suppress(av.FFmpegError):
                for frame in decoder.decode(packet):
                    source = frame.opaque[0] if frame.opaque else -1
                    is_next = self._frame_packets[n + 1 : n + 2] == [source]
                    if (found := n + 1 if is_next else self._first_frames.get(source, -1)) > n:
                        yield (n := found), frame
