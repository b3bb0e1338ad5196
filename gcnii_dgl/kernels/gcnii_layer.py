"""Everything between one GCNII layer's `update_all` and the next one's, in one pass each way.

Both kernels take the sums of consecutive nodes from `first_row` on, and work on a few rows at a
time so that every intermediate stays in the cache. Optional matrices are empty when absent.
`following` is what the next layer does to its input.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba import prange, uint64

from gcnii_dgl.kernels import matmul
from gcnii_dgl.kernels.dropout import RowFactors, scale_rows
from gcnii_dgl.kernels.launch import kernel, share
from gcnii_dgl.kernels.matmul import AREA, BLOCK, PANEL, pack, scratch, tile, transposed

_TILE = 8 * matmul.GROUP


class Layer(NamedTuple):
    """What one layer computes with."""

    target_scale: np.ndarray
    feat_0: np.ndarray
    weight: np.ndarray
    weight_0: np.ndarray
    alpha: float
    beta: float


class Kept(NamedTuple):
    """What the forward pass writes for the backward one."""

    support: np.ndarray
    active: np.ndarray  # The ReLU's bits.


class Gradients(NamedTuple):
    sums: np.ndarray
    feat_0: np.ndarray
    weight: np.ndarray
    weight_0: np.ndarray


@kernel
def forward(
    threads: int,
    out: np.ndarray,
    kept: Kept,
    layer: Layer,
    following: RowFactors,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Write `out`, and what is `kept`."""
    target_scale, feat_0, weight, weight_0, alpha, beta = layer
    support, active = kept
    factor, row_scale, seed, threshold = following
    width = len(weight)
    panels = pack(weight, beta, 1 - beta, PANEL)
    panels_0 = pack(weight_0, alpha * beta, alpha * (1 - beta), PANEL)
    for thread in prange(threads):
        start, stop = share(len(sums), thread, threads)
        after, onward = (1 - alpha, target_scale, 0, 0), (factor, row_scale, seed, threshold)
        mixed, mapped = tile(_TILE, width), tile(_TILE, width)
        initial = tile(_TILE if weight_0.size else 0, width)
        none, no_relu = mixed[:0], np.empty((0, 0), active.dtype)
        for local in range(start, stop, _TILE):
            row, rows = first_row + local, min(_TILE, stop - local)
            x = support[row : row + rows] if support.size else mixed[:rows]
            residual = none if weight_0.size else feat_0
            scale_rows(x, sums[local : local + rows], row, after, residual, alpha)
            if weight_0.size:
                matmul.multiply(initial, no_relu, feat_0[row : row + rows], panels_0, none)
            matmul.multiply(mapped, active[row:], x, panels, initial)
            scale_rows(out[row:], mapped[:rows], row, onward, none, 0.0)


@numba.njit(_nrt=False)
def _accumulate(totals: np.ndarray, values: np.ndarray, factor: float) -> None:
    rows, width = values.shape
    for row in range(rows):
        for column in range(width):
            totals[uint64(row), column] += np.float32(factor) * values[uint64(row), column]


@kernel
def backward(
    threads: int,
    gradients: Gradients,
    kept: Kept,
    layer: Layer,
    following: RowFactors,
    grad_out: np.ndarray,
    first_row: int,
) -> None:
    """Write the gradient of the sums, and add to the others."""
    grad_sums, grad_feat_0, grad_weight, grad_weight_0 = gradients
    target_scale, feat_0, weight, weight_0, alpha, beta = layer
    support, active = kept
    factor, row_scale, seed, threshold = following
    width = len(weight)
    blocks = -(-width // BLOCK)
    panels = pack(transposed(weight), beta, 1 - beta, BLOCK)
    panels_0 = pack(transposed(weight_0), beta, 1 - beta, BLOCK)
    grad_panels, grad_panels_0 = tile(threads, len(panels)), tile(threads, len(panels_0))
    for thread in prange(threads):
        start, stop = share(len(grad_out), thread, threads)
        after, onward = (1 - alpha, target_scale, 0, 0), (factor, row_scale, seed, threshold)
        room, values, work = tile(BLOCK, width), scratch(blocks * AREA), scratch(blocks * AREA)
        marks, none = np.empty((2, blocks, BLOCK), np.uint64), room[:0]
        for local in range(start, stop, BLOCK):
            row, rows = first_row + local, min(BLOCK, stop - local)
            grad = room[:rows]
            scale_rows(grad, grad_out[local : local + rows], row, onward, none, 0.0)
            matmul.sparsify(values, marks, grad, active[row:])
            x = support[row : row + rows]
            matmul.gradients(grad, grad_panels[thread], values, marks, x, panels, work)
            scale_rows(grad_sums[row:], grad, row, after, none, 0.0)
            if weight_0.size:
                x = feat_0[row : row + rows]
                matmul.gradients(grad, grad_panels_0[thread], values, marks, x, panels_0, work)
            _accumulate(grad_feat_0[row:], grad, alpha)
    matmul.add_transposed_sum(grad_weight, grad_panels, beta)
    matmul.add_transposed_sum(grad_weight_0, grad_panels_0, alpha * beta)
