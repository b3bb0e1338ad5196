"""Graphs that each have a label, from tables with a graph column or from DGL's data sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dgl
import numpy as np
import pyarrow.compute as pc
import torch

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.formats import dgl_graphs
from gcnii_dgl.data.formats.csv_dataset import with_graphs_in_ids
from gcnii_dgl.data.formats.dgl_graphs import COLLECTIONS, items_of
from gcnii_dgl.data.formats.feature_files import source_of
from gcnii_dgl.data.formats.found import Arrays, Request, Tables
from gcnii_dgl.data.formats.table import Table, distinct
from gcnii_dgl.data.graph import edge_table, join, node_table
from gcnii_dgl.data.meaning.features import Joined, Matrix, Source, Tokens, learns_embeddings
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import SPLITS
from gcnii_dgl.data.meaning.whole_graphs import GRAPH_FIELD, holds_whole_graphs, run_starts
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import is_symmetric

_KINDS_OF_NODE = ("node_labels", "label")  # DGL's fields for a node's kind, such as its element.


def are_labelled_graphs(data: Any) -> bool:
    """True for a data set or a list of (graph, label)."""
    first = data[0] if isinstance(data, COLLECTIONS) and len(data) else None
    return (
        isinstance(first, list | tuple) and len(first) == 2 and isinstance(first[0], dgl.DGLGraph)
    )


def is_for_whole_graphs(data: Any, schema: Schema) -> bool:
    """Whether DGL's graphs are to be read as whole ones."""
    is_known = schema.reading.get("whole_graphs") and not holds_whole_graphs(data)
    return are_labelled_graphs(data) or bool(
        is_known and isinstance(data, dgl.DGLGraph | COLLECTIONS)
    )


def from_dgl(data: Any, request: Request) -> Arrays:
    """Graphs, with or without labels. `data` may be a `Split` of them."""
    is_batch = isinstance(data, dgl.DGLGraph) and data.batch_size > 1
    if not (items := dgl.unbatch(data) if is_batch else items_of(data)):
        raise InputError("There are no graphs.")
    graphs = [item if isinstance(item, dgl.DGLGraph) else item[0] for item in items]
    if len({isinstance(item, dgl.DGLGraph) for item in items}) > 1:
        raise InputError("Give each graph as (graph, label), or all of them without a label.")
    if not all(isinstance(graph, dgl.DGLGraph) and graph.is_homogeneous for graph in graphs):
        raise InputError("Whole graphs must be DGLGraphs of one node type and one edge type.")
    sizes, where = np.array([graph.num_nodes() for graph in graphs]), "The graphs"
    if not sizes.all():
        raise InputError(f"Graph {sizes.argmin()} has no nodes. Leave it out.")
    try:
        joint = dgl.batch(graphs).cpu().local_var()
    except (dgl.DGLError, RuntimeError) as error:
        raise InputError(f"The graphs must all have the same fields: {error}") from None
    kinds = [joint.ndata.pop(key) for key in _KINDS_OF_NODE if key in joint.ndata][:1]
    if "node_attr" in joint.ndata and "feat" not in joint.ndata:
        joint.ndata["feat"] = joint.ndata.pop("node_attr")
    of_nodes = request._replace(options=replace(request.options, label=None))
    found = dgl_graphs.from_dgl(joint, of_nodes, where)
    found.ids, found.masks = np.arange(len(sizes)).repeat(sizes), {}
    found.directed = not is_symmetric(joint, None)
    if kinds and (found.feat is None or "node_labels" in graphs[0].ndata):
        tokens = Tokens(kinds[0].reshape(found.count, -1).long().tolist(), where)
        own = None if found.feat is None else source_of(found.feat, None, found.ids, where)
        found.feat = tokens if own is None else Joined(tokens, own)
    first = np.cumsum(sizes) - sizes
    if not isinstance(items[0], dgl.DGLGraph):
        labels = request.task.from_array(_labels_in(items, request), request, where)
        found.labels = labels.placed(first, found.count)
    for split, (start, stop) in getattr(data, "bounds", {}).items():
        found.masks[split] = np.isin(np.arange(found.count), first[start:stop])
    return _marked(found, found.ids, request)


class Split(list):
    """The graphs for training, validation and testing, in a row."""

    def __init__(self, *groups: Any) -> None:
        super().__init__()
        self.bounds = {}
        for split, items in zip(SPLITS, map(items_of, groups), strict=True):
            self.bounds[split] = len(self), len(self) + len(items)
            self.extend(items)


def _labels_in(items: Sequence[Any], request: Request) -> np.ndarray:
    """A value or a row for each graph. A CSVDataset gives a dictionary of them."""
    name = request.options.label or "label"
    try:
        rows = [each[name] if isinstance(each, dict) else each for _, each in items]
        values = np.stack([torch.as_tensor(row).flatten().numpy(force=True) for row in rows])
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"Each graph needs a number, or a row of as many numbers as the others, as its {name}."
        ) from None
    return values[:, 0] if values.shape[1] == 1 else values


