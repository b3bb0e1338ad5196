"""Choose a reader: for an object by its type, and for a file by its first line or its name."""

import re
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gcnii_dgl.data.files import PARTITION_FILE, is_path, reading
from gcnii_dgl.data.formats import archives, dgl_graphs, frames, matrices, networks, tu
from gcnii_dgl.data.formats.csv_dataset import read_csv_dataset
from gcnii_dgl.data.formats.delimited import read_delimited
from gcnii_dgl.data.formats.found import Arrays, Request, Tables
from gcnii_dgl.data.formats.streams import File, opened
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.errors import InputError

_COMMENTS = rb"(?:[ \t]*(?:[#%][^\n]*)?\r?\n)*"
_BY_START = {
    "Parquet": rb"PAR1",
    "mat": rb"MATLAB \d",
    "mtx": rb"(?i)%+MatrixMarket",
    "GraphML": rb"(?s)\s*(<[?!].*)?<graphml",
    "GEXF": rb"(?s)\s*(<[?!].*)?<gexf",
    "Pajek": rb"(?i)" + _COMMENTS + rb"\*(vertices|network)\s",
    "GML": _COMMENTS + rb"(Creator[^\n]*\s+)?(Version[^\n]*\s+)?graph\s*\[",
    "edgelist": _COMMENTS + rb"[^\s,;]+\s+[^\s,;]+\s+\{('.*)?\}\s*(\n|\Z)",  # NetworkX's own.
}
_BY_SUFFIX = {
    **{".graphml": "GraphML", ".gexf": "GEXF", ".gml": "GML", ".adjlist": "adjlist"},
    **{".mat": "mat", ".npz": "npz", ".bin": "bin", ".dgl": "bin"},
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "workbook"),
    **dict.fromkeys(
        [".lgl", ".json", ".npy", ".pt", ".pkl", ".tar", ".tgz", ".xz", ".7z"], "unread"
    ),
}
_ARRAY_READERS = {"npz": archives.read_npz, "mat": archives.read_mat, "bin": dgl_graphs.read_bin}


def read_graph(source: Any, request: Request) -> Arrays | Tables | dgl.DGLGraph:
    """What DATA or `--edges` holds."""
    if is_path(source):
        return _read_path(Path(source), request, "edge")
    if sp.issparse(source) or isinstance(source, np.ndarray):
        return matrices.from_matrix(source)
    if (
        isinstance(source, list)
        and source
        and isinstance(source[0], list | tuple)
        and not isinstance(source[0][0], dgl.DGLGraph)
    ):
        import pandas as pd

        source = pd.DataFrame(source)
    if isinstance(source, dgl.DGLGraph | dgl_graphs.COLLECTIONS):
        return dgl_graphs.from_dgl(source, request)
    if hasattr(source, "adjacency") and hasattr(source, "is_multigraph"):
        return networks.network_tables(source, request)
    return Tables(frames.from_frame(source, "The edge table"))


def read_node_table(source: Any, request: Request) -> Table:
    """What `--nodes` holds: a table, or the nodes of a graph file."""
    if not is_path(source):
        return frames.from_frame(source, "The node table")
    found = _read_path(Path(source), request, "node")
    if not isinstance(found, Tables):
        raise InputError(f"{source} holds arrays, and no table of nodes. Give it as DATA.")
    return found.edges if found.nodes is None else found.nodes


def _read_path(path: Path, request: Request, role: str) -> Arrays | Tables | dgl.DGLGraph:
    if (path / PARTITION_FILE).is_file():
        raise InputError(f"{path} holds parts, which only train, predict and load_part take.")
    with reading(path, pa.ArrowException, LookupError, TypeError):
        if path.is_dir() and _BY_SUFFIX.get(path.suffix.lower()) == "Parquet":
            return Tables(frames.read_parquet(path))
        if path.is_dir() and (indicator := next(path.glob(f"*{tu.INDICATOR}"), None)):
            return tu.read_tu(indicator, request)
        if path.is_dir():
            return read_csv_dataset(path, request)
        file = opened(path, role, request.options.encoding)
        is_list = role == "edge" and request.options.edge_format == "adjlist"
        kind = "adjlist" if is_list else _kind_of(file)
        if kind in _ARRAY_READERS:
            return _ARRAY_READERS[kind](file, request)
        if kind == "mtx":
            return matrices.read_matrix_market(file)
        if kind in networks.READERS:
            graph = networks.read_network(file, kind, bool(request.options.edge_header))
            return networks.network_tables(graph, request, file.where)
        if file.start().startswith(b"% bip") and not request.options.one_node_type:
            raise InputError(
                f"{path} says that it has two kinds of node, each numbered from 1. Give each kind "
                "ids of its own and remove that line or, to merge them, use --one-node-type."
            )
        if kind == "unread":
            raise InputError(
                f"{path}: graphs are not read from {file.suffix} files. Unpack it, or save it as "
                "CSV, Parquet or GraphML."
            )
        if kind == "Parquet":
            return Tables(frames.read_parquet(file))
        return Tables(frames.read_workbook(file, role) if kind else read_delimited(file))


def _kind_of(file: File) -> str:
    """The format's name, which is empty for delimited text."""
    start = file.start()
    by_start = (kind for kind, pattern in _BY_START.items() if re.match(pattern, start))
    return next(by_start, _BY_SUFFIX.get(file.suffix, ""))
