"""Graphs that are already in memory: DGL's, SciPy's and NetworkX's."""

from dataclasses import replace
from itertools import chain
from typing import Any

import dgl
import scipy.sparse as sp

from gcnii_dgl.data.assemble import Parts
from gcnii_dgl.data.classes import numeric_labels
from gcnii_dgl.data.features import learns_embeddings
from gcnii_dgl.data.graph_inputs import Loaded, check_nodes_keep_their_numbers, were_replaced
from gcnii_dgl.data.graph_labels import labels_for, labels_of
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.origin import Origin, has_drawn_split, ids_of, origin_of, origins_of
from gcnii_dgl.data.schema import Schema
from gcnii_dgl.data.splits import MASK_NAMES, masks_in
from gcnii_dgl.data.stamps import ID_FIELD, STAMP_FIELD
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import checked_edges


def from_dgl(
    data: Any, options: DataOptions, optional: set[str], schema: Schema, where: str = "The graph"
) -> Parts:
    """A graph, or a data set or a list that holds one. `optional` fields may be absent."""
    if not isinstance(data, dgl.DGLGraph):
        if len(data) != 1 or not isinstance(data[0], dgl.DGLGraph):
            raise InputError(
                f"{where} must be one DGLGraph, but holds {len(data)} items. For many graphs, pass "
                "them to fit, with val_graphs and test_graphs."
            )
        data = data[0]
    sources, targets = (ends.cpu().numpy() for ends in checked_edges(data))
    parts = Parts(where, data.num_nodes(), sources, targets, feat=data.ndata.get("feat"))
    keys = {}
    for role, fields in ("weight", data.edata), ("label", data.ndata):
        key = getattr(options, role)
        if key and key not in fields and role not in optional:
            raise InputError(f"{where} has no field {key!r}. {suggestion(key, fields)}")
        if (key := key if key in fields else role) in fields:
            keys[role] = key
    if "weight" in keys:
        parts.weights = data.edata[keys["weight"]].float().numpy(force=True)
    known, classes = origin_of(data), None
    if keys.get("label") == "label":
        parts.label, classes, parts.numbering = labels_of(data)
        if parts.numbering and not classes and schema.classes:
            parts.label, classes, _ = labels_for(schema, data)
    elif "label" in keys:
        parts.label = numeric_labels(data.ndata[keys["label"]].numpy(force=True), where)
    if learns_embeddings(schema.encoding) and dgl.NID in data.ndata:
        check_nodes_keep_their_numbers(schema, data)
    parts.ids, parts.masks = ids_of(data), masks_in(data)
    parts.is_drawn = has_drawn_split(data, parts.masks)
    if origins_of(data) and parts.feat is not None and not were_replaced(data):
        parts.feat = Loaded(data)
    reading = known.reading | {role: key for role, key in keys.items() if key != role}
    used = {"feat", ID_FIELD, STAMP_FIELD, *keys.values(), *chain(*MASK_NAMES.values())}
    notes = {"ignored fields": [key for key in [*data.ndata, *data.edata] if key not in used]}
    parts.origin = Origin(
        known.name,
        classes=classes,
        given_features=known.given_features,
        reading=reading,
        fully_supervised=known.fully_supervised,
        notes=notes,
    )
    return parts


def from_scipy(matrix: Any, where: str = "The matrix") -> Parts:
    """Entry (i, j) is the weight of an edge from i to j."""
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{where} has shape {matrix.shape}, but an adjacency matrix is square.")
    edges = sp.csr_matrix(matrix).tocoo(copy=True)
    edges.eliminate_zeros()
    weights = edges.data if (edges.data != 1).any() else None
    return Parts(where, matrix.shape[0], edges.row, edges.col, weights)


def with_edge_table(parts: Parts, options: DataOptions) -> DataOptions:
    """For a matrix with a node table, whose ids are the matrix's row numbers."""
    import pandas as pd

    edges = {"source": parts.sources, "target": parts.targets, "weight": parts.weights}
    return replace(options, edges=pd.DataFrame({k: v for k, v in edges.items() if v is not None}))


def networkx_options(graph: Any, options: DataOptions) -> DataOptions:
    """The graph as two tables: node and edge attributes become columns."""
    import pandas as pd

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else value

    ids = [str(node) for node in graph]
    if len(set(ids)) != len(ids):
        raise InputError("Two nodes of the graph read the same as text. Relabel one of them.")
    rows = [
        {key: plain(value) for key, value in data.items()} for _, data in graph.nodes(data=True)
    ]
    nodes = pd.DataFrame(rows, index=pd.Index(ids, name="networkx_id"))
    weight = options.weight or "weight"
    both_ways = graph.to_directed(as_view=True)
    edges = pd.DataFrame(
        [(str(u), str(v), w) for u, v, w in both_ways.edges(data=weight)],
        columns=["source", "target", weight],
    )
    if edges[weight].isna().all():
        edges = edges.drop(columns=weight)
    else:
        edges[weight] = edges[weight].fillna(1)  # NetworkX's convention.
    if options.nodes is None:
        options = replace(options, nodes=nodes, id="networkx_id")
    return replace(options, edges=edges)
