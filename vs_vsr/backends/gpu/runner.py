"""The GPU runner. Only samples cross the bus, and the host does not wait for the current frame."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from vs_vsr.architectures import Network, set_precision
from vs_vsr.backends import devices, memory
from vs_vsr.backends.conversion import Pack, Unpack
from vs_vsr.backends.resize import make_traceable
from vs_vsr.backends.runner import FrameFuture
from vs_vsr.backends.target import Target
from vs_vsr.backends.torch_runner import (
    StageFunction,
    StageFunctions,
    TorchRunner,
    get_memory_format,
)
from vs_vsr.clip_tools.layout import ConversionSpec

from . import compiler, layers, replay

MAX_FRAMES_IN_FLIGHT = 3  # output frames whose download may be incomplete


def _run_to_dense(function: StageFunction, *inputs: Tensor) -> Tensor:
    output = function(*inputs)
    is_dense = output.is_contiguous() or output.is_contiguous(memory_format=torch.channels_last)
    return output if is_dense else output.contiguous()


class GpuRunner(TorchRunner):
    is_gpu = True

    def __init__(
        self, network: Network, backward: bool, target: Target, conversion_spec: ConversionSpec
    ) -> None:
        super().__init__(network, backward, target, conversion_spec)
        self._target, self._device = target, devices.get_tensor_device(target.device)
        self._uses_compiler = target.compile and compiler.has_compiler(self._device)
        self._uses_pinned_memory = self._device.type in ("cuda", "xpu")
        self._in_flight: deque[tuple[Any, Tensor]] = deque()
        if self._device.type == "mps":
            self.lock = devices.MPS_LOCK

    @property
    def budget(self) -> int:
        total = devices.get_total_memory(self._target.device)
        return memory.get_device_budget(total, self._network, self.conversion_spec, self._target)

    def _adapt_network(self, network: Network) -> None:
        set_precision(network.requires_grad_(False).to(self._device), self.dtype)
        layers.adapt(network, compiled=self._uses_compiler)

    def _create_stages(self) -> StageFunctions:
        stages = super()._create_stages()
        unpack = Unpack(self.conversion_spec.source, fused=True)
        pack = Pack(self.conversion_spec, fused=True)
        for module in (unpack, pack):
            module.to(self._device)
            if self._uses_compiler:
                make_traceable(module)
        reconstruct_image = stages["picture"]
        stages |= {"read": unpack, "finish": lambda *inputs: pack(reconstruct_image(*inputs))}
        # Slices are made dense, so that a stage sees one layout with or without a graph.
        stages = {name: partial(_run_to_dense, run) for name, run in stages.items()}
        if self._uses_compiler:
            stages = {name: compiler.compile_stage(run) for name, run in stages.items()}
        if not replay.supports_graphs(self._device):
            return stages
        graphs = replay.StageGraphs(stages, self._device)
        return {name: partial(graphs.run, name) for name in stages}

    def _select_device(self) -> Any:
        return torch.accelerator.device_index(
            self._device.index if self._uses_pinned_memory else None
        )

    def run(self, stage: str, *inputs: Tensor) -> Tensor:
        with self._select_device():
            return super().run(stage, *inputs)

    def upload(self, tensor: Tensor) -> Tensor:
        tensor = tensor.contiguous(memory_format=get_memory_format(tensor))
        if not self._uses_pinned_memory:
            return tensor.to(self._device)
        with self._select_device():  # From pinned memory the copy is only queued.
            return tensor.pin_memory().to(self._device, non_blocking=True)

    def upload_controls(self, row: Sequence[float]) -> Tensor:
        return self.upload(torch.tensor([row], dtype=self.dtype, device="cpu"))

    def download(self, value: Tensor) -> Tensor:
        return value.cpu()

    def create_zero_state(self) -> Tensor:
        shape = (1, self.size[1], self.size[0], self.channels)
        return torch.zeros(shape, dtype=self.dtype, device=self._device).permute(0, 3, 1, 2)

    def read(self, planes: Sequence[NDArray[Any]]) -> Tensor:
        with self._select_device():
            return self.run(
                "read", self.upload(self._join_planes(planes, self._uses_pinned_memory))
            )

    @cached_property
    def _download_stream(self) -> Any:
        """The stream of downloads, which overlap the next frame's stages."""
        return torch.get_device_module(self._device).Stream()

    def finish(self, *inputs: Tensor) -> FrameFuture:
        samples = self.run("finish", *inputs)
        if self._device.type == "mps":  # It has no streams.
            return FrameFuture(self.conversion_spec.output, samples.cpu())
        module = torch.get_device_module(self._device)
        with self._select_device():
            host = torch.empty_like(samples, device="cpu", pin_memory=self._uses_pinned_memory)
            downloaded = module.Event()
            self._download_stream.wait_stream(module.current_stream())
            with module.stream(self._download_stream):
                host.copy_(samples, non_blocking=True)
                downloaded.record(self._download_stream)
        # Until the copy is done, the samples' memory must not go to another stage.
        self._in_flight.append((downloaded, samples))
        if len(self._in_flight) > MAX_FRAMES_IN_FLIGHT:
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()
        return FrameFuture(self.conversion_spec.output, host, downloaded.synchronize)
