"""The small matrix product at the heart of each convolution. Its sums stay in registers."""

from typing import Any

import torch.nn.functional as F
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from torch import Tensor

from .jit import kernel_function
from .lanes import (
    FLOAT,
    INT,
    LANES,
    emit_broadcast,
    emit_pointer,
    emit_prefetch,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
)
from .memory import Image

ROWS = 6
# Six rows of one panel fill the registers of AVX2 or NEON. AVX-512 has room for four.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
MAX_PANELS = 4 if "+avx512f" in _FEATURES else 1


def pack_panels(matrix: Tensor) -> Tensor:
    """Turn ... × depth × columns into panels: ... × panels × depth × LANES."""
    padded = F.pad(matrix.float(), (0, -matrix.shape[-1] % LANES))
    return padded.unflatten(-1, (-1, LANES)).transpose(-2, -3).contiguous()


@intrinsic(prefer_literal=True)
def _multiply_block(_: Any, panels: Any, arguments: Any) -> Any:
    """`ROWS` rows by a constant number of panels. It prefetches the next weights meanwhile."""
    vector = ir.VectorType(FLOAT, LANES)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        left, pitch, right, depth, out, out_pitch, prefetch_address = cgutils.unpack_tuple(
            builder, values[1]
        )

        def get_pointer(start: Any, step: Any, times: int, value_type: Any) -> Any:
            floats = builder.gep(
                emit_pointer(builder, start), [builder.mul(step, step.type(times))]
            )
            return builder.bitcast(floats, value_type.as_pointer())

        cells = [(r, p) for r in range(ROWS) for p in range(panels.literal_value)]
        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
        panel = builder.mul(depth, depth.type(LANES))
        with cgutils.for_range(builder, depth) as loop:
            emit_prefetch(
                builder,
                builder.gep(get_pointer(prefetch_address, depth, 0, vector), [loop.index]),
                3,
            )
            for r, p in cells:
                a = builder.load(builder.gep(get_pointer(left, pitch, r, FLOAT), [loop.index]))
                b = builder.load(
                    builder.gep(get_pointer(right, panel, p, vector), [loop.index]), align=4
                )
                total = multiply_add(
                    builder, emit_broadcast(builder, a, LANES), b, builder.load(sums[r, p])
                )
                builder.store(total, sums[r, p])
        for r, p in cells:
            destination = builder.gep(get_pointer(out, out_pitch, r, vector), [INT(p)])
            builder.store(builder.load(sums[r, p]), destination, align=4)

    return types.void(panels, types.UniTuple(types.intp, 7)), build


@kernel_function
def multiply_panels(
    left: int, rows: int, pitch: int, right: int, depth: int, panels: int, out: int
) -> None:
    """out = left @ right, where `right` is packed. It rounds `rows` up to a multiple of `ROWS`."""
    panel, out_pitch = 0, panels * LANES
    while panel < panels:
        count = min(panels - panel, MAX_PANELS)
        weights = right + panel * depth * LANES
        for row in range(0, rows, ROWS):
            prefetch_address = weights + (count + min(row // ROWS, count - 1)) * depth * LANES
            destination = out + row * out_pitch + panel * LANES
            arguments = (
                left + row * pitch,
                pitch,
                weights,
                depth,
                destination,
                out_pitch,
                prefetch_address,
            )
            if count == 4:
                _multiply_block(4, arguments)
            elif count == 3:
                _multiply_block(3, arguments)
            elif count == 2:
                _multiply_block(2, arguments)
            else:
                _multiply_block(1, arguments)
        panel += count


@kernel_function
def store_output(
    sums: Any, bias: Any, slopes: Any, skip: Image, out: Image, pixel: int, channel: int
) -> None:
    """Write 16 channels of a convolution. `slopes` apply below 0, so 1 is no activation."""
    count, value = out.channels - channel, sums + bias
    value = maximum(0, value) + minimum(value, 0) * slopes
    if skip.address:
        value = value + load(skip.address + pixel * skip.pitch + channel, LANES, count)
    store(out.address + pixel * out.pitch + channel, value, count)
