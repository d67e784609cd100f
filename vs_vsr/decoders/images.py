"""Open an image, a directory of images or a numbered sequence as an input."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import vapoursynth as vs
from PIL import Image, ImageSequence

from vs_vsr.clip_tools.colour import RGB, UNSPECIFIED
from vs_vsr.media.extensions import IMAGE_EXTENSIONS
from vs_vsr.media.timeline import Timeline
from vs_vsr.utils.errors import VsrError
from vs_vsr.utils.progress import ProgressFactory

from .frame_format import (
    FrameFormat,
    list_differences,
    normalize_formats,
    select_dominant_format,
)
from .frames import create_clip
from .icc import get_profile_mode, select_profile
from .image_file import Page, decode_page, read_page_format, read_profile_tags
from .input import Input
from .media_type import MediaType, detect_media_type

FRAME_NUMBER_PATTERN = re.compile(r"%(0\d+)?d")


def is_animated(path: Path) -> bool:
    """This reads only the header, so it suits each file of a long sequence."""
    # Pillow raises many types of error for a damaged file, which the decoder reports later.
    with suppress(Exception), Image.open(path, formats=["PNG", "WEBP", "AVIF"]) as image:
        return getattr(image, "n_frames", 1) > 1
    return False


def _list_pages(path: Path) -> list[Page]:
    with suppress(Exception), Image.open(path, formats=["TIFF"]) as image:
        pages: Any = ImageSequence.Iterator(image)
        return [Page(path, page.tag_v2.offset) for page in pages]
    return [Page(path)]


def get_natural_sort_key(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _is_image_file(path: Path) -> bool:
    """A damaged image is known only by its extension."""
    has_extension = path.suffix.lower() in IMAGE_EXTENSIONS
    return path.is_file() and (has_extension or detect_media_type(path) == MediaType.IMAGE)


def _find_pages(path: Path) -> tuple[list[Page], list[int] | None]:
    """The images in order, and their frame numbers if all have one."""
    if path.is_file():
        return _list_pages(path), None
    directory, pattern = path, r".*?(\d+)?\D*"
    if not path.is_dir():
        directory = path.parent
        pattern = FRAME_NUMBER_PATTERN.sub(r"(\\d+)", re.escape(path.name), 1)
    matches = {
        file: match
        for file in sorted(directory.glob("[!.]*"), key=get_natural_sort_key)
        if (match := re.fullmatch(pattern, file.name, re.I)) and _is_image_file(file)
    }
    numbers = [int(match[1]) for match in matches.values() if match.lastindex]
    is_numbered = len(numbers) == len(matches) and all(a < b for a, b in pairwise(numbers))
    return [Page(file) for file in matches], numbers if is_numbered else None


def _resolve_profiles(
    pages: list[Page], formats: list[FrameFormat], keep_icc_profile: bool
) -> tuple[list[FrameFormat], bytes]:
    """The formats with only the profiles that must be converted, and the profile that is kept."""
    examples = {format.icc_profile: page for format, page in zip(formats, pages, strict=True)}
    first = formats[0].icc_profile
    is_shared_rgb = len(examples) == 1 and get_profile_mode(select_profile(first)) == "RGB"
    if keep_icc_profile and is_shared_rgb:
        untagged: dict[str, Any] = {"primaries": UNSPECIFIED, "transfer": UNSPECIFIED}
        return [replace(format, icc_profile=b"", **untagged) for format in formats], first
    changes: dict[bytes, dict[str, Any]] = {b"": {}}
    for profile in examples.keys() - {b""}:
        tags, converted = read_profile_tags(examples[profile]), select_profile(profile)
        # Colour tags keep a wide gamut in a video, but few image viewers read them.
        if converted and (keep_icc_profile or not tags):
            changes[profile] = {}
        else:
            changes[profile] = tags | {"icc_profile": b""}
    return [replace(format, **changes[format.icc_profile]) for format in formats], b""


def _select_common_format(formats: list[FrameFormat]) -> FrameFormat:
    """The most common size, in a pixel format that holds every image's colour and depth."""
    target = select_dominant_format(formats, np.ones(len(formats)))
    pixel_formats = [
        vs.core.get_video_format(id) for id in {f.to_srgb().format_id for f in set(formats)}
    ]
    if len(pixel_formats) == 1 and not any(format.display_matrix for format in formats):
        return target
    deepest = max(pixel_formats, key=lambda format: format.bits_per_sample)
    is_grey = all(format.color_family == vs.GRAY for format in pixel_formats)
    family, matrix = (vs.GRAY, target.matrix) if is_grey else (vs.RGB, RGB)
    common = deepest.replace(color_family=family, subsampling_w=0, subsampling_h=0)
    return replace(
        target, format_id=common.id, matrix=matrix, is_full_range=True, chroma_location=0
    )


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more." if names[5:] else ".")


def open_images(
    path: Path, fps: Fraction, progress: ProgressFactory, keep_icc_profile: bool
) -> Input:
    pages, numbers = _find_pages(path)
    if not pages:
        raise VsrError(f"found no images at {path}; give a directory, or a pattern like %04d.png")
    readable: dict[int, FrameFormat] = {}
    with progress(len(pages), 0) as advance, ThreadPoolExecutor() as pool:
        for n, format in enumerate(pool.map(partial(read_page_format, profiles={}), pages)):
            readable |= {n: format} if format else {}
            advance(1)
    if not readable:
        raise VsrError(f"cannot read {pages[0].file}; check that it is a complete image")
    warnings = []
    if unreadable := [page.file.name for n, page in enumerate(pages) if n not in readable]:
        warnings.append(
            f"Warning: {len(unreadable)} of {len(pages)} images cannot be read, and are left out: "
            + _format_names(unreadable)
        )
    if gaps := [(a + 1, b - 1) for a, b in pairwise(numbers or []) if b > a + 1]:
        missing = _format_names([f"{a}" if a == b else f"{a} to {b}" for a, b in gaps])
        warnings.append(f"Warning: these frame numbers are missing, and are skipped: {missing}")
    readable_pages, formats = [pages[n] for n in readable], list(readable.values())
    formats, icc_profile = _resolve_profiles(readable_pages, formats, keep_icc_profile)
    if any(format.icc_profile for format in formats):
        warnings.append("Converting the colours from their ICC profile to sRGB.")
    if any(not f.icc_profile and f.to_srgb() != f for f in set(formats)):
        warnings.append("Converting linear light to sRGB, which clips values above 1.")
    target = _select_common_format(formats)
    if changes := list_differences(formats, formats[0].apply_rotation().to_srgb()):
        warnings.append(f"The images differ in {', '.join(changes)}; converting to one format.")

    def get_run(frames: range, format: FrameFormat) -> vs.VideoNode:
        return create_clip(lambda n: decode_page(readable_pages[n]).frame, frames, format)

    return Input(
        normalize_formats(formats, target, get_run),
        Timeline.from_frame_rate(len(formats), fps),
        list(dict.fromkeys(page.file for page in pages)),
        warnings,
        frame_numbers=numbers and [numbers[n] for n in readable],
        icc_profile=icc_profile,
    )
