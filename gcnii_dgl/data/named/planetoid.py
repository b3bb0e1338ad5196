"""Cora, Citeseer and Pubmed, with the public split of Yang, Cohen and Salakhutdinov (2016)."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.named.download import fetch

NAMES = ("cora", "citeseer", "pubmed")
URL = (
    "https://raw.githubusercontent.com/kimiyoung/planetoid/"
    "af6abf468a772cc055bec88c52e4d6f51b7c37e3/data/"
)
_PARTS = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
_VALIDATION_NODES = 500
_PICKLED_TYPES = {
    ("__builtin__", "list"): list,
    ("collections", "defaultdict"): collections.defaultdict,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    # NumPy has moved this function between versions, but an array always knows it.
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy.sparse.csr", "csr_matrix"): sp.csr_matrix,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PICKLED_TYPES:
            raise pickle.UnpicklingError(f"Planetoid files do not hold {module}.{name}.")
        return _PICKLED_TYPES[module, name]


def unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file, encoding="latin1").load()


def row_normalised(feat: np.ndarray) -> np.ndarray:
    feat = feat.astype(np.float32, copy=False)
    sums = feat.sum(1, keepdims=True)
    feat /= np.where(sums > 0, sums, 1)
    return feat


def load(name: str, request: Request) -> Arrays:
    """The graph with row-normalised features, as the papers train on it."""
    *pickles, index = fetch("planetoid", [f"ind.{name}.{part}" for part in _PARTS], URL)
    train_y, other_x, other_y, test_x, test_y, neighbours = map(unpickle, pickles)
    test = np.loadtxt(index, dtype=np.int64)
    count, rows = len(neighbours), np.concatenate([np.arange(len(other_y)), test])

    # Fifteen Citeseer nodes have no row. They keep zero features, and have no label.
    feat, label = np.zeros((count, other_x.shape[1]), np.float32), np.full(count, -1)
    feat[rows] = sp.vstack([other_x, test_x]).toarray()
    label[rows] = np.vstack([other_y, test_y]).argmax(1)
    feat = row_normalised(feat)

    sources = np.repeat(list(neighbours), [len(nodes) for nodes in neighbours.values()])
    targets = np.concatenate(list(neighbours.values()))
    part = np.digitize(np.arange(count), [len(train_y), len(train_y) + _VALIDATION_NODES])
    masks = {"train": part == 0, "val": part == 1, "test": np.isin(np.arange(count), test)}
    labels = request.task.from_array(label, request, name)
    return Arrays(name, count, sources, targets, None, feat, labels, masks, Origin(name))
