"""Walk the boxes of an ISO base media file (MP4, QuickTime, HEIF)."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import ACCESS_READ, ACCESS_WRITE, mmap
from pathlib import Path
from typing import NamedTuple

type FileData = bytes | bytearray | mmap


class Box(NamedTuple):
    """`start`, `payload` and `end` are byte offsets in the file."""

    type: bytes
    start: int
    payload: int
    end: int


@contextmanager
def map_file(path: Path, writable: bool = False) -> Iterator[mmap]:
    mode, access = ("r+b", ACCESS_WRITE) if writable else ("rb", ACCESS_READ)
    with path.open(mode) as file, mmap(file.fileno(), 0, access=access) as data:
        yield data


def iter_boxes(data: FileData, parent: Box | None = None, skip: int = 0) -> Iterator[Box]:
    """The top-level boxes, or the children that start `skip` bytes into the parent's payload."""
    offset, end = (parent.payload + skip, parent.end) if parent else (0, len(data))
    while offset + 8 <= end:
        size, box_type = struct.unpack_from(">I4s", data, offset)
        payload = offset + 8
        if size == 1:
            size, payload = int.from_bytes(data[payload : payload + 8]), payload + 8
        box_end = min(offset + size, end) if size else end
        if box_end < payload:
            return
        yield Box(box_type, offset, payload, box_end)
        offset = box_end


def find_boxes(data: FileData, box_path: bytes, parent: Box | None = None) -> Iterator[Box]:
    """The boxes at a path such as b"moov/trak", relative to `parent`."""
    box_type, _, rest = box_path.partition(b"/")
    # A meta box has a version and flags before its children.
    for box in iter_boxes(data, parent, 4 if parent and parent.type == b"meta" else 0):
        if box.type == box_type:
            yield from find_boxes(data, rest, box) if rest else [box]


def get_track_id(data: FileData, track_header: Box) -> int:
    offset = track_header.payload + (20 if data[track_header.payload] else 12)
    return int.from_bytes(data[offset : offset + 4])
