"""dropout(X) @ W for an X that is mostly zeros, such as a bag of words."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from numba import prange, uint64
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels import simd
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import RowFactors, is_kept, row_key
from gcnii_dgl.kernels.launch import as_array, covers, kernel, share

_WORD = 64
_MAX_DENSITY = 0.2
_SAMPLED_ROWS = 64


@kernel
def _mark(threads: int, marks: np.ndarray, counts: np.ndarray, dense: np.ndarray) -> None:
    rows, width = dense.shape
    for thread in prange(threads):
        start, stop = share(rows, thread, threads)
        for row in range(start, stop):
            count = 0
            for column in range(0, width, _WORD):
                vector = simd.load(dense, row * width + column, width - column, _WORD)
                bits = simd.bits_above(simd.absolute(vector), 0)
                marks[row, column // _WORD] = bits
                count += simd.count_bits(bits)
            counts[row] = count


@kernel
def _collect(
    threads: int,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    marks: np.ndarray,
    dense: np.ndarray,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(dense), thread, threads)
        for row in range(start, stop):
            entry = starts[row]
            for word in range(marks.shape[1]):
                bits = marks[row, word]
                while bits:
                    column = word * _WORD + simd.lowest_bit(bits)
                    bits &= bits - uint64(1)
                    columns[entry], values[entry] = column, dense[row, column]
                    entry += 1


@kernel
def _keep(
    threads: int,
    kept: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    seed: int,
    threshold: int,
) -> None:
    for thread in prange(threads):
        start, stop = share(len(starts) - 1, thread, threads)
        for row in range(start, stop):
            key = row_key(seed, row)
            for entry in range(starts[row], starts[row + 1]):
                kept[uint64(entry)] = is_kept(key, columns[uint64(entry)], threshold)


@kernel
def _multiply(
    threads: int,
    out: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
) -> None:
    rows, width = out.shape
    for thread in prange(threads):
        start, stop = share(rows, thread, threads)
        for row in range(start, stop):
            for first in range(0, width, _WORD):
                total = simd.zeros(_WORD)
                for entry in range(starts[row], starts[row + 1]):
                    offset = columns[uint64(entry)] * width + first
                    # Lanes past this row's end are read but never stored.
                    term = simd.load(dense, offset, dense.size - offset, _WORD)
                    total = simd.add_scaled(total, values, entry, term)
                simd.store(out, row * width + first, width - first, total)


@kernel
def _multiply_transposed(
    threads: int,
    totals: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    dense: np.ndarray,
) -> None:
    """Each thread owns some of the totals' rows, which are padded to whole words."""
    rows, width = dense.shape
    for thread in prange(threads):
        start, stop = share(len(totals), thread, threads)
        for row in range(rows):
            for first in range(0, width, _WORD):
                term = simd.load(dense, row * width + first, width - first, _WORD)
                for entry in range(starts[row], starts[row + 1]):
                    column = columns[uint64(entry)]
                    if start <= column < stop:
                        offset = column * totals.shape[1] + first
                        total = simd.load(totals, offset, _WORD, _WORD)
                        total = simd.add_scaled(total, values, entry, term)
                        simd.store(totals, offset, _WORD, total)


