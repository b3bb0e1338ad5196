"""Raw features and their encodings: a matrix, feature ids for each node, none, or two joined."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.origin import Encoding
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.memory import check_fits, note_mapped

WIDE, _MAX_DENSITY = 256, 0.1
_CHECKED_ELEMENTS = 1 << 22
_OBJECT_BYTES, _ENTRY_BYTES = 64, 20
_KINDS = {
    "matrix": "a feature matrix",
    "tokens": "feature ids for each node",
    "embedding": "no features",
    "columns": "the node table's columns",
    "joined": "the node table's columns and a feature file",
    "typed": "several node types",
    "nothing": "no features",
}
_LOST_DIGITS = 1 << 12  # Values this many times their spread have few digits left in float32.


class Source:
    """Raw features. `fit` decides how to turn them into numbers, and `encode` does that."""

    kind: str
    where: str
    lacking = 0  # How many nodes a feature file had no entry for.

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the raw values take."""
        raise NotImplementedError

    def fit(self) -> Encoding:
        raise NotImplementedError

    def _encode(self, encoding: Encoding) -> Tensor:
        raise NotImplementedError

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        lacking = {"nodes that the feature file lacks": self.lacking} if self.lacking else {}
        return {"features from": _KINDS[encoding["kind"]]} | lacking

    def encode(self, encoding: Encoding) -> Tensor:
        if encoding["kind"] != self.kind:
            raise InputError(
                f"The model was trained with {_KINDS[encoding['kind']]}, but {self.where} gives "
                f"{_KINDS[self.kind]}. Pass the features as in training (see --features)."
            )
        return self._encode(encoding)


@dataclass
class Matrix(Source):
    values: Any
    where: str
    is_given: bool
    replaces_own: bool  # The data has features too, which a prediction must not take instead.
    lacking: int = 0
    kind = "matrix"

    @property
    def nbytes(self) -> int:
        return size_of(self.values)

    def fit(self) -> Encoding:
        return {"kind": self.kind, "width": self.values.shape[1], "given": self.replaces_own}

    def _encode(self, encoding: Encoding) -> Tensor:
        if self.values.shape[1] != encoding["width"]:
            raise InputError(
                f"{self.where} has {self.values.shape[1]} features, but the model was trained on "
                f"{encoding['width']}. Give it the same features, in the same order."
            )
        if encoding["given"] and not self.is_given:
            raise needs_given_features(self.where)
        feat = as_tensor(self.values)
        check_finite(feat, self.where)
        return feat


@dataclass
class Tokens(Source):
    """A list of feature ids for each node. An id that training did not know is left out."""

    lists: list[list]
    where: str
    lacking: int = 0
    kind = "tokens"

    @property
    def nbytes(self) -> int:
        return _OBJECT_BYTES * (len(self.lists) + sum(map(len, self.lists)))

    def fit(self) -> Encoding:
        distinct = set(chain.from_iterable(self.lists))
        if not distinct:
            raise InputError(f"{self.where} has no feature id for any node.")
        # Ids are column numbers, unless that would leave most columns empty.
        limit = max(4 * len(distinct), 1 << 14)
        if all(isinstance(token, int) and 0 <= token < limit for token in distinct):
            distinct = set(range(max(distinct) + 1))
        ordered = sorted(distinct, key=lambda token: (isinstance(token, str), token))
        return {"kind": self.kind, "vocabulary": list(dict.fromkeys(map(str, ordered)))}

    def _encode(self, encoding: Encoding) -> Tensor:
        column_of = {token: column for column, token in enumerate(encoding["vocabulary"])}
        columns = np.array(
            [column_of.get(str(t), -1) for t in chain.from_iterable(self.lists)], int
        )
        if len(columns) and (columns < 0).all():
            raise InputError(
                f"{self.where} has none of the feature ids that the model was trained on, such as "
                f"{encoding['vocabulary'][0]!r}. Number the features as in training."
            )
        rows = np.arange(len(self.lists)).repeat([len(tokens) for tokens in self.lists])
        return as_tensor(indicators(rows, columns, (len(self.lists), len(column_of))))


@dataclass
class Identity(Source):
    """One column for each node, so that the input layer learns an embedding of each id."""

    ids: np.ndarray
    where: str
    kind = "embedding"

    @property
    def nbytes(self) -> int:
        return _OBJECT_BYTES * len(self.ids)

    def fit(self) -> Encoding:
        return {"kind": self.kind, "ids": self.ids.astype(str).tolist()}

    def _encode(self, encoding: Encoding) -> Tensor:
        column_of = {node: column for column, node in enumerate(encoding["ids"])}
        columns = np.array([column_of.get(str(node), -1) for node in self.ids])
        if (columns < 0).all():
            raise InputError(
                f"The model learned an embedding for each node id, and {self.where} has none of "
                "those ids. Train on this graph, or with features."
            )
        shape = len(columns), len(column_of)
        return as_tensor(indicators(np.arange(len(columns)), columns, shape))

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        return {"features from": "learned node embeddings"}


