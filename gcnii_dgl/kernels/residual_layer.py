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
from gcnii_dgl.kernels.matmul import AREA, BLOCK, PANEL, pack, scratch, tile, transposed

EPSILON = 1e-5  # Under the root of a row's variance, as in torch's layer_norm.
_TILE = 8 * matmul.GROUP
_LANES = 16


class Layer(NamedTuple):
    """What one layer computes with."""

    feat: np.ndarray
    feat_0: np.ndarray
    target_scale: np.ndarray
    weights: np.ndarray  # W above U.
    bias: np.ndarray
    alpha: float
    dropout: RowFactors


class Kept(NamedTuple):
    """What the forward pass writes for the backward one."""

    support: np.ndarray
    active: np.ndarray  # The ReLU's bits.


class Gradients(NamedTuple):
    stream: np.ndarray  # Of the layer's output, and after `through_norm` of its input.
    own: np.ndarray  # Of Z, by way of U.
    sums: np.ndarray
    feat_0: np.ndarray
    weights: np.ndarray
    bias: np.ndarray


@numba.njit(_nrt=False, forceinline=True)
def _chunk(matrix: np.ndarray, row: int, column: int) -> simd.Vector:
    width = matrix.shape[1]
    return simd.load(matrix, row * width + column, width - column, _LANES)


@numba.njit(_nrt=False, forceinline=True)
def _put(matrix: np.ndarray, row: int, column: int, values: simd.Vector) -> None:
    width = matrix.shape[1]
    simd.store(matrix, row * width + column, width - column, values)


@numba.njit(_nrt=False)
def _moments(out: np.ndarray, feat: np.ndarray, first: int, rows: int) -> None:
    """Each row's mean, and one over its deviation."""
    width = feat.shape[1]
    each = np.float32(1 / width)
    for row in range(rows):
        total = simd.zeros(_LANES)
        for column in range(0, width, _LANES):
            total += _chunk(feat, first + row, column)
        out[0, uint64(row)] = simd.total(total) * each
    for row in range(rows):
        total = simd.zeros(_LANES)
        for column in range(0, width, _LANES):
            centred = _chunk(feat, first + row, column) - out[0, uint64(row)]
            total += simd.leading(centred * centred, width - column)
        out[1, uint64(row)] = simd.total(total) * each
    for row in range(rows):
        out[1, uint64(row)] = (out[1, uint64(row)] + np.float32(EPSILON)) ** np.float32(-0.5)


@numba.njit(_nrt=False)
def _normalise(
    out: np.ndarray, feat: np.ndarray, scale: np.ndarray, first: int, rows: int, moments: np.ndarray
) -> None:
    _moments(moments, feat, first, rows)
    for local in range(rows):
        row = first + local
        mean, factor = moments[0, uint64(local)], moments[1, uint64(local)] * scale[uint64(row)]
        for column in range(0, feat.shape[1], _LANES):
            _put(out, row, column, (_chunk(feat, row, column) - mean) * factor)


@numba.njit(_nrt=False)
def _join(
    out: np.ndarray, support: np.ndarray, feat: np.ndarray, first: int, moments: np.ndarray
) -> None:
    """[S, Z] for the rows of `support`, which are those of `feat` from `first` on."""
    rows, width = support.shape
    _moments(moments, feat, first, rows)
    for row in range(rows):
        mean, factor = moments[0, uint64(row)], moments[1, uint64(row)]
        for column in range(0, width, _LANES):
            offset, count = 2 * row * width + column, width - column
            own = (_chunk(feat, first + row, column) - mean) * factor
            simd.store(out, offset, count, _chunk(support, row, column))
            simd.store(out, offset + width, count, own)


@kernel
def normalise(threads: int, out: np.ndarray, feat: np.ndarray, scale: np.ndarray) -> None:
    """The input of a layer's `update_all`: each row normalised, and times its `scale`."""
    for thread in prange(threads):
        start, stop = share(len(feat), thread, threads)
        moments = tile(2, _TILE)
        for row in range(start, stop, _TILE):
            _normalise(out, feat, scale, row, min(_TILE, stop - row), moments)


