"""Kernels for relu(x @ matrix + addend), where x is tall and the matrix is small.

Forward, the addend and the ReLU are applied in registers, and the ReLU leaves one bit per element.
Backward, ReLU and dropout have zeroed most of the gradient, so both products visit only the rest.
"""

from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import prange, uint64

from gcnii_dgl.kernels import simd
from gcnii_dgl.kernels.launch import kernel, share

# Six rows of PANEL sums fill twelve vector registers.
PANEL = 32 if get_host_cpu_features().get("avx512f") else 16
PANEL_BITS = np.dtype(f"uint{PANEL}")
_GROUP = 6
_TILE = 8 * _GROUP
# The backward pass works on square blocks in which one word marks a row's non-zeros.
BLOCK = 64
_AREA = BLOCK * BLOCK
# Smaller values count as zero: products of them are subnormal, which slows many processors.
_NEGLIGIBLE = 1e-30


@numba.njit
def _scratch(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + size]


@numba.njit
def _folded(value: float, on_diagonal: bool, scale: float, identity: float) -> float:
    """An element of scale * weight + identity * I."""
    folded = np.float32(scale) * value + (np.float32(identity) if on_diagonal else np.float32(0))
    return np.float32(0) if abs(folded) < np.float32(_NEGLIGIBLE) else folded


@numba.njit(inline="always")
def _start(addend: np.ndarray, offset: int, count: int) -> Any:
    return simd.load(addend, offset, count, PANEL) if addend.size else simd.zeros(PANEL)


@numba.njit(inline="always")
def _finish(out: np.ndarray, active: np.ndarray, row: int, panel: int, total: Any) -> None:
    if active.size:
        active[uint64(row), uint64(panel)] = simd.bits_above(total, 0)
        total = simd.at_least(total, 0)
    width = out.shape[1]
    simd.store(out, row * width + panel * PANEL, width - panel * PANEL, total)


