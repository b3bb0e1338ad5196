"""Everything between one ResGCNII layer's `update_all` and the next one's, forward and backward.

The kernels that take sums take those of consecutive nodes from `first_row` on, and work on a few
rows at a time so that every intermediate stays in the cache. Optional matrices are empty when
absent. The two products are one, of [S, Z] with W stacked on U.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba import prange, uint64

from gcnii_dgl.kernels import matmul, simd
from gcnii_dgl.kernels.dropout import RowFactors, scale_rows
from gcnii_dgl.kernels.launch import kernel, share
from gcnii_dgl.kernels.layer_norm import Normalised, add_gradient, normalise_rows
from gcnii_dgl.kernels.matmul import AREA, BLOCK, PANEL, pack, scratch, tile, transposed
from gcnii_dgl.kernels.simd import LANES, chunk, put

_TILE = 8 * matmul.GROUP


class Layer(NamedTuple):
    """What one layer computes with, beside its normalised input."""

    target_scale: np.ndarray
    weight: np.ndarray
    own_weight: np.ndarray
    bias: np.ndarray
    alpha: float
    dropout: RowFactors


class Kept(NamedTuple):
    """What the forward pass writes for the backward one."""

    support: np.ndarray
    active: np.ndarray  # The ReLU's bits.


class Gradients(NamedTuple):
    stream: np.ndarray  # Of the layer's output.
    own: np.ndarray  # Of Z, by way of U.
    sums: np.ndarray
    feat_0: np.ndarray
    weights: np.ndarray  # W's above U's.
    bias: np.ndarray


@numba.njit
def _stacked(weight: np.ndarray, own_weight: np.ndarray) -> np.ndarray:
    width = len(weight)
    out = np.empty((2 * width, width), np.float32)
    for row in range(width):
        for column in range(width):
            out[row, column], out[width + row, column] = (
                weight[row, column],
                own_weight[row, column],
            )
    return out


@numba.njit(_nrt=False, error_model="numpy")
def _join(out: np.ndarray, support: np.ndarray, z: Normalised, first: int) -> None:
    """[S, Z] for the rows of `support`, which are those of Z from `first` on."""
    rows, width = support.shape
    for row in range(rows):
        factor = np.float32(1) / z.scale[uint64(first + row)]
        for column in range(0, width, LANES):
            offset, count = 2 * row * width + column, width - column
            simd.store(out, offset, count, chunk(support, row, column, width))
            simd.store(
                out, offset + width, count, chunk(z.values, first + row, column, width) * factor
            )


@kernel
def forward(
    threads: int,
    out: np.ndarray,
    kept: Kept,
    onward: Normalised,
    feat: np.ndarray,
    feat_0: np.ndarray,
    z: Normalised,
    layer: Layer,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Write `out`, which may be the input `feat`, what is `kept`, and the next layer's Z."""
    target_scale, weight, own_weight, bias, alpha, (factor, no_scale, seed, threshold) = layer
    (support, active), (values, scale, inverses) = kept, z
    next_values, next_scale, next_inverses = onward
    width, panels = len(bias), pack(_stacked(weight, own_weight), 1.0, 0.0, PANEL)
    biases = tile(_TILE, width)
    for index in range(_TILE):
        for lane in range(width):
            biases[index, lane] = bias[lane]
    for thread in prange(threads):
        start, stop = share(len(sums), thread, threads)
        after, dropout = (1 - alpha, target_scale, 0, 0), (factor, no_scale, seed, threshold)
        own, following = (
            Normalised(values, scale, inverses),
            Normalised(next_values, next_scale, next_inverses),
        )
        mixed, mapped, both = tile(_TILE, width), tile(_TILE, width), tile(_TILE, 2 * width)
        for local in range(start, stop, _TILE):
            row, rows = first_row + local, min(_TILE, stop - local)
            x = support[row : row + rows] if support.size else mixed[:rows]
            scale_rows(x, sums[local : local + rows], row, after, feat_0, alpha)
            _join(both, x, own, row)
            matmul.multiply(mapped, active[row:], both[:rows], panels, biases)
            scale_rows(out[row:], mapped[:rows], row, dropout, feat, 1.0)
            if next_values.size:
                normalise_rows(following, out, row, rows, mixed)


@numba.njit(_nrt=False)
def _part(
    gradients: Gradients, both: np.ndarray, first: int, scale: np.ndarray, alpha: float
) -> None:
    """Hand the gradient of [S, Z] on to the sums, H0 and Z."""
    width = gradients.own.shape[1]
    for local in range(len(both)):
        row = first + local
        factor = np.float32(1 - alpha) * scale[uint64(row)]
        for column in range(0, width, LANES):
            offset, count = 2 * local * width + column, width - column
            support = simd.load(both, offset, count, LANES)
            initial = chunk(gradients.feat_0, row, column, width) + support * np.float32(alpha)
            put(gradients.sums, row, column, width, support * factor)
            put(gradients.feat_0, row, column, width, initial)
            put(gradients.own, row, column, width, simd.load(both, offset + width, count, LANES))


@kernel
def backward(
    threads: int,
    gradients: Gradients,
    kept: Kept,
    z: Normalised,
    layer: Layer,
    onward: Normalised,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Write the gradients of this layer's sums and Z, and add to the others.

    First the next layer's transposed `sums` and its `own` go through its Z, `onward`, into the
    stream. The last layer has no `onward`, and its `sums` only count the rows.
    """
    stream, own, grad_sums, grad_feat_0, grad_weights, grad_bias = gradients
    target_scale, weight, own_weight, bias, alpha, (factor, no_scale, seed, threshold) = layer
    (support, active), (z_values, z_scale, z_inverses) = kept, z
    next_values, next_scale, next_inverses = onward
    width, panels = len(bias), pack(transposed(_stacked(weight, own_weight)), 1.0, 0.0, BLOCK)
    blocks = -(-width // BLOCK)
    grad_panels, grad_biases = tile(threads, len(panels)), tile(threads, blocks * BLOCK)
    for thread in prange(threads):
        start, stop = share(len(sums), thread, threads)
        dropout, before = (factor, no_scale, seed, threshold), (1.0, next_scale, 0, 0)
        outputs = Gradients(stream, own, grad_sums, grad_feat_0, grad_weights, grad_bias)
        inputs, following = (
            Normalised(z_values, z_scale, z_inverses),
            Normalised(next_values, next_scale, next_inverses),
        )
        grad, both = tile(BLOCK, width), tile(BLOCK, 2 * width)
        values, work = scratch(blocks * AREA), scratch(2 * blocks * AREA)
        marks = np.empty((2, blocks, BLOCK), np.uint64)
        for local in range(start, stop, BLOCK):
            row, rows = first_row + local, min(BLOCK, stop - local)
            if next_values.size:
                scale_rows(grad, sums[local : local + rows], row, before, own, 1.0)
                add_gradient(stream, stream, grad[:rows], following, row, work)
            scale_rows(grad, stream[row : row + rows], row, dropout, grad[:0], 0.0)
            matmul.sparsify(values, marks, grad[:rows], active[row:])
            matmul.add_column_sums(grad_biases[thread], values, marks)
            _join(both, support[row : row + rows], inputs, row)
            x = both[:rows]
            matmul.gradients(x, grad_panels[thread], values, marks, x, panels, work)
            _part(outputs, x, row, target_scale, alpha)
    matmul.add_transposed_sum(grad_weights, grad_panels, 1.0)
    for index in range(threads):
        for column in range(width):
            grad_bias[column] += grad_biases[index, column]
