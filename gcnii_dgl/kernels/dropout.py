"""Dropout whose mask is a hash of (seed, row, column), so that it is never drawn or stored."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange, types, uint64
from numba.extending import intrinsic
from torch import Tensor

from gcnii_dgl.kernels import simd
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import NOTHING, as_array, covers, kernel, share

_HASHES = 1 << 32
_NO_ROW_SCALE = np.empty(0, np.float32)


@numba.njit
def row_key(seed: int, row: int) -> Any:
    """SplitMix64's output for this row."""
    key = uint64(seed) + uint64(row) * uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> uint64(27))) * uint64(0x94D049BB133111EB)
    return key ^ (key >> uint64(31))


def _emit_is_kept(builder: Any, arguments: Any, lanes: int) -> Any:
    """A flag for each of so many columns. Each is mixed with both halves of its row's key."""
    (key, column, threshold), words = arguments, ir.VectorType(ir.IntType(32), lanes)

    def each(value: Any) -> Any:
        return simd.splat(builder, builder.trunc(value, words.element), lanes)

    def stirred(mixed: Any, shift: int, factor: int) -> Any:
        mixed = builder.xor(mixed, builder.lshr(mixed, words([shift] * lanes)))
        return builder.mul(mixed, words([factor] * lanes))

    columns = builder.add(each(column), words(list(range(lanes))))
    mixed = builder.add(each(key), builder.mul(columns, words([0x9E3779B9] * lanes)))
    mixed = builder.add(stirred(mixed, 16, 0x21F0AAAD), each(builder.lshr(key, key.type(32))))
    return builder.icmp_unsigned(">=", stirred(mixed, 15, 0x735A2D97), each(threshold))


@intrinsic
def is_kept(_: Any, key: Any, column: Any, threshold: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_emit_is_kept(builder, arguments, 1), ir.IntType(32)(0))

    return types.boolean(types.uint64, types.int64, types.int64), emit


@intrinsic
def _mask(_: Any, key: Any, column: Any, threshold: Any) -> Any:
    """Ones and zeros for the columns from this one on. Numba's own vectors are much slower."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = context.get_value_type(signature.return_type)
        flags = _emit_is_kept(builder, arguments, simd.LANES)
        return builder.select(flags, floats([1.0] * simd.LANES), floats(None))

    return simd.Vector(simd.LANES)(types.uint64, types.int64, types.int64), emit


@numba.njit(_nrt=False)
def scale_rows(
    out: np.ndarray,
    values: np.ndarray,
    first_row: int,
    scaling: tuple,
    addend: np.ndarray,
    addend_factor: float,
) -> None:
    """Apply `RowFactors` to consecutive rows. Add the `addend` if it is not empty."""
    factor, row_scale, seed, threshold = scaling
    rows, width = values.shape
    for local in range(rows):
        row = first_row + local
        scale = np.float32(factor * row_scale[uint64(row)] if row_scale.size else factor)
        key = row_key(seed, row) if threshold else uint64(0)
        for column in range(0, width, simd.LANES):
            result = simd.chunk(values, local, column, width)
            if threshold:  # First, as a value that is dropped must not overflow.
                result = result * _mask(key, column, threshold)
            result = result * scale
            if addend.size:
                result += simd.chunk(addend, row, column, width) * np.float32(addend_factor)
            simd.put(out, local, column, width, result)


@kernel
def _write(
    threads: int,
    out: np.ndarray,
    values: np.ndarray,
    first_row: int,
    factor: float,
    row_scale: np.ndarray,
    seed: int,
    threshold: int,
    addend: np.ndarray,
    addend_factor: float,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(values), thread, threads)
        row, scaling = first_row + start, (factor, row_scale, seed, threshold)
        scale_rows(out[row:], values[start:stop], row, scaling, addend, addend_factor)


class RowFactors(NamedTuple):
    """An element-wise linear map: a factor, a factor for each row, and a dropout mask."""

    factor: float = 1.0
    rows: np.ndarray = _NO_ROW_SCALE
    seed: int = 0
    threshold: int = 0

    @classmethod
    def draw(cls, rate: float, rows: np.ndarray = _NO_ROW_SCALE) -> "RowFactors":
        """A fresh dropout mask, seeded from torch's generator."""
        if rate == 0:
            return cls(rows=rows)
        seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
        factor = 1 / (1 - float(rate)) if rate < 1 else 0.0
        return cls(factor, rows, seed, min(round(rate * _HASHES), _HASHES - 1))

    @property
    def is_identity(self) -> bool:
        return self.factor == 1 and not self.rows.size and not self.threshold

    def write(
        self,
        out: np.ndarray,
        values: np.ndarray,
        first_row: int = 0,
        addend: np.ndarray = NOTHING,
        addend_factor: float = 1.0,
    ) -> None:
        """Map `values` into `out` from `first_row` on, and add those rows of any `addend`."""
        _write(out, values, first_row, *self, addend, float(addend_factor))

    def apply(self, values: Tensor) -> Tensor:
        """Map a matrix that the kernels cover."""
        if self.is_identity:
            return values
        if values.requires_grad and torch.is_grad_enabled():
            return _Scale.apply(values, self)
        out = new_matrix(*values.shape)
        self.write(out, as_array(values))
        return torch.from_numpy(out)


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, scaling: RowFactors) -> Tensor:
        ctx.scaling = scaling
        return scaling.apply(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.scaling.apply(grad), None


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout on a matrix. On the CPU a seed gives the same mask in every dtype."""
    if rate == 0:
        return values
    if not values.is_cpu or torch.jit.is_tracing():
        return torch.nn.functional.dropout(values, rate)
    scaling = RowFactors.draw(rate)
    if covers(values):
        return scaling.apply(values)
    mask = scaling._replace(factor=1.0).apply(torch.ones(values.shape, dtype=torch.float32))
    return values * mask.bool() * scaling.factor
