"""Vectors of float32 for Numba, which cannot keep a row in registers by itself.

They are LLVM's portable vector types: it splits them over whatever registers the processor has.
Offsets count elements of a C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16  # Of the passes that go along a row.
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def splat(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.VectorType(value.type, lanes)(None)
    first = builder.insert_element(blank, value, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, lanes)(None))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _INT64)


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(lanes.literal_value)(lanes), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """The first `count` lanes come from the array, and any others are zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        source = _address(context, builder, signature, arguments, vector)
        result, padded = cgutils.alloca_once(builder, vector), cgutils.alloca_once(builder, vector)
        is_whole = builder.icmp_signed(">=", arguments[2], _INT64(vector.count))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(source, align=4), result)
            with partial:
                builder.store(vector(None), padded)
                cgutils.raw_memcpy(builder, padded, source, arguments[2], 4)
                builder.store(builder.load(padded), result)
        return builder.load(result)

    return Vector(lanes.literal_value)(array, types.int64, types.int64, lanes), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Write no more than the first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, value = arguments[2:]
        target = _address(context, builder, signature, arguments, value.type)
        padded = cgutils.alloca_once(builder, value.type)
        is_whole = builder.icmp_signed(">=", count, _INT64(value.type.count))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(value, target, align=4)
            with partial:
                builder.store(value, padded)
                cgutils.raw_memcpy(builder, target, padded, count, 4)

    return types.void(array, types.int64, types.int64, vector), emit


@intrinsic
def add_scaled(_: Any, total: Any, array: Any, index: Any, vector: Any) -> Any:
    """total + array.flat[index] * vector"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, array, index, vector = arguments
        data = context.make_array(signature.args[1])(context, builder, array).data
        factor = splat(builder, builder.load(builder.gep(data, [index])), vector.type.count)
        term = builder.fmul(factor, vector, flags=("contract",))
        return builder.fadd(total, term, flags=("contract",))

    return total(total, array, types.int64, vector), emit


def _define(instruction: str, *operators: Callable) -> None:
    """Give vectors an operator, whose right side is a vector or a float32."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            second = second if isinstance(right, Vector) else splat(builder, second, left.lanes)
            return getattr(builder, instruction)(first, second, flags=("contract",))

        return left(left, right if isinstance(right, Vector) else types.float32), emit

    def implementation(left: Any, right: Any) -> Any:
        def function(left: Any, right: Any) -> Any:
            return apply(left, right)

        return function if isinstance(left, Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(implementation)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        while half := value.type.count // 2:
            ends = (ir.VectorType(_INT32, half)(list(range(at, at + half))) for at in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, end) for end in ends))
        return builder.extract_element(value, _INT32(0))

    return types.float32(vector), emit


@intrinsic
def leading(_: Any, vector: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value, count), lanes = arguments, vector.lanes
        places = ir.VectorType(_INT32, lanes)(list(range(lanes)))
        is_kept = builder.icmp_signed("<", places, splat(builder, count, lanes))
        return builder.select(is_kept, value, value.type(None))

    return vector(vector, types.int32), emit


@intrinsic
def marked(_: Any, vector: Any, bits: Any) -> Any:
    """The lanes whose bit is set, and zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value, bits), lanes = arguments, vector.lanes
        bits = builder.trunc(bits, ir.IntType(lanes))
        flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
        return builder.select(flags, value, value.type(None))

    return vector(vector, types.uint64), emit


@intrinsic
def bits_above(_: Any, vector: Any, floor: Any) -> Any:
    """Bit i is set where lane i is above `floor`, or is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, floor = arguments
        floors = splat(builder, floor, vector.type.count)
        return _as_bits(builder, builder.fcmp_unordered(">", vector, floors))

    return types.uint64(vector, types.float32), emit


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Any:
    """The lanes, raised to `floor`. NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, floor = arguments
        floors = splat(builder, floor, vector.type.count)
        return builder.select(builder.fcmp_ordered(">", floors, vector), floors, vector)

    return vector(vector, types.float32), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), f"llvm.fabs.v{kind.count}f32"
        )
        return builder.call(fabs, arguments)

    return vector(vector), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a number that is not zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


@numba.njit(_nrt=False, forceinline=True)
def chunk(matrix: np.ndarray, row: int, column: int, width: int) -> Vector:
    """LANES values of a row, with zeros past its end. One `width` lets loads share a check."""
    return load(matrix, row * width + column, width - column, LANES)


@numba.njit(_nrt=False, forceinline=True)
def put(matrix: np.ndarray, row: int, column: int, width: int, values: Vector) -> None:
    store(matrix, row * width + column, width - column, values)