@numba.njit(_nrt=False)
def _multiply_rows(
    out: np.ndarray,
    active: np.ndarray,
    x: np.ndarray,
    panels: np.ndarray,
    addend: np.ndarray,
    start: int,
    stop: int,
) -> None:
    depth, width, last = x.shape[1], out.shape[1], stop - 1
    for tile in range(start, stop, _TILE):
        for panel in range(-(-width // PANEL)):
            column = panel * PANEL
            count = width - column
            for r0 in range(tile, min(tile + _TILE, stop), _GROUP):
                # A short last group repeats its last row.
                r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                t0 = _start(addend, r0 * width + column, count)
                t1 = _start(addend, r1 * width + column, count)
                t2 = _start(addend, r2 * width + column, count)
                t3 = _start(addend, r3 * width + column, count)
                t4 = _start(addend, r4 * width + column, count)
                t5 = _start(addend, r5 * width + column, count)
                for k in range(depth):
                    weights = simd.load(panels, (panel * depth + k) * PANEL, PANEL, PANEL)
                    t0 = simd.add_scaled(t0, x, r0 * depth + k, weights)
                    t1 = simd.add_scaled(t1, x, r1 * depth + k, weights)
                    t2 = simd.add_scaled(t2, x, r2 * depth + k, weights)
                    t3 = simd.add_scaled(t3, x, r3 * depth + k, weights)
                    t4 = simd.add_scaled(t4, x, r4 * depth + k, weights)
                    t5 = simd.add_scaled(t5, x, r5 * depth + k, weights)
                _finish(out, active, r0, panel, t0)
                _finish(out, active, r1, panel, t1)
                _finish(out, active, r2, panel, t2)
                _finish(out, active, r3, panel, t3)
                _finish(out, active, r4, panel, t4)
                _finish(out, active, r5, panel, t5)


@numba.njit
def _pack_panels(weight: np.ndarray, scale: float, identity: float, lanes: int) -> np.ndarray:
    """The folded weight as consecutive panels of `lanes` columns, padded with zeros."""
    depth, width = weight.shape
    panels = _scratch(-(-width // lanes) * depth * lanes)
    for column in range(0, width, lanes):
        for k in range(depth):
            offset = column * depth + k * lanes
            for lane in range(min(lanes, width - column)):
                value = weight[k, uint64(column + lane)]
                panels[uint64(offset + lane)] = _folded(value, k == column + lane, scale, identity)
    return panels


@kernel
def forward(
    parts: int,
    out: np.ndarray,
    active: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    scale: float,
    identity: float,
    addend: np.ndarray,
) -> None:
    """out = x @ (scale * weight + identity * I) + addend, with a ReLU unless `active` is empty."""
    panels = _pack_panels(weight, scale, identity, PANEL)
    for part in prange(parts):
        start, stop = share(len(x), part, parts)
        _multiply_rows(out, active, x, panels, addend, start, stop)


@numba.njit(_nrt=False)
def _transpose_bits(words: np.ndarray) -> None:
    """Transpose a square of bits by swapping ever smaller off-diagonal blocks."""
    size, low_half = BLOCK // 2, uint64(0xFFFFFFFF)
    while size:
        for first in range(0, BLOCK, 2 * size):
            for step in range(size):
                upper, lower = uint64(first + step), uint64(first + step + size)
                swapped = ((words[upper] >> uint64(size)) ^ words[lower]) & low_half
                words[upper] ^= swapped << uint64(size)
                words[lower] ^= swapped
        size //= 2
        low_half ^= low_half << uint64(size)


@numba.njit(_nrt=False)
def _add_sparse_product(
    totals: np.ndarray,
    marks: np.ndarray,
    values: np.ndarray,
    row_step: int,
    column_step: int,
    dense: np.ndarray,
) -> None:
    """totals += sparse @ dense, for one block. Bit j of marks[i] marks sparse[i, j]."""
    for row in range(BLOCK):
        bits = marks[row]
        if bits:
            total = simd.load(totals, row * BLOCK, BLOCK, BLOCK)
            while bits:
                k = simd.lowest_bit(bits)
                bits &= bits - uint64(1)
                term = simd.load(dense, k * BLOCK, BLOCK, BLOCK)
                total = simd.add_scaled(total, values, row * row_step + k * column_step, term)
            simd.store(totals, row * BLOCK, BLOCK, total)


@numba.njit
def _backward_rows(
    grad_x: np.ndarray,
    grad_panels: np.ndarray,
    grad_addend: np.ndarray,
    grad: np.ndarray,
    active: np.ndarray,
    x: np.ndarray,
    panels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    depth, width = x.shape[1], grad.shape[1]
    blocks = -(-width // BLOCK)
    values, x_block, totals = _scratch(blocks * _AREA), _scratch(_AREA), _scratch(_AREA)
    by_row, by_column = np.empty((blocks, BLOCK), np.uint64), np.empty((blocks, BLOCK), np.uint64)
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for local in range(BLOCK):
            for block in range(blocks):
                bits = uint64(0)
                if local < rows:
                    offset, count = (first + local) * width + block * BLOCK, width - block * BLOCK
                    vector = simd.load(grad, offset, count, BLOCK)
                    simd.store(values, block * _AREA + local * BLOCK, BLOCK, vector)
                    bits = simd.bits_above(simd.absolute(vector), _NEGLIGIBLE)
                    if active.size:
                        bits &= active[uint64(first + local), block]
                    if grad_addend.size:
                        simd.store(grad_addend, offset, count, simd.keep_lanes(vector, bits))
                by_row[block, local] = by_column[block, local] = bits
        for block in range(blocks):
            _transpose_bits(by_column[block])
        for k in range(0, depth, BLOCK):
            for local in range(rows):
                vector = simd.load(x, (first + local) * depth + k, depth - k, BLOCK)
                simd.store(x_block, local * BLOCK, BLOCK, vector)
                simd.store(totals, local * BLOCK, BLOCK, simd.zeros(BLOCK))
            for block in range(blocks):
                sums = grad_panels[k * width + block * _AREA :]
                _add_sparse_product(sums, by_column[block], values[block * _AREA :], 1, BLOCK, x_block)
            for block in range(blocks):
                dense = panels[k * width + block * _AREA :]
                _add_sparse_product(totals, by_row[block], values[block * _AREA :], BLOCK, 1, dense)
            for local in range(rows):
                vector = simd.load(totals, local * BLOCK, BLOCK, BLOCK)
                simd.store(grad_x, (first + local) * depth + k, depth - k, vector)


@numba.njit
def _unpack_sum(out: np.ndarray, panels: np.ndarray, size: int, scale: float) -> None:
    """out = scale * (the sum of each part's panels), transposed back to the weight's layout."""
    depth, width = out.shape
    for index in range(size, len(panels), size):
        for offset in range(size):
            panels[offset] += panels[uint64(index + offset)]
    for k in range(depth):
        offset = k // BLOCK * BLOCK * width + k % BLOCK
        for column in range(width):
            out[k, column] = np.float32(scale) * panels[uint64(offset + column * BLOCK)]


@kernel
def backward(
    parts: int,
    grad_x: np.ndarray,
    grad_weight: np.ndarray,
    grad_addend: np.ndarray,
    grad: np.ndarray,
    active: np.ndarray,
    x: np.ndarray,
    transposed_weight: np.ndarray,
    scale: float,
    identity: float,
) -> None:
    """The gradients of `forward`. `grad_addend` may be empty."""
    panels = _pack_panels(transposed_weight, scale, identity, BLOCK)
    size = len(panels)
    grad_panels = _scratch(parts * size)
    for part in prange(parts):
        start, stop = share(len(x), part, parts)
        sums = grad_panels[part * size :]
        _backward_rows(grad_x, sums, grad_addend, grad, active, x, panels, start, stop)
    _unpack_sum(grad_weight, grad_panels, size, scale)