class _Rows(NamedTuple):
    """A matrix in compressed sparse row form."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, sparse: _Rows, width: int, transposed: bool) -> Tensor:
        ctx.arguments = sparse, width, not transposed
        if not transposed:
            out = new_matrix(len(sparse.starts) - 1, dense.shape[1])
            _multiply(out, *sparse, as_array(dense))
            return torch.from_numpy(out)
        totals = torch.zeros(width, -(-dense.shape[1] // _WORD) * _WORD, dtype=torch.float32)
        _multiply_transposed(totals.numpy(), *sparse, as_array(dense))
        return totals[:, : dense.shape[1]].contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _SparseProduct.apply(grad, *ctx.arguments), None, None, None


def is_mostly_zeros(feat: Tensor) -> bool:
    """Whether a dense input is faster as a sparse one, judged by a few evenly spaced rows."""
    if not covers(feat) or feat.requires_grad or not feat.numel():
        return False
    sample = feat[:: max(1, len(feat) // _SAMPLED_ROWS)]
    return int(torch.count_nonzero(sample)) <= _MAX_DENSITY * sample.numel()


@contextmanager
def _without_beta_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        yield


def csr_tensor(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, ...]
) -> Tensor:
    indices = torch.from_numpy(starts).long(), torch.from_numpy(columns).long()
    with _without_beta_warnings():
        return torch.sparse_csr_tensor(*indices, torch.from_numpy(values), shape)


def with_values(csr: Tensor, values: Tensor) -> Tensor:
    with _without_beta_warnings():
        return torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), values, csr.shape)


def to_csr(feat: Tensor) -> Tensor:
    """A matrix of any layout as a CSR tensor."""
    if feat.layout is torch.sparse_csr:
        return feat
    if covers(feat):
        return csr_tensor(*_compress(as_array(feat)), feat.shape)
    with _without_beta_warnings():
        return feat.to_sparse_csr()


def as_matrix(feat: Tensor, keeps_float64: bool = False) -> np.ndarray | sp.csr_matrix:
    if feat.layout is torch.strided:
        is_kept = keeps_float64 and feat.dtype == torch.float64
        return (feat if is_kept else feat.float()).numpy(force=True)
    csr = to_csr(feat)
    parts = csr.values(), csr.col_indices(), csr.crow_indices()
    return sp.csr_matrix(tuple(part.numpy(force=True) for part in parts), shape=csr.shape)


def _compress(dense: np.ndarray) -> _Rows:
    marks = np.empty((len(dense), -(-dense.shape[1] // _WORD)), np.uint64)
    starts = np.zeros(len(dense) + 1, np.int64)
    _mark(marks, starts[1:], dense)
    np.cumsum(starts, out=starts)
    rows = _Rows(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1], np.float32))
    _collect(*rows, marks, dense)
    return rows


def sparse_product(feat: Tensor, weight: Tensor, dropout: float) -> Tensor:
    """dropout(feat) @ weight on the non-zeros alone, with the mask that dense dropout would use."""
    if feat.requires_grad and feat.layout is not torch.sparse_coo:
        feat = feat.to_sparse_coo()
    if feat.requires_grad or not covers(weight) or feat.dtype is not torch.float32:
        return _plain_sparse_product(feat, weight, dropout)
    sparse = _rows_of(to_csr(feat))
    if dropout:
        scaling = RowFactors.draw(dropout)
        values = sparse.values * _kept(sparse, scaling) * np.float32(scaling.factor)
        sparse = sparse._replace(values=values)
    else:
        sparse = sparse._replace(values=sparse.values.copy())  # The caller may edit its own.
    return _SparseProduct.apply(weight, sparse, feat.shape[1], False)


def _rows_of(csr: Tensor) -> _Rows:
    starts, columns = as_array(csr.crow_indices().long()), as_array(csr.col_indices().long())
    # Torch builds sparse tensors unchecked, and the kernels would read out of bounds.
    rows_fit = starts[0] == 0 and starts[-1] == len(columns) and (np.diff(starts) >= 0).all()
    if not rows_fit or columns.view(np.uint64).max(initial=0) >= csr.shape[1]:
        raise InputError(f"The sparse features have indices outside {tuple(csr.shape)}.")
    return _Rows(starts, columns, as_array(csr.values().float()))


def _kept(sparse: _Rows, scaling: RowFactors) -> np.ndarray:
    kept = np.empty(len(sparse.columns), np.bool_)
    _keep(kept, sparse.starts, sparse.columns, scaling.seed, scaling.threshold)
    return kept


def _plain_sparse_product(feat: Tensor, weight: Tensor, dropout: float) -> Tensor:
    feat = feat.to_sparse_coo().coalesce()
    values = feat.values().to(torch.promote_types(weight.dtype, torch.float32))
    if dropout and feat.is_cpu:
        scaling = RowFactors.draw(dropout)
        kept = _kept(_rows_of(to_csr(feat.detach())), scaling)
        values = values * torch.from_numpy(kept) * scaling.factor
    else:
        values = torch.nn.functional.dropout(values, dropout)
    dropped = torch.sparse_coo_tensor(
        feat.indices(), values, feat.shape, check_invariants=False, is_coalesced=True
    )
    with torch.autocast(feat.device.type, enabled=False):
        return torch.sparse.mm(dropped, weight.to(values.dtype)).to(weight.dtype)
