"""The runner for a single-image model, or for a clip that is already upscaled.

It has TDAN's stages: `features` is one frame's upscaled image, and `picture` stabilizes a window.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vs_vsr.architectures.layers import Conv
from vs_vsr.architectures.optical_flow import get_pyramid_level_count
from vs_vsr.architectures.sampling import make_pixel_grid
from vs_vsr.architectures.stabilizer import Stabilizer
from vs_vsr.architectures.tdan import CENTRE_INDEX, WINDOW_SIZE
from vs_vsr.checkpoints.image_model import ONNX_DTYPES, ImageModel
from vs_vsr.clip_tools.layout import ConversionSpec
from vs_vsr.utils.errors import VsrError

from . import devices
from .conversion import Pack, Unpack
from .onnx import providers
from .runner import FrameFuture, Runner
from .target import Target
from .tiles import compute_tile_extents

type Upscaler = Callable[[Tensor], Tensor]

# spandrel's IDs of the architectures that only call their convolutions. Others read the weights.
KERNEL_ARCHITECTURES = ("Compact", "RealESRGANCompact", "ESRGAN")


class ImageOptions(NamedTuple):
    stabilize: float
    correct_colour: bool
    tile: tuple[int, int] | None
    tile_pad: int


class ImageInput(NamedTuple):
    frame: Tensor
    upscaled_samples: Tensor | None  # in the output's layout, if there is no model


def _use_cpu_kernels(network: nn.Module) -> None:
    """Replace the plain 3×3 convolutions of `network`."""
    from .cpu import Pool
    from .cpu.layers import FastConv

    pool = Pool()
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is not nn.Conv2d:
                continue
            geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros":
                with torch.device("meta"):
                    conv = Conv(layer.in_channels, layer.out_channels)
                conv.weight, conv.bias = layer.weight, layer.bias
                setattr(parent, name, FastConv(conv, pool))
    layers = getattr(network, "body", ())  # Compact runs these in order.
    for index, (layer, activation) in enumerate(pairwise(layers)):
        if isinstance(layer, FastConv) and isinstance(activation, nn.PReLU):
            layer.fuse_activation(activation)
            network.body[index + 1] = nn.Identity()  # type: ignore[operator, assignment]


def _create_torch_upscaler(model: ImageModel, target: Target, device: torch.device) -> Upscaler:
    descriptor = copy.deepcopy(model.descriptor)  # Other filters share the original.
    descriptor.model.to(device, target.dtype)
    if target.device == "cpu" and descriptor.architecture.id in KERNEL_ARCHITECTURES:
        _use_cpu_kernels(descriptor.model)
        return lambda frame: descriptor(frame)
    return lambda frame: descriptor(frame.to(target.dtype).contiguous()).float()


def _create_onnx_upscaler(graph: bytes, target: Target) -> Upscaler:
    @cache
    def get_session(shape: tuple[int, ...]) -> Any:
        return providers.create_session(graph, target.device, shape, torch.get_num_threads())

    def upscale(frame: Tensor) -> Tensor:
        session = get_session(tuple(frame.shape))
        [parameter] = session.get_inputs()
        array = np.ascontiguousarray(frame.numpy(), ONNX_DTYPES[parameter.type])
        return torch.from_numpy(session.run(None, {parameter.name: array})[0]).float().clamp(0, 1)

    return upscale


class ImageRunner(Runner):
    """With no `model`, `read` takes the upscaled frame's planes after the source's."""

    def __init__(
        self,
        model: ImageModel | None,
        options: ImageOptions,
        target: Target,
        conversion_spec: ConversionSpec,
    ) -> None:
        (width, height), image_size = conversion_spec.source.size, conversion_spec.get_image_size()
        channels = -(-3 * image_size[0] * image_size[1] // (width * height))
        super().__init__(channels, conversion_spec, torch.float32)
        self._model, self._options, self._target = model, options, target
        # ONNX Runtime returns its output to the host, so the stabilizer then runs there.
        device = target.device if target.backend == "torch" else "cpu"
        self._device, self.is_gpu = devices.get_tensor_device(device), device != "cpu"
        self.lock = devices.MPS_LOCK if self._device.type == "mps" else self.lock

    @cached_property
    def _stabilizer(self) -> Stabilizer:
        stabilizer = Stabilizer(self._options.stabilize).to(self._device)
        for module in (stabilizer, stabilizer.guide, stabilizer.warped_mean):
            module.make_pixel_grid = cache(make_pixel_grid)
        if not self.is_gpu:
            from .cpu import Pool, accelerate

            accelerate(stabilizer, Pool())
        return stabilizer

    @cached_property
    def _upscaler(self) -> Upscaler:
        assert self._model
        if self._model.onnx_graph:
            return _create_onnx_upscaler(self._model.onnx_graph, self._target)
        with torch.inference_mode(False):
            return _create_torch_upscaler(self._model, self._target, self._device)

    @cached_property
    def _unpack(self) -> Unpack:
        return Unpack(self.conversion_spec.source).to(self._device)

    @cached_property
    def _unpack_upscaled(self) -> Unpack:
        return Unpack(self.conversion_spec.output).to(self._device)

    @cached_property
    def _pack(self) -> Pack:
        return Pack(self.conversion_spec).to(self._device)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device)

    def download(self, value: Tensor) -> Tensor:
        return value.cpu()

    def read(self, planes: Sequence[NDArray[Any]]) -> ImageInput:
        count = len(self.conversion_spec.source.shapes)
        frame = self._unpack(self.upload(self._join_planes(planes[:count])))
        if self._model:
            return ImageInput(frame, None)
        return ImageInput(frame, torch.from_numpy(np.concatenate(planes[count:], None)))

    @torch.inference_mode()
    def run(self, stage: str, *inputs: Any) -> Tensor:
        if stage == "features":
            return self._compute_image(inputs[0])
        frames = [value.frame for value in inputs[:WINDOW_SIZE]]
        if stage == "motion":
            return self._stabilizer.guide(*frames, get_pyramid_level_count(min(self.size)))
        images, flows = inputs[WINDOW_SIZE : 2 * WINDOW_SIZE], inputs[2 * WINDOW_SIZE :]
        return self._stabilizer(frames, images, flows) if flows else images[CENTRE_INDEX]

    def _compute_image(self, value: ImageInput) -> Tensor:
        if value.upscaled_samples is None:
            image = self._upscale_tiles(value.frame)
        else:
            image = self._unpack_upscaled(self.upload(value.upscaled_samples))
        if self._options.correct_colour:
            image = self._stabilizer.correct_colour(value.frame, image)
        return image.contiguous()

    def _upscale_tiles(self, frame: Tensor) -> Tensor:
        assert self._model
        scale, (width, height) = self._model.scale, self.size
        columns, rows = (
            compute_tile_extents(size, tile, self._options.tile_pad)
            for size, tile in zip(self.size, self._options.tile or self.size, strict=True)
        )
        image = frame.new_empty(1, 3, scale * height, scale * width)
        for row, column in product(rows, columns):
            tile = frame[..., row.read, column.read]
            output = self._upscaler(tile)
            if output.shape[2:] != (scale * tile.shape[2], scale * tile.shape[3]):
                raise VsrError(
                    f"the model turned {tile.shape[3]}×{tile.shape[2]} into {output.shape[3]}×"
                    f"{output.shape[2]}, which is not {scale}×; crop the clip to a size it supports"
                )
            kept = output[..., row.get_tile_slice(scale), column.get_tile_slice(scale)]
            image[..., row.get_frame_slice(scale), column.get_frame_slice(scale)] = kept
        return image

    def finish(self, *inputs: Any) -> FrameFuture:
        if not self.is_gpu:
            return super().finish(*inputs)
        samples = self._pack(self.run("picture", *inputs))
        return FrameFuture(self.conversion_spec.output, self.download(samples))
