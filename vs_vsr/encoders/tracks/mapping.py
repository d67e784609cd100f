"""Decide whether each of the input's streams is copied, transcoded or left out."""

import io
from dataclasses import dataclass, replace
from typing import Any

import av
from av.container import InputContainer

from vs_vsr.decoders.input import Input
from vs_vsr.decoders.packets import get_codec_name, is_cover_art
from vs_vsr.media.track import Track

from .audio import MXF_SAMPLE_RATE
from .metadata import COVER_MIME_TYPES

AUDIO_ENCODERS = {"mp4": "aac", "mov": "pcm_s24le", "matroska": "flac", "mxf": "pcm_s24le"}
TEXT_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "ass"}
PCM_PREFIXES = ("pcm_s", "pcm_f32", "pcm_u8")
# Prefixes of codec names. A muxer accepts more codecs than players and editors do.
PLAYABLE_CODECS = {
    "mp4": ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus", "mov_text", "dvd_subtitle"),
    "mov": ("aac", "mp3", "ac3", "eac3", "alac", *PCM_PREFIXES, "mov_text"),
    "mxf": (),
    "matroska": ("",),
}
MAX_PRIMING = 0.05  # Audio that precedes the video by fewer seconds is only encoder delay.


@dataclass(frozen=True)
class StreamMapping:
    index: int
    type: str  # audio, subtitle, cover or attachment
    label: str
    track: Track | None = None
    encoder: str | None = None  # None for stream copy


def select_audio_encoder(container: str, channel_count: int) -> str:
    exceeds_flac = container == "matroska" and channel_count > 8
    return "pcm_s24le" if exceeds_flac else AUDIO_ENCODERS[container]


def _can_copy(stream: Any, container: str) -> bool:
    codec = get_codec_name(stream)
    if not codec.startswith(PLAYABLE_CODECS[container]) or codec == "aac_latm":
        return False
    try:
        with av.open(io.BytesIO(), "w", container) as trial:
            trial.add_stream_from_template(stream, opaque=True)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _get_transcode_reason(
    stream: Any, track: Track, container: str, for_editors: bool
) -> str | None:
    """The end of the message about an audio track, or None if it can be copied."""
    codec, extradata = get_codec_name(stream), stream.codec_context.extradata or b""
    if not _can_copy(stream, container):
        return ""
    if track.changes_codec:
        return ", since its codec changes"
    if track.is_damaged:
        return ", since it is damaged"
    if for_editors and container == "mov" and not codec.startswith(PCM_PREFIXES):
        return ", for editors"
    if len(track.layouts) > 1 and (container != "matroska" or codec == "aac"):
        return ", since its channel layout or sample rate changes"
    if container == "matroska":
        return None
    # Matroska players follow the timestamps, but others play the packets back to back.
    if not track.is_continuous:
        return ", since it has gaps or overlaps"
    has_custom_layout = codec == "aac" and len(extradata) > 1 and not extradata[1] >> 3 & 15
    return ", since Apple's players reject its channel layout" if has_custom_layout else None


def _map_transcoded_audio(
    stream: Any, copy: StreamMapping, container: str, reason: str
) -> tuple[StreamMapping | None, str | None]:
    assert copy.track
    context, label = stream.codec_context, copy.label
    if not copy.track.is_decodable:
        return None, f"Warning: {label} is left out, since it cannot be decoded"
    encoder = select_audio_encoder(container, context.layout.nb_channels)
    message = f"{label} is converted to {encoder}{reason}"
    if seconds := copy.track.undecodable_duration:
        message = f"Warning: {message}; about {seconds:.1f} s cannot be decoded, and become silence"
    elif encoder == get_codec_name(stream):
        message = f"{label} is encoded again{reason}"
        if container == "mxf":  # Its PCM is only split into packets of one frame.
            is_resampled = context.sample_rate != MXF_SAMPLE_RATE
            message = f"{label} is resampled to {MXF_SAMPLE_RATE} Hz" * is_resampled
    return replace(copy, encoder=encoder), message


