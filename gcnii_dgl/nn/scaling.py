"""A fixed rescaling of the features, which a model carries so that it always takes raw ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix, csr_tensor, to_csr, with_values
from gcnii_dgl.spread import mean_and_deviation, median_and_spread

# The root of the scaled columns' total variance: about that of a short text's bag of words.
SPREAD = 4.0
_VOCABULARY = 256  # This many columns of counts are a bag of words.
_SAME_UNIT = 4.0  # Counts whose sizes differ by less than this factor keep their proportions.
_HEAVY_TAIL = 3.0  # Standard deviations for each one that the quartiles suggest.
_NEARLY_ALL = 0.95
_FAR_FROM_ZERO = 10.0  # Deviations. A zero among such values, like years, marks a missing one.
_ROOM_FOR_ZERO = 2.0  # Deviations left between a column's centre and zeros that must stay zero.


class FeatureScaling(nn.Module):
    """factor * (x - shift) / unit for each column, through asinh in the `squashed` ones.

    With `keeps_zeros`, a zero means that there is no value, and stays zero. With
    `unit_rows`, each row is brought to length 1 before the factor, so that texts of any length are
    alike.
    """

    has_fixed_buffers = True
    shift: Tensor
    unit: Tensor
    squashed: Tensor
    factor: Tensor
    keeps_zeros: Tensor
    unit_rows: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("unit", torch.ones(width))
        self.register_buffer("squashed", torch.zeros(width, dtype=torch.bool))
        self.register_buffer("factor", torch.ones(()))
        self.register_buffer("keeps_zeros", torch.tensor(False))
        self.register_buffer("unit_rows", torch.tensor(False))
        self._results: WeakIdKeyDictionary | None = None
        self._survey()
        self.register_load_state_dict_post_hook(_survey_again)

    def _apply(self, *arguments: Any, **options: Any) -> "FeatureScaling":
        """Cast and move as torch does, but keep the shift exact: it may dwarf the unit."""
        shift = self.shift
        super()._apply(*arguments, **options)
        if not shift.is_meta:
            self.shift = shift.to(self.unit.device)
        return self

    def _survey(self) -> None:
        """Which steps can be skipped. Asking on each call would make a GPU wait."""
        self._shifts, self._squashes = bool(self.shift.any()), bool(self.squashed.any())
        self._keeps_zeros = bool(self.keeps_zeros) or not self._shifts
        self._unit_rows = bool(self.unit_rows)

    @classmethod
    def fitted(cls, sample: np.ndarray | sp.csr_matrix) -> "FeatureScaling":
        """Centre the columns of measurements, and give the columns of counts a common unit."""
        scaling = cls(sample.shape[1])
        values = {key: torch.tensor(value) for key, value in _column_rules(sample).items()}
        scaling.load_state_dict(values, strict=False)
        if not isinstance(sample, np.ndarray):
            feat = csr_tensor(sample.indptr, sample.indices, sample.data, sample.shape)
            scaled = sp.csr_matrix(as_matrix(scaling(feat)), dtype=np.float64)
            variance = scaled.data @ scaled.data / sample.shape[0] - np.square(scaled.mean(0)).sum()
        else:
            variance = scaling(torch.tensor(sample)).numpy().var(0, np.float64).sum()
        scaling.factor.fill_(SPREAD / max(variance, 1e-2) ** 0.5)
        return scaling

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Scale each tensor once and keep the result, for a caller whose tensors never change."""
        self._results = WeakIdKeyDictionary()
        try:
            yield
        finally:
            self._results = None

    def forward(self, feat: Tensor) -> Tensor:
        if feat.ndim != 2 or feat.shape[1] != len(self.unit):
            raise InputError(
                f"feat has shape {tuple(feat.shape)}, but the model takes one row of "
                f"{len(self.unit)} features for each node."
            )
        if self._results is None or feat.requires_grad:
            return self._scaled(feat)
        if feat not in self._results:
            self._results[feat] = self._scaled(feat)
        return self._results[feat]

    def _scaled(self, feat: Tensor) -> Tensor:
        is_fine = feat.dtype == torch.float64 and feat.layout is torch.strided
        feat = feat if is_fine else feat.to(self.unit.dtype)
        if feat.layout is torch.strided or feat.requires_grad or not self._keeps_zeros:
            out = self._by_column(feat.to_dense(), None)
            return (nn.functional.normalize(out) if self._unit_rows else out).mul(self.factor)
        feat = to_csr(feat)
        values = self._by_column(feat.values(), feat.col_indices())
        if self._unit_rows:
            rows = torch.repeat_interleave(feat.crow_indices().diff(), output_size=len(values))
            squares = values.new_zeros(len(feat)).index_add(0, rows, values.square())
            values = values / squares.sqrt().clamp(min=1e-12).index_select(0, rows)
        return with_values(feat, values * self.factor)

    def _by_column(self, values: Tensor, columns: Tensor | None) -> Tensor:
        def pick(by_column: Tensor) -> Tensor:
            return by_column if columns is None else by_column.index_select(0, columns)

        out = values - pick(self.shift.to(values.dtype)) if self._shifts else values
        if self._shifts and self._keeps_zeros:
            out = out * (values != 0)
        out = out.to(self.unit.dtype) / pick(self.unit)
        return out.asinh().where(pick(self.squashed), out) if self._squashes else out