@dataclass
class Joined(Source):
    """A table's columns, and a feature file's features beside them."""

    columns: Source
    file: Source
    kind = "joined"

    @property
    def nbytes(self) -> int:
        return self.columns.nbytes + self.file.nbytes

    def fit(self) -> Encoding:
        columns, file = self.columns.fit(), self.file.fit()
        return file if learns_embeddings(columns) else {"kind": self.kind, "parts": [columns, file]}

    def encode(self, encoding: Encoding) -> Tensor:
        if encoding["kind"] != self.kind:
            is_table = encoding["kind"] in (self.columns.kind, Identity.kind)
            return (self.columns if is_table else self.file).encode(encoding)
        first, second = encoding["parts"]
        check_fits(self.nbytes, "The joined matrix of features")
        parts = [self.columns.encode(first), self.file.encode(second)]
        if all(part.layout is torch.strided for part in parts):
            return as_tensor(np.hstack([part.numpy() for part in parts]))
        return as_tensor(sp.hstack([sp.csr_matrix(as_matrix(part)) for part in parts]))

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        if encoding["kind"] != self.kind:
            return self.file.describe(encoding)
        return self.columns.describe(encoding["parts"][0]) | self.file.describe(encoding)


def needs_given_features(where: str) -> InputError:
    return InputError(
        f"The model was trained with --features in place of the data's own. Pass those for {where} "
        "too."
    )


def size_of(matrix: Any) -> int:
    """Roughly the bytes of a dense or sparse matrix or tensor."""
    if sp.issparse(matrix):
        return _ENTRY_BYTES * matrix.nnz
    is_sparse = isinstance(matrix, Tensor) and matrix.layout is not torch.strided
    return _ENTRY_BYTES * matrix._nnz() if is_sparse else matrix.nbytes


def learns_embeddings(encoding: Encoding | None) -> bool:
    """Such a model reads the nodes' ids, whatever features they have."""
    return encoding is not None and encoding["kind"] == Identity.kind


def indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_matrix:
    """Ones at these places, once each. Negative columns are left out."""
    known = columns >= 0
    ones = np.ones(known.sum(), bool)
    return sp.csr_matrix((ones, (rows[known], columns[known])), shape).astype(np.float32)


@contextmanager
def _allowing_read_only() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        yield


def as_tensor(values: Any) -> Tensor:
    """float32, sparse if wide and mostly zeros. A mapped file stays as it is, and is not copied.

    Values that float32 could not tell apart, such as 1,700,000,000 and the next, become float64.
    """
    if isinstance(values, Tensor):
        is_dense = values.layout is torch.strided and values.element_size() >= 4
        is_fine = is_dense and _needs_float64(values.numpy(force=True))
        return values.detach().to(torch.float64 if is_fine else torch.float32)
    if sp.issparse(values):
        rows, width = values.shape
        if width >= WIDE and values.nnz <= _MAX_DENSITY * rows * width:
            entries = sp.coo_matrix(values, dtype=np.float32)
            places = torch.from_numpy(np.stack([entries.row, entries.col]).astype(np.int64))
            data = torch.from_numpy(entries.data)
            return torch.sparse_coo_tensor(
                places, data, (rows, width), check_invariants=True
            ).coalesce()
        values = values.toarray()
    if isinstance(values, np.memmap) and values.dtype.isnative and values.itemsize <= 8:
        note_mapped(values)
        with _allowing_read_only():
            return torch.from_numpy(values)
    kind = np.float64 if _needs_float64(values) else np.float32
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.require(values, kind, ["C", "W"]))


def _needs_float64(values: np.ndarray) -> bool:
    if values.dtype.itemsize < 4 or values.dtype == np.float32 or not values.size:
        return False
    low, high = values.min(0).astype(float), values.max(0).astype(float)
    with np.errstate(invalid="ignore"):
        return bool(((low < high) & (np.abs(high) > _LOST_DIGITS * (high - low))).any())


def check_finite(feat: Tensor, where: str) -> None:
    """A few rows at a time, as the matrix may not fit in memory."""
    place = None
    if feat.layout is not torch.strided:
        feat = feat.to_sparse_coo().coalesce()
        if len(wrong := (~feat.values().float().isfinite()).nonzero()):
            place = feat.indices()[:, wrong[0, 0]].tolist()
    else:
        rows = max(1, _CHECKED_ELEMENTS // feat.shape[1])
        for first in range(0, len(feat), rows):
            chunk = feat[first : first + rows].float()
            if not chunk.sum().isfinite() and len(wrong := (~chunk.isfinite()).nonzero()):
                place = [first + int(wrong[0, 0]), int(wrong[0, 1])]
                break
    if place:
        raise InputError(
            f"{where}: feature {place[1]} in row {place[0]} is {feat[place[0], place[1]].item()}. "
            "Features must be finite in float32: fill or remove such values."
        )
