"""CUDA graph capture, for inference and for training."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# A process can run only one capture at a time.
_CAPTURE_LOCK = threading.Lock()


class CudaGraph[Output]:
    """`function`, captured on `static_inputs`. Each replay overwrites the last one's output.

    The function must have run eagerly first: cuDNN cannot build its plans during a capture.
    """

    def __init__(
        self,
        function: Callable[..., Output],
        static_inputs: Sequence[Tensor],
        stream: torch.cuda.Stream,
        memory_pool: Any = None,
    ) -> None:
        self._graph, self._static_inputs = torch.cuda.CUDAGraph(), static_inputs
        # "thread_local" lets other threads copy to and from the device during the capture.
        with _CAPTURE_LOCK, torch.cuda.graph(self._graph, memory_pool, stream, "thread_local"):
            self._output = function(*static_inputs)

    def replay(self, *inputs: Tensor) -> Output:
        for static_input, value in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(value)
        self._graph.replay()
        return self._output
