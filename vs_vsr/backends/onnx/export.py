"""Export a network's stages and the frame conversions as ONNX graphs.

This uses torch's tracing exporter, which takes about a second for a stage where the one built on
`torch.export` takes up to a minute. Under the tracer, a height or width that passes through `int`,
`min` or `if` is frozen at the example's value, so the tests run every stage at other sizes.

The exporter sets process-wide flags, which would affect a filter running on another thread. So the
back end runs this module as a subprocess.
"""

import copy
import io
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from vs_vsr.architectures import SCALE, Network, set_precision
from vs_vsr.architectures.deform import TAPS, DeformConv
from vs_vsr.architectures.folding import REACH, fold_upsampler
from vs_vsr.architectures.layers import CONTROLS
from vs_vsr.architectures.optical_flow import get_pyramid_level_count
from vs_vsr.architectures.stages import get_network_stages, get_state_channel_count
from vs_vsr.backends.conversion import Pack, Unpack, get_sample_dtype
from vs_vsr.backends.resize import make_traceable
from vs_vsr.clip_tools.layout import ConversionSpec, PlaneLayout
from vs_vsr.utils.files import atomic_write

OPSET = 19  # The first with DeformConv, and the last for which DirectML has GridSample.
ONNX_FLOAT = 1  # `TensorProto.FLOAT`
DYNAMIC_AXES = {2: "height", 3: "width"}


class _DeformConvOperator(torch.autograd.Function):
    """ONNX's DeformConv. The tracer takes only the output's shape from `forward`."""

    @staticmethod
    def forward(context: Any, values: Tensor, *_: Any) -> Tensor:
        return torch.zeros_like(values)

    @staticmethod
    def symbolic(
        graph: Any, values: Any, weight: Any, offsets: Any, groups: int, *bias_and_mask: Any
    ) -> Any:
        inputs = values, weight, offsets, *bias_and_mask
        output = graph.op("DeformConv", *inputs, offset_group_i=groups, pads_i=[1, 1, 1, 1])
        return output.setType(values.type())


def _translate_nan_to_num(graph: Any, x: Any, nan: Any, positive: Any, negative: Any) -> Any:
    """The exporter's own translation casts to float64, which WebGPU leaves to the host."""
    for is_special, replacement in (
        (graph.op("IsNaN", x), nan),
        (graph.op("IsInf", x, detect_negative_i=0), positive),
        (graph.op("IsInf", x, detect_positive_i=0), negative),
    ):
        x = graph.op("Where", is_special, graph.op("Cast", replacement, to_i=ONNX_FLOAT), x)
    return x


class NativeDeformConv(nn.Module):
    """`layer` as ONNX's operator. That fades at the border, so "cut" clamps and masks first."""

    def __init__(self, layer: DeformConv) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, values: Tensor, guide: Tensor) -> Tensor:
        groups, weight = self.layer.groups, self.layer.weight.float()
        offsets, bias_and_mask = self.layer.offsets(guide).float(), []
        if self.layer.border == "cut":
            _, _, height, width = values.shape
            taps = torch.tensor(TAPS * groups, dtype=torch.float32)[None, :, :, None, None]
            rows = torch.arange(height, dtype=torch.float32)[:, None] + taps[:, :, 0]
            columns = torch.arange(width, dtype=torch.float32) + taps[:, :, 1]
            y, x = offsets[:, 0::2] + rows, offsets[:, 1::2] + columns
            mask = ((x >= 0) & (x < width) & (y >= 0) & (y < height)).float()
            clamped = [y.clamp(max=height - 1) - rows, x.clamp(max=width - 1) - columns]
            offsets = torch.stack(clamped, 2).flatten(1, 2)
            bias_and_mask = [torch.zeros(self.layer.weight.shape[0]), mask]
        output = _DeformConvOperator.apply(values.float(), weight, offsets, groups, *bias_and_mask)
        return output.to(values.dtype)


class PortablePack(Pack):
    """WebGPU cannot concatenate uint8 tensors, and neither it nor the exporter has uint16.

    So the cast follows the concatenation, and 16-bit samples are paired in int32 words.
    """

    def __init__(self, conversion_spec: ConversionSpec) -> None:
        super().__init__(conversion_spec)
        self.sample_dtype, self.dtype = self.dtype, torch.float32
        self.padding = conversion_spec.output.samples % 2

    def forward(self, image: Tensor) -> Tensor:
        samples = super().forward(image)
        if self.sample_dtype != torch.uint16:
            return samples.to(self.sample_dtype)
        pairs = F.pad(samples, (0, self.padding)).reshape(-1, 2).int()
        return pairs[:, 0] + pairs[:, 1] * 2**16


