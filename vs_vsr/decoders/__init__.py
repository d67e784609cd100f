"""Open a video, an image sequence or a script as a clip of one size and format."""

from fractions import Fraction
from pathlib import Path

import av
import vapoursynth as vs

from vs_vsr.media.extensions import IMAGE_EXTENSIONS
from vs_vsr.utils.errors import VsrError, summarize_error
from vs_vsr.utils.progress import ProgressFactory, null_progress

from .images import FRAME_NUMBER_PATTERN, open_images
from .input import Input
from .media_type import MediaType, detect_media_type
from .script import open_script
from .video import open_video

__all__ = ["Input", "MediaType", "detect_media_type", "open_input"]


def open_input(
    path: Path,
    fps: Fraction | None = None,
    progress: ProgressFactory = null_progress,
    error_tolerant: bool = False,
    keep_icc_profile: bool = False,
) -> Input:
    """`path` is absolute, so that FFmpeg parses no part of it as a protocol.

    `fps` is the frame rate of images. `error_tolerant` bypasses BestSource, as for a damaged video.
    With `keep_icc_profile`, images that share a profile are not converted to sRGB.
    """
    media_type = detect_media_type(path) if path.is_file() else None
    is_pattern = not path.is_file() and FRAME_NUMBER_PATTERN.search(path.name)
    is_image = media_type == MediaType.IMAGE or (
        not media_type and path.suffix.lower() in IMAGE_EXTENSIONS
    )
    if path.is_dir() or is_pattern or is_image:
        return open_images(path, fps or Fraction(24), progress, keep_icc_profile)
    if not path.is_file():
        raise VsrError(f"{path} does not exist; give a video, a .vpy or a directory of images")
    try:
        if media_type == MediaType.SCRIPT:
            return open_script(path)
        return open_video(path, progress, error_tolerant)
    except (av.FFmpegError, vs.Error) as error:
        reason = getattr(error, "strerror", None) or summarize_error(error)
        raise VsrError(
            f"cannot read {path} ({reason}); check that it is a complete video"
        ) from None
