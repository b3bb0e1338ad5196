"""Dropout whose mask is a hash of (seed, row, column), so that it is never drawn or stored."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba import prange, uint32, uint64
from torch import Tensor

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


@numba.njit
def is_kept(key: Any, column: int, threshold: int) -> bool:
    """Mix the column with both halves of its row's key, in 32 bits so that it vectorises."""
    mixed = uint32(uint32(key) + uint32(column) * uint32(0x9E3779B9))
    mixed = uint32(uint32(mixed ^ (mixed >> uint32(16))) * uint32(0x21F0AAAD))
    mixed = uint32(mixed + uint32(key >> uint64(32)))
    mixed = uint32(uint32(mixed ^ (mixed >> uint32(15))) * uint32(0x735A2D97))
    return mixed >= uint32(threshold)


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
        row = uint64(first_row + local)
        scale = np.float32(factor * row_scale[row] if row_scale.size else factor)
        if threshold and addend.size:
            key = row_key(seed, row)
            for column in range(width):
                kept = scale if is_kept(key, column, threshold) else np.float32(0)
                extra = np.float32(addend_factor) * addend[row, column]
                out[local, column] = kept * values[local, column] + extra
        elif threshold:
            key = row_key(seed, row)
            for column in range(width):
                kept = scale if is_kept(key, column, threshold) else np.float32(0)
                out[local, column] = kept * values[local, column]
        elif addend.size:
            for column in range(width):
                extra = np.float32(addend_factor) * addend[row, column]
                out[local, column] = scale * values[local, column] + extra
        else:
            for column in range(width):
                out[local, column] = scale * values[local, column]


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
    if not values.is_cpu:
        return torch.nn.functional.dropout(values, rate)
    scaling = RowFactors.draw(rate)
    if covers(values):
        return scaling.apply(values)
    mask = scaling._replace(factor=1.0).apply(torch.ones(values.shape, dtype=torch.float32))
    return values * mask.bool() * scaling.factor
