"""Several node types, from several tables or a DGL heterograph, joined in one graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import dgl
import numpy as np
import pyarrow as pa

from gcnii_dgl.data.files import named_tables
from gcnii_dgl.data.formats import dgl_graphs
from gcnii_dgl.data.formats.choose import read_graph, read_node_table
from gcnii_dgl.data.formats.dgl_graphs import COLLECTIONS
from gcnii_dgl.data.formats.feature_files import source_of
from gcnii_dgl.data.formats.found import UNMARKED, Arrays, Request, Tables
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.graph import join, node_table
from gcnii_dgl.data.graph.lookup import numbers_of
from gcnii_dgl.data.graph.type_names import (
    end_types,
    ends_of,
    file_stem,
    given_types,
    matching,
    parts_of,
    settled,
    table_types,
)
from gcnii_dgl.data.meaning.features import learns_embeddings
from gcnii_dgl.data.meaning.node_types import SEPARATOR, TYPE_FIELD, Typed
from gcnii_dgl.data.meaning.origin import Encoding, Origin
from gcnii_dgl.data.meaning.pairs import pair_keys
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import relation_edges
from gcnii_dgl.propagation.relations import relations_of

_ONE_COLUMN = ("id", "label", "split_column", "split_by", "weight", "source", "target")
_COLUMNS = ("feature_columns", "ignore_columns", "categorical")

Given = tuple[Any, Any, Table]
"""A table's name if it was given one, its path or frame, and the table."""


class Relation(NamedTuple):
    name: str
    source_type: str
    target_type: str
    edges: Arrays  # With each end numbered within its type.


def heterograph_in(data: Any) -> dgl.DGLGraph | None:
    """The data if it is a heterograph, or a list or a data set of just one."""
    graph = data[0] if isinstance(data, COLLECTIONS) and len(data) == 1 else data
    is_whole = isinstance(graph, dgl.DGLGraph) and not graph.is_block
    return graph if is_whole and not graph.is_homogeneous else None


def from_heterograph(graph: dgl.DGLGraph, request: Request) -> Arrays:
    """A node's id is its number, or the one that it had before the graph was cut."""
    graph, types = graph.cpu(), {}
    _check_all_are_used(request, [*(graph.nodes[each].data for each in graph.ntypes)], ["label"])
    for name in graph.ntypes:
        nodes = dgl.graph(([], []), num_nodes=graph.num_nodes(name))
        nodes.ndata.update(graph.nodes[name].data)
        before = nodes.ndata.pop(dgl.NID) if dgl.NID in nodes.ndata else None
        own = _asked_of(nodes.ndata, request)
        types[name] = dgl_graphs.from_dgl(nodes, own, f"The node type {name!r}")
        if before is not None:
            types[name].ids = before.numpy()
        elif nodes.num_nodes() < _embedded(request.schema.encoding, name):
            raise InputError(
                f"The model learned an embedding of each {name}, and this graph has fewer, which "
                "may have other numbers. Cut the graph with dgl.node_subgraph, which keeps them."
            )
    relations = []
    for each in relations_of(graph):
        sources, targets = relation_edges(each)
        edges = Arrays("The graph", 0, sources.numpy(), targets.numpy())
        dgl_graphs.read_edge_fields(edges, each.edata, _asked_of(each.edata, request))
        source, name, target = each.canonical_etypes[0]
        relations.append(Relation(name, source, target, edges))
    return _joined(types, relations, request, "The graph")


def _embedded(encoding: Encoding | None, name: str) -> int:
    """How many nodes of a type have a learned embedding."""
    parts = dict(zip(*((encoding or {}).get(key, ()) for key in ("types", "parts")), strict=False))
    if learns_embeddings(encoding):
        return sum(each.startswith(name + SEPARATOR) for each in (encoding or {})["ids"])
    return len((parts.get(name) or {}).get("ids", ()))


