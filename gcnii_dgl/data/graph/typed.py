"""Several node types, from several tables or a DGL heterograph, joined in one graph."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import dgl
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.files import is_path, named_tables
from gcnii_dgl.data.formats import dgl_graphs
from gcnii_dgl.data.formats.choose import read_graph, read_node_table
from gcnii_dgl.data.formats.feature_files import source_of
from gcnii_dgl.data.formats.found import UNMARKED, Arrays, Request, Tables
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.graph import edge_table, join, node_table
from gcnii_dgl.data.graph.lookup import numbers_of
from gcnii_dgl.data.meaning.node_types import SEPARATOR, TYPE_FIELD, Typed
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import relation_edges
from gcnii_dgl.propagation.relations import relations_of

_ONE_COLUMN = ("id", "label", "split_column", "split_by", "weight", "source", "target")
_COLUMNS = ("feature_columns", "ignore_columns", "categorical")


class Relation(NamedTuple):
    name: str
    source_type: str
    target_type: str
    edges: Arrays  # With each end numbered within its type.


def is_heterograph(data: Any) -> bool:
    return isinstance(data, dgl.DGLGraph) and not data.is_block and not data.is_homogeneous


def from_heterograph(graph: dgl.DGLGraph, request: Request) -> Arrays:
    graph, types = graph.cpu(), {}
    _check_all_are_used(request, [*(graph.nodes[each].data for each in graph.ntypes)], ["label"])
    for name in graph.ntypes:
        nodes = dgl.graph(([], []), num_nodes=graph.num_nodes(name))
        nodes.ndata.update(graph.nodes[name].data)
        own = _asked_of(nodes.ndata, request)
        types[name] = dgl_graphs.from_dgl(nodes, own, f"The node type {name!r}")
    relations = []
    for each in relations_of(graph):
        sources, targets = relation_edges(each)
        edges = Arrays("The graph", 0, sources.numpy(), targets.numpy())
        dgl_graphs.read_edge_fields(edges, each.edata, _asked_of(each.edata, request))
        source, name, target = each.canonical_etypes[0]
        relations.append(Relation(name, source, target, edges))
    return _joined(types, relations, request, "The graph")


def has_two_types(edges: Table, nodes: Table | None, request: Request) -> bool:
    """Whether a lone edge table's ends are two types, which one set of ids would confuse."""
    if "node_types" in request.schema.reading:
        return True
    header = edges.first_row() if edges.has_header is None and len(edges) else edges.names
    ends = [request.options.source or header[0], request.options.target or header[1 % len(header)]]
    if (
        request.options.one_node_type
        or request.schema.is_trained
        or not names.name_two_kinds(*ends)
    ):
        return False
    edges = _settled(edges, request)
    ids = {_type_in(edges.names[at]): edges.ids(at).unique() for at in _ends(edges)}
    overlap = pc.any(pc.is_in(*ids.values())).as_py()
    if nodes is None:
        return bool(overlap and request.is_for_links)
    if (own := _matching(_table_types(request.options.nodes, nodes), ids)) is None:
        return False
    (others,) = (each for name, each in ids.items() if name != own)
    return overlap or not pc.all(pc.is_in(others, nodes.text(0).combine_chunks())).as_py()


def from_several_tables(request: Request) -> Arrays:
    """The tables that the options list."""
    edges, nodes = [], []
    for name, source in named_tables(request.options.edges):
        if not isinstance(found := read_graph(source, request), Tables):
            raise InputError(f"{source} holds a matrix. With several node types, list the edges.")
        edges.append((name, found.edges))
    for name, source in named_tables(request.options.nodes):
        table = node_table.with_header_settled(read_node_table(source, request), request.options)
        nodes.append((name, source, table))
    return from_tables(edges, nodes, request)


