"""Everything between one GCNII layer's `update_all` and the next one's, in one pass each way.

Both kernels take the sums of consecutive nodes from `first_row` on, and work on a few rows at a
time so that every intermediate stays in the cache. Optional matrices are empty when absent.
`(factor, row_scale, seed, threshold)` is the next layer's input `Scaling`.
"""

import numba
import numpy as np
from numba import prange, uint64

from gcnii_dgl.kernels import matmul
from gcnii_dgl.kernels.dropout import scale_rows
from gcnii_dgl.kernels.launch import kernel, share
from gcnii_dgl.kernels.matmul import AREA, BLOCK, PANEL, pack, scratch, transposed

_TILE = 8 * matmul.GROUP


@numba.njit
def _tile(rows: int, width: int) -> np.ndarray:
    return scratch(rows * width).reshape(rows, width)


@kernel
def forward(
    parts: int,
    out: np.ndarray,
    support: np.ndarray,
    active: np.ndarray,
    target_scale: np.ndarray,
    feat_0: np.ndarray,
    weight: np.ndarray,
    weight_0: np.ndarray,
    alpha: float,
    beta: float,
    factor: float,
    row_scale: np.ndarray,
    seed: int,
    threshold: int,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Write `out`, and for the backward pass the `support` and the ReLU's `active` bits."""
    width = len(weight)
    panels = pack(weight, beta, 1 - beta, PANEL)
    panels_0 = pack(weight_0, alpha * beta, alpha * (1 - beta), PANEL)
    for part in prange(parts):
        start, stop = share(len(sums), part, parts)
        after, onward = (1 - alpha, target_scale, 0, 0), (factor, row_scale, seed, threshold)
        mixed, mapped = _tile(_TILE, width), _tile(_TILE, width)
        initial = _tile(_TILE if weight_0.size else 0, width)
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
    parts: int,
    grad_sums: np.ndarray,
    grad_feat_0: np.ndarray,
    grad_weight: np.ndarray,
    grad_weight_0: np.ndarray,
    support: np.ndarray,
    active: np.ndarray,
    target_scale: np.ndarray,
    feat_0: np.ndarray,
    weight: np.ndarray,
    weight_0: np.ndarray,
    alpha: float,
    beta: float,
    factor: float,
    row_scale: np.ndarray,
    seed: int,
    threshold: int,
    grad_out: np.ndarray,
    first_row: int,
) -> None:
    """Write `grad_sums` and add to the other gradients."""
    width = len(weight)
    blocks = -(-width // BLOCK)
    panels = pack(transposed(weight), beta, 1 - beta, BLOCK)
    panels_0 = pack(transposed(weight_0), beta, 1 - beta, BLOCK)
    grad_panels, grad_panels_0 = _tile(parts, len(panels)), _tile(parts, len(panels_0))
    for part in prange(parts):
        start, stop = share(len(grad_out), part, parts)
        after, onward = (1 - alpha, target_scale, 0, 0), (factor, row_scale, seed, threshold)
        tile, values, work = _tile(BLOCK, width), scratch(blocks * AREA), scratch(blocks * AREA)
        marks, none = np.empty((2, blocks, BLOCK), np.uint64), tile[:0]
        for local in range(start, stop, BLOCK):
            row, rows = first_row + local, min(BLOCK, stop - local)
            grad = tile[:rows]
            scale_rows(grad, grad_out[local : local + rows], row, onward, none, 0.0)
            matmul.sparsify(values, marks, grad, active[row:])
            x = support[row : row + rows]
            matmul.gradients(grad, grad_panels[part], values, marks, x, panels, work)
            scale_rows(grad_sums[row:], grad, row, after, none, 0.0)
            if weight_0.size:
                x = feat_0[row : row + rows]
                matmul.gradients(grad, grad_panels_0[part], values, marks, x, panels_0, work)
            _accumulate(grad_feat_0[row:], grad, alpha)
    matmul.add_transposed_sum(grad_weight, grad_panels, beta)
    matmul.add_transposed_sum(grad_weight_0, grad_panels_0, alpha * beta)
