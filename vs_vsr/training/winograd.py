"""3×3 convolutions with gradients on a CPU, by the Winograd method of `backends.cpu.winograd`.

Between two small transforms, the convolution and both of its gradients are matrix products with a
quarter of the usual multiplications. That about doubles the speed of training.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from vs_vsr.architectures.layers import Conv
from vs_vsr.backends.cpu.jit import Kernel, kernel_function
from vs_vsr.backends.cpu.lanes import LANES, load, read, store
from vs_vsr.backends.cpu.memory import Image, Pool, get_address
from vs_vsr.backends.cpu.winograd import A, B

_POINTS = (0, A, -A, B, -B)
# Each takes 3, 6 or 4 pixels along one axis to the 6 terms of the products.
_WEIGHTS = torch.tensor(
    [[p**k / prod(p - q for q in _POINTS if q != p) for k in range(3)] for p in _POINTS]
    + [[0, 0, 1]]
)
_INPUTS = torch.tensor(
    [[1, 0, -2.5, 0, 1, 0]]
    + [[0, -1 / p, -1 / p**2, p, 1, 0] for p in _POINTS[1:]]
    + [[0, 1, 0, -2.5, 0, 1]]
)
_OUTPUTS = torch.tensor([[p**k for k in range(4)] + [0, 0] for p in _POINTS] + [[0, 0, 0, 1, 0, 0]])


@kernel_function
def _apply_transform(tile: int, temporary: int, matrix: int, rows: int, columns: int) -> None:
    """tile = M @ tile @ M.T, for 6×6 vectors. `rows` and `columns` are M's strides."""
    for source, target in ((tile, temporary), (temporary, tile)):
        for y in range(6):
            address = source + 6 * y * LANES
            for i in range(6):
                total = load(address, LANES, LANES) * read(matrix + i * rows)
                for x in range(1, 6):
                    coefficient = read(matrix + i * rows + x * columns)
                    total = total + load(address + x * LANES, LANES, LANES) * coefficient
                store(target + (6 * i + y) * LANES, total, LANES)


@Kernel
def _transform_tiles(
    index: int, scratch: int, images: Image, terms: Image, matrix: int, margin: int, is_inverse: int
) -> None:
    """Pixels to terms, or with `is_inverse` add the terms to the pixels. A task is one image."""
    rows, columns, size = (images.height + 3) // 4, (images.width + 3) // 4, 4 + 2 * margin
    channels, temporary = images.channels, scratch + 36 * LANES
    for tile in range(rows * columns):
        top, left = 4 * (tile // columns) - margin, 4 * (tile % columns) - margin
        for channel in range(0, channels, LANES):
            count = channels - channel
            term = terms.address + (index * rows * columns + tile) * channels + channel
            corner = (index * images.height + top) * images.width + left
            if is_inverse:
                for i in range(36):
                    value = load(term + i * terms.width * channels, LANES, count)
                    store(scratch + i * LANES, value, LANES)
                _apply_transform(scratch, temporary, matrix, 1, 6)
            for y in range(6):
                is_row_valid = y < size and 0 <= top + y < images.height
                for x in range(6):
                    valid_count = (
                        count if is_row_valid and x < size and 0 <= left + x < images.width else 0
                    )
                    address = images.address + (corner + y * images.width + x) * channels + channel
                    slot = scratch + (6 * y + x) * LANES
                    if not is_inverse:
                        store(slot, load(address, LANES, valid_count), LANES)
                    elif valid_count:
                        store(
                            address,
                            load(address, LANES, valid_count) + load(slot, LANES, LANES),
                            valid_count,
                        )
            if not is_inverse:
                _apply_transform(scratch, temporary, matrix, 6, 1)
                for i in range(36):
                    value = load(scratch + i * LANES, LANES, LANES)
                    store(term + i * terms.width * channels, value, count)


def _run_transform(images: Tensor, terms: Tensor, matrix: Tensor, is_inverse: bool) -> None:
    views = Image.from_tensor(images[:1]), Image.from_tensor(terms[None].permute(0, 3, 1, 2))
    _transform_tiles(
        len(images), *views, get_address(matrix), int(matrix is _INPUTS), int(is_inverse)
    )


def _transform_to_terms(pool: Pool, images: Tensor, matrix: Tensor) -> Tensor:
    batch, channels, height, width = images.shape
    terms = pool.allocate_tensor(36, batch * -(-height // 4) * -(-width // 4), channels)
    _run_transform(
        images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), terms, matrix, False
    )
    return terms


def _multiply_to_images(
    pool: Pool, left: Tensor, right: Tensor, matrix: Tensor, template: Tensor
) -> Tensor:
    terms = torch.bmm(left, right, out=pool.allocate_tensor(36, left.shape[1], right.shape[2]))
    images = pool.allocate_image(
        right.shape[2], template.shape[2], template.shape[3], len(template)
    ).zero_()
    _run_transform(images, terms, matrix, True)
    return images


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, pool: Pool) -> Tensor:
        terms, ctx.pool = _transform_to_terms(pool, x, _INPUTS), pool
        ctx.save_for_backward(terms, weights)
        return _multiply_to_images(pool, terms, weights, _OUTPUTS, x)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (terms, weights), gradient_terms = (
            ctx.saved_tensors,
            _transform_to_terms(ctx.pool, gradient, _OUTPUTS),
        )
        input_gradient = None
        if ctx.needs_input_grad[0]:
            input_gradient = _multiply_to_images(
                ctx.pool, gradient_terms, weights.mT, _INPUTS, gradient
            )
        return input_gradient, terms.mT @ gradient_terms, None


def _convolve_linear(weights: Tensor, pool: Pool, x: Tensor, bias: Tensor | None) -> Tensor:
    result = _Convolution.apply(x, weights, pool)
    return result if bias is None else result + bias[..., None, None]


@contextmanager
def use_winograd_convolutions(network: nn.Module, pool: Pool) -> Iterator[None]:
    """Within this, the network's fp32 3×3 layers on a CPU use Winograd. Weights are fixed."""
    layers = [
        layer
        for layer in network.modules()
        if isinstance(layer, Conv)
        and layer.kernel_size == (3, 3)
        and layer.weight.is_cpu
        and layer.weight.dtype == torch.float32
    ]
    weight_transform = torch.kron(_WEIGHTS, _WEIGHTS)
    for layer in layers:
        weights = weight_transform @ layer.weight.permute(2, 3, 1, 0).reshape(9, -1)
        vars(layer)["apply_linear"] = partial(
            _convolve_linear, weights.view(36, layer.in_channels, -1), pool
        )
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["apply_linear"]