def from_tables(
    edges: list[tuple[Any, Table]], nodes: list[tuple[Any, Any, Table]], request: Request
) -> Arrays:
    """`edges` has each table's given name, if any, and `nodes` also its path or frame."""
    settled = [(name, _settled(table, request, name is not None)) for name, table in edges]
    tables = [table for _, table in settled] + [table for *_, table in nodes]
    _check_all_are_used(request, tables, [*_ONE_COLUMN, *_COLUMNS])
    ends = [(table, _end_types(name, table)) for name, table in settled]
    linked: dict[str, list[pa.Array]] = {}
    for table, pair in ends:
        for name, at in zip(pair, _ends(table), strict=True):
            linked.setdefault(_matching([name], linked) or name, []).extend(table.ids(at).chunks)
    used = {name: pa.chunked_array(chunks, pa.string()) for name, chunks in linked.items()}

    types, ids = {}, {}
    for name, source, table in nodes:
        own = _matching([name] if name else _table_types(source, table), used)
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
    for (given, _), (table, pair) in zip(edges, ends, strict=True):
        pair, numbers = [_matching([name], used) or name for name in pair], []
        for name, at in zip(pair, _ends(table), strict=True):
            numbers.append(numbers_of(table.ids(at), ids[name]))
            if len(unknown := np.flatnonzero(numbers[-1] < 0)):
                raise InputError(
                    f"{table.place(unknown[0])}: the {name} {table.ids(at)[unknown[0]].as_py()!r} "
                    f"is not in {types[name].where}. Add it there, or remove the edge."
                )
        found = Arrays(table.where, 0, numbers[0], numbers[1])
        join.read_edge_columns(found, table, _asked_of(table, request))
        relations.append(Relation(_relation_in(given), pair[0], pair[1], found))
    return _joined(types, relations, request, edges[0][1].where)


def _settled(edges: Table, request: Request, has_types: bool = False) -> Table:
    """The table with its header and its ends chosen."""
    options = replace(request.options, one_node_type=True)
    if edges.has_header is None and options.edge_header is None:
        may_be_data = has_types and not all(map(names.could_name_a_type, edges.first_row()[:2]))
        edges = edges if may_be_data else edges.headed(True)
    edges = edge_table.with_header_settled(edges, options, None)
    return edge_table.with_roles_settled(edges, _asked_of(edges, request._replace(options=options)))


def _ends(edges: Table) -> tuple[int, int]:
    return edges.roles["source"], edges.roles["target"]


def _type_in(column: str) -> str:
    return re.sub(r"([\s_-]+[Ii][Dd]|(?<=[a-z])I[Dd])$", "", column).strip().casefold()


def _end_types(name: Any, edges: Table) -> list[str]:
    """The types that were given, as user:item or (user, buys, item), or else the columns' names."""
    parts = name.split(SEPARATOR) if isinstance(name, str) else list(name or ())
    if len(parts) > 1:
        return [parts[0], parts[-1]]
    columns = [edges.names[at] for at in _ends(edges)]
    if not all(map(names.could_name_a_type, columns)):
        raise InputError(
            f"{edges.where}: {columns[0]!r} and {columns[1]!r} do not name the types of the ends. "
            "Give them, as in --edges user:item=FILE or edges={('user', 'item'): table}."
        )
    return list(map(_type_in, columns))


def _relation_in(name: Any) -> str:
    """The relation's own name, as in buys, user:buys:item or (user, buys, item)."""
    parts = name.split(SEPARATOR) if isinstance(name, str) else list(name or ())
    return str(parts[len(parts) // 2]) if len(parts) % 2 else ""


def _table_types(source: Any, table: Table) -> list[str]:
    """What a node table's file and first column say of its type."""
    stem = [Path(source).name.split(".")[0]] if is_path(source) else []
    return [*stem, _type_in(table.names[0])]


def _matching(choices: Iterable[str], types: Iterable[str]) -> str | None:
    """The type that the first fitting one of these names means, in the singular or the plural."""

    def stem(name: str) -> str:
        return re.sub(r"(ie|y|e)?s?$", "", name.casefold(), count=1)

    known = {stem(name): name for name in types}
    return next((known[stem(name)] for name in choices if stem(name) in known), None)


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
    listed = request.schema.reading.get("relations", sorted(set(titles)))
    if new := sorted(set(titles) - set(listed)):
        raise InputError(
            f"The model was trained on the relations {', '.join(listed)}, not {new[0]}."
        )
    numbers = np.array(list(map(listed.index, titles)), np.int32)
    padding = total - first.count
    return Arrays(
        where,
        total,
        np.concatenate([each.edges.sources + starts[each.source_type] for each in relations]),
        np.concatenate([each.edges.targets + starts[each.target_type] for each in relations]),
        by_edge("weights", 1.0),
        Typed(sources, counts, request.is_for_links, where),
        first.labels.placed(np.arange(first.count), total) if first.labels else None,
        {k: np.pad(m, [(0, padding)] + [(0, 0)] * (m.ndim - 1)) for k, m in first.masks.items()},
        Origin(
            reading=reading | {"node_types": order, "relations": listed},
            label_hint=first.origin.label_hint,
            notes={"relations": titles},
        ),
        ids=np.array([f"{t}{SEPARATOR}{each}" for t in order for each in own_ids[t]], object),
        edge_split=by_edge("edge_split", UNMARKED),
        relations=numbers.repeat([len(each.edges.sources) for each in relations]),
        fields={TYPE_FIELD: np.arange(len(order)).repeat(counts)},
    )
