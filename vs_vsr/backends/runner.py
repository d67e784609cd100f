"""The interface that every back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vs_vsr.clip_tools.layout import ConversionSpec, PlaneLayout

from .conversion import Band, Unpack, create_bands, get_sample_dtype
from .memory import HOST_BUDGET

Value = Any  # a tensor on the back end's device
BAND_ROWS = 128  # The dither's period, at the coarsest subsampling that VapourSynth has.


@dataclass(frozen=True)
class FrameFuture:
    """A finished frame, whose download may be incomplete. Any thread may collect it."""

    layout: PlaneLayout
    samples: Tensor
    wait: Callable[[], object] = lambda: None

    def get_planes(self) -> list[NDArray[Any]]:
        self.wait()
        return self.layout.split(self.samples.numpy())


class Runner(ABC):
    """Takes a clip's frames, runs a network's stages on them, and gives finished frames.

    As written here, `read` and `finish` convert on the host. A GPU's runner does it on the device.
    """

    # Held around all use of the runner and its values, where the device is not thread-safe.
    lock: AbstractContextManager[object] = nullcontext()
    is_gpu = False  # so the host's cores are free for other threads

    def __init__(self, channels: int, conversion_spec: ConversionSpec, dtype: torch.dtype) -> None:
        self.channels, self.conversion_spec, self.dtype = channels, conversion_spec, dtype
        self.size = conversion_spec.source.size

    @property
    def state_bytes(self) -> int:
        """Of one pixel of one state, or of one frame's features."""
        return self.channels * self.dtype.itemsize

    @property
    def budget(self) -> int:
        """The bytes of values that may be kept between stages. Free memory plays no part in it."""
        return HOST_BUDGET

    @abstractmethod
    def upload(self, tensor: Tensor) -> Value: ...

    def upload_controls(self, row: Sequence[float]) -> Value:
        return self.upload(torch.tensor([row], dtype=torch.float32, device="cpu"))

    @abstractmethod
    def download(self, value: Value) -> Tensor: ...

    @abstractmethod
    def run(self, stage: str, *inputs: Value) -> Value: ...

    def create_zero_state(self) -> Value:
        # NumPy's zeros take no memory until they are written.
        zeros = np.zeros((1, self.size[1], self.size[0], self.state_bytes), np.uint8)
        return self.upload(torch.from_numpy(zeros).view(self.dtype).permute(0, 3, 1, 2))

    def _join_planes(self, planes: Sequence[NDArray[Any]], pinned: bool = False) -> Tensor:
        layout = self.conversion_spec.source
        flat = torch.empty(
            layout.samples, dtype=get_sample_dtype(layout), device="cpu", pin_memory=pinned
        )
        for destination, plane in zip(layout.split(flat.numpy()), planes, strict=True):
            np.copyto(destination, plane)
        return flat

    @cached_property
    def _unpack(self) -> Unpack:
        return Unpack(self.conversion_spec.source)

    @cached_property
    def _bands(self) -> list[Band]:
        return create_bands(self.conversion_spec, BAND_ROWS)

    def read(self, planes: Sequence[NDArray[Any]]) -> Value:
        """A source frame as the stages take it. The planes are not used afterwards."""
        return self.upload(self._unpack(self._join_planes(planes)))

    def run_output_stage(self, *inputs: Value) -> Callable[[range], Tensor]:
        """Run the output stage, and return a function that gets its rows on the host."""
        image = self.download(self.run("picture", *inputs))
        return lambda rows: image[:, :, rows.start : rows.stop]

    @torch.inference_mode()
    def finish(self, *inputs: Value) -> FrameFuture:
        """The output frame, from the inputs of the output stage."""
        layout, get_rows = self.conversion_spec.output, self.run_output_stage(*inputs)
        flat = torch.empty(layout.samples, dtype=get_sample_dtype(layout), device="cpu")
        planes = layout.split(flat)
        for band in self._bands:
            for plane, rows, part in zip(
                planes, band.rows, band(get_rows(band.input_range)), strict=False
            ):
                plane[rows.start : rows.stop] = part
        return FrameFuture(layout, flat)
