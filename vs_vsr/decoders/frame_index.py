"""The second pass over a media file: every frame that FFmpeg decodes from one video stream."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from vs_vsr.clip_tools.colour import UNSPECIFIED
from vs_vsr.utils.progress import ProgressCallback, ProgressFactory

from .dolby_vision import check_dolby_vision_frame
from .frame_format import FrameFormat, get_display_matrix
from .index_cache import Index, load_or_build_index
from .input import DisplayMatrix
from .packet_index import PacketIndex
from .packets import (
    allows_discontinuities,
    create_video_decoder,
    get_codec_name,
    iter_packets,
    open_media,
    to_fraction,
)

# In presentation order. `packet` counts the stream's own packets, and `format` indexes `formats`.
FRAME_DTYPE = np.dtype(
    [
        ("time", "f8"),
        ("duration", "f8"),
        ("packet", "i4"),
        ("repeated_fields", "i1"),
        ("is_interlaced", "?"),
        ("is_top_first", "?"),
        ("is_key", "?"),
        ("format", "i4"),
    ]
)
SIDE_DATA_NAMES = {
    "A53_CC": "closed captions",
    "DOVI_RPU_BUFFER": "Dolby Vision",
    "DYNAMIC_HDR_PLUS": "HDR10+",
    "DYNAMIC_HDR_VIVID": "HDR Vivid",
    "SPHERICAL": "360° tags",
    "STEREO3D": "3D tags",
}
SIDE_DATA_FRAME_COUNT = 300  # After this many frames, only keyframes are checked for side data.
# The index needs no pixel values, and these stages neither parse nor detect errors.
SKIP_RECONSTRUCTION = {"skip_loop_filter": "all", "skip_idct": "all"}


@dataclass
class FrameMetadata:
    formats: list[FrameFormat] = field(default_factory=list)
    display_matrix: DisplayMatrix | None = None
    icc_profile_hex: str = ""
    ambient_environment_hex: str = ""
    side_data: set[str] = field(default_factory=set)  # from SIDE_DATA_NAMES
    uses_container_tags: bool = False  # where the frames' own colour tags are missing
    error_count: int = 0  # frames that decoded only in part, or not at all


type FrameIndex = Index[FrameMetadata]


class _FrameThreadingError(Exception):
    """With frame threads, an error loses an unknown number of intact frames."""


class _FieldOrderProbe:
    """PyAV does not expose a frame's field order, but the `select` filter can test it."""

    def __init__(self, frame: Any) -> None:
        self._graph = graph = Graph()
        graph.threads = 1
        source = graph.add_buffer(frame, time_base=Fraction(1))
        select = graph.add("select", "eq(interlace_type,TOPFIRST)")
        graph.link_nodes(source, select, graph.add("buffersink")).configure()

    def is_top_first(self, frame: Any) -> bool:
        self._graph.vpush(frame)
        with suppress(av.BlockingIOError):
            return self._graph.vpull() is not None
        return False


