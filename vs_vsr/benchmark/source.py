"""The benchmark's synthetic source clip."""

import numpy as np
import vapoursynth as vs

PAN_FRAME_COUNT = 16
PAN_STEP = 2  # pixels per frame


def _make_texture(width: int, height: int) -> vs.VideoNode:
    """One frame of seeded noise, summed over three scales."""

    def fill_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, generator = f.copy(), np.random.default_rng(0)
        for plane in map(np.asarray, frame):
            plane[:] = generator.integers(16, 236, plane.shape, np.uint8)
        return frame

    layers = []
    for cell in (2, 8, 32):
        blank = vs.core.std.BlankClip(None, width // cell + 1, height // cell + 1, vs.YUV444P8, 1)
        noise = blank.std.ModifyFrame(blank, fill_frame)
        layers.append(noise.resize.Bicubic(width, height, vs.YUV420P8))
    texture = vs.core.std.Expr(layers, "x y + z + 3 /")
    texture.std.SetVideoCache(mode=1, fixedsize=True, maxsize=1)
    return texture


def make_source_clip(size: tuple[int, int], frame_count: int) -> vs.VideoNode:
    """A YUV420P8 pan back and forth. A frame costs one crop, so it never holds a GPU up."""
    width, height = size
    texture = _make_texture(width + PAN_STEP * PAN_FRAME_COUNT, height)
    pan = vs.core.std.Splice(
        [texture.std.CropAbs(width, height, PAN_STEP * n) for n in range(PAN_FRAME_COUNT)]
    )
    loop = (pan + pan[-2:0:-1]) * (1 + frame_count // PAN_FRAME_COUNT)
    return loop[:frame_count].std.SetFrameProps(_Matrix=1)
