"""A table of pairs of a loaded graph's nodes, which is read as a table of edges is."""

from dataclasses import replace
from typing import Any

import dgl
import numpy as np
import pyarrow as pa

from gcnii_dgl.data.files import named_tables
from gcnii_dgl.data.formats.choose import read_graph
from gcnii_dgl.data.formats.found import Request, Tables
from gcnii_dgl.data.graph import edge_table, type_names
from gcnii_dgl.data.graph.lookup import numbers_of
from gcnii_dgl.data.meaning.node_types import SEPARATOR
from gcnii_dgl.data.meaning.origin import ids_of
from gcnii_dgl.errors import InputError


def read_pairs(given: Any, graph: dgl.DGLGraph, request: Request) -> np.ndarray:
    """The two node numbers of each row. Among several types, the ends' types are as for edges."""
    ((name, source),), known = named_tables(given), request.schema.reading.get("node_types")
    if not isinstance(found := read_graph(source, request), Tables):
        raise InputError(f"{source} holds a matrix. List the pairs, one in each row.")
    table, ids = found.edges, pa.array(ids_of(graph).astype(str), pa.string())
    request = request._replace(schema=replace(request.schema, weighted=False))
    if known:
        types = type_names.given_types(name)
        table = type_names.settled(table, request, types)
        types = types or type_names.end_types(table)
        prefixes = [(type_names.matching([each], known) or each) + SEPARATOR for each in types]
    else:
        table = edge_table.with_header_settled(table, request.options, pa.chunked_array([ids]))
        table, prefixes = type_names.settled(table, request, []), ["", ""]
    columns = []
    for prefix, at in zip(prefixes, type_names.ends_of(table), strict=True):
        ends = [prefix + each for each in table.ids(at).to_pylist()]
        columns.append(numbers_of(pa.chunked_array([ends], pa.string()), ids))
        if len(unknown := np.flatnonzero(columns[-1] < 0)):
            raise InputError(
                f"{table.place(unknown[0])}: the graph has no node {ends[unknown[0]]!r}. Add it to "
                "the nodes, or remove the pair."
            )
    return np.stack(columns, 1)
