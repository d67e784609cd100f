"""The first pass over a media file: every packet of every stream, without decoding the video."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import numpy as np

from vs_vsr.media.text import detect_charset
from vs_vsr.utils.progress import ProgressCallback, ProgressFactory

from .background import run_in_background, wait_for_result
from .index_cache import Index, load_or_build_index
from .packets import (
    UNLIMITED,
    get_codec_name,
    is_cover_art,
    iter_packets,
    open_media,
    to_fraction,
)

# In file order. `time` is the demuxer's, in seconds, or NaN. `position` is a byte offset, or -1.
PACKET_DTYPE = np.dtype(
    [
        ("stream", "i2"),
        ("time", "f8"),
        ("duration", "f8"),
        ("size", "i4"),
        ("position", "i8"),
        ("is_key", "?"),
        ("is_corrupt", "?"),
    ]
)
HEADERLESS_FORMATS = {"mpeg", "mpegts", "flv"}  # A stream may start anywhere in these.
PROBE_MARGIN = 1 << 25  # bytes after a stream's first packet in which its parameters are found
MAX_TRAILER_SIZE = 1 << 26  # bytes that may follow the last packet, such as the container's index
TEXT_CODECS = {"ass", "ssa", "subrip", "text", "webvtt"}
VARIABLE_LAYOUT_CODECS = {"aac", "aac_latm", "ac3", "dts", "eac3", "mp2", "mp3"}
AUDIO_SAMPLE_INTERVAL = 16  # packets
MAX_RESYNC_DURATION = 0.25  # seconds after a skip in which an audio decoder may give no output


@dataclass
class AudioMetadata:
    layouts: set[tuple[str, int]] = field(default_factory=set)  # with their sample rates
    is_decodable: bool = False  # at least in part
    undecodable_duration: float = 0
    is_copyable: bool = True


@dataclass
class PacketMetadata:
    probe_size: int | None = None  # for `open_media`
    programs: list[set[int]] = field(default_factory=list)  # the streams that each ever has
    program_tables: list[set[int]] = field(default_factory=list)  # listed streams, per change
    audio: dict[int, AudioMetadata] = field(default_factory=dict)
    charsets: dict[int, str] = field(default_factory=dict)


type PacketIndex = Index[PacketMetadata]


class _AudioInspector:
    """Decodes a sample of the packets, and after a failure every packet until one decodes."""

    def __init__(self, stream: Any) -> None:
        self.metadata, codec = AudioMetadata(), get_codec_name(stream)
        self._has_variable_layout = codec in VARIABLE_LAYOUT_CODECS
        self._skip_count, self._failure_duration, self._previous_time = 0, 0.0, math.nan
        # Muxers strip the ADTS headers of broadcast AAC with this filter, and stop if it fails.
        is_adts = codec == "aac" and not stream.codec_context.extradata
        self._adts_filter = av.BitStreamFilterContext("aac_adtstoasc", stream) if is_adts else None

    def inspect_packet(self, packet: Any, time: float, duration: float) -> None:
        if not duration and 0 < time - self._previous_time < 1:
            duration = time - self._previous_time
        self._previous_time = time
        if self._skip_count:
            self._skip_count -= 1
        else:
            self._decode_packet(packet, duration)
        if self._adts_filter:
            try:
                self._adts_filter.filter(packet)
            except av.FFmpegError:
                self.metadata.is_copyable = False

    def _decode_packet(self, packet: Any, duration: float) -> None:
        metadata = self.metadata
        try:
            frames = packet.decode()
        except av.FFmpegError:
            self._failure_duration += duration
            if self._failure_duration > MAX_RESYNC_DURATION:
                metadata.undecodable_duration += self._failure_duration
                self._failure_duration = 0
            return
        if frames:
            metadata.is_decodable = True
            self._skip_count, self._failure_duration = AUDIO_SAMPLE_INTERVAL - 1, 0
        if self._has_variable_layout:
            metadata.layouts |= {(frame.layout.name, frame.sample_rate) for frame in frames}


class _PacketIndexer:
    def __init__(self, container: Any) -> None:
        self._container = container
        self._texts: dict[int, list[bytes]] = defaultdict(list)
        self._inspectors = {
            s.index: _AudioInspector(s) for s in container.streams.audio if s.codec_context
        }
        self._metadata = PacketMetadata(
            programs=self._get_programs(),
            audio={index: inspector.metadata for index, inspector in self._inspectors.items()},
        )
        self._listed_streams = set[int]().union(*self._metadata.programs)

    def _get_programs(self) -> list[set[int]]:
        """After probing, every stream of each programme. While demuxing, only its current ones."""
        return [{s.index for s in program.streams} for program in self._container.programs]

    def _iter_rows(self, advance: ProgressCallback, counted_index: int) -> Iterator[Any]:
        streams = list(self._container.streams)
        time_bases = [float(to_fraction(stream.time_base)) for stream in streams]
        text_indexes = {s.index for s in streams if get_codec_name(s) in TEXT_CODECS}
        previous_index = None
        for packet in iter_packets(self._container, *(s for s in streams if not is_cover_art(s))):
            index, timestamp = packet.stream_index, packet.dts if packet.pts is None else packet.pts
            time = math.nan if timestamp is None else timestamp * time_bases[index]
            duration = (packet.duration or 0) * time_bases[index]
            position = -1 if packet.pos is None else packet.pos
            yield (
                index,
                time,
                duration,
                packet.size,
                position,
                packet.is_keyframe,
                packet.is_corrupt,
            )
            if index == counted_index:
                advance(1)
            elif index in self._inspectors:
                self._inspectors[index].inspect_packet(packet, time, duration)
            elif index in text_indexes:
                self._texts[index].append(bytes(packet))
            if self._metadata.programs and index != previous_index:
                self._record_program_table()
            previous_index = index

    def _record_program_table(self) -> None:
        if (listed := set[int]().union(*self._get_programs())) != self._listed_streams:
            self._listed_streams = listed
            self._metadata.program_tables.append(listed)

    def build_index(self, progress: ProgressFactory) -> PacketIndex:
        container, metadata = self._container, self._metadata
        video = container.streams.best("video") or container.streams.video[0]
        duration = (container.duration or 0) / av.time_base
        estimate = video.frames or duration * to_fraction(video.guessed_rate)
        with progress(max(1, round(estimate)), 0) as advance:
            rows = np.fromiter(self._iter_rows(advance, video.index), PACKET_DTYPE)
        for index, texts in self._texts.items():
            header = container.streams[index].codec_context.extradata or b""
            if charset := detect_charset([header, *texts]):
                metadata.charsets[index] = charset
        positions = np.maximum.accumulate(rows["position"])
        if container.format.name in HEADERLESS_FORMATS:
            first_packets = np.unique(rows["stream"], return_index=True)[1]
            metadata.probe_size = int(positions[first_packets].max(initial=0)) + PROBE_MARGIN
        is_complete = positions.max(initial=0) >= (container.size or 0) - MAX_TRAILER_SIZE
        return Index(metadata, rows, is_complete)


def index_packets(path: Path, progress: ProgressFactory) -> PacketIndex:
    """The index has no rows if the file has no video stream."""

    def open_with_all_streams() -> Any:
        with av.open(path) as container:
            is_headerless = container.format.name in HEADERLESS_FORMATS
        return open_media(path, UNLIMITED if is_headerless else None)

    def build_index() -> PacketIndex:
        with wait_for_result(run_in_background(open_with_all_streams)) as container:
            if all(map(is_cover_art, container.streams.video)):
                return Index(PacketMetadata(), np.empty(0, PACKET_DTYPE), is_complete=False)
            return _PacketIndexer(container).build_index(progress)

    return load_or_build_index(path, "packets", PacketMetadata, build_index)
