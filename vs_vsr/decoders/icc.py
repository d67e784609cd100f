"""Convert frames that have an ICC profile to sRGB."""

import io
from contextlib import suppress
from functools import cache
from itertools import product

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray
from PIL import Image, ImageCms

PILLOW_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
MAX_SRGB_ERROR = 2  # 8-bit levels by which the various sRGB profiles differ


def get_profile_mode(profile: bytes) -> str | None:
    """The Pillow mode of the profile's colour space."""
    return PILLOW_MODES.get(profile[16:20])


@cache
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform:
    srgb, mode = ImageCms.createProfile("sRGB"), get_profile_mode(profile) or ""
    # A transform without a cache can be shared between threads.
    return ImageCms.buildTransform(
        io.BytesIO(profile), srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE
    )


def convert_image_to_srgb(image: Image.Image, profile: bytes) -> NDArray[np.uint8]:
    transform = _build_transform(profile)
    return np.asarray(transform.apply(image.convert(transform.input_mode)))


@cache
def select_profile(profile: bytes) -> bytes:
    """`profile` if it is a valid RGB or grey one that differs from sRGB, and otherwise empty."""
    if (mode := get_profile_mode(profile)) in ("RGB", "L"):
        levels = range(0, 256, 15)
        colours = product(levels, repeat=3) if mode == "RGB" else zip(*[levels] * 3, strict=True)
        probe = np.array([list(colours)], np.uint8)
        with suppress(ImageCms.PyCMSError):
            converted = convert_image_to_srgb(Image.fromarray(probe), profile)
            if np.abs(converted.astype(int) - probe).max() > MAX_SRGB_ERROR:
                return profile
    return b""


def convert_clip_to_srgb(clip: vs.VideoNode, profile: bytes) -> vs.VideoNode:
    """`clip` is RGB24 or RGB48."""
    scale = 1 if clip.format.bits_per_sample == 8 else 257

    def convert_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, pixels = f.copy(), np.dstack([f[i] for i in range(3)]).astype(np.int32)
        rounded = (pixels + scale // 2) // scale
        converted = convert_image_to_srgb(Image.fromarray(rounded.astype(np.uint8)), profile)
        # Pillow transforms only 8 bits. Adding the remainder back keeps 16-bit gradients smooth.
        result = (pixels + (converted - rounded) * scale).clip(0, 255 * scale)
        for i in range(3):
            np.asarray(frame[i])[:] = result[..., i]
        return frame

    return clip.std.ModifyFrame(clip, convert_frame)
