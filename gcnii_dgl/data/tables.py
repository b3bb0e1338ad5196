"""A graph from a table of edges and a table of nodes, joined on the users' ids."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.assemble import Parts
from gcnii_dgl.data.lookup import numbers_of
from gcnii_dgl.data.nodes import id_column_of, nodes_have_header, read_nodes
from gcnii_dgl.data.numbers import Numbers, numbers_in
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.schema import Schema
from gcnii_dgl.data.table import Table, is_number, key_of, read_table
from gcnii_dgl.errors import InputError

_SOURCE = ("source", "src", "from", "source_id", "src_id", "from_id")
_TARGET = ("target", "dst", "to", "target_id", "dst_id", "to_id", "destination")
_EDGE_ID = ("id", "edge_id", "eid", "index", "unnamed:_0")


def read_tables(options: DataOptions, optional: set[str], schema: Schema) -> Parts:
    """`optional` options are a trained model's: new data may lack its labels and its split."""
    nodes = None
    if options.nodes is not None:
        nodes = read_table(options.nodes, "node", partial(nodes_have_header, options=options))
    known = None if nodes is None else nodes.text(id_column_of(nodes, options))
    has_header = partial(_edges_have_header, options=options, ids=known)
    edges = read_table(options.edges, "edge", has_header)
    first, second, weight = _edge_columns(edges, options, "weight" in optional)
    ends = pa.chunked_array([c for p in (first, second) for c in edges.ids(p).chunks], pa.string())

    if nodes is None:
        parts, ids = Parts(edges.where, 0, np.empty(0), np.empty(0)), _sorted_ids(ends)
        parts.count, parts.ids = len(ids), ids.to_numpy(zero_copy_only=False)
    else:
        parts, ids = read_nodes(nodes, options, optional, schema.classes)
    numbers = numbers_of(ends, ids)
    if numbers.min(initial=0) < 0:
        raise _unknown_node(edges, nodes, ends, numbers)
    parts.sources, parts.targets = np.split(numbers, 2)
    _check_last_row(parts, ids[-1].as_py() if len(ids) else "")
    if weight is not None:
        had_commas = "weight_decimal" in schema.reading
        parts.weights, has_commas = _weights(edges, weight, options.decimal, had_commas)
        if has_commas:
            parts.origin.reading["weight_decimal"] = ","

    used = {"source": first, "target": second} | ({} if weight is None else {"weight": weight})
    # New data may leave out the header, so only the names that the user chose are kept.
    chosen = {role: getattr(options, role) for role in used if getattr(options, role)}
    if weight is not None:
        chosen["weight"] = edges.names[weight]
    parts.origin.reading.update(chosen)
    parts.origin.notes["edge columns"] = {role: edges.names[p] for role, p in used.items()}
    parts.origin.notes["ignored edge columns"] = [
        name for position, name in enumerate(edges.names) if position not in used.values()
    ]
    return parts


def _check_last_row(parts: Parts, last_id: str) -> None:
    """A spreadsheet's row of totals would skew the scale of every column."""
    if key_of(last_id.rstrip(":")) not in ("total", "totals", "grand_total", "sum"):
        return
    if max(parts.sources.max(initial=-1), parts.targets.max(initial=-1)) < parts.count - 1:
        raise InputError(
            f"{parts.where}: the last row, {last_id!r}, has no edges and looks like a row of "
            "totals. Remove it or, if it is a node, move it up."
        )


def _edges_have_header(table: Table, options: DataOptions, ids: pa.ChunkedArray | None) -> bool:
    if options.edge_header is not None:
        return options.edge_header
    cells = table.first_row()
    known = [column[1:] for column in table.columns[:2]] if ids is None else [ids]
    is_node = [any(pc.index(column, cell).as_py() >= 0 for column in known) for cell in cells[:2]]
    if all(is_node):
        return False
    if table.starts_with_any((options.source, options.target, options.weight, *_SOURCE, *_TARGET)):
        return True
    if any(is_node) or any(map(is_number, cells[:2])):
        return False
    if ids is None and len(table) > 1 and not is_number(table.columns[0][1].as_py()):
        raise InputError(
            f"{table.where}: the first row, {cells}, could be a header or an edge. Say which with "
            "--edge-header or --no-edge-header."
        )
    return True


def _edge_columns(
    edges: Table, options: DataOptions, weight_is_optional: bool
) -> tuple[int, int, int | None]:
    source, target = edges.find(options.source, _SOURCE), edges.find(options.target, _TARGET)
    weight = edges.find(
        edges.if_present(options.weight) if weight_is_optional else options.weight, ["weight"]
    )
    # An unnamed column is the index that pandas writes.
    free = [p for p, name in enumerate(edges.names) if name and p not in (source, target, weight)]
    unnumbered = [p for p in free if key_of(edges.names[p]) not in _EDGE_ID]
    free = unnumbered if len(unnumbered) >= (source is None) + (target is None) else free
    ends = [free.pop(0) if end is None and free else end for end in (source, target)]
    if ends[0] is None or ends[1] is None or ends[0] == ends[1]:
        raise InputError(
            f"{edges.where} needs a source and a target column, but has {edges.names}. Separate "
            "them with a comma, a semicolon, a tab or spaces."
        )
    return ends[0], ends[1], weight


def _sorted_ids(ends: pa.ChunkedArray) -> pa.Array:
    """With no node table. Whole numbers sort as numbers, which is the order of a matrix's rows."""
    ids = ends.unique()
    table = pa.table({"length": pc.binary_length(ids), "id": ids})
    return table.sort_by([("length", "ascending"), ("id", "ascending")])["id"].combine_chunks()


def _weights(edges: Table, position: int, decimal: str | None, had_commas: bool) -> Numbers:
    numbers = numbers_in(edges, position, decimal, required=True, had_commas=had_commas)
    assert numbers is not None
    weights = numbers.values
    if len(rows := np.flatnonzero(~(weights >= 0))):
        value = "missing" if np.isnan(weights[rows[0]]) else f"negative, {weights[rows[0]]:g}"
        raise InputError(
            f"{edges.place(rows[0])}: the edge weight {edges.names[position]!r} is {value}. Give "
            "each edge a weight of 0 or more."
        )
    return numbers


def _unknown_node(
    edges: Table, nodes: Table | None, ends: pa.ChunkedArray, numbers: np.ndarray
) -> InputError:
    assert nodes is not None
    unknown = np.flatnonzero(numbers < 0)
    first = int(unknown[(unknown % len(edges)).argmin()])
    remedy = "Add the node there, or remove the edge. Ids match as typed: 007 is not 7."
    sample = ends[:1000]
    for name, column in list(zip(nodes.names, nodes.columns, strict=True))[:50]:
        holds_ids = pa.types.is_integer(column.type) or pa.types.is_string(column.type)
        if (
            holds_ids
            and len(unknown) > len(edges) // 10
            and pc.all(pc.is_in(sample, column.cast(pa.string()))).as_py()
        ):
            remedy = f"If its ids are in column {name!r}, use --id {name}."
    return InputError(
        f"{edges.place(first % len(edges))}: the edge names the unknown node "
        f"{ends[first].as_py()!r}, which is not in {nodes.where}. {remedy}"
    )
