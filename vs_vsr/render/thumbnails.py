"""Decode frames with FFmpeg alone, and reduce them to thumbnails of what a player shows."""

import struct
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange, Interpolation
from numpy.typing import NDArray
from PIL import Image

from vs_vsr.clip_tools.colour import RGB, UNSPECIFIED, get_default_matrix
from vs_vsr.decoders.packets import iter_packets, to_fraction

Box = NDArray[np.float64]  # left, top, right and bottom, as fractions of the frame
ACCURATE_SCALING = (
    Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)


@dataclass(frozen=True)
class DisplayedFrame:
    """Upright 8-bit RGB, with the container's crop applied."""

    pixels: NDArray[np.uint8]
    pixel_aspect: float

    @property
    def display_aspect(self) -> float:
        return self.pixel_aspect * self.pixels.shape[1] / self.pixels.shape[0]

    def crop(self, left: int, top: int, right: int, bottom: int) -> "DisplayedFrame":
        height, width, _ = self.pixels.shape
        return replace(self, pixels=self.pixels[top : height - bottom, left : width - right])

    def rotate(self, display_matrix: tuple[int, ...] | None) -> "DisplayedFrame":
        if not display_matrix:
            return self
        pixels, aspect = self.pixels, self.pixel_aspect
        horizontal, vertical = display_matrix[0], display_matrix[4]
        if abs(display_matrix[1]) > abs(horizontal):
            pixels, aspect = pixels.swapaxes(0, 1), 1 / aspect
            horizontal, vertical = display_matrix[3], display_matrix[1]
        return DisplayedFrame(
            pixels[:: -1 if vertical < 0 else 1, :: -1 if horizontal < 0 else 1], aspect
        )

    def make_thumbnail(self, box: Box, size: tuple[int, int]) -> NDArray[np.float32]:
        image = Image.fromarray(np.ascontiguousarray(self.pixels))
        left, top, right, bottom = np.multiply(box, image.size * 2)
        thumbnail = image.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))
        return np.asarray(thumbnail, np.float32)


def display_frame(frame: Any, stream: Any, matrix: int | None = None) -> DisplayedFrame:
    """`matrix` overrides the frame's tag. Untagged YUV follows the frame size, as in players."""
    context, tagged_matrix = stream.codec_context, frame.colorspace
    if not frame.format.is_rgb:
        is_untagged = tagged_matrix in (RGB, UNSPECIFIED)
        default = get_default_matrix(frame.width, frame.height) if is_untagged else tagged_matrix
        frame.colorspace = matrix or default
    rgb = frame.reformat(
        format="rgb24", interpolation=ACCURATE_SCALING, dst_color_range=ColorRange.JPEG
    )
    pixels, frame.colorspace = rgb.to_ndarray(), tagged_matrix
    displayed = DisplayedFrame(pixels, float(to_fraction(stream.sample_aspect_ratio)) or 1)
    if cropping := context.coded_side_data.get("frame_cropping"):
        top, bottom, left, right = struct.unpack("<4I", cropping[:16])
        displayed = displayed.crop(left, top, right, bottom)
    rotation = frame.side_data.get("DISPLAYMATRIX")
    return displayed.rotate(struct.unpack("9i", bytes(rotation)) if rotation else None)


def decode_frames_at(container: InputContainer, stream: Any, time: float, radius: int) -> list[Any]:
    """The frame that is shown at `time` seconds, and `radius` frames on each side of it."""
    # Transport streams seek to any packet, not to a keyframe, so a second try starts earlier.
    for margin in (0, 15):
        before, after = deque[Any](maxlen=radius + 1), list[Any]()
        with suppress(av.FFmpegError):
            container.seek(int((time - margin) / stream.time_base), stream=stream)
            for packet in chain(iter_packets(container, stream), [None]):
                for frame in stream.codec_context.decode(packet):
                    if frame.pts is not None:
                        (after if frame.pts * stream.time_base > time else before).append(frame)
                if len(after) >= max(radius, 1):
                    break
            if before:
                return [*before, *after[:radius]]
    return []
