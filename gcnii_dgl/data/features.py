"""Features that are not a table's columns: a matrix, feature ids for each node, or none."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.data.files import check_archive_fits, is_path, reading
from gcnii_dgl.data.origin import Encoding
from gcnii_dgl.errors import InputError

WIDE, _MAX_DENSITY = 256, 0.1
_CHECKED_ELEMENTS = 1 << 22
_OBJECT_BYTES, _ENTRY_BYTES = 64, 20
_KINDS = {
    "matrix": "a feature matrix",
    "tokens": "JSON of feature ids",
    "embedding": "no features",
    "columns": "the node table's columns",
}


class Source:
    """Raw features. `fit` decides how to turn them into numbers, and `encode` does that."""

    kind: str
    where: str

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the raw values take."""
        raise NotImplementedError

    def fit(self) -> Encoding:
        raise NotImplementedError

    def _encode(self, encoding: Encoding) -> Tensor:
        raise NotImplementedError

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        return {"features from": _KINDS[encoding["kind"]]}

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


def source_of(own: Any, given: Any, ids: np.ndarray, where: str) -> Source:
    """The `given` features, or else the data's `own`, or else none."""
    values = own if given is None else given
    if values is None:
        return Identity(ids, where)
    if isinstance(values, Source):
        return values
    if given is not None:
        where = str(given) if is_path(given) else "features"
    if is_path(values):
        values = _read(Path(values))
    if isinstance(values, Mapping):
        return Tokens(_lists_by_node(values, ids, where), where)
    if not (isinstance(values, Tensor | np.ndarray) or sp.issparse(values)):
        values = np.asarray(values)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or values.shape[0] != len(ids) or not values.shape[1]:
        raise InputError(
            f"{where} has features of shape {tuple(values.shape)}, but the graph has {len(ids)} "
            "nodes. Give a row for each node, in the order of the node table."
        )
    if not isinstance(values, Tensor) and values.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {values.dtype}. Features must be numbers.")
    is_given = given is not None
    has_own = own is not None and getattr(own, "kind", Matrix.kind) == Matrix.kind
    return Matrix(values, where, is_given, is_given and has_own)


def _read(path: Path) -> Any:
    with reading(path, TypeError):
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, "r")
        if path.suffix.lower() == ".npz":
            check_archive_fits(path)
            matrix = sp.load_npz(path).tocsr()
            matrix.check_format()
            return matrix
        if path.suffix.lower() == ".json":
            values = json.loads(path.read_bytes())
            if not isinstance(values, dict):
                raise InputError(f'{path} must hold {{"node id": [feature ids], ...}}.')
            return values
    raise InputError(f"{path}: features are read from .npy, sparse .npz or .json files.")


def _lists_by_node(by_id: Mapping, ids: np.ndarray, where: str) -> list[list]:
    by_id = {str(node): tokens for node, tokens in by_id.items()}
    lists = [by_id.get(str(node)) for node in ids]
    if None in lists:
        raise InputError(
            f"{where} has no entry for node {str(ids[lists.index(None)])!r}. Add one, which may be "
            "[], or name the column that its keys come from with --id."
        )
    for node, tokens in zip(ids, lists, strict=True):
        if not isinstance(tokens, list) or not set(map(type, tokens)) <= {int, str}:
            raise InputError(
                f"{where}: node {str(node)!r} needs a list of feature ids, whole numbers or text. "
                "For feature values, use a .npy file."
            )
    return lists  # type: ignore[return-value]


@contextmanager
def _allowing_read_only() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        yield


def as_tensor(values: Any) -> Tensor:
    """float32, sparse if wide and mostly zeros. A mapped file stays as it is, and is not copied."""
    if isinstance(values, Tensor):
        return values.detach().float()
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
        with _allowing_read_only():
            return torch.from_numpy(values)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.require(values, np.float32, ["C", "W"]))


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
