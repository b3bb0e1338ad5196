"""A graph's features, whole or a few rows at a time."""

from functools import cached_property

import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import csr_tensor, is_mostly_zeros, to_csr

# A larger matrix may be mapped from a file that does not fit in memory, so it is never converted.
_MAX_COMPRESSED_BYTES = 1 << 30


class Features:
    """With `compress`, a dense matrix that is mostly zeros is served as a sparse one."""

    def __init__(self, feat: Tensor, compress: bool) -> None:
        if feat.ndim != 2 or not feat.shape[1]:
            raise InputError(f"feat has shape {tuple(feat.shape)}, but needs (nodes, features).")
        self.is_sparse = feat.layout is not torch.strided or (
            compress and feat.nbytes <= _MAX_COMPRESSED_BYTES and is_mostly_zeros(feat)
        )
        self.whole = to_csr(feat) if self.is_sparse and compress else feat
        self.width = feat.shape[1]

    @cached_property
    def _by_row(self) -> sp.csr_matrix:
        csr = to_csr(self.whole)
        parts = csr.values(), csr.col_indices(), csr.crow_indices()
        return sp.csr_matrix(tuple(part.numpy() for part in parts), shape=csr.shape)

    def rows(self, nodes: Tensor | slice) -> Tensor:
        if not self.is_sparse:
            return (
                self.whole[nodes] if isinstance(nodes, slice) else self.whole.index_select(0, nodes)
            )
        chosen = self._by_row[nodes if isinstance(nodes, slice) else nodes.numpy()]
        return csr_tensor(chosen.indptr, chosen.indices, chosen.data, chosen.shape)
