"""Runs each stage as a CUDA graph, once a replay has given the eager result to the bit."""

import logging
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from vs_vsr.backends.memory import is_out_of_memory
from vs_vsr.backends.torch_runner import StageFunction
from vs_vsr.utils.errors import summarize_error

from .cuda_graph import CudaGraph

_logger = logging.getLogger(__name__)


def supports_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def have_equal_bits(first: Tensor, second: Tensor) -> bool:
    """Unlike `torch.equal`, a NaN equals itself."""
    return torch.equal(*(x.contiguous().flatten().view(torch.uint8) for x in (first, second)))


class StageGraphs:
    """One runner's graphs. They never overlap, so they share their static inputs and memory."""

    def __init__(self, stages: dict[str, StageFunction], device: torch.device) -> None:
        self._stages = stages
        self._graphs: dict[str, CudaGraph[Tensor]] = {}
        self._static_inputs: dict[object, Tensor] = {}
        self._memory_pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self._is_enabled = True

    def run(self, stage: str, *inputs: Tensor) -> Tensor:
        """The inputs of `stage` must have the same shapes in every call."""
        if graph := self._graphs.get(stage):
            return graph.replay(*inputs).clone()  # The next replay of any stage overwrites it.
        output = self._stages[stage](*inputs)
        if self._is_enabled and (failure := self._capture(stage, inputs, output)):
            _logger.warning(
                "vsr: running without CUDA graphs, which is slower, because the graph of stage "
                "%r %s; updating torch or the driver may help",
                stage,
                failure,
            )
            self._is_enabled, self._graphs, self._static_inputs = False, {}, {}
        return output

    def _capture(self, stage: str, inputs: Sequence[Tensor], expected: Tensor) -> str | None:
        """Keep the graph of `stage`, or return what is wrong with it."""
        static_inputs = self._get_static_inputs(inputs)
        try:
            graph = CudaGraph(self._stages[stage], static_inputs, self._stream, self._memory_pool)
            if not have_equal_bits(graph.replay(*inputs), expected):
                return "differs from the eager result"
        except RuntimeError as error:
            if is_out_of_memory(error):
                return "does not fit in the device's memory"
            return f"could not be captured ({summarize_error(error)})"
        self._graphs[stage] = graph
        return None

    def _get_static_inputs(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        static_inputs, counts = [], Counter[object]()
        for value in inputs:
            signature = value.shape, value.stride(), value.dtype
            counts[signature] += 1
            key = signature, counts[signature]
            if key not in self._static_inputs:
                self._static_inputs[key] = torch.zeros_like(value)
            static_inputs.append(self._static_inputs[key])
        return static_inputs
