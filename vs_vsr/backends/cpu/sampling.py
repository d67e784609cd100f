"""Reading an image: at a pixel, or between pixels as `grid_sample` does with a repeated border."""

from typing import Any

import numpy as np

from .jit import kernel_function
from .lanes import LANES, load, load_half, read, write
from .memory import Image

F = np.float32


@kernel_function
def load_channels(image: Image, address: int, count: int) -> Any:
    """Up to 16 channels from an address in the image."""
    return load_half(address, count) if image.half else load(address, LANES, count)


@kernel_function
def clamp(value: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so that no input can lead outside a tensor."""
    return min(value, high) if value > low else low


@kernel_function
def split_position(position: Any, size: int) -> tuple[int, Any]:
    """The whole and the fractional part. Far outside, all positions read the same."""
    clamped = clamp(position, F(-16), F(size + 16))
    integer = np.floor(clamped)
    return int(integer), clamped - integer


@kernel_function
def get_cubic_weights(t: Any) -> Any:
    """The weights of the four pixels around a fraction, for torch's bicubic with a = -0.75."""
    s = F(1) - t
    inner = (F(1.25) * t - F(2.25)) * t * t + F(1), (F(1.25) * s - F(2.25)) * s * s + F(1)
    return F(-0.75) * t * s * s, inner[0], inner[1], F(-0.75) * s * t * t


@kernel_function
def get_window(
    plane: int, height: int, width: int, top: int, left: int, size: int, temporary: int
) -> Any:
    """The address and the row pitch of a square, which is copied if it crosses the border."""
    if top >= 0 and left >= 0 and top + size <= height and left + size <= width:
        return plane + top * width + left, width
    for y in range(size):
        row = plane + clamp(top + y, 0, height - 1) * width
        for x in range(size):
            write(temporary + y * size + x, read(row + clamp(left + x, 0, width - 1)))
    return temporary, size
