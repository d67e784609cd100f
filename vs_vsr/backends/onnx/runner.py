"""The ONNX Runtime back end. Values are `OrtValue`s, which stay on the device between stages."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from vs_vsr.architectures.stages import get_network_stages, get_state_channel_count
from vs_vsr.backends import devices, memory
from vs_vsr.backends.conversion import get_sample_dtype
from vs_vsr.backends.runner import FrameFuture, Runner
from vs_vsr.backends.target import Target, parse_device
from vs_vsr.checkpoints import Model
from vs_vsr.clip_tools.layout import ConversionSpec

from . import cache, providers, webgpu
from .runtime import import_runtime

# DirectML's allocator also serves the whole process, and is not thread-safe.
_DEVICE_LOCKS = {"dml": threading.RLock(), "webgpu": webgpu.DEVICE_LOCK}


class OrtRunner(Runner):
    """Runs the network's stages. The host converts the frames."""

    def __init__(
        self, model: Model, backward: bool, target: Target, conversion_spec: ConversionSpec
    ) -> None:
        super().__init__(get_state_channel_count(model.network), conversion_spec, target.dtype)
        self._model, self._backward, self._target = model, backward, target
        self._device_type, self._device_index = parse_device(target.device)
        self._memory_location = providers.get_memory_location(target.device)
        self.is_gpu = target.device != "cpu"
        self._sessions: dict[str, Any] = {}
        stages = get_network_stages(model.network, backward, min(self.size))
        self._input_names = {name: stage.inputs for name, stage in stages.items()}
        self.lock = _DEVICE_LOCKS.get(self._device_type, self.lock)

    def _get_graph_requests(self) -> dict[str, cache.GraphRequest]:
        fp16, native_deform = self.dtype == torch.float16, self._device_type in ("cpu", "cuda")
        return cache.get_stage_requests(
            self._model, self._backward, min(self.size), fp16, native_deform
        )

    @cached_property
    def _graphs(self) -> dict[str, bytes]:
        return cache.load_graphs(self._get_graph_requests())

    def upload(self, tensor: Tensor) -> Any:
        array = tensor.contiguous().numpy()
        return import_runtime().OrtValue.ortvalue_from_numpy(array, *self._memory_location)

    def download(self, value: Any) -> Tensor:
        return torch.from_numpy(value.numpy())

    def run(self, step: str, *inputs: Any) -> Any:
        if step not in self._sessions:
            self._sessions[step] = providers.create_session(
                self._graphs[step],
                self._target.device,
                inputs[0].shape(),
                torch.get_num_threads(),
                planar=step == "motion",  # It has only depthwise convolutions.
            )
        session = self._sessions[step]
        binding = session.io_binding()
        values = dict(zip(self._input_names.get(step, ["input"]), inputs, strict=True))
        for parameter in session.get_inputs():  # The exporter drops inputs that a stage ignores.
            binding.bind_ortvalue_input(parameter.name, values[parameter.name])
        binding.bind_output("output", *self._memory_location)
        session.run_with_iobinding(binding)
        # The output keeps the binding alive. The inputs' buffers must not live as long, nor outlive
        # the sessions that allocated them.
        binding.clear_binding_inputs()
        return binding.get_outputs()[0]


class OrtGpuRunner(OrtRunner):
    """Two more graphs convert the frames, so that only their samples cross the bus."""

    @property
    def budget(self) -> int:
        """ONNX Runtime cannot report a device's memory size, so torch does for CUDA devices."""
        gpu = f"cuda:{self._device_index}"
        if self._memory_location[0] != "cuda" or gpu not in devices.list_working_gpus():
            return super().budget
        return memory.get_device_budget(
            devices.get_total_memory(gpu), self._model.network, self.conversion_spec, self._target
        )

    def _get_graph_requests(self) -> dict[str, cache.GraphRequest]:
        conversions = cache.get_conversion_requests(self.conversion_spec)
        return super()._get_graph_requests() | conversions

    def read(self, planes: Sequence[NDArray[Any]]) -> Any:
        samples = self._join_planes(planes)
        if samples.dtype == torch.uint16:
            samples = samples.int()
        return self.run("unpack", self.upload(samples))

    def finish(self, *inputs: Any) -> FrameFuture:
        layout = self.conversion_spec.output
        packed = self.download(self.run("pack", self.run("picture", *inputs)))
        # 16-bit samples come in pairs; see `PortablePack`.
        return FrameFuture(layout, packed.view(get_sample_dtype(layout))[: layout.samples])
