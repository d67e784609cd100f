"""Write the colour metadata that PyAV cannot attach to a stream or to a frame."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import vapoursynth as vs

from vs_vsr.media.boxes import Box, find_boxes, iter_boxes

PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk
TIFF_ICC_TAG, TIFF_UNDEFINED_TYPE = 34675, 7
SAMPLE_DESCRIPTION_PATH = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")
VISUAL_SAMPLE_ENTRY_SIZE = 78  # bytes before its child boxes


def embed_icc_profile(image: bytes, profile: bytes) -> bytes:
    """Add `profile`, unless it is empty, to a PNG or TIFF file that FFmpeg encoded."""
    if not profile:
        return image
    if image.startswith(b"\x89PNG"):
        body = b"iCCPicc\0\0" + zlib.compress(profile)
        chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        return image[:PNG_HEADER_SIZE] + chunk + image[PNG_HEADER_SIZE:]
    # Append the profile, and a copy of the image file directory with one more entry.
    (offset,) = struct.unpack_from("<I", image, 4)
    (count,) = struct.unpack_from("<H", image, offset)
    image += bytes(len(image) % 2)
    entry = struct.pack("<HHII", TIFF_ICC_TAG, TIFF_UNDEFINED_TYPE, len(profile), len(image))
    directory = struct.pack("<H", count + 1) + image[offset + 2 : offset + 2 + 12 * count] + entry
    body = image[8:] + profile + bytes(len(profile) % 2)
    return image[:4] + struct.pack("<I", 8 + len(body)) + body + directory + bytes(4)


def create_hdr_boxes(frame: vs.VideoFrame, ambient_environment: bytes) -> bytes:
    """The MP4 boxes for the frame's mastering display and light levels, and the ambient light."""
    props: Any = frame.props
    payloads = {}
    if "MasteringDisplayPrimariesX" in props and "MasteringDisplayMaxLuminance" in props:
        points = [props[f"MasteringDisplayPrimaries{axis}"][i] for i in (1, 2, 0) for axis in "XY"]
        points += [props[f"MasteringDisplayWhitePoint{axis}"] for axis in "XY"]
        levels = [props[f"MasteringDisplay{limit}Luminance"] for limit in ("Max", "Min")]
        payloads[b"mdcv"] = struct.pack(
            ">8H2I", *(round(v * 50000) for v in points), *(round(v * 10000) for v in levels)
        )
    if "ContentLightLevelMax" in props:
        levels = [props["ContentLightLevelMax"], props.get("ContentLightLevelAverage", 0)]
        payloads[b"clli"] = struct.pack(">2H", *levels)
    if ambient_environment:
        lux, x, y = (a / (b or 1) for a, b in struct.iter_unpack("2i", ambient_environment[:24]))
        payloads[b"amve"] = struct.pack(">I2H", round(lux * 1e4), round(x * 5e4), round(y * 5e4))
    return b"".join(struct.pack(">I4s", 8 + len(v), name) + v for name, v in payloads.items())


def _append_to_sample_entry(movie: bytes, boxes: bytes) -> bytes:
    """`moov` is the last box of `movie`, so no chunk offset changes."""
    data, parents = bytearray(movie), list[Box]()
    for box_type in SAMPLE_DESCRIPTION_PATH:
        parents.append(next(find_boxes(movie, box_type, parents[-1] if parents else None)))
    entry = next(iter_boxes(movie, parents[-1], skip=8))
    for box in (*parents, entry):
        struct.pack_into(">I", data, box.start, box.end - box.start + len(boxes))
    # Before the codec's own boxes, since a QuickTime entry may end in a terminator.
    offset = entry.payload + VISUAL_SAMPLE_ENTRY_SIZE
    return bytes(data[:offset] + boxes + data[offset:])


@contextmanager
def open_video_template(segment: Path, hdr_boxes: bytes) -> Iterator[Any]:
    """The segment's video stream, as a template that also carries `hdr_boxes` as side data.

    PyAV copies side data only from a demuxed stream, so the boxes go through a one-frame movie.
    """
    with av.open(segment) as container:
        stream = container.streams.video[0]
        if not hdr_boxes:
            yield stream
            return
        movie = io.BytesIO()
        is_quicktime_only = stream.codec_context.codec.canonical_name in ("prores", "dnxhd")
        with av.open(movie, "w", "mov" if is_quicktime_only else "mp4") as output:
            packet = next(container.demux(stream))
            packet.stream = output.add_stream_from_template(stream, opaque=True)
            output.mux(packet)
    with av.open(io.BytesIO(_append_to_sample_entry(movie.getvalue(), hdr_boxes)), "r") as patched:
        yield patched.streams.video[0]