def _survey_again(scaling: FeatureScaling, _: object) -> None:
    scaling._survey()


def _column_rules(sample: np.ndarray | sp.csr_matrix) -> dict[str, object]:
    """The value of each of `FeatureScaling`'s buffers but the factor."""
    rows, width = sample.shape
    is_sparse, matrix = sp.issparse(sample), sp.csc_matrix(sample).astype(np.float64)
    matrix.eliminate_zeros()
    filled, lowest, highest = np.diff(matrix.indptr), matrix.min(0), matrix.max(0)
    sizes, squashed = _sizes(matrix)
    is_indicator = np.isclose(np.ravel((highest - lowest).toarray()), sizes, atol=0)
    is_measured = (filled == rows) | ((filled > rows / 2) & ~is_indicator)

    counted = sizes[~is_measured & (filled > 0)]
    typical = np.median(counted) if len(counted) else 1.0
    is_apart = (filled > 0) & ((sizes > typical * _SAME_UNIT) | (sizes < typical / _SAME_UNIT))
    unit, shift = np.where(is_apart, sizes, typical), np.zeros(width)
    for column in np.flatnonzero(is_measured):
        given = matrix.data[matrix.indptr[column] : matrix.indptr[column + 1]]
        shift[column], unit[column], squashed[column] = _standardising(given, rows, is_sparse)
    # A text's commonest words are in most rows too, but not in nearly all.
    has_measurements = (is_measured & (filled >= _NEARLY_ALL * rows)).any()
    is_bag = width >= _VOCABULARY and not has_measurements and matrix.min() >= 0
    columns = {"shift": shift, "unit": unit, "squashed": squashed}
    return columns | {"keeps_zeros": is_sparse, "unit_rows": is_bag}


def _sizes(matrix: sp.csc_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The usual size of each column's non-zeros, and whether that leaves room for huge ones."""
    filled, magnitudes = np.diff(matrix.indptr), np.abs(matrix.data)

    def column_sums(values: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(filled))
        sums[filled > 0] = np.add.reduceat(values, matrix.indptr[:-1][filled > 0], dtype=float)
        return sums

    sizes = np.sqrt(column_sums(magnitudes**2) / filled.clip(1))
    # Only a column whose median is this small needs it, which spares sorting the others.
    small = column_sums(magnitudes < np.repeat(sizes / _HEAVY_TAIL, filled))
    is_heavy = small > filled / 2
    for column in np.flatnonzero(is_heavy):
        sizes[column] = np.median(magnitudes[matrix.indptr[column] : matrix.indptr[column + 1]])
    return sizes, is_heavy


def _standardising(nonzeros: np.ndarray, rows: int, keeps_zeros: bool) -> tuple[float, float, bool]:
    """A column's shift and unit, and whether to squash it."""
    shift, unit, is_heavy = _centre_and_unit(nonzeros)
    if len(nonzeros) == rows:
        return shift, unit, is_heavy
    if keeps_zeros:
        room = _ROOM_FOR_ZERO * unit if len(nonzeros) < _NEARLY_ALL * rows else 0
        return np.sign(shift) * max(0, abs(shift) - room), unit, is_heavy
    if abs(shift) > _FAR_FROM_ZERO * unit:
        return shift, unit, True
    return _centre_and_unit(np.pad(nonzeros, (0, rows - len(nonzeros))))


def _centre_and_unit(values: np.ndarray) -> tuple[float, float, bool]:
    """A centre, a unit, and whether a few huge values would drown the rest."""
    median, robust = median_and_spread(values)
    mean, deviation = mean_and_deviation(values, if_constant=abs(median))
    if 0 < robust < deviation / _HEAVY_TAIL:
        return median, robust, True
    return mean, deviation, False