@kernel
def forward(
    threads: int,
    out: np.ndarray,
    kept: Kept,
    layer: Layer,
    onward: np.ndarray,
    onward_scale: np.ndarray,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Write `out`, which may be the layer's input, what is `kept`, and `normalise` it `onward`."""
    feat, feat_0, target_scale, weights, bias, alpha, (factor, no_scale, seed, threshold) = layer
    support, active = kept
    width, panels = len(bias), pack(weights, 1.0, 0.0, PANEL)
    biases = tile(_TILE, width)
    for index in range(_TILE):
        for lane in range(width):
            biases[index, lane] = bias[lane]
    for thread in prange(threads):
        start, stop = share(len(sums), thread, threads)
        after, dropout = (1 - alpha, target_scale, 0, 0), (factor, no_scale, seed, threshold)
        mixed, mapped, both = tile(_TILE, width), tile(_TILE, width), tile(_TILE, 2 * width)
        moments = tile(2, _TILE)
        for local in range(start, stop, _TILE):
            row, rows = first_row + local, min(_TILE, stop - local)
            x = support[row : row + rows] if support.size else mixed[:rows]
            scale_rows(x, sums[local : local + rows], row, after, feat_0, alpha)
            _join(both, x, feat, row, moments)
            matmul.multiply(mapped, active[row:], both[:rows], panels, biases)
            scale_rows(out[row:], mapped[:rows], row, dropout, feat, 1.0)
            if onward.size:
                _normalise(onward, out, onward_scale, row, rows, moments)


@numba.njit(_nrt=False)
def _part(
    gradients: Gradients, both: np.ndarray, first: int, scale: np.ndarray, alpha: float
) -> None:
    """Hand the gradient of [S, Z] on to the sums, H0 and Z."""
    width = gradients.own.shape[1]
    for local in range(len(both)):
        row = first + local
        factor = np.float32(1 - alpha) * scale[uint64(row)]
        for column in range(0, width, _LANES):
            offset, count = 2 * local * width + column, width - column
            support = simd.load(both, offset, count, _LANES)
            initial = _chunk(gradients.feat_0, row, column) + support * np.float32(alpha)
            _put(gradients.sums, row, column, support * factor)
            _put(gradients.feat_0, row, column, initial)
            _put(gradients.own, row, column, simd.load(both, offset + width, count, _LANES))


@kernel
def backward(threads: int, gradients: Gradients, kept: Kept, layer: Layer) -> None:
    """From the gradient of the output, write those of the sums and Z, and add to the others."""
    stream, own, grad_sums, grad_feat_0, grad_weights, grad_bias = gradients
    feat, _, target_scale, weights, bias, alpha, (factor, no_scale, seed, threshold) = layer
    support, active = kept
    width, panels = len(bias), pack(transposed(weights), 1.0, 0.0, BLOCK)
    blocks = -(-width // BLOCK)
    grad_panels, grad_biases = tile(threads, len(panels)), tile(threads, blocks * BLOCK)
    for thread in prange(threads):
        start, stop = share(len(support), thread, threads)
        dropout = factor, no_scale, seed, threshold
        outputs = Gradients(stream, own, grad_sums, grad_feat_0, grad_weights, grad_bias)
        grad, both, moments = tile(BLOCK, width), tile(BLOCK, 2 * width), tile(2, BLOCK)
        values, work = scratch(blocks * AREA), scratch(2 * blocks * AREA)
        marks = np.empty((2, blocks, BLOCK), np.uint64)
        for row in range(start, stop, BLOCK):
            rows = min(BLOCK, stop - row)
            scale_rows(grad, stream[row : row + rows], row, dropout, grad[:0], 0.0)
            matmul.sparsify(values, marks, grad[:rows], active[row:])
            matmul.add_column_sums(grad_biases[thread], values, marks)
            _join(both, support[row : row + rows], feat, row, moments)
            x = both[:rows]
            matmul.gradients(x, grad_panels[thread], values, marks, x, panels, work)
            _part(outputs, x, row, target_scale, alpha)
    matmul.add_transposed_sum(grad_weights, grad_panels, 1.0)
    for index in range(threads):
        for column in range(width):
            grad_bias[column] += grad_biases[index, column]


@numba.njit(_nrt=False)
def _through_norm(
    stream: np.ndarray, grad: np.ndarray, feat: np.ndarray, first: int, moments: np.ndarray
) -> None:
    rows, width = grad.shape
    _moments(moments, feat, first, rows)
    for local in range(rows):
        row, mean, factor = first + local, moments[0, uint64(local)], moments[1, uint64(local)]
        total, along = simd.zeros(_LANES), simd.zeros(_LANES)
        for column in range(0, width, _LANES):
            total += _chunk(grad, local, column)
            along += _chunk(grad, local, column) * (_chunk(feat, row, column) - mean)
        shift = simd.total(total) * np.float32(1 / width)
        slope = simd.total(along) * np.float32(1 / width) * factor * factor
        for column in range(0, width, _LANES):
            rest = _chunk(grad, local, column) - shift - (_chunk(feat, row, column) - mean) * slope
            _put(stream, row, column, _chunk(stream, row, column) + rest * factor)


@kernel
def through_norm(
    threads: int,
    stream: np.ndarray,
    own: np.ndarray,
    feat: np.ndarray,
    source_scale: np.ndarray,
    sums: np.ndarray,
    first_row: int,
) -> None:
    """Add to the `stream` what reaches `feat` through Z: `own`, and the transposed `sums`."""
    for thread in prange(threads):
        start, stop = share(len(sums), thread, threads)
        grad, moments, scaling = (
            tile(_TILE, feat.shape[1]),
            tile(2, _TILE),
            (1.0, source_scale, 0, 0),
        )
        for local in range(start, stop, _TILE):
            row, rows = first_row + local, min(_TILE, stop - local)
            scale_rows(grad, sums[local : local + rows], row, scaling, own, 1.0)
            _through_norm(stream, grad[:rows], feat, row, moments)
