"""Tile frames whose tensors would exceed the largest buffer that a WebGPU adapter can bind."""

import math

from torch import nn

from vs_vsr.architectures import SCALE, Network
from vs_vsr.clip_tools.layout import ConversionSpec

FLOAT_BYTES = 4
# A resize gathers its taps into one tensor: at most this many for each sample of the larger plane.
MAX_RESIZE_TAPS = 6
MIN_TILE_SIDE = 8


def get_max_tensor_bytes_per_pixel(network: Network) -> int:
    """An upper bound for the stages, per source pixel: the widest layer or the 4× RGB image."""
    layers = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    widths = [max(layer.in_channels, layer.out_channels) for layer in layers]
    return FLOAT_BYTES * max(*widths, 3 * SCALE**2)


def select_tile_size(
    network: Network, conversion_spec: ConversionSpec, max_tensor_bytes: int, padding: int
) -> tuple[int, int] | None:
    """None if whole frames fit, with their conversion. Otherwise, the largest square that fits."""
    source_pixels = math.prod(conversion_spec.source.size)
    resized_pixels = math.prod(
        max(SCALE * source_side, output_side)
        for source_side, output_side in zip(
            conversion_spec.source.size, conversion_spec.output.size, strict=True
        )
    )
    pixel_bytes = get_max_tensor_bytes_per_pixel(network)
    resize_bytes = MAX_RESIZE_TAPS * FLOAT_BYTES * resized_pixels
    if max(pixel_bytes * source_pixels, resize_bytes) <= max_tensor_bytes:
        return None
    side = max(MIN_TILE_SIDE, math.isqrt(max_tensor_bytes // pixel_bytes) - 2 * padding)
    return side, side
