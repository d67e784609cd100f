"""Where and how a network runs."""

from dataclasses import dataclass, field
from typing import Literal

import torch

# Runs a GPU's code on the CPU's tensors, slowly, so that it can be tested anywhere.
CPU_AS_GPU = "cpu-as-gpu"


def parse_device(device: str) -> tuple[str, int]:
    """Split "cuda:1" into its type and index. The default index is 0."""
    device_type, _, index = device.partition(":")
    return device_type, int(index or 0)


@dataclass(frozen=True)
class Target:
    backend: Literal["torch", "ort"]
    device: str
    dtype: torch.dtype  # of the states, and on a GPU of the learned layers too
    compile: bool = False
    name: str | None = field(default=None, compare=False)  # the device's product name
    # Why "auto" skipped a GPU, with the remedy.
    problem: str | None = field(default=None, compare=False)
    max_tensor_bytes: int | None = None  # WebGPU limits the size of one buffer.

    def __str__(self) -> str:
        device = f"{self.device} ({self.name})" if self.name else self.device
        runtime = "torch" if self.backend == "torch" else "ONNX Runtime"
        relation = "with states in" if self.device == "cpu" else "in"
        precision = str(self.dtype).removeprefix("torch.")
        return f"{device} through {runtime} {relation} {precision}{', compiled' * self.compile}"
