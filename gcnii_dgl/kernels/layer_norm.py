"""Normalise rows to mean 0 and variance 1. Torch's is slow on narrow ones, and keeps its input."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba import prange, uint64
from torch import Tensor

from gcnii_dgl.kernels import simd
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import scale_rows
from gcnii_dgl.kernels.launch import NOTHING, as_array, covers, kernel, share
from gcnii_dgl.kernels.matmul import scratch, tile
from gcnii_dgl.kernels.simd import LANES, chunk, put

EPSILON = 1e-5  # Under the root of a row's variance, as in torch's layer_norm.
_TILE = 64


class Normalised(NamedTuple):
    """Normalised rows, and all that their gradient needs."""

    values: np.ndarray  # Each row times its `scale`, as `update_all` takes it.
    scale: np.ndarray
    inverses: np.ndarray  # One over each row's deviation.

    @classmethod
    def into(cls, values: np.ndarray, scale: np.ndarray) -> "Normalised":
        return cls(values, scale, np.empty(len(values), np.float32))


NO_ROWS = Normalised.into(NOTHING, np.empty(0, np.float32))


@numba.njit(_nrt=False, error_model="numpy")
def normalise_rows(
    out: Normalised, feat: np.ndarray, first: int, rows: int, work: np.ndarray
) -> None:
    """Short loops, one after another, let the processor work on many rows at once."""
    width, means, inverses = feat.shape[1], work.flat, out.inverses
    each = np.float32(1 / width)
    for row in range(first, first + rows):
        total = simd.zeros(LANES)
        for column in range(0, width, LANES):
            total += chunk(feat, row, column, width)
        means[uint64(row - first)] = simd.total(total) * each
    for row in range(first, first + rows):
        total, mean = simd.zeros(LANES), means[uint64(row - first)]
        for column in range(0, width, LANES):
            centred = chunk(feat, row, column, width) - mean
            total += simd.leading(centred * centred, width - column)
        inverses[uint64(row)] = simd.total(total) * each + np.float32(EPSILON)
    for row in range(first, first + rows):
        inverses[uint64(row)] = np.float32(1) / np.sqrt(inverses[uint64(row)])
    for row in range(first, first + rows):
        mean, factor = means[uint64(row - first)], inverses[uint64(row)] * out.scale[uint64(row)]
        for column in range(0, width, LANES):
            put(out.values, row, column, width, (chunk(feat, row, column, width) - mean) * factor)


@numba.njit(_nrt=False, error_model="numpy")
def add_gradient(
    out: np.ndarray,
    addend: np.ndarray,
    grad: np.ndarray,
    z: Normalised,
    first: int,
    work: np.ndarray,
) -> None:
    """The input's gradient plus any `addend`, from the gradient of the rows from `first` on."""
    rows, width = grad.shape
    each = np.float32(1 / width)
    for local in range(rows):
        total, along = simd.zeros(LANES), simd.zeros(LANES)
        for column in range(0, width, LANES):
            total += chunk(grad, local, column, width)
            along += chunk(grad, local, column, width) * chunk(
                z.values, first + local, column, width
            )
        scale = z.scale[uint64(first + local)]
        work[uint64(2 * local)] = simd.total(total) * each
        work[uint64(2 * local + 1)] = simd.total(along) * each / scale / scale
    for local in range(rows):
        row, shift, slope = first + local, work[uint64(2 * local)], work[uint64(2 * local + 1)]
        for column in range(0, width, LANES):
            result = (
                chunk(grad, local, column, width)
                - shift
                - chunk(z.values, row, column, width) * slope
            )
            result = result * z.inverses[uint64(row)]
            put(
                out,
                row,
                column,
                width,
                result + chunk(addend, row, column, width) if addend.size else result,
            )


@kernel
def normalise(threads: int, out: Normalised, feat: np.ndarray) -> None:
    values, scale, inverses = out
    for thread in prange(threads):
        (start, stop), work = share(len(feat), thread, threads), tile(1, _TILE)
        for row in range(start, stop, _TILE):
            rows = min(_TILE, stop - row)
            normalise_rows(Normalised(values, scale, inverses), feat, row, rows, work)


@kernel
def gradient(
    threads: int,
    out: np.ndarray,
    addend: np.ndarray,
    z: Normalised,
    own: np.ndarray,
    grad: np.ndarray,
    first_row: int,
) -> None:
    """`add_gradient`, where `grad` is that of `z.values`, and any `own` that of the bare rows."""
    values, scale, inverses = z
    for thread in prange(threads):
        start, stop = share(len(grad), thread, threads)
        total, work = tile(_TILE, grad.shape[1]), scratch(2 * _TILE)
        for local in range(start, stop, _TILE):
            row, rows = first_row + local, min(_TILE, stop - local)
            scale_rows(total, grad[local : local + rows], row, (1.0, scale, 0, 0), own, 1.0)
            add_gradient(out, addend, total[:rows], Normalised(values, scale, inverses), row, work)


class _LayerNorm(torch.autograd.Function):
    """The rows and their `inverses`. The gradient needs no more, and both have one."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor) -> tuple[Tensor, Tensor]:
        z = Normalised.into(new_matrix(*feat.shape), np.ones(len(feat), np.float32))
        normalise(z, as_array(feat))
        outputs = torch.from_numpy(z.values), torch.from_numpy(z.inverses)
        ctx.save_for_backward(*outputs)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, grad_inverses: Tensor | None) -> Tensor:
        rows, inverses = ctx.saved_tensors
        if grad is not None and grad_inverses is None and not torch.is_grad_enabled():
            z = Normalised(as_array(rows), np.ones(len(rows), np.float32), as_array(inverses))
            gradient(out := new_matrix(*rows.shape), NOTHING, z, NOTHING, as_array(grad), 0)
            return torch.from_numpy(out)
        # The same in plain torch, for second derivatives.
        grad = torch.zeros_like(rows) if grad is None else grad
        slope = (grad * rows).mean(1)
        if grad_inverses is not None:
            slope = slope + grad_inverses * inverses / rows.shape[1]
        return inverses[:, None] * (grad - grad.mean(1, keepdim=True) - rows * slope[:, None])


def layer_norm(feat: Tensor) -> Tensor:
    """Torch's `layer_norm` of each row, without weights."""
    if covers(feat) and feat.numel():
        return _LayerNorm.apply(feat)[0]
    return torch.nn.functional.layer_norm(feat, feat.shape[1:], eps=EPSILON)
