"""SIMD vectors of floats for Numba, which has none of its own.

These are plain LLVM vectors, so each CPU gets its own instructions. An address is an integer that
counts elements, not bytes. Nothing is checked: callers keep their addresses inside their tensors.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOAT, INT = ir.FloatType(), ir.IntType(32)
ALIGNMENT = INT(2)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"Vector{width}")
        self.width = width


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Vector) -> None:
        super().__init__(manager, value_type, ir.VectorType(FLOAT, value_type.width))


def emit_pointer(builder: Any, address: Any, value_type: Any = FLOAT) -> Any:
    return builder.inttoptr(builder.shl(address, address.type(2)), value_type.as_pointer())


def emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, width)(None), value, INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(INT, width)(None))


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def emit_prefetch(builder: Any, location: Any, locality: int) -> None:
    """Start bringing a cache line into level 1 (a nearness of 3) or 2. Any address is safe."""
    location = builder.bitcast(location, FLOAT.as_pointer())
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), location, INT(0), INT(locality), INT(1))


def _make_lane_mask(builder: Any, count: Any, width: int) -> Any:
    lane_indices = ir.VectorType(INT, width)(list(range(width)))
    return builder.icmp_signed(
        "<", lane_indices, emit_broadcast(builder, builder.trunc(count, INT), width)
    )


def _emit_load(builder: Any, location: Any, value_type: Any, name: str, count: Any) -> Any:
    lanes, result = value_type.count, cgutils.alloca_once(builder, value_type)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes))) as (
        all_lanes,
        some_lanes,
    ):
        with all_lanes:
            builder.store(builder.load(location, align=2), result)
        with some_lanes:
            arguments = (
                location,
                ALIGNMENT,
                _make_lane_mask(builder, count, lanes),
                value_type(None),
            )
            masked = emit_call(
                builder, f"llvm.masked.load.v{lanes}{name}.p0", value_type, *arguments
            )
            builder.store(masked, result)
    return builder.load(result)


@intrinsic(prefer_literal=True)
def load(_: Any, address: Any, width: Any, count: Any) -> Any:
    """`width` lanes, a constant. Those from `count` on are zero, and their memory is not read."""
    value_type = ir.VectorType(FLOAT, width.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_load(
            builder, emit_pointer(builder, values[0], value_type), value_type, "f32", values[2]
        )

    return Vector(value_type.count)(types.intp, width, types.intp), build


@intrinsic
def load_half(_: Any, address: Any, count: Any) -> Any:
    """`load` for 16 finite fp16 numbers. It moves bits, since not every CPU can convert them."""
    shorts, ints, floats = (
        ir.VectorType(value_type, LANES) for value_type in (ir.IntType(16), INT, FLOAT)
    )

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def splat(value: int) -> Any:
            return ints([value] * LANES)

        location = builder.inttoptr(builder.add(values[0], values[0]), shorts.as_pointer())
        bits = builder.sext(_emit_load(builder, location, shorts, "i16", values[1]), ints)
        size = builder.and_(bits, splat(0x7FFF))
        normal = builder.add(builder.shl(size, splat(13)), splat((127 - 15) << 23))
        subnormal = builder.fmul(builder.sitofp(size, floats), floats([2.0**-24] * LANES))
        is_subnormal = builder.icmp_signed("<", size, splat(0x400))
        unsigned = builder.select(is_subnormal, builder.bitcast(subnormal, ints), normal)
        return builder.bitcast(builder.or_(unsigned, builder.and_(bits, splat(-(2**31)))), floats)

    return Vector(LANES)(types.intp, types.intp), build


@intrinsic
def store(_: Any, address: Any, vector: Any, count: Any) -> Any:
    """Write at most the first `count` lanes."""
    lanes = vector.width

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, value, count = values
        location = emit_pointer(builder, address, value.type)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes))) as (
            all_lanes,
            some_lanes,
        ):
            with all_lanes:
                builder.store(value, location, align=4)
            with some_lanes:
                arguments = value, location, ALIGNMENT, _make_lane_mask(builder, count, lanes)
                emit_call(builder, f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), *arguments)

    return types.void(types.intp, vector, types.intp), build


@intrinsic
def read(_: Any, address: Any) -> Any:
    """One float."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_pointer(builder, values[0]))

    return types.float32(types.intp), build


@intrinsic
def write(_: Any, address: Any, value: Any) -> Any:
    """One float."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], emit_pointer(builder, values[0]))

    return types.void(types.intp, types.float32), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, emit_pointer(builder, values[0]), 2)

    return types.void(types.intp), build


def _make_lanewise(emit: Any) -> Any:
    """An operation on two vectors, or on a vector and a number."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        value_type = a if isinstance(a, Vector) else b

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = [
                v
                if isinstance(v.type, ir.VectorType)
                else emit_broadcast(builder, v, value_type.width)
                for v in values
            ]
            return emit(builder, *vectors)

        return value_type(*(x if x == value_type else types.float32 for x in (a, b))), build

    return operation


def _overload_operator(symbol: Any, instruction: str) -> None:
    operation = _make_lanewise(
        lambda builder, a, b: getattr(builder, instruction)(a, b, "", ["contract"])
    )

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: operation(a, b)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
maximum = _make_lanewise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
minimum = _make_lanewise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