def from_several_tables(request: Request) -> Arrays:
    """The tables that the options list."""
    edges, nodes = [], []
    for name, source in named_tables(request.options.edges):
        if not isinstance(found := read_graph(source, request), Tables):
            raise InputError(f"{source} holds a matrix. With several node types, list the edges.")
        edges.append((name, source, found.edges))
    for name, source in named_tables(request.options.nodes):
        table = node_table.with_header_settled(read_node_table(source, request), request.options)
        nodes.append((name, source, table))
    return from_tables(edges, nodes, request)


def from_tables(edges: list[Given], nodes: list[Given], request: Request) -> Arrays:
    ends = []
    for name, _, table in edges:
        given = given_types(name)
        asked = _asked_of(table.first_row() if table.has_header is None else table, request)
        table = settled(table, asked, given)
        ends.append((table, given or end_types(table)))
    tables = [table for table, _ in ends] + [table for *_, table in nodes]
    _check_all_are_used(request, tables, [*_ONE_COLUMN, *_COLUMNS])
    linked: dict[str, list[pa.Array]] = {}
    for table, pair in ends:
        for name, at in zip(pair, ends_of(table), strict=True):
            linked.setdefault(matching([name], linked) or name, []).extend(table.ids(at).chunks)
    used = {name: pa.chunked_array(chunks, pa.string()) for name, chunks in linked.items()}

    types, ids = {}, {}
    for name, source, table in nodes:
        own = matching([name] if name else table_types(source, table), used)
        if own is None or own in types:
            raise InputError(
                f"{table.where} must be the one table of one of the node types {', '.join(used)}. "
                f"Name its type, as in --nodes {next(iter(used))}=FILE or nodes={{type: table}}."
            )
        asked = _asked_of(table, request.of_nodes())
        table = node_table.with_ids_settled(table, used[own], asked)
        types[own], ids[own] = node_table.read_nodes(table, asked)
    for name in used.keys() - types.keys():
        ids[name], none = join.sorted_ids(used[name]), np.empty(0, int)
        types[name] = Arrays(name, len(ids[name]), none, none, ids=ids[name].to_numpy(False))

    relations = []
    for number, ((label, source, _), (table, pair)) in enumerate(zip(edges, ends, strict=True), 1):
        pair, numbers = [matching([name], used) or name for name in pair], []
        for name, at in zip(pair, ends_of(table), strict=True):
            numbers.append(numbers_of(table.ids(at), ids[name]))
            if len(unknown := np.flatnonzero(numbers[-1] < 0)):
                raise InputError(
                    f"{table.place(unknown[0])}: the {name} {table.ids(at)[unknown[0]].as_py()!r} "
                    f"is not in {types[name].where}. Add it there, or remove the edge."
                )
        found = Arrays(table.where, 0, numbers[0], numbers[1])
        join.read_edge_columns(found, table, _asked_of(table, request))
        is_alone = sum(set(each) == set(pair) for _, each in ends) <= 1
        title = "" if is_alone else file_stem(source) or str(number)
        title = parts[len(parts) // 2] if len(parts := parts_of(label)) % 2 else title
        relations.append(Relation(title, pair[0], pair[1], found))
    return _joined(types, relations, request, ends[0][0].where)


def _asked_of(columns: Any, request: Request) -> Request:
    """The request without the columns that belong to other tables."""
    changes: dict[str, Any] = {
        name: None
        for name in _ONE_COLUMN
        if (value := getattr(request.options, name)) and value.split(",")[0] not in columns
    }
    for name in _COLUMNS:
        changes[name] = (
            tuple(c for c in getattr(request.options, name) or () if c in columns) or None
        )
    return request._replace(options=replace(request.options, **changes))


def _check_all_are_used(request: Request, tables: list[Any], options: list[str]) -> None:
    if request.options.features is not None:
        raise InputError("With several node types, give each one's features as its own columns.")
    for name in options:
        value = request.given(name) or ()
        for column in value.split(",") if isinstance(value, str) else value:
            if not any(column in table for table in tables):
                raise InputError(
                    f"No table has the column {column!r} of --{name.replace('_', '-')}."
                )


def _joined(
    types: Mapping[str, Arrays], relations: list[Relation], request: Request, where: str
) -> Arrays:
    """One graph, whose first nodes are those of the type that has labels."""
    labelled = sorted(
        name for name, each in types.items() if each.labels and each.labels.known.any()
    )
    if len(labelled) > 1:
        raise InputError(
            f"The node types {labelled[0]} and {labelled[1]} both have labels. Choose a column "
            "that only one has with --label."
        )
    if unfit := [name for name in types if SEPARATOR in name]:
        raise InputError(f"The node type {unfit[0]!r} has a {SEPARATOR} in its name. Rename it.")
    known = request.schema.reading.get("node_types", labelled)
    order = [name for name in known if name in types] + sorted(types.keys() - set(known))
    if labelled and labelled[0] != order[0]:
        raise InputError(f"The model labels {order[0]}, and the labels are on {labelled[0]}.")
    counts = [types[name].count for name in order]
    starts, total = dict(zip(order, np.cumsum([0, *counts]), strict=False)), sum(counts)

    def by_edge(name: str, lacking: float) -> np.ndarray | None:
        own = [(getattr(each.edges, name), len(each.edges.sources)) for each in relations]
        if all(values is None for values, _ in own):
            return None
        return np.concatenate([np.full(n, lacking) if v is None else v.ravel() for v, n in own])

    first, own_ids = types[order[0]], {name: np.asarray(types[name].ids) for name in order}
    sources = {name: source_of(types[name].feat, None, own_ids[name], name) for name in order}
    reading = {k: v for each in relations for k, v in each.edges.origin.reading.items()}
    reading |= {k: v for k, v in first.origin.reading.items() if k != "feature_fields"}
    titles = ["-".join(filter(None, (r.source_type, r.name, r.target_type))) for r in relations]
    is_weighed = "relation_weights" in request.schema.reading
    listed = request.schema.reading["relations"] if is_weighed else sorted(set(titles))
    if new := sorted(set(titles) - set(listed)):
        raise InputError(
            f"The model was trained on the relations {', '.join(listed)}, not {new[0]}."
        )
    numbers = np.array(list(map(listed.index, titles)), np.int32) + 1
    padding = total - first.count
    ends = np.hstack(
        [
            [r.edges.sources + starts[r.source_type], r.edges.targets + starts[r.target_type]]
            for r in relations
        ]
    )
    if (split := by_edge("edge_split", -1)) is not None:
        # A relation without masks is for training, but for the reverses of edges that have some.
        keys, lacks = pair_keys(ends[0], ends[1]), split < 0
        split[lacks] = np.isin(keys[lacks], keys[~lacks]) * UNMARKED
    notes = {
        f"{title}: {key}": value
        for title, each in zip(titles, relations, strict=True)
        for key, value in each.edges.origin.notes.items()
    }
    return Arrays(
        where,
        total,
        ends[0],
        ends[1],
        by_edge("weights", 1.0),
        Typed(sources, counts, request.is_for_links, where),
        first.labels.placed(np.arange(first.count), total) if first.labels else None,
        {k: np.pad(m, [(0, padding)] + [(0, 0)] * (m.ndim - 1)) for k, m in first.masks.items()},
        Origin(
            reading=reading | {"node_types": order, "relations": listed},
            label_hint=first.origin.label_hint,
            notes={"relations": titles} | notes,
        ),
        ids=np.array([f"{t}{SEPARATOR}{each}" for t in order for each in own_ids[t]], object),
        edge_split=split,
        edge_times=by_edge("edge_times", -np.inf),
        relations=numbers.repeat([len(each.edges.sources) for each in relations]),
        fields={TYPE_FIELD: np.arange(len(order)).repeat(counts)},
    )
