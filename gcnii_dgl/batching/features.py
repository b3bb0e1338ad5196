"""A graph's features, whole or a few rows at a time."""

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix, csr_tensor, is_mostly_zeros, to_csr

# A larger matrix may be mapped from a file that does not fit in memory, so it is never converted.
_MAX_COMPRESSED_BYTES = 1 << 30
_SAMPLED_ELEMENTS, _MIN_SAMPLED_ROWS = 1 << 21, 1000


class Features:
    """A feature matrix. With `compress`, a dense one of mostly zeros is served as a sparse one."""

    def __init__(self, feat: Tensor, compress: bool) -> None:
        if feat.ndim != 2 or not feat.shape[1]:
            raise InputError(f"feat has shape {tuple(feat.shape)}, but needs (nodes, features).")
        self.is_sparse = feat.layout is not torch.strided or (
            compress and feat.nbytes <= _MAX_COMPRESSED_BYTES and is_mostly_zeros(feat)
        )
        self.whole = to_csr(feat) if self.is_sparse and compress else feat
        self.width = feat.shape[1]
        self._uploaded: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        """The whole matrix on a device, in one copy for all callers."""
        if device not in self._uploaded:
            self._uploaded[device] = self.whole.to(device)
        return self._uploaded[device]

    @cached_property
    def _by_row(self) -> sp.csr_matrix:
        return as_matrix(self.whole)

    def sample(self, share: float = 1.0) -> Tensor:
        """Every sparse row, or some dense ones, drawn alike whatever the seed.

        `share` is this matrix's part of a sample that is drawn from several.
        """
        count, most = len(self.whole), max(_MIN_SAMPLED_ROWS, _SAMPLED_ELEMENTS // self.width)
        most = math.ceil(most * share)
        if self.is_sparse or count <= most:
            return self.whole
        drawn = np.random.default_rng(0).choice(count, most, replace=False)
        return self.rows(torch.from_numpy(np.sort(drawn)))

    def rows(self, nodes: Tensor | slice) -> Tensor:
        if not self.is_sparse:
            return (
                self.whole[nodes] if isinstance(nodes, slice) else self.whole.index_select(0, nodes)
            )
        chosen = self._by_row[nodes if isinstance(nodes, slice) else nodes.numpy()]
        return csr_tensor(chosen.indptr, chosen.indices, chosen.data, chosen.shape)


def stacked(samples: list[Tensor]) -> np.ndarray | sp.csr_matrix:
    """The rows of several matrices as one, which is sparse if any of them is."""
    matrices = [as_matrix(each, keeps_float64=True) for each in samples]
    if any(map(sp.issparse, matrices)):
        return sp.vstack(list(map(sp.csr_matrix, matrices)))
    return np.vstack(matrices)