class _Stage(nn.Module):
    def __init__(self, network: nn.Module, run: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self._run = network, run

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._run(*inputs)


def _trace_module(module: nn.Module, examples: dict[str, Tensor], is_dynamic: bool) -> bytes:
    axes = {name: DYNAMIC_AXES for name, x in examples.items() if is_dynamic and x.dim() == 4}
    graph: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.register_custom_op_symbolic(  # type: ignore[attr-defined]
            "aten::nan_to_num", _translate_nan_to_num, OPSET
        )
        torch.onnx.export(
            module.eval(),
            (*examples.values(),),
            graph,
            input_names=[*examples],
            output_names=["output"],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return graph.getvalue()


def make_example(network: Network, name: str, fp16: bool, height: int, width: int) -> Tensor:
    """Zeros for the stage input `name`."""
    if name == "controls":
        return torch.zeros(1, len(CONTROLS))
    if channels := {"frame": 3, "flow": 4}.get(name.split("_")[0]):
        return torch.zeros(1, channels, height, width)
    state = torch.zeros(1, get_state_channel_count(network), height, width)
    return state.half() if fp16 else state


def export_stage(
    network: Network, name: str, backward: bool, shorter_side: int, fp16: bool, native_deform: bool
) -> bytes:
    """The graph of stage `name`, for any size. `shorter_side` sets the flow's pyramid depth."""
    network = copy.deepcopy(network)  # Filters may share the original.
    fold_upsampler(network, shorter_side)
    set_precision(network, torch.float16 if fp16 else torch.float32)
    layers = getattr(network, "deformable", []) if native_deform else []
    for index, layer in enumerate(layers):
        layers[index] = NativeDeformConv(layer)
    stage = get_network_stages(network, backward, shorter_side)[name]
    side = 2 ** get_pyramid_level_count(shorter_side) if name == "motion" else REACH
    examples = {
        input_name: make_example(network, input_name, fp16, 2 * side + 1, 3 * side + 1)
        for input_name in stage.inputs
    }
    return _trace_module(_Stage(network, stage.run), examples, is_dynamic=True)


def export_stages(
    network: Network,
    backward: bool,
    shorter_side: int,
    files: dict[str, Path],
    fp16: bool,
    native_deform: bool,
) -> None:
    """Write the graph of each stage named in `files`. It declares the inputs it ignores, too."""
    import onnx

    for name, path in files.items():
        graph = export_stage(network, name, backward, shorter_side, fp16, native_deform)
        model = onnx.load_from_string(graph)
        del model.graph.input[:]
        for input_name in get_network_stages(network, backward, shorter_side)[name].inputs:
            example = make_example(network, input_name, fp16, 1, 1).numpy()
            shape = [DYNAMIC_AXES.get(axis, size) for axis, size in enumerate(example.shape)]
            element_type = onnx.helper.np_dtype_to_tensor_dtype(example.dtype)
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(input_name, element_type, shape)
            )
        with atomic_write(path) as partial_path:
            partial_path.write_bytes(model.SerializeToString())


def _export_conversion(module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> bytes:
    make_traceable(module)
    with FakeTensorMode(allow_non_fake_inputs=True):  # A real example can take gigabytes.
        example = torch.empty(shape, dtype=dtype)
    return _trace_module(module, {"input": example}, is_dynamic=False)


def export_unpack(layout: PlaneLayout) -> bytes:
    """The graph takes 16-bit integer samples as int32; see `PortablePack`."""
    dtype = get_sample_dtype(layout)
    dtype = torch.int32 if dtype == torch.uint16 else dtype
    return _export_conversion(Unpack(layout), (layout.samples,), dtype)


def export_pack(conversion_spec: ConversionSpec) -> bytes:
    width, height = conversion_spec.source.size
    module = PortablePack(conversion_spec)
    return _export_conversion(module, (1, 3, SCALE * height, SCALE * width), torch.float32)


if __name__ == "__main__":
    exports = pickle.load(sys.stdin.buffer)
    Path(sys.argv[1]).write_bytes(pickle.dumps([export() for export in exports]))
