"""Open and demux a media file through PyAV, in the same way in every pass over it."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import Flags, InputContainer

MAX_CONSECUTIVE_ERRORS = 1000  # A demuxer either recovers from a bad packet or fails for ever.
UNLIMITED = 2**62
FLV_HEADER_SIZE = 13


def to_fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def open_media(path: Path, probe_size: int | None = None) -> InputContainer:
    """With `probe_size`, find every stream that starts in that many bytes of a headerless file."""
    options = {"probesize": "200M", "analyzeduration": "200M"}
    if probe_size:
        options = {"probesize": str(probe_size), "analyzeduration": str(UNLIMITED)}
        options |= {"scan_all_pmts": "1", "fflags": "nobuffer"}
    container = av.open(path, options=options)
    # FFmpeg rewinds an MPEG stream after probing it, but `nobuffer` has consumed any other.
    if probe_size and container.format.name == "flv":
        container.seek(FLV_HEADER_SIZE, unsupported_byte_offset=True)
    container.flags &= ~Flags.gen_pts.value  # PyAV generates missing timestamps; ffmpeg does not.
    return container


def get_codec_name(stream: Any) -> str:
    return stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"


def is_cover_art(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def allows_discontinuities(container: InputContainer) -> bool:
    """Whether the timestamps may restart, as they do in broadcasts and on discs."""
    has_flag = container.format.flags & av.format.Flags.ts_discont.value
    return bool(has_flag) and container.format.name != "ogg"


def iter_packets(container: InputContainer, *streams: Any) -> Iterator[Any]:
    """The non-empty packets, as far as the file can be read."""
    error_count = 0
    while error_count < MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.FFmpegError:
            error_count += 1


def create_video_decoder(stream: Any, frame_threads: bool) -> Any:
    """Each decoded frame has the `opaque` of its packet."""
    context, codec = stream.codec_context, get_codec_name(stream)
    # Only libvpx decodes the alpha plane that WebM stores as side data.
    if {k.lower(): v for k, v in stream.metadata.items()}.get("alpha_mode") == "1":
        name = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(codec)
        context = av.CodecContext.create(name, "r") if name else context
    if not context.is_open:
        context.copy_opaque = True
        # With slice threads, the H.264 decoder neither reports nor conceals errors.
        context.thread_type = "AUTO" if frame_threads else "NONE" if codec == "h264" else "SLICE"
    return context
