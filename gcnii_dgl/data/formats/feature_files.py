"""Features that are given apart from the graph: a matrix, or a list for each node's id."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gcnii_dgl.data.files import check_archive_fits, is_path, reading
from gcnii_dgl.data.meaning.features import Identity, Matrix, Source, Tokens
from gcnii_dgl.errors import InputError
from gcnii_dgl.progress import logger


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
    lacking = 0
    if isinstance(values, Mapping):
        lists, lacking = _lists_by_node(values, ids, where)
        if not any(isinstance(entry, float) for each in lists for entry in each):
            return Tokens(lists, where, lacking)
        values = _vectors(lists, where)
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
    return Matrix(values, where, is_given, is_given and has_own, lacking)


def _read(path: Path) -> Any:
    with reading(path, TypeError):
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, "r")
        if path.suffix.lower() == ".npz":
            check_archive_fits(path, str(path))
            matrix = sp.load_npz(path).tocsr()
            matrix.check_format()
            return matrix
        if path.suffix.lower() == ".json":
            values = json.loads(path.read_bytes())
            if not isinstance(values, dict):
                raise InputError(f'{path} must hold {{"node id": [feature ids], ...}}.')
            return values
    raise InputError(f"{path}: features are read from .npy, sparse .npz or .json files.")


def _lists_by_node(by_id: Mapping, ids: np.ndarray, where: str) -> tuple[list[list], int]:
    """Each node's list, which is empty where the file lacks the node, and how many it lacks."""
    by_id = {str(node): entries for node, entries in by_id.items()}
    names = list(map(str, ids))
    lacking = [name for name in names if name not in by_id]
    if len(lacking) == len(names):
        raise InputError(
            f"{where} has no entry for any node, such as {lacking[0]!r}. Name the column that its "
            "keys come from with --id."
        )
    if lacking:
        logger.warning(
            f"{where} lacks {len(lacking):,} of the {len(names):,} nodes, such as {lacking[0]!r}. "
            "Their features are zeros."
        )
    lists = [by_id.get(name, []) for name in names]
    for name, entries in zip(names, lists, strict=True):
        if not isinstance(entries, list) or not set(map(type, entries)) <= {int, str, float}:
            raise InputError(f"{where}: node {name!r} needs a list of feature ids, or of numbers.")
    return lists, len(lacking)


def _vectors(lists: list[list], where: str) -> np.ndarray:
    width = max(map(len, lists))
    if any(0 < len(each) < width for each in lists):
        raise InputError(
            f"{where} holds fractions, so its lists are vectors. Give them one length."
        )
    return np.array([each or [0] * width for each in lists])
