"""A folder in the TU format: many graphs, whose nodes are numbered from 1 across all of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.files import reading
from gcnii_dgl.data.formats.delimited import read_delimited
from gcnii_dgl.data.formats.found import Request, Tables
from gcnii_dgl.data.formats.streams import opened
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.errors import InputError

INDICATOR = "graph_indicator.txt"


def read_tu(indicator: Path, request: Request) -> Tables:
    """The nodes' labels become categories, and their attributes numbers. Edges have neither."""
    prefix = indicator.name.removesuffix(INDICATOR)

    def read(name: str, rows: int | None = None) -> Table | None:
        if not (path := indicator.with_name(f"{prefix}{name}.txt")).exists():
            return None
        with reading(path):
            table = read_delimited(opened(path, "", request.options.encoding), ",").headed(False)
        if rows not in (None, len(table)):
            raise InputError(f"{path} has {len(table):,} lines, and needs {rows:,}.")
        return table

    owners, edges = read("graph_indicator"), read("A")
    if owners is None or edges is None or len(edges.names) != 2:
        raise InputError(f"{indicator.parent} needs {prefix}A.txt, with two nodes in each line.")
    count = len(owners)
    columns = {"id": _numbered(count), "graph": owners.ids(0)}
    if kinds := read("node_labels", count):
        for at in range(len(kinds.names)):
            columns[f"kind {at + 1}"] = pc.dictionary_encode(kinds.text(at))
    if numbers := read("node_attributes", count):
        columns |= {f"attribute {at + 1}": each for at, each in enumerate(numbers.columns)}
    nodes = Table(
        str(indicator), list(columns), list(columns.values()), roles={"id": 0, "graph": 1}
    )
    files = ["graph_labels", "graph_attributes"][:: -1 if request.task.name == "regression" else 1]
    graphs = Table(nodes.where, ["graph"], [pa.chunked_array([owners.ids(0).unique()])])
    if labels := read(files[0]) or read(files[1]):
        graphs = Table(labels.where, ["graph", "label"], [_numbered(len(labels)), labels.text(0)])
    return Tables(replace(edges, roles={"source": 0, "target": 1}), nodes, graphs)


def _numbered(count: int) -> pa.ChunkedArray:
    return pa.chunked_array([np.arange(1, count + 1)]).cast(pa.string())
