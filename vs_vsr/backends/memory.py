"""How much of a device's memory a filter may keep, and how to tell that it ran out."""

import re

import torch

from vs_vsr.architectures import Network
from vs_vsr.architectures.layers import Conv
from vs_vsr.architectures.stages import get_state_channel_count
from vs_vsr.clip_tools.layout import ConversionSpec

from .target import Target

RESERVED_BYTES = 1_000_000_000  # for the runtime's own code and workspaces, and for the desktop
# The most that a stage holds at once. For each source pixel, that is some copies of the widest
# layer, and the fp32 motion and 4× images. A test measures it.
LAYER_COPIES = 4
SOURCE_BYTES = 600
OUTPUT_BYTES = 24
STATIC_STATES = 6  # CUDA graphs have their own copies of a stage's inputs and output.
HOST_BUDGET = 3_000_000_000


def estimate_working_bytes(
    network: Network, conversion_spec: ConversionSpec, target: Target
) -> int:
    max_channels = max(max(m.weight.shape[:2]) for m in network.modules() if isinstance(m, Conv))
    channels = LAYER_COPIES * max_channels + STATIC_STATES * get_state_channel_count(network)
    bytes_per_pixel = SOURCE_BYTES + channels * target.dtype.itemsize
    (width, height), (output_width, output_height) = (
        conversion_spec.source.size,
        conversion_spec.output.size,
    )
    return bytes_per_pixel * width * height + OUTPUT_BYTES * output_width * output_height


def get_device_budget(
    total: int, network: Network, conversion_spec: ConversionSpec, target: Target
) -> int:
    """Half of what a stage leaves spare, so that another filter fits too; on a small card, more.

    The last quarter is for a second block after a seek, and for the allocator's waste.
    """
    remaining = max(
        0, total - RESERVED_BYTES - estimate_working_bytes(network, conversion_spec, target)
    )
    return max(remaining // 2, min(HOST_BUDGET, remaining * 3 // 4))


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's has a class of its own; the CPU's, MPS's and ONNX Runtime's are known by text."""
    match = re.search(r"out of memory|(can't|failed to) allocate|bad.alloc", str(error), re.I)
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(match)
