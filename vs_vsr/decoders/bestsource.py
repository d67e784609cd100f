"""Frame-exact random access to a video through BestSource."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import vapoursynth as vs

from .frame_format import FrameFormat

# The frame index, which is built at the same time, shows the progress instead.
logging.getLogger("vapoursynth").addFilter(lambda r: "index progress" not in r.getMessage())


def open_bestsource(path: Path, stream_index: int, cache_directory: Path) -> vs.VideoNode | None:
    """BestSource decodes the whole stream before it returns. None means that it failed."""
    core: Any = vs.core
    options = {"cachepath": str(cache_directory), "apply_rotation": False}
    with suppress(vs.Error, UnicodeError):
        return core.bs.VideoSource(os.fsencode(path), stream_index, **options)
    return None


def get_hdr_props(clip: vs.VideoNode) -> dict[str, Any]:
    with suppress(vs.Error):
        props = clip.get_frame(0).props
        return {k: props[k] for k in props if k.startswith(("MasteringDisplay", "ContentLight"))}
    return {}


def preserves_format(clip: Any, format: FrameFormat) -> bool:
    """Whether BestSource's `clip` has every pixel and plane of the frames in `format`."""
    if format.is_upsampled or (clip.format and clip.format.id != format.format_id):
        return False
    return not format.has_alpha or bool(clip.format and "_Alpha" in clip.get_frame(0).props)