class _FrameIndexer:
    def __init__(self, stream: Any, frame_threads: bool) -> None:
        self._stream, self._frame_threads, context = stream, frame_threads, stream.codec_context
        self._time_base, self._codec = float(to_fraction(stream.time_base)), get_codec_name(stream)
        self._metadata = FrameMetadata()
        self._rows: list[tuple[Any, ...]] = []
        self._formats: list[FrameFormat] = []
        self._format_indexes: dict[tuple[Any, ...], int] = {}
        self._field_order_probes: dict[int, _FieldOrderProbe] = {}
        self._aspect_changes: list[tuple[int, Fraction]] = []  # with the frame count at the time
        self._container_aspect = to_fraction(stream.sample_aspect_ratio)
        # The container's aspect overrides the stream's. If they agree, the stream may change it.
        self._overrides_aspect = self._container_aspect != to_fraction(context.sample_aspect_ratio)
        # An MPEG stream has no colour tags of its own, only those of the frames that were probed.
        tag_names = ("colorspace", "color_primaries", "color_trc", "color_range")
        has_tags = not allows_discontinuities(stream.container)
        self._container_tags = {name: getattr(context, name) for name in tag_names if has_tags}
        self._decoder = create_video_decoder(stream, frame_threads)
        self._decoder.options = dict(SKIP_RECONSTRUCTION)

    def build_index(self, advance: ProgressCallback) -> tuple[FrameMetadata, NDArray[Any]]:
        for number, packet in enumerate(iter_packets(self._stream.container, self._stream)):
            packet.opaque = [number]
            self._decode_packet(packet)
            advance(1)
        self._decode_packet(None)
        rows = np.array(self._rows, FRAME_DTYPE)
        self._assign_aspects(rows)
        return self._metadata, rows

    def _count_error(self) -> None:
        if self._frame_threads:
            raise _FrameThreadingError
        self._metadata.error_count += bool(self._rows)  # A recording may start between keyframes.

    def _decode_packet(self, packet: Any) -> None:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            return self._count_error()
        for frame in frames:
            self._add_frame(frame)
        aspect = self._container_aspect
        if not self._overrides_aspect:
            aspect = to_fraction(self._decoder.sample_aspect_ratio)
        if frames and (not self._aspect_changes or aspect != self._aspect_changes[-1][1]):
            self._aspect_changes.append((len(self._rows) - 1, aspect))

    def _add_frame(self, frame: Any) -> None:
        if len(self._rows) < SIDE_DATA_FRAME_COUNT or frame.key_frame:
            self._read_side_data(frame)
        format_index, timestamp = self._get_format_index(frame), frame.best_effort_timestamp
        is_interlaced = frame.interlaced_frame
        if is_interlaced and format_index not in self._field_order_probes:
            self._field_order_probes[format_index] = _FieldOrderProbe(frame)
        self._rows.append(
            (
                math.nan if timestamp is None else timestamp * self._time_base,
                (frame.duration or 0) * self._time_base,
                frame.opaque[0] if frame.opaque else -1,
                frame.repeat_pict,
                is_interlaced,
                is_interlaced and self._field_order_probes[format_index].is_top_first(frame),
                frame.key_frame,
                format_index,
            )
        )
        if frame.is_corrupt or frame.decode_error_flags:
            self._count_error()

    def _read_side_data(self, frame: Any) -> None:
        metadata, names = self._metadata, {key.name for key in frame.side_data}
        metadata.side_data |= {SIDE_DATA_NAMES[name] for name in names & SIDE_DATA_NAMES.keys()}
        if not self._rows:
            check_dolby_vision_frame(frame, self._stream)
            metadata.display_matrix = get_display_matrix(frame)
            metadata.icc_profile_hex, metadata.ambient_environment_hex = (
                bytes(frame.side_data.get(name) or b"").hex()
                for name in ("ICC_PROFILE", "AMBIENT_VIEWING_ENVIRONMENT")
            )

    def _apply_container_tags(self, frame: Any) -> None:
        # VP8, and VP9 without a matrix, report default tags that the stream does not state.
        has_defaults = self._codec == "vp8" or (self._codec, frame.colorspace) == (
            "vp9",
            UNSPECIFIED,
        )
        for name, value in self._container_tags.items():
            unspecified = ColorRange.UNSPECIFIED if name == "color_range" else UNSPECIFIED
            if value != unspecified and (has_defaults or getattr(frame, name) == unspecified):
                self._metadata.uses_container_tags |= getattr(frame, name) != value
                setattr(frame, name, value)

    def _get_format_index(self, frame: Any) -> int:
        format = frame.format
        key = (
            *(format.name, frame.width, frame.height, frame.chroma_location, frame.colorspace),
            *(frame.color_range, frame.color_primaries, frame.color_trc),
            format.has_palette and min(bytes(frame.planes[1])[3::4]),
        )
        if key not in self._format_indexes:
            self._apply_container_tags(frame)
            self._format_indexes[key] = len(self._formats)
            self._formats.append(FrameFormat.from_av_frame(frame))
        return self._format_indexes[key]

    def _assign_aspects(self, rows: NDArray[Any]) -> None:
        """PyAV exposes only the decoder's aspect, which changes a few frames before its output."""
        keyframes = np.flatnonzero(rows["is_key"])
        aspects = [self._container_aspect, *(aspect for _, aspect in self._aspect_changes)]
        aspect_indexes = np.zeros(len(rows), int)
        for aspect_index, (frame, _) in enumerate(self._aspect_changes, 1):
            start = keyframes[np.abs(keyframes - frame).argmin()] if len(keyframes) else frame
            aspect_indexes[start:] = aspect_index
        pairs, rows["format"] = np.unique(
            rows["format"] * len(aspects) + aspect_indexes, return_inverse=True
        )
        self._metadata.formats = [
            replace(self._formats[format_index], aspect=aspects[aspect_index] or Fraction(1))
            for format_index, aspect_index in zip(*np.divmod(pairs, len(aspects)), strict=True)
        ]


def index_frames(
    path: Path, packets: PacketIndex, stream_index: int, progress: ProgressFactory
) -> FrameIndex:
    rows = packets.rows[packets.rows["stream"] == stream_index]

    def decode_stream(frame_threads: bool) -> FrameIndex:
        with (
            open_media(path, packets.metadata.probe_size) as container,
            progress(len(rows), 0) as advance,
        ):
            indexer = _FrameIndexer(container.streams[stream_index], frame_threads)
            return Index(*indexer.build_index(advance), packets.is_complete)

    def build_index() -> FrameIndex:
        # FrameReader decodes without frame threads, and must get the same frames from damaged data.
        if rows["is_key"][0] and not rows["is_corrupt"].any():
            with suppress(_FrameThreadingError):
                return decode_stream(frame_threads=True)
        return decode_stream(frame_threads=False)

    return load_or_build_index(path, f"frames-{stream_index}", FrameMetadata, build_index)
