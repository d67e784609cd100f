"""Recover the bitmap subtitle that is on screen when the output starts."""

import math
import struct
from contextlib import suppress
from typing import Any

import av

from vs_vsr.decoders.packets import get_codec_name

BITMAP_CODECS = ("dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle")
DVD_DELAY_UNIT = 1024 / 90000  # seconds
PGS_COMPOSITION_SEGMENT, DVB_PAGE_SEGMENT = 0x16, 0x10


def _is_self_contained(codec: str, data: bytes) -> bool:
    """Whether decoding can start at this packet: an epoch start or an acquisition point."""
    with suppress(IndexError):
        if codec == "hdmv_pgs_subtitle":
            return data[0] == PGS_COMPOSITION_SEGMENT and bool(data[10] & 0xC0)
        while codec == "dvb_subtitle" and data[1] != DVB_PAGE_SEGMENT:
            data = data[6 + int.from_bytes(data[4:6]) :]
        return codec == "dvd_subtitle" or bool(data[7] & 0x0C)
    return False


def _advance_dvd_delays(data: bytes, seconds: float) -> bytes:
    """A DVD subtitle's show and hide commands have delays relative to its timestamp."""
    shifted, previous, offset = bytearray(data), 0, int.from_bytes(data[2:4])
    while previous < offset <= len(data) - 4:
        delay, following = struct.unpack_from(">HH", data, offset)
        struct.pack_into(">H", shifted, offset, max(0, delay - round(seconds / DVD_DELAY_UNIT)))
        previous, offset = offset, following
    return bytes(shifted)


class BitmapHistory:
    """The packets before the start, back to the last one at which decoding can begin."""

    def __init__(self, stream: Any) -> None:
        self._decoder, self._codec = stream.codec_context, get_codec_name(stream)
        self._packets: list[tuple[float, Any]] = []

    def add_packet(self, time: float, packet: Any) -> None:
        if _is_self_contained(self._codec, bytes(packet)):
            self._packets.clear()
        self._packets.append((time, packet))

    def get_visible_packets(self, start: float) -> list[bytes]:
        """The packets that draw the screen as it is at `start`, or none if it is clear."""
        end = math.inf
        for time, packet in self._packets:
            end = math.inf  # A display set may be split over several packets.
            with suppress(av.FFmpegError):
                if (subtitle := self._decoder.decode2(packet)) is not None:
                    duration = subtitle.end_display_time / 1000 or math.inf
                    end = time + duration if subtitle.rects else time
        if end <= start:
            return []
        if self._codec == "dvd_subtitle":
            return [_advance_dvd_delays(bytes(p), start - time) for time, p in self._packets]
        return [bytes(packet) for _, packet in self._packets]
