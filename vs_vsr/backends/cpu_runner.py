"""The torch back end on a CPU. It computes in fp32, and its precision is that of kept states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vs_vsr.architectures import SCALE, Network
from vs_vsr.architectures.detail import BASE_REACH

from .cpu import Pool, accelerate
from .cpu.detail import FastBicubicBase
from .torch_runner import TorchRunner, get_memory_format


@dataclass(frozen=True)
class DeferredOutput:
    """The inputs of `BicubicBase.compose_image`, from which the image is computed in bands."""

    reconstruct: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]

    def reconstruct_rows(self, rows: range) -> Tensor:
        top = max(0, rows.start // SCALE - BASE_REACH)
        bottom = -(-rows.stop // SCALE) + BASE_REACH
        band = self.reconstruct(*(x[:, :, top:bottom] for x in self.inputs))
        return band[:, :, rows.start - SCALE * top : rows.stop - SCALE * top]


class DeferredBicubicBase(FastBicubicBase):
    def compose_image(self, *inputs: Tensor) -> Any:
        return DeferredOutput(super().compose_image, inputs)


class CpuRunner(TorchRunner):
    def _adapt_network(self, network: Network) -> None:
        self._pool = Pool()
        network.base = DeferredBicubicBase(network.base, self._pool)
        accelerate(network.float().requires_grad_(False), self._pool)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=get_memory_format(tensor))

    def download(self, value: Tensor | DeferredOutput) -> Tensor:
        return value.reconstruct(*value.inputs) if isinstance(value, DeferredOutput) else value

    def run(self, stage: str, *inputs: Tensor) -> Any:
        result = super().run(stage, *inputs)
        if stage in ("motion", "picture") or result.dtype == self.dtype:
            return result
        with torch.inference_mode():
            return self._pool.to_half(result)

    def run_output_stage(self, *inputs: Tensor) -> Callable[[range], Tensor]:
        image = self.run("picture", *inputs)
        if isinstance(image, DeferredOutput):
            return image.reconstruct_rows
        return lambda rows: image[:, :, rows.start : rows.stop]
