"""Numbers as ramps between their quantiles, in which a threshold or a band is easy to learn."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from gcnii_dgl.nn.linear import dropout_product

_LEAST_VALUES = 12  # A column with fewer is a category or a flag.
_LEAST_FILLED = 0.25  # Of a sparse column's rows.
_MOST_COLUMNS = 64  # More measurements than this are an embedding, which has no thresholds.


class Ramps(nn.Module):
    """Each ramp rises from -1/2 to 1/2 as its column goes from `start` to `start + length`.

    Skew and outliers do not matter to it. Gorishniy, Rubachev and Babenko (2022) call this a
    piecewise linear encoding.
    """

    has_fixed_buffers = True
    column: Tensor
    start: Tensor
    length: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("column", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("start", torch.zeros(count))
        self.register_buffer("length", torch.ones(count))

    def __len__(self) -> int:
        return len(self.column)

    @classmethod
    def fitted(cls, sample: np.ndarray | sp.csr_matrix, bins: int) -> "Ramps":
        """Up to `bins` ramps for each column of measurements, with equal shares of the rows."""
        if isinstance(sample, np.ndarray):
            candidates: Iterable = enumerate(sample.T)
        else:
            filled = np.flatnonzero(sample.getnnz(0) > _LEAST_FILLED * sample.shape[0])
            candidates = ((at, sample[:, at].toarray()) for at in filled)
        measured = (pair for pair in candidates if len(np.unique(pair[1])) >= _LEAST_VALUES)
        columns, rows = list(islice(measured, _MOST_COLUMNS + 1)), []
        for at, values in columns if len(columns) <= _MOST_COLUMNS else ():
            knots = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest"))
            rows += [(at, *pair) for pair in zip(knots, np.diff(knots), strict=False)]
        ramps = cls(len(rows))
        for buffer, values in zip(ramps.buffers(), np.reshape(rows, (-1, 3)).T, strict=True):
            buffer.copy_(torch.from_numpy(values))
        return ramps

    def forward(self, feat: Tensor) -> Tensor:
        if feat.layout is torch.strided:
            values = feat.index_select(1, self.column).to(self.start.dtype)
        else:
            chosen = nn.functional.one_hot(self.column, feat.shape[1]).T.to(self.start.dtype)
            values = dropout_product(feat, chosen, 0.0).to(self.start.dtype)
        values = values.sub_(self.start + self.length / 2).div_(self.length)
        return values.clamp_(-0.5, 0.5)
