"""Numbers as ramps between their quantiles, in which a threshold or a band is easy to learn."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from gcnii_dgl.nn.linear import dropout_product

_LEAST_VALUES = 12  # A column with fewer is a category or a flag.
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
        matrix = sp.csc_matrix(sample)
        filled = np.flatnonzero(np.diff(matrix.indptr) > matrix.shape[0] / 4)
        columns = {at: matrix[:, at].toarray() for at in filled[: 4 * _MOST_COLUMNS]}
        columns = {
            at: each for at, each in columns.items() if len(np.unique(each)) >= _LEAST_VALUES
        }
        rows = []
        for at, values in columns.items() if len(columns) <= _MOST_COLUMNS else ():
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
            values = dropout_product(feat, chosen, 0.0)
        return ((values - self.start) / self.length).clamp(0, 1) - 0.5
