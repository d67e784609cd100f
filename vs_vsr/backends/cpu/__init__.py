"""The networks' heavy parts as kernels for CPUs, compiled by Numba on first use.

`architectures` stays the definition. Each class here replaces one of its modules, for one image
at a time and without gradients, and the tests hold the two to the same results.
"""

import logging
from typing import Any

from torch import nn

from vs_vsr.architectures.deform import DeformConv
from vs_vsr.architectures.detail import BicubicBase, Blend
from vs_vsr.architectures.layers import Conv, ResidualBlock
from vs_vsr.architectures.optical_flow import LucasKanadeFlow
from vs_vsr.architectures.ovsr import Pass
from vs_vsr.architectures.stabilizer import WarpedMean

from .detail import FastBicubicBase, FastBlend
from .layers import FastConv, FastDeformConv, FastResidualBlock, FastShuffle
from .memory import Pool
from .optical_flow import FastLucasKanadeFlow
from .stabilizer import FastWarpedMean

__all__ = ["Pool", "accelerate"]

# vspipe lets every level through to stderr, and Numba logs each instruction that it compiles.
if not logging.getLogger("numba").level:
    logging.getLogger("numba").setLevel(logging.WARNING)

REPLACEMENTS: dict[type, Any] = {
    BicubicBase: FastBicubicBase,
    Blend: FastBlend,
    Conv: FastConv,
    DeformConv: FastDeformConv,
    LucasKanadeFlow: FastLucasKanadeFlow,
    ResidualBlock: FastResidualBlock,
    WarpedMean: FastWarpedMean,
    nn.PixelShuffle: FastShuffle,
}


def accelerate(module: nn.Module, pool: Pool) -> None:
    for name, child in module.named_children():
        if type(child) in REPLACEMENTS:
            setattr(module, name, REPLACEMENTS[type(child)](child, pool))
        else:
            accelerate(child, pool)
    if isinstance(module, Pass) and not module.sizes.trunk:
        # One of the first fusion block's streams may be the caller's own state.
        for name, layer in module.blocks.named_modules():
            if name.startswith("0.") and isinstance(layer, FastConv):
                layer.overwrites_skip = False
