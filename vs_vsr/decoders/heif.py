"""Assemble the primary image of a HEIC or AVIF file.

FFmpeg decodes each coded item as a stream of its own. PyAV does not expose how the items combine
into tile grids and alpha planes, so that is read here from the `meta` box (ISO/IEC 23008-12).
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import batched
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from vs_vsr.clip_tools.colour import BT601, UNSPECIFIED
from vs_vsr.media.boxes import Box, FileData, find_boxes, get_track_id, iter_boxes, map_file
from vs_vsr.media.pixel_formats import get_av_planes

ALPHA_TYPES = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
COLOUR_FIELDS = ("color_primaries", "color_trc", "colorspace", "color_range")


def is_heif(data: FileData) -> bool:
    return data[4:8] == b"ftyp" and any(find_boxes(data, b"meta/pitm"))


def find_alpha_track_id(path: Path) -> int | None:
    """The ID of the track that holds the alpha of an image sequence."""
    with map_file(path) as data:
        for track in find_boxes(data, b"moov/trak"):
            for description in find_boxes(data, b"mdia/minf/stbl/stsd", track):
                if any(urn in data[description.payload : description.end] for urn in ALPHA_TYPES):
                    return get_track_id(data, next(find_boxes(data, b"tkhd", track)))
    return None


class HeifFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        primary = next(find_boxes(data, b"meta/pitm"))
        self._primary_id = int.from_bytes(data[primary.payload + 4 : primary.end])
        self._properties = dict(self._read_properties())
        self._references: dict[tuple[bytes, int], list[int]] = defaultdict(list)
        for parent in find_boxes(data, b"meta/iref"):
            id_size = 4 if data[parent.payload] else 2
            for box in iter_boxes(data, parent, skip=4):
                item_id = int.from_bytes(data[box.payload : box.payload + id_size])
                targets = batched(data[box.payload + id_size + 2 : box.end], id_size)
                self._references[box.type, item_id] += map(int.from_bytes, targets)

    def _read_properties(self) -> Iterator[tuple[int, list[Box]]]:
        """Each item's ID and properties, in the order in which they apply."""
        data = self._data
        boxes = list(iter_boxes(data, next(find_boxes(data, b"meta/iprp/ipco"))))
        for table in find_boxes(data, b"meta/iprp/ipma"):
            id_size, index_size = 4 if data[table.payload] else 2, 1 + data[table.payload + 3] % 2
            index_mask = (1 << 8 * index_size - 1) - 1  # The top bit marks an essential property.
            offset = table.payload + 8
            while offset < table.end:
                item_id, start = int.from_bytes(data[offset : offset + id_size]), offset + id_size
                offset = start + 1 + data[start] * index_size
                entries = batched(data[start + 1 : offset], index_size)
                indexes = [int.from_bytes(entry) & index_mask for entry in entries]
                yield item_id, [boxes[index - 1] for index in indexes if index]

    def _find_property(self, item_id: int, box_type: bytes, *prefixes: bytes) -> bytes | None:
        """The payload of an item's property, or else of its first tile's."""
        for owner_id in (item_id, self._get_tile_ids(item_id)[0]):
            for box in self._properties.get(owner_id, []):
                payload = self._data[box.payload : box.end]
                if box.type == box_type and payload.startswith(prefixes or b""):
                    return payload
        return None

    @property
    def icc_profile(self) -> bytes:
        return (self._find_property(self._primary_id, b"colr", b"prof", b"rICC") or b"")[4:]

    def _get_tile_ids(self, item_id: int) -> list[int]:
        return self._references.get((b"dimg", item_id), [item_id])

    def _assemble_tiles(
        self, tile_ids: list[int], frames: dict[int, Any]
    ) -> tuple[NDArray[Any], Any]:
        """The planes at the primary image's size without subsampling, and the first tile."""
        first = frames[tile_ids[0]]
        tiles = [get_av_planes(frames[tile_id]) for tile_id in tile_ids]
        extents = self._find_property(self._primary_id, b"ispe")
        width, height = struct.unpack(">4xII", extents) if extents else (first.width, first.height)
        column_count = -(-width // first.width) if tiles[1:] else 1
        row_count = len(tiles) // column_count
        if tiles[1:] and row_count != -(-height // first.height):
            raise ValueError("the primary image is neither a coded image nor a tile grid")
        canvas = av.VideoFrame(
            column_count * first.width, row_count * first.height, first.format.name
        )
        for plane_index, plane in enumerate(get_av_planes(canvas)):
            rows = batched((tile[plane_index] for tile in tiles), column_count)
            plane[:] = np.block([list(row) for row in rows])
        if not first.format.is_rgb and len(first.format.components) > 1:
            # Without subsampling, any crop and any rotation is exact.
            canvas = canvas.reformat(
                format=f"yuv444p{_get_depth_suffix(first)}",
                interpolation="BICUBIC",
                src_color_range=first.color_range,
                dst_color_range=first.color_range,
            )
        return np.array(get_av_planes(canvas))[:, :height, :width], first

    def _find_alpha_id(self, image_id: int) -> int | None:
        for (reference_type, item_id), targets in self._references.items():
            is_alpha = (self._find_property(item_id, b"auxC") or b"")[4:].startswith(ALPHA_TYPES)
            if is_alpha and reference_type == b"auxl" and image_id in targets:
                return item_id
        return None

    def _find_alpha_tiles(self) -> list[int]:
        """The alpha belongs to the whole image, or else to each of its tiles."""
        if (alpha_id := self._find_alpha_id(self._primary_id)) is not None:
            return self._get_tile_ids(alpha_id)
        alpha_ids = map(self._find_alpha_id, self._get_tile_ids(self._primary_id))
        return [alpha_id for alpha_id in alpha_ids if alpha_id is not None]

    def _apply_transforms(self, planes: NDArray[Any]) -> NDArray[Any]:
        for box in self._properties.get(self._primary_id, []):
            payload = self._data[box.payload : box.end]
            if box.type == b"irot":
                planes = np.rot90(planes, payload[0] & 3, axes=(1, 2))
            elif box.type == b"imir":
                planes = np.flip(planes, 1 + (payload[0] & 1))
            elif box.type == b"clap":
                width, height, x, y = (Fraction(*p) for p in struct.iter_unpack(">iI", payload))
                left = max(0, int(x + (planes.shape[2] - width) / 2))
                top = max(0, int(y + (planes.shape[1] - height) / 2))
                planes = planes[:, top : top + round(height), left : left + round(width)]
        return planes

    def decode_image(self, container: Any) -> av.VideoFrame:
        """The primary image, cropped and rotated. `container` is this file, opened by PyAV."""
        frames: dict[int, Any] = {}
        for packet in container.demux(container.streams.video):
            with suppress(av.FFmpegError):  # An unused item, such as a thumbnail, may be damaged.
                for frame in packet.decode():
                    frames.setdefault(packet.stream.id, frame)
        planes, first = self._assemble_tiles(self._get_tile_ids(self._primary_id), frames)
        depth = first.format.components[0].bits
        family = "gbr{}p" if first.format.is_rgb else "yuv{}444p" if planes[1:].size else "gray"
        if alpha_ids := self._find_alpha_tiles():
            if family == "gray":
                neutral_chroma = np.full_like(planes, 1 << depth - 1)
                planes, family = np.vstack([planes, neutral_chroma, neutral_chroma]), "yuv{}444p"
            alpha, alpha_frame = self._assemble_tiles(alpha_ids, frames)
            gain = (2**depth - 1) / (2 ** alpha_frame.format.components[0].bits - 1)
            planes = np.vstack([planes, np.round(alpha[:1] * gain).astype(planes.dtype)])
        planes = self._apply_transforms(planes)
        pixel_format = family.format("a" * (len(planes) == 4)) + _get_depth_suffix(first)
        image = av.VideoFrame(planes.shape[2], planes.shape[1], pixel_format)
        for target, plane in zip(get_av_planes(image), planes, strict=True):
            target[:] = plane
        tags = [getattr(first, name) for name in COLOUR_FIELDS]
        if nclx := self._find_property(self._primary_id, b"colr", b"nclx"):
            *code_points, flags = struct.unpack_from(">4x3HB", nclx)
            tags = [*code_points, 1 + (flags >> 7)]
        for name, value in zip(COLOUR_FIELDS, tags, strict=True):
            setattr(image, name, value)
        if image.colorspace == UNSPECIFIED:  # The default for still images, at any size.
            image.colorspace = BT601
        return image


def _get_depth_suffix(frame: Any) -> str:
    depth = frame.format.components[0].bits
    return "" if depth == 8 else f"{depth}le"
