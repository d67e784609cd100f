"""Tags, timecode, chapters and cover art."""

from typing import Any

import av
from av.container import InputContainer, OutputContainer

from vs_vsr.decoders.packets import get_codec_name, iter_packets, to_fraction
from vs_vsr.media.text import decode_text, detect_charset
from vs_vsr.media.time_range import TimeRange

COVER_MIME_TYPES = {"mjpeg": "image/jpeg", "png": "image/png"}
# These tags describe the source's encoding, and would be wrong for the output.
STALE_TAG_PREFIXES = (
    *("encoder", "software", "duration", "bps", "number_of_", "_statistics", "timecode"),
    *("alpha_mode", "major_", "minor_", "compatible_", "vendor_id", "vs_vsr", "comment_vs_vsr"),
)


def filter_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """The tags that stay true of the output, in UTF-8."""
    # PyAV represents the bytes of a legacy encoding as surrogates.
    tags = [
        [text.encode(errors="surrogateescape") for text in (key, value)]
        for key, value in metadata.items()
        if not key.lower().startswith(STALE_TAG_PREFIXES)
    ]
    charset = detect_charset(text for tag in tags for text in tag) or "utf-8"
    return {decode_text(key, charset): decode_text(value, charset) for key, value in tags}


def has_camera_tags(source: InputContainer) -> bool:
    """Such as com.apple.quicktime.make, which QuickTime stores in a separate table."""
    return any(key.lower().startswith("com.") for key in source.metadata)


def find_tag(source: InputContainer, name: str) -> str:
    """The tag's value in the container or else in any stream, or an empty string."""
    tables = [source.metadata, *(stream.metadata for stream in source.streams)]
    return next((v for table in tables for k, v in table.items() if k.lower() == name), "")


def get_chapters(source: InputContainer, time_range: TimeRange) -> list[Any]:
    chapters = []
    for chapter in source.chapters():
        time_base = float(to_fraction(chapter["time_base"]))
        duration = (chapter["end"] - chapter["start"]) * time_base
        if times := time_range.intersect(chapter["start"] * time_base, duration):
            chapter["start"], chapter["end"] = (round(time / time_base) for time in times)
            chapter["metadata"] = filter_metadata(chapter.get("metadata", {}))
            chapters.append(chapter)
    return chapters


def add_cover_art(stream: Any, output: OutputContainer) -> list[Any]:
    """Return the packets to mux: Matroska stores a cover as an attachment, and MP4 as a packet."""
    with av.open(stream.container.name) as reopened:
        packet = next(iter_packets(reopened, reopened.streams[stream.index]))
    if output.format.name == "matroska":
        codec = get_codec_name(stream)
        name = stream.metadata.get("filename") or f"cover.{codec.replace('mjpeg', 'jpg')}"
        output.add_attachment(name, COVER_MIME_TYPES.get(codec, f"image/{codec}"), bytes(packet))
        return []
    packet.stream = output.add_stream_from_template(stream, opaque=True)
    packet.stream.disposition = av.stream.Disposition.attached_pic
    packet.pts = packet.dts = 0
    return [packet]
