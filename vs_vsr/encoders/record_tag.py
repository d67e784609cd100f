"""Store a short text, the render's record, inside a video file."""

import struct
import uuid
from contextlib import suppress
from pathlib import Path

import av
from av.container import OutputContainer

TAG_NAMES = {"matroska": "VS_VSR", "mxf": "comment_vs_vsr"}
# FFmpeg writes a custom MP4 tag only by moving all tags to a table that many players ignore.
# So MP4 and QuickTime files end in a `uuid` box of this type instead.
BOX_TYPE = b"uuid" + uuid.UUID("5e1f0c7a-93b4-4d26-8a57-76735f767372").bytes
MAX_BOX_BYTES = 1 << 16


def set_record_tag(output: OutputContainer, record: str) -> None:
    if name := TAG_NAMES.get(output.format.name):
        output.metadata[name] = record


def append_record_box(path: Path, container: str, record: str) -> None:
    if container not in TAG_NAMES:
        body = BOX_TYPE + record.encode()
        with path.open("ab") as file:
            file.write(struct.pack(">I", 4 + len(body)) + body)


def read_record_text(path: Path, container: str) -> str:
    """Empty if the file has no record."""
    if container in TAG_NAMES:
        with suppress(av.FFmpegError), av.open(path) as demuxer:
            return demuxer.metadata.get(TAG_NAMES[container], "")
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_BOX_BYTES))
        _, found, text = file.read().rpartition(BOX_TYPE)
    return text.decode(errors="replace") if found else ""
