"""Tensors as kernels see them, and the reuse of their memory."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FLOAT, HALF = torch.float32, torch.float16
MAX_OVERSIZE_RATIO = 1.4  # of a reused buffer to the requested size


def get_address(tensor: Tensor) -> int:
    """An address counts elements, not bytes."""
    return tensor.data_ptr() // tensor.element_size()


class Image(NamedTuple):
    """Pixels in rows, `pitch` elements apart. It does not keep its tensor alive."""

    address: int
    height: int
    width: int
    channels: int
    pitch: int
    half: int  # A state in fp16, which only `load_channels` can read.

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "Image":
        if not (pitch := _get_pitch(tensor)):
            raise ValueError(f"expected one channels-last image, got shape {tensor.shape}")
        _, channels, height, width = tensor.shape
        return cls(get_address(tensor), height, width, channels, pitch, int(tensor.dtype is HALF))


NULL_IMAGE = Image(0, 0, 0, 0, 0, 0)


def make_image_table(tensors: list[Tensor]) -> Tensor:
    """Several images as one argument, for `get_table_image`."""
    table = np.array([Image.from_tensor(tensor) for tensor in tensors], np.int64)
    return torch.from_numpy(table.view(np.float32))  # Its address counts floats too.


def _get_pitch(tensor: Tensor) -> int | None:
    """From one pixel to the next, if `Image` can describe the tensor."""
    (batch, channels, height, width), (_, channel_stride, row_stride, column_stride) = (
        tensor.shape,
        tensor.stride(),
    )
    pitch = column_stride if width > 1 else row_stride
    is_regular = (channels == 1 or channel_stride == 1) and (
        height == 1 or row_stride == width * pitch
    )
    return pitch if is_regular and batch == 1 and tensor.dtype in (FLOAT, HALF) else None


class Pool:
    """Tensors whose memory is reused once they are freed.

    The system must map and zero fresh memory, which takes about as long as a convolution.
    """

    def __init__(self) -> None:
        self._free: defaultdict[int, list[NDArray[np.float32]]] = defaultdict(list)

    def _allocate(self, shape: tuple[int, ...], axes: Sequence[int]) -> Tensor:
        count = prod(shape)
        free_sizes = [size for size, free in self._free.items() if free and size >= count]
        size = min(free_sizes, default=count)
        free = self._free[size if size <= MAX_OVERSIZE_RATIO * count else count]
        # torch aligns its memory to cache lines, and asks for huge pages.
        memory = free.pop() if free else torch.empty(count, dtype=FLOAT, device="cpu").numpy()
        # The tensor and all its views keep this array alive.
        array_view = memory[:count].reshape(shape).transpose(axes)
        weakref.finalize(array_view, free.append, memory)
        return torch.from_numpy(array_view)

    def allocate_tensor(self, *shape: int) -> Tensor:
        return self._allocate(shape, range(len(shape)))

    def allocate_image(self, channels: int, height: int, width: int, batch: int = 1) -> Tensor:
        return self._allocate((batch, height, width, channels), (0, 3, 1, 2))

    def to_half(self, tensor: Tensor) -> Tensor:
        _, channels, height, width = tensor.shape
        flat = self.allocate_tensor((tensor.numel() + 1) // 2).view(HALF)[: tensor.numel()]
        return flat.view(1, height, width, channels).permute(0, 3, 1, 2).copy_(tensor)

    def to_channels_last(
        self, tensor: Tensor, like: Tensor | None = None, *, half: bool = False
    ) -> Tensor:
        """`tensor` or a copy for `Image.from_tensor`: in fp32, unless `half` allows fp16 too."""
        if like is not None and like.shape[2:] != tensor.shape[2:]:
            raise ValueError(f"the sizes differ: {tensor.shape} and {like.shape}")
        if _get_pitch(tensor) and (half or tensor.dtype is FLOAT):
            return tensor
        return self.allocate_image(*tensor.shape[1:]).copy_(tensor)
