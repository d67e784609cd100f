"""Run a network's stages on a device, through torch or ONNX Runtime."""

from vs_vsr.checkpoints import Model
from vs_vsr.clip_tools.layout import ConversionSpec, PlaneLayout, Region

from .choice import select_target
from .memory import is_out_of_memory
from .onnx.buffer_limit import select_tile_size
from .runner import FrameFuture, Runner
from .target import Target
from .tiles import TiledRunner

__all__ = [
    "ConversionSpec",
    "FrameFuture",
    "PlaneLayout",
    "Region",
    "Runner",
    "Target",
    "create_runner",
    "is_out_of_memory",
    "select_target",
]


def create_runner(
    model: Model,
    backward: bool,
    target: Target,
    conversion_spec: ConversionSpec,
    tile: tuple[int, int] | None = None,
    pad: int = 0,
) -> Runner:
    if target.max_tensor_bytes and (
        max_tile := select_tile_size(model.network, conversion_spec, target.max_tensor_bytes, pad)
    ):
        tile = (min(tile[0], max_tile[0]), min(tile[1], max_tile[1])) if tile else max_tile
    runner: Runner
    if target.backend == "ort":
        from .onnx.runner import OrtGpuRunner, OrtRunner

        runner_class = OrtRunner if target.device == "cpu" or tile else OrtGpuRunner
        runner = runner_class(model, backward, target, conversion_spec)
    elif target.device == "cpu":
        from .cpu_runner import CpuRunner

        runner = CpuRunner(model.network, backward, target, conversion_spec)
    else:
        from .gpu import GpuRunner

        runner = GpuRunner(model.network, backward, target, conversion_spec)
    return TiledRunner(runner, tile, pad) if tile else runner
