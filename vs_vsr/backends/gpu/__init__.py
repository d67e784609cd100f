"""The torch back end on a GPU. All of it but CUDA's own calls also runs on CPU tensors."""

from .layers import adapt
from .runner import GpuRunner

__all__ = ["GpuRunner", "adapt"]
