"""Label panels, and stack them into a grid."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import batched
from typing import Any

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont


def _draw_text(text: str, width: int, text_height: int) -> NDArray[np.float64]:
    image = Image.new("L", (width, text_height * 3 // 2 // 2 * 2), 24)
    max_height = text_height * 0.96 * width / ImageFont.load_default(text_height).getlength(text)
    font = ImageFont.load_default(max(1, min(text_height, max_height)))
    ImageDraw.Draw(image).text((width / 2, image.height / 2), text, 235, font, "mm")
    return np.asarray(image) / 255


def add_label(clip: vs.VideoNode, format_label: Callable[[Mapping[str, Any]], str]) -> vs.VideoNode:
    """Put a title bar above an RGBS clip. `format_label` gets each frame's props."""
    draw_text = cache(partial(_draw_text, width=clip.width, text_height=max(12, clip.height // 24)))

    def fill_frame(n: int, f: list[vs.VideoFrame]) -> vs.VideoFrame:
        frame = f[0].copy()
        for plane in range(3):
            np.asarray(frame[plane])[:] = draw_text(format_label(f[1].props))
        return frame

    blank = clip.std.BlankClip(height=len(draw_text(" ")))
    return vs.core.std.StackVertical([blank.std.ModifyFrame([blank, clip], fill_frame), clip])


def stack_panels(reference: vs.VideoNode, rows: list[list[vs.VideoNode]]) -> vs.VideoNode:
    """`reference` starts each row. A single row of more than three panels is wrapped."""
    rows = [[reference, *row] for row in rows]
    if len(rows) == 1 and len(panels := rows[0]) > 3:
        column_count = math.ceil(len(panels) ** 0.5)
        panels += [reference.std.BlankClip()] * (-len(panels) % column_count)
        rows = [list(row) for row in batched(panels, column_count)]
    return vs.core.std.StackVertical([vs.core.std.StackHorizontal(row) for row in rows])
