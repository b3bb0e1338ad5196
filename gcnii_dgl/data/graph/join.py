"""Join the edges to the node table, on the users' ids."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.columns.splits import read_splits, times_in
from gcnii_dgl.data.formats.found import Arrays, Request, edge_split_of
from gcnii_dgl.data.formats.table import Table, is_nested, key_of
from gcnii_dgl.data.graph import edge_table, node_table
from gcnii_dgl.data.graph.lookup import numbers_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.progress import announce


def from_tables(edges: Table, nodes: Table | None, request: Request) -> Arrays:
    announce("Reading the ids of", len(edges), "edges")
    known = None if nodes is None else _possible_ids(nodes, request)
    edges = edge_table.with_header_settled(edges, request.options, known)
    edges = edge_table.with_roles_settled(edges, request)
    chunks = (edges.ids(edges.roles[role]).chunks for role in ("source", "target"))
    ends = pa.chunked_array([chunk for each in chunks for chunk in each], pa.string())
    if nodes is None:
        ids, no_edges = sorted_ids(ends), np.empty(0, int)
        found = Arrays(edges.where, len(ids), no_edges, no_edges, ids=ids.to_numpy(False))
    else:
        nodes = node_table.with_ids_settled(nodes, ends, request)
        found, ids = node_table.read_nodes(nodes, request.of_nodes())
    numbers = numbers_of(ends, ids)
    if nodes is not None and len(unknown := np.flatnonzero(numbers < 0)):
        first = int(unknown[(unknown % len(edges)).argmin()])
        place = edges.place(first % len(edges))
        raise _unknown_node(place, ends[first].as_py(), nodes, ends, len(unknown))
    found.sources, found.targets = np.split(numbers, 2)
    _check_last_row(found, ids[-1].as_py() if len(ids) else "")
    read_edge_columns(found, edges, request)
    return found


def read_edge_columns(found: Arrays, edges: Table, request: Request) -> None:
    """Give the graph the table's weights and, for links, its split."""
    options = request.options
    used = {role: edges.names[position] for role, position in edges.roles.items()}
    # New data may leave out the header, so only the names that the user chose are kept.
    reading = {role: getattr(options, role) for role in used if getattr(options, role)}
    if "weight" in used:
        found.weights, has_commas = edge_table.read_weights(edges, request)
        reading |= {"weight": used["weight"]} | ({"weight_decimal": ","} if has_commas else {})
    if request.is_for_links:
        _check_all_are_links(edges)
        masks, columns = read_splits(edges, request)
        if name := request.name_in("split_by", edges):
            found.edge_times = times_in(
                edges, np.arange(len(edges)), np.ones(len(edges), bool), request
            )
            reading["split_by"], columns = name, [edges.position(name)]
        elif name := request.name_in("split_column", edges):
            reading["split_column"] = name
        found.edge_split = edge_split_of(masks)
        used |= {"split": edges.names[columns[0]]} if columns else {}
    found.origin.reading.update(reading)
    others = [name for name in edges.names if name not in used.values()]
    found.origin.notes.update({"edge columns": used, "ignored edge columns": others})


def _check_all_are_links(edges: Table) -> None:
    if (at := edges.find(None, names.LABEL)) is not None and at not in edges.roles.values():
        is_no = pc.is_in(pc.utf8_lower(edges.text(at)), pa.array(["0", "0.0", "-1", "false", "no"]))
        if (row := pc.index(is_no, True).as_py()) >= 0:
            raise InputError(
                f"{edges.place(row)}: {edges.names[at]!r} may say that this is no link. Each row "
                "counts as one, so remove the rows that are none, or else that column."
            )


def with_node_table(matrix: Arrays, nodes: Table, request: Request) -> Arrays:
    """A matrix's edges between a table's nodes.

    Rows without names are the ids 0, 1, 2, or else 1, 2, 3, or else the table's rows in order.
    """
    has_names = matrix.ids is not None and matrix.ids.dtype == object
    own = _as_text(matrix.ids if has_names else np.arange(matrix.count))
    nodes = node_table.with_ids_settled(nodes, own, request)
    found, ids = node_table.read_nodes(nodes, request.of_nodes())
    numbers = numbers_of(own, ids)
    if numbers.min(initial=0) < 0 and not has_names:
        from_one = numbers_of(_as_text(np.arange(1, matrix.count + 1)), ids)
        if from_one.min() >= 0 or len(ids) == matrix.count:
            numbers = from_one if from_one.min() >= 0 else np.arange(matrix.count)
    found.sources, found.targets = numbers[matrix.sources], numbers[matrix.targets]
    if len(unknown := np.flatnonzero(numbers < 0)) and (
        min(found.sources.min(initial=0), found.targets.min(initial=0)) < 0
    ):
        raise _unknown_node(matrix.where, own[unknown[0]].as_py(), nodes, own, len(unknown))
    found.weights = matrix.weights
    return replace(
        found, origin=replace(found.origin, notes=matrix.origin.notes | found.origin.notes)
    )


def _as_text(ids: np.ndarray | None) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(ids).cast(pa.string())])


def _possible_ids(nodes: Table, request: Request) -> pa.ChunkedArray:
    """The ids, and those of a DataFrame's index if it may hold them."""
    position = node_table.named_id_column(nodes, request)
    if position is not None or nodes.index is None:
        return nodes.text(position or 0)
    both = replace(nodes, columns=[nodes.columns[0], nodes.index], names=[nodes.names[0], ""])
    plain = [at for at, column in enumerate(both.columns) if not is_nested(column.type)]
    return pa.chunked_array([chunk for at in plain for chunk in both.text(at).chunks], pa.string())


def _check_last_row(found: Arrays, last_id: str) -> None:
    """A spreadsheet's row of totals would skew the scale of every column."""
    if key_of(last_id.rstrip(":")) not in ("total", "totals", "grand_total", "sum"):
        return
    if max(found.sources.max(initial=-1), found.targets.max(initial=-1)) < found.count - 1:
        raise InputError(
            f"{found.where}: the last row, {last_id!r}, has no edges and looks like a row of "
            "totals. Remove it or, if it is a node, move it up."
        )


def sorted_ids(ends: pa.ChunkedArray) -> pa.Array:
    """The distinct ids. Whole numbers sort as numbers, which is the order of a matrix's rows."""
    ids = ends.unique()
    table = pa.table({"length": pc.binary_length(ids), "id": ids})
    return table.sort_by([("length", "ascending"), ("id", "ascending")])["id"].combine_chunks()


def _unknown_node(
    place: str, node: str, nodes: Table, ends: pa.ChunkedArray, unknown: int
) -> InputError:
    remedy = "Add the node there, or remove the edge. Ids match as typed: 007 is not 7."
    for name, column in list(zip(nodes.names, nodes.columns, strict=True))[:50]:
        may_hold_ids = pa.types.is_integer(column.type) or pa.types.is_string(column.type)
        if (
            may_hold_ids
            and unknown > len(ends) // 20
            and pc.all(pc.is_in(ends[:1000], column.cast(pa.string()))).as_py()
        ):
            remedy = f"If its ids are in column {name!r}, use --id {name!r}."
    return InputError(
        f"{place}: the edge names the unknown node {node!r}, which is not in {nodes.where}. "
        f"{remedy}"
    )
