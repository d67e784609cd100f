"""Stages through `torch.compile`, which fuses the operators between the convolutions."""

from importlib import util

import torch
from torch import Tensor

from vs_vsr.backends.memory import is_out_of_memory
from vs_vsr.backends.torch_runner import StageFunction
from vs_vsr.utils.errors import VsrError, summarize_error

OPTIONS: dict[str, str | int | bool] = {
    "deterministic": True,  # Sums are not tuned by timing, which would change bits from run to run.
    "layout_optimization": False,  # The stages choose their layouts themselves.
    "unroll_reductions_threshold": 33,  # so that a resize's taps fuse with their neighbours
}


def has_compiler(device: torch.device) -> bool:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (7, 0):
        return False
    return device.type == "cpu" or (device.type != "mps" and bool(util.find_spec("triton")))


def compile_stage(function: StageFunction) -> StageFunction:
    def stage(*inputs: Tensor) -> Tensor:
        return function(*inputs)

    # torch compiles one code object at most eight times, and a batch of clips would need more.
    stage.__code__ = stage.__code__.replace()
    compiled = torch.compile(stage, fullgraph=True, dynamic=False, options={**OPTIONS})

    def run_compiled(*inputs: Tensor) -> Tensor:
        try:
            return compiled(*inputs)
        except torch._dynamo.exc.TorchDynamoException as error:
            if is_out_of_memory(error):
                raise
            raise VsrError(
                f"torch.compile failed ({summarize_error(error)}); it needs Triton and a C "
                "compiler, so install those or leave compile out"
            ) from error

    return run_compiled
