"""Products of a few rows with a small matrix, for use inside other kernels.

The dense product applies the ReLU in registers and leaves one bit for each element. The gradient
is mostly zeros after ReLU and dropout, so its products visit only the rest.
"""

from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import uint64

from gcnii_dgl.kernels import simd

# Six rows of PANEL sums fill twelve vector registers.
PANEL = 32 if get_host_cpu_features().get("avx512f") else 16
PANEL_BITS = np.dtype(f"uint{PANEL}")
GROUP = 6
# The sparse products work on square blocks, in which one word marks a row's non-zeros.
BLOCK = 64
AREA = BLOCK * BLOCK
# Smaller values count as zero: their products are subnormal, which slows many processors.
_NEGLIGIBLE = 1e-30


@numba.njit
def scratch(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + size]


@numba.njit
def tile(rows: int, width: int) -> np.ndarray:
    return scratch(rows * width).reshape(rows, width)


@numba.njit
def pack(weight: np.ndarray, scale: float, identity: float, lanes: int) -> np.ndarray:
    """scale * weight + identity * I, as panels of `lanes` columns, padded with zeros."""
    height, width = weight.shape
    panels = scratch(-(-width // lanes) * height * lanes)
    for column in range(0, width, lanes):
        count = min(lanes, width - column)
        for k in range(height):
            offset = column * height + k * lanes
            for lane in range(count):
                value = np.float32(scale) * weight[k, uint64(column + lane)]
                negligible = abs(value) < np.float32(_NEGLIGIBLE)
                panels[uint64(offset + lane)] = np.float32(0) if negligible else value
        for lane in range(min(count, height - column)):
            panels[column * height + (column + lane) * lanes + lane] += np.float32(identity)
    return panels


@numba.njit
def transposed(matrix: np.ndarray) -> np.ndarray:
    """A few rows at a time, which keeps both matrices' accesses in the cache."""
    height, width = matrix.shape
    out = np.empty((width, height), np.float32)
    for first in range(0, height, 8):
        for column in range(width):
            for row in range(first, min(first + 8, height)):
                out[uint64(column), uint64(row)] = matrix[uint64(row), uint64(column)]
    return out


@numba.njit
def add_transposed_sum(out: np.ndarray, parts: np.ndarray, scale: float) -> None:
    """out += scale * sum(parts).T, where each part is in panels of BLOCK columns."""
    (height, width), total = out.shape, parts[0]
    for part in range(1, len(parts)):
        for index in range(len(total)):
            total[index] += parts[part, index]
    for first in range(0, width, 8):
        for row in range(height):
            offset = row // BLOCK * BLOCK * width + row % BLOCK
            for column in range(first, min(first + 8, width)):
                value = total[uint64(offset + column * BLOCK)]
                out[uint64(row), uint64(column)] += np.float32(scale) * value


@numba.njit(_nrt=False, forceinline=True)
def _start(addend: np.ndarray, offset: int, count: int) -> Any:
    return simd.load(addend, offset, count, PANEL) if addend.size else simd.zeros(PANEL)


@numba.njit(_nrt=False, forceinline=True)
def _finish(out: np.ndarray, active: np.ndarray, row: int, panel: int, total: Any) -> None:
    if active.shape[1]:
        active[uint64(row), uint64(panel)] = simd.bits_above(total, 0)
        total = simd.at_least(total, 0)
    width = out.shape[1]
    simd.store(out, row * width + panel * PANEL, width - panel * PANEL, total)


@numba.njit(_nrt=False)
def multiply(
    out: np.ndarray, active: np.ndarray, x: np.ndarray, panels: np.ndarray, addend: np.ndarray
) -> None:
    """out = x @ panels + addend. If `active` has columns, a ReLU follows and marks what passed."""
    (rows, height), width = x.shape, out.shape[1]
    for panel in range(-(-width // PANEL)):
        column = panel * PANEL
        count, last = width - column, rows - 1
        for r0 in range(0, rows, GROUP):
            # A short last group repeats its last row.
            r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
            r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
            t0 = _start(addend, r0 * width + column, count)
            t1 = _start(addend, r1 * width + column, count)
            t2 = _start(addend, r2 * width + column, count)
            t3 = _start(addend, r3 * width + column, count)
            t4 = _start(addend, r4 * width + column, count)
            t5 = _start(addend, r5 * width + column, count)
            for k in range(height):
                weights = simd.load(panels, column * height + k * PANEL, PANEL, PANEL)
                t0 = simd.add_scaled(t0, x, r0 * height + k, weights)
                t1 = simd.add_scaled(t1, x, r1 * height + k, weights)
                t2 = simd.add_scaled(t2, x, r2 * height + k, weights)
                t3 = simd.add_scaled(t3, x, r3 * height + k, weights)
                t4 = simd.add_scaled(t4, x, r4 * height + k, weights)
                t5 = simd.add_scaled(t5, x, r5 * height + k, weights)
            _finish(out, active, r0, panel, t0)
            _finish(out, active, r1, panel, t1)
            _finish(out, active, r2, panel, t2)
            _finish(out, active, r3, panel, t3)
            _finish(out, active, r4, panel, t4)
            _finish(out, active, r5, panel, t5)


@numba.njit(_nrt=False)
def _transpose_bits(words: np.ndarray) -> None:
    """Transpose a square of bits by swapping ever smaller off-diagonal blocks."""
    size, low_half = BLOCK // 2, uint64(0xFFFFFFFF)
    while size:
        for pair in range(BLOCK // 2):
            upper = uint64(pair + (pair & -size))
            lower = upper + uint64(size)
            swapped = ((words[upper] >> uint64(size)) ^ words[lower]) & low_half
            words[upper] ^= swapped << uint64(size)
            words[lower] ^= swapped
        size //= 2
        low_half ^= low_half << uint64(size)


@numba.njit(_nrt=False)
def sparsify(values: np.ndarray, marks: np.ndarray, grad: np.ndarray, active: np.ndarray) -> None:
    """Cut up to BLOCK rows into blocks, and mark by row and by column what is active and not 0."""
    rows, width = grad.shape
    for block in range(marks.shape[1]):
        for row in range(BLOCK):
            bits = uint64(0)
            if row < rows:
                vector = simd.load(grad, row * width + block * BLOCK, width - block * BLOCK, BLOCK)
                simd.store(values, block * AREA + row * BLOCK, BLOCK, vector)
                bits = simd.bits_above(simd.absolute(vector), _NEGLIGIBLE)
                if active.shape[1]:
                    bits &= active[row, block]
            marks[0, block, row] = marks[1, block, row] = bits
        _transpose_bits(marks[1, block])


@numba.njit(_nrt=False)
def add_column_sums(totals: np.ndarray, values: np.ndarray, marks: np.ndarray) -> None:
    """Add the sums of a sparsified matrix's columns to `totals`, which is whole blocks long."""
    for block in range(marks.shape[1]):
        total = simd.load(totals, block * BLOCK, BLOCK, BLOCK)
        for row in range(BLOCK):
            vector = simd.load(values, block * AREA + row * BLOCK, BLOCK, BLOCK)
            total += simd.marked(vector, marks[0, block, row])
        simd.store(totals, block * BLOCK, BLOCK, total)


@numba.njit(_nrt=False)
def _add_block_product(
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


@numba.njit(_nrt=False)
def gradients(
    grad_x: np.ndarray,
    grad_panels: np.ndarray,
    values: np.ndarray,
    marks: np.ndarray,
    x: np.ndarray,
    panels: np.ndarray,
    work: np.ndarray,
) -> None:
    """Compute grad_panels += G^T @ x, and then grad_x = G @ panels, for a sparsified G."""
    rows, width = x.shape
    blocks, strips = marks.shape[1], -(-width // BLOCK)  # Of G's columns, and of x's.
    panel_size = len(panels) // strips
    for row in range(rows):
        for strip in range(strips):
            vector = simd.load(x, row * width + strip * BLOCK, width - strip * BLOCK, BLOCK)
            simd.store(work, strip * AREA + row * BLOCK, BLOCK, vector)
    for strip in range(strips):
        first, dense = strip * panel_size, work[strip * AREA :]
        for block in range(blocks):
            sums, sparse = grad_panels[first + block * AREA :], values[block * AREA :]
            _add_block_product(sums, marks[1, block], sparse, 1, BLOCK, dense)
    for strip in range(strips):
        first, column = strip * panel_size, strip * BLOCK
        for row in range(rows):
            simd.store(work, row * BLOCK, BLOCK, simd.zeros(BLOCK))
        for block in range(blocks):
            dense, sparse = panels[first + block * AREA :], values[block * AREA :]
            _add_block_product(work, marks[0, block], sparse, BLOCK, 1, dense)
        for row in range(rows):
            vector = simd.load(work, row * BLOCK, BLOCK, BLOCK)
            simd.store(grad_x, row * width + column, width - column, vector)
