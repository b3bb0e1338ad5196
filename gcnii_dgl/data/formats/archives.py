"""Graphs in archives of named arrays: NumPy's .npz and MATLAB's .mat. Nothing is unpickled."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnii_dgl.data.files import check_archive_fits
from gcnii_dgl.data.formats import fields
from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.formats.matrices import NODE_BYTES, from_matrix
from gcnii_dgl.data.formats.streams import File
from gcnii_dgl.data.formats.table import key_of
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import check_fits

_EDGE_LISTS = ("edges", "edge_index", "edge_list", "edgelist")
_ADJACENCIES = ("adj", "adjacency", "adj_matrix", "network", "a", "net", "homo")
_CSR_PARTS = ("data", "indices", "indptr", "shape")


def read_npz(file: File, request: Request) -> Arrays:
    """Any named arrays, such as those of Platonov et al. (2023) or of Shchur et al. (2018)."""
    arrays = {}
    with file.open() as stream:
        check_archive_fits(stream, file.where)
        stream.seek(0)
        with np.load(stream, allow_pickle=False) as archive:
            if "format" in archive and "shape" in archive:
                stream.seek(0)
                return from_matrix(_checked(sp.load_npz(stream).tocsr()), file.where)
            for name in archive:
                with suppress(ValueError):  # An array of objects, which only pickle could read.
                    arrays[name] = archive[name]
            unread = [name for name in archive if name not in arrays]
    for prefix in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        *parts, shape = (arrays.pop(prefix + part) for part in _CSR_PARTS)
        arrays[prefix.rstrip("_.")] = _checked(sp.csr_matrix(tuple(parts), shape=tuple(shape)))
    # They stay in view, so that one which is needed is refused.
    return _from_arrays(arrays | dict.fromkeys(unread, np.empty(0, object)), request, file.where)


def _checked(matrix: sp.csr_matrix) -> sp.csr_matrix:
    matrix.check_format()
    return matrix


def read_mat(file: File, request: Request) -> Arrays:
    from scipy.io import loadmat, matlab

    try:
        with file.open() as stream:
            content = loadmat(stream, simplify_cells=True)
    except (NotImplementedError, matlab.MatReadError) as error:
        raise InputError(f"Cannot read {file.where} ({error}). Save it with -v7.") from None
    for struct in [name for name, value in content.items() if isinstance(value, dict)]:
        content |= content.pop(struct)
    arrays = {name: value for name, value in content.items() if hasattr(value, "shape")}
    return _from_arrays(arrays, request, file.where, from_zero=False)


def _from_arrays(
    arrays: dict[str, Any], request: Request, where: str, from_zero: bool = True
) -> Arrays:
    """The graph in named arrays. Without `from_zero`, a list of nodes may count from 1."""
    label = fields.label_field(arrays, request, where)
    labels = None if label is None else fields.dense(arrays.pop(label))
    edge_list = next((name for name in _EDGE_LISTS if name in arrays and from_zero), None)
    if edge_list is None:
        found = from_matrix(arrays.pop(_adjacency_field(arrays, request, where)), where)
        weight = None if request.options.weight else fields.weight_field(arrays, request, where)
    else:
        found = _from_edge_list(arrays.pop(edge_list), edge_list == "edge_index", where)
        weight = fields.weight_field(arrays, request, where)
    if weight is not None:
        found.weights = arrays.pop(weight)
    splits = fields.split_fields(arrays, request, where)
    others = {name: values for name, values in arrays.items() if name not in splits.values()}
    if labels is not None and edge_list:
        found.count = len(labels)
    features = fields.feature_fields(others, found.count, request, where)
    found.feat = fields.side_by_side([others.pop(name) for name in features])
    if found.feat is not None and edge_list:
        found.count = found.feat.shape[0]
    check_fits(NODE_BYTES * found.count, where)
    found.masks = fields.masks_from(arrays, splits, found.count, where, from_zero)
    if labels is not None:
        found.labels = request.task.from_array(labels, request, where)
    reading = {"feature_fields": features} if request.options.feature_columns else {}
    found.origin = Origin(reading=reading, notes={"ignored fields": list(others)})
    return found


def _from_edge_list(edges: np.ndarray, has_two_rows: bool, where: str) -> Arrays:
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iu":
        raise InputError(
            f"{where}: the edges have shape {edges.shape} and hold {edges.dtype}, but need two "
            "node numbers each."
        )
    sources, targets = edges if len(edges) == 2 and (has_two_rows or edges.size != 4) else edges.T
    return Arrays(where, int(edges.max(initial=-1)) + 1, sources, targets)


def _adjacency_field(arrays: dict[str, Any], request: Request, where: str) -> str:
    """The square matrix that `--weight` names, or that has a usual name, or the only one."""
    square = [name for name, each in arrays.items() if each.shape == each.shape[:1] * 2 != ()]
    usual = [name for name in square if key_of(name) in _ADJACENCIES]
    given = request.name_in("weight", square)
    for names in [given] * (given in square) if given else usual, [] if given else square:
        if len(names) == 1:
            return names[0]
    if square:
        raise InputError(
            f"{where} holds the square matrices {', '.join(square)}. Choose the edges, as in "
            f"--weight {square[0]!r}."
        )
    raise InputError(
        f"{where} holds {list(arrays)}. A graph needs a square matrix or, in a .npz file, edges."
    )