def _map_stream(
    stream: Any, source: Input, container: str | None, for_editors: bool
) -> tuple[StreamMapping | None, str | None]:
    stream_type, codec = "cover" if is_cover_art(stream) else stream.type, get_codec_name(stream)
    name = stream.metadata.get("filename") or stream.metadata.get("handler_name") or stream.name
    description = codec if stream.codec_context else name or codec
    label = f"{stream_type} track {stream.index} ({description})"
    track = source.tracks.get(stream.index)
    copy = StreamMapping(stream.index, stream_type, label, track)
    if stream_type in ("audio", "subtitle") and not (
        track and (stream_type != "audio" or stream.codec_context.sample_rate)
    ):
        return None, f"{label} is left out, since it is empty or cannot be decoded"
    if container == "matroska" and stream_type in ("attachment", "cover"):
        return copy, None
    if container == "mp4" and stream_type == "cover" and codec in COVER_MIME_TYPES:
        return copy, None
    if container and track and stream_type == "audio":
        if (reason := _get_transcode_reason(stream, track, container, for_editors)) is None:
            message = f"Warning: {label} cannot be decoded, and is copied as it is"
            return copy, None if track.is_decodable else message
        return _map_transcoded_audio(stream, copy, container, reason)
    if container and track and stream_type == "subtitle":
        read_as = f", read as {track.charset}" if track.charset else ""
        if _can_copy(stream, container):
            return copy, read_as and f"{label} is converted to UTF-8{read_as}"
        if container in TEXT_ENCODERS and stream.codec_context.codec.text_sub:
            encoder = TEXT_ENCODERS[container]
            return replace(copy, encoder=encoder), f"{label} is converted to {encoder}{read_as}"
    fits_matroska = container != "matroska" and stream_type not in ("video", "data", "unknown")
    return None, f"{label} is left out" + "; a .mkv would keep it" * fits_matroska


def _is_structural(stream: Any, source: InputContainer) -> bool:
    """QuickTime's timecode and chapter tracks, which the muxer regenerates, and DVD navigation."""
    is_chapters = stream.name == "bin_data" and "mov" in source.format.name and source.chapters()
    is_telemetry = any(word in stream.metadata.get("handler_name", "") for word in ("MET", "Meta"))
    return stream.type == "data" and bool(
        "timecode" in stream.metadata
        or (is_chapters and not is_telemetry)
        or stream.name == "dvd_nav_packet"
    )


def map_streams(
    demuxer: InputContainer, source: Input, container: str | None, for_editors: bool
) -> tuple[list[StreamMapping], list[str]]:
    """The streams to write, and a message for each stream that is not copied unchanged.

    `demuxer` is `source.open_container()`, and `container` is FFmpeg's name for the output format.
    """
    skipped = {*source.video_indexes, *source.alpha_indexes, *source.other_program_indexes}
    skipped.update(index for track in source.tracks.values() for index in track.stream_indexes[1:])
    results = [
        _map_stream(stream, source, container, for_editors)
        for stream in demuxer.streams
        if stream.index not in skipped and not _is_structural(stream, demuxer)
    ]
    if others := ", ".join(map(str, sorted(source.other_program_indexes))):
        results.append((None, f"the tracks of other programmes ({others}) are left out"))
    mappings = [mapping for mapping, _ in results if mapping]
    return mappings, [message for _, message in results if message]


def get_lead_in(mappings: list[StreamMapping], first_frame_time: float) -> float:
    """The seconds by which the mapped tracks start before the video."""
    lead_in = 0.0
    for mapping in mappings:
        if track := mapping.track:
            # A cue that lasts until the first frame is only shortened.
            ends = (track.timestamps + track.durations)[track.timestamps >= track.start]
            if mapping.type == "audio" or (ends <= first_frame_time).any():
                lead_in = max(lead_in, first_frame_time - track.start)
    return lead_in if lead_in > MAX_PRIMING else 0
