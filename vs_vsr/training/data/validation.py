"""Read every source file at the start, so that none fails or corrupts a run hours later."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from vs_vsr import deinterlace
from vs_vsr.clip_tools.arrays import Pixels, convert_to_clip
from vs_vsr.deinterlace import ScanType
from vs_vsr.utils.errors import VsrError, summarize_error

from .sources import SourceFiles, count_segments, read_image, read_segment

MIN_SIDE = 32
READ_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    IndexError,
    av.FFmpegError,
    Image.DecompressionBombError,
)


def _read_sample(path: Path, is_video: bool) -> Pixels:
    try:
        images = read_segment(path, count_segments(path) // 2) if is_video else [read_image(path)]
    except READ_ERRORS as error:
        raise VsrError(f"cannot read {path} ({summarize_error(error)}); remove it") from None
    if min(images[0].size) < MIN_SIDE:
        raise VsrError(f"{path} has a side under {MIN_SIDE} pixels; remove it")
    return np.array(images)


def _validate_video(path: Path) -> None:
    # From the pixels alone, as for a capture of a tape.
    clip = convert_to_clip(_read_sample(path, True))
    found = deinterlace.plan_fields(clip, deinterlace.SourceHints(Fraction(30), "rawvideo"))
    if any(run.scan_type != ScanType.PROGRESSIVE for run in found.runs):
        raise VsrError(
            f"{path} is interlaced or telecined, and would teach the model combing; "
            "deinterlace it or remove it"
        )


def validate_sources(sources: SourceFiles) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda path: _read_sample(path, False).shape, sources.images))
    for path in sources.videos:
        _validate_video(path)
