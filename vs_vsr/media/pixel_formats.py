"""The correspondence between VapourSynth's and FFmpeg's planar pixel formats."""

from typing import Any

import av
import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

SUBSAMPLING_NAMES = {
    (0, 0): "444",
    (1, 0): "422",
    (1, 1): "420",
    (2, 0): "411",
    (2, 2): "410",
    (0, 1): "440",
}


def get_pixel_format(format: vs.VideoFormat, alpha: bool) -> str:
    """FFmpeg's name for `format`, with an alpha plane if `alpha`."""
    depth = "" if format.bits_per_sample == 8 else f"{format.bits_per_sample}le"
    depth = "f" * (format.sample_type == vs.FLOAT) + depth
    if format.color_family == vs.RGB:
        return f"gbr{'a' * alpha}p{depth}"
    if format.color_family == vs.GRAY:
        return f"gray{depth}"
    subsampling = SUBSAMPLING_NAMES.get((format.subsampling_w, format.subsampling_h))
    return f"yuv{'a' * alpha}{subsampling}p{depth}"


def get_ffmpeg_planes(frame: vs.VideoFrame, alpha: vs.VideoFrame | None) -> list[NDArray[Any]]:
    """Views of a VapourSynth frame's planes, in FFmpeg's order."""
    order = (1, 2, 0) if frame.format.color_family == vs.RGB else range(frame.format.num_planes)
    return [np.asarray(frame[i]) for i in order] + ([np.asarray(alpha[0])] if alpha else [])


def get_av_planes(frame: av.VideoFrame) -> list[NDArray[Any]]:
    """Views of a planar PyAV frame's planes, without the row padding."""
    bits = frame.format.components[0].bits
    is_float = "f16" in frame.format.name or "f32" in frame.format.name
    dtype = np.dtype(f"{'f' if is_float else 'u'}{(bits + 7) // 8}")
    return [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
