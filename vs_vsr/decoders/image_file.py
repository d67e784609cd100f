"""Decode one still image."""

import io
import os
import struct
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import vapoursynth as vs
from av.video.reformatter import ColorTrc
from PIL import Image, ImageCms

from vs_vsr.clip_tools.colour import UNSPECIFIED
from vs_vsr.media.pixel_formats import get_av_planes

from .frame_format import FrameFormat, get_display_matrix
from .heif import HeifFile, is_heif
from .icc import convert_image_to_srgb, get_profile_mode
from .input import DisplayMatrix
from .packets import get_codec_name, to_fraction

DECODE_ERRORS = (av.FFmpegError, OSError, LookupError, StopIteration, ValueError, struct.error)
HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class Page(NamedTuple):
    file: Path
    offset: int | None = None  # of its image file directory, in a multi-page TIFF


class DecodedImage(NamedTuple):
    frame: Any
    icc_profile: bytes
    aspect: Fraction = Fraction(1)
    display_matrix: DisplayMatrix | None = None


def _convert_exr_frame(source: Any) -> Any:
    """To single precision with straight alpha. swscale would lose the precision of dark values."""
    if not source.format.name.startswith("gbr"):
        return source
    planes = np.array(get_av_planes(source), np.float32)
    for alpha in planes[3:]:
        np.divide(planes[:3], alpha, out=planes[:3], where=alpha > 0)
    frame = av.VideoFrame(source.width, source.height, source.format.name.replace("f16", "f32"))
    frame.color_trc = source.color_trc
    for target, plane in zip(get_av_planes(frame), planes, strict=True):
        target[:] = plane
    return frame


def decode_page(page: Page) -> DecodedImage:
    data = page.file.read_bytes()
    if page.offset:  # FFmpeg reads the page that the header points to.
        offset = page.offset.to_bytes(4, "little" if data[:2] == b"II" else "big")
        data = data[:4] + offset + data[8:]
    file: Any = io.BytesIO(data)
    # FFmpeg recognises TGA only by its extension, and would take a % in the name for a pattern.
    file.name = f"image{page.file.suffix}" if page.file.suffix.lower() == ".tga" else "image"
    with av.open(file, "r") as container:
        if is_heif(data):
            heif = HeifFile(data)
            return DecodedImage(heif.decode_image(container), heif.icc_profile)
        stream = container.streams.video[0]
        frame, codec = next(container.decode(stream)), get_codec_name(stream)
        aspect = to_fraction(stream.sample_aspect_ratio) or Fraction(1)
    profile, matrix = bytes(frame.side_data.get("ICC_PROFILE") or b""), get_display_matrix(frame)
    if codec == "exr":
        frame = _convert_exr_frame(frame)
    # FFmpeg and other writers put "linear" in every DPX header, and viewers ignore it.
    if codec == "dpx" and frame.color_trc == ColorTrc.LINEAR:
        frame.color_trc = UNSPECIFIED
    if get_profile_mode(profile) == "CMYK":  # FFmpeg converts CMYK without the profile.
        with suppress(ImageCms.PyCMSError), Image.open(io.BytesIO(data)) as image:
            frame = av.VideoFrame.from_ndarray(convert_image_to_srgb(image, profile), "rgb24")
        profile = b""
    return DecodedImage(frame, profile, aspect, matrix)


def read_page_format(page: Page, profiles: dict[bytes, bytes]) -> FrameFormat | None:
    """None if the image cannot be decoded. `profiles` keeps one copy of each ICC profile."""
    with suppress(*DECODE_ERRORS):
        image = decode_page(page)
        profile = b"" if image.frame.color_trc in HDR_TRANSFERS else image.icc_profile
        return replace(
            FrameFormat.from_av_frame(image.frame),
            aspect=image.aspect,
            display_matrix=image.display_matrix,
            icc_profile=profiles.setdefault(profile, profile),
        )
    return None


def read_profile_tags(page: Page) -> dict[str, Any]:
    """The colour tags equal to the ICC profile, if any. BestSource's FFmpeg can match them."""
    core: Any = vs.core
    with suppress(vs.Error, UnicodeError):
        props = core.bs.VideoSource(os.fsencode(page.file), cachemode=0).get_frame(0).props
        tags = {"primaries": int(props["_Primaries"]), "transfer": int(props["_Transfer"])}
        return {} if UNSPECIFIED in tags.values() else tags
    return {}
