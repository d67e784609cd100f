"""Conversion between RGB24 clips and NumPy arrays of frames × height × width × 3."""

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]


def convert_to_clip(pixels: Pixels) -> vs.VideoNode:
    frame_count, height, width, _ = pixels.shape

    def fill_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame = f.copy()
        for plane in range(3):
            np.asarray(frame[plane])[:] = pixels[n, :, :, plane]
        return frame

    blank = vs.core.std.BlankClip(None, width, height, vs.RGB24, frame_count)
    return blank.std.ModifyFrame(blank, fill_frame)


def convert_to_pixels(clip: vs.VideoNode) -> Pixels:
    return np.stack([np.stack([np.asarray(f[i]) for i in range(3)], -1) for f in clip.frames()])