def from_tables(tables: Tables, request: Request) -> Arrays:
    """Labels are in a table of the graphs, or else the same in all of a graph's node rows."""
    edges, nodes, graphs = tables
    if nodes is None:
        raise InputError("Whole graphs need a table of nodes, with a graph column. Use --nodes.")
    name = request.name_in("graph_column", nodes)
    if (column := nodes.roles.get("graph", nodes.find(name, names.GRAPH))) is None:
        raise InputError(f"{nodes.where} has no graph column. Name it with --graph-column.")
    name, is_settled = nodes.names[column], "graph" in nodes.roles
    if not is_settled:
        named = node_table.named_id_column(nodes, request)
        nodes = replace(
            nodes, roles={"graph": column, "id": int(not column) if named is None else named}
        )
        if edges.has_header is None and edges.starts_with_any([name]):
            edges = edges.headed(True)
        if edges.has_header and name in edges:  # Then each graph may number its nodes anew.
            edges = _with_ends(edges, edges.position(name), request)
            edges, nodes = with_graphs_in_ids(edges), with_graphs_in_ids(nodes)
    numbers = distinct(nodes.ids(column))[0]
    if (np.diff(numbers) < 0).any():
        if request.options.features is not None:
            raise InputError(f"With --features, sort {nodes.where} and the features by {name!r}.")
        nodes = nodes.reordered(numbers.argsort(kind="stable"))
    if graphs is not None:
        nodes = _with_graph_columns(nodes, column, graphs)
    found = join.from_tables(edges, nodes, request)
    if found.count < len(nodes):
        raise InputError(
            f"{nodes.where} repeats a node's id. Give the edges a column {name!r} too."
        )
    found.ids = nodes.ids(column).to_numpy(False)
    numbers = distinct(nodes.ids(column))[0].astype(np.int64)
    if len(crossing := np.flatnonzero(numbers[found.sources] != numbers[found.targets])):
        raise InputError(f"{edges.place(crossing[0])}: the edge joins two graphs. Remove it.")
    assert found.labels is not None
    first = run_starts(numbers)
    for what, values in {"label": found.labels.codes(), **found.masks}.items():
        if len(rows := np.flatnonzero(values != values[first][numbers])):
            raise InputError(
                f"{nodes.place(rows[0])}: the nodes of graph {found.ids[rows[0]]!r} differ in "
                f"their {'label' if what == 'label' else 'split'}. Give the whole graph one."
            )
    found.labels = replace(found.labels, values=found.labels.values[first]).placed(
        first, found.count
    )
    found.origin.reading["graph_column"] = name
    return _marked(found, numbers, request)


def _with_ends(edges: Table, graph: int, request: Request) -> Table:
    """The table with its roles. The graph column is hidden meanwhile, as it may come first."""
    hidden = replace(edges, names=["" if at == graph else n for at, n in enumerate(edges.names)])
    roles = edge_table.with_roles_settled(hidden, request).roles
    return replace(edges, roles=roles | {"graph": graph})


def _with_graph_columns(nodes: Table, column: int, graphs: Table) -> Table:
    """Each node's row, with its graph's beside it. A node's column yields its name to that."""
    key = graphs.roles.get("graph", graphs.find(None, [nodes.names[column], "id"]) or 0)
    rows = pc.index_in(nodes.ids(column), listed := graphs.ids(key).combine_chunks())
    if len(listed.unique()) < len(listed):
        raise InputError(f"{graphs.where} lists a graph twice. Keep one row for each.")
    if rows.null_count:
        row = pc.index(pc.is_null(rows), True).as_py()
        raise InputError(f"{nodes.place(row)}: that graph is not in {graphs.where}. Add it there.")
    others = [at for at in range(len(graphs.names)) if at != key]
    taken = {graphs.names[at] for at in others} | set(names.LABEL)
    own = [f"node {name}" if name in taken else name for name in nodes.names]
    return replace(
        nodes,
        names=own + [graphs.names[at] for at in others],
        columns=[*nodes.columns, *(graphs.columns[at].take(rows) for at in others)],
    )


class _OrNothing(Source):
    """Features or, in place of an embedding of each node, which no new graph could use, ones."""

    def __init__(self, source: Source, count: int) -> None:
        self.source, self.kind, self.where = source, source.kind, source.where
        self.ones = Matrix(np.ones((count, 1), np.float32), source.where, False, False)

    @property
    def nbytes(self) -> int:
        return self.source.nbytes

    def fit(self) -> dict[str, Any]:
        encoding = self.source.fit()
        return {"kind": "nothing"} if learns_embeddings(encoding) else encoding

    def encode(self, encoding: dict[str, Any]) -> torch.Tensor:
        is_nothing = encoding["kind"] == "nothing"
        return self.ones.encode(self.ones.fit()) if is_nothing else self.source.encode(encoding)

    def describe(self, encoding: dict[str, Any]) -> dict[str, Any]:
        is_nothing = encoding["kind"] == "nothing"
        return (
            {"features from": "the edges alone"} if is_nothing else self.source.describe(encoding)
        )


def _marked(found: Arrays, numbers: np.ndarray, request: Request) -> Arrays:
    if request.is_for_links:
        raise InputError("Links are predicted in one graph, and these are many, with labels.")
    if request.options.features is None:
        assert found.ids is not None
        found.feat = _OrNothing(source_of(found.feat, None, found.ids, found.where), found.count)
    found.fields[GRAPH_FIELD] = numbers
    found.origin.reading["whole_graphs"] = True
    return found
