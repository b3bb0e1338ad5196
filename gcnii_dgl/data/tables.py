"""A graph from a table of edges and a table of nodes, joined on the users' ids."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.assemble import Parts
from gcnii_dgl.data.columns import Columns
from gcnii_dgl.data.labels import read_labels, read_splits
from gcnii_dgl.data.numbers import numbers_in
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.origin import Origin
from gcnii_dgl.data.splits import check_disjoint
from gcnii_dgl.data.table import Table, is_number, key_of, read_table
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

_ID = ("id", "node_id", "node")
_LABEL = ("label", "labels", "class", "y")
_SOURCE = ("source", "src", "from", "source_id", "src_id", "from_id")
_TARGET = ("target", "dst", "to", "target_id", "dst_id", "to_id", "destination")
_EDGE_ID = ("id", "edge_id", "eid", "index", "unnamed:_0")
_ROUNDED = r"^\d\.\d+E\+\d\d$"  # What Excel makes of a long number.


def read_tables(options: DataOptions, optional: set[str]) -> Parts:
    """`optional` options are a trained model's: new data may lack its labels and its split."""
    nodes = None
    if options.nodes is not None:
        nodes = read_table(options.nodes, "node", partial(_nodes_have_header, options=options))
    known = None if nodes is None else nodes.text(nodes.find(options.id, _ID) or 0)
    has_header = partial(_edges_have_header, options=options, ids=known)
    edges = read_table(options.edges, "edge", has_header)
    first, second, weight = _edge_columns(edges, options, "weight" in optional)
    ends = pa.chunked_array(
        [c for p in (first, second) for c in _ids(edges, p).chunks], pa.string()
    )

    if nodes is None:
        parts, ids = Parts(edges.where, 0, np.empty(0), np.empty(0)), _sorted_ids(ends)
        parts.count, parts.origin = len(ids), Origin(ids=ids.to_numpy(zero_copy_only=False))
    else:
        parts, ids = _read_nodes(nodes, options, optional)
    numbers = pc.index_in(ends, ids)
    if numbers.null_count:
        raise _unknown_node(edges, nodes, ends, numbers)
    parts.sources, parts.targets = np.split(numbers.to_numpy(), 2)
    _check_last_row(parts, ids[-1].as_py() if len(ids) else "")
    parts.weights = None if weight is None else _weights(edges, weight, options.decimal)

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


def _first_row(table: Table) -> list[str]:
    return [column[0].as_py() for column in table.columns]


def _names_any(cells: list[str], names: Iterable[str | None]) -> bool:
    wanted = {key_of(name) for name in names if name and not is_number(str(name))}
    return any(key_of(cell.lstrip("#")) in wanted for cell in cells)


def _nodes_have_header(table: Table, options: DataOptions) -> bool:
    if options.node_header is not None:
        return options.node_header
    cells = _first_row(table)
    if _names_any(cells, (options.id, options.label, options.split_column, *_ID, *_LABEL, "split")):
        return True
    # A row of data has numbers, or values that come again below it.
    recurs = (
        pc.index(c[1:], cell).as_py() >= 0
        for c, cell in zip(table.columns, cells, strict=True)
        if cell
    )
    return not (is_number(cells[0]) or any(recurs) or (cells[0] and any(map(is_number, cells))))


def _edges_have_header(table: Table, options: DataOptions, ids: pa.ChunkedArray | None) -> bool:
    if options.edge_header is not None:
        return options.edge_header
    cells = _first_row(table)
    known = [column[1:] for column in table.columns[:2]] if ids is None else [ids]
    is_node = [any(pc.index(column, cell).as_py() >= 0 for column in known) for cell in cells[:2]]
    if all(is_node):
        return False
    if _names_any(cells, (options.source, options.target, options.weight, *_SOURCE, *_TARGET)):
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
        _if_present(edges, options.weight) if weight_is_optional else options.weight, ["weight"]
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


def _ids(table: Table, position: int) -> pa.ChunkedArray:
    ids, name = table.text(position).cast(pa.string()), table.names[position]
    if (row := pc.index(ids, "").as_py()) >= 0:
        raise InputError(f"{table.place(row)}: {name!r} is empty. Give an id, or remove the row.")
    return ids


def _sorted_ids(ends: pa.ChunkedArray) -> pa.Array:
    """With no node table. Whole numbers sort as numbers, which is the order of a matrix's rows."""
    ids = ends.unique()
    table = pa.table({"length": pc.binary_length(ids), "id": ids})
    return table.sort_by([("length", "ascending"), ("id", "ascending")])["id"].combine_chunks()


def _read_nodes(nodes: Table, options: DataOptions, optional: set[str]) -> tuple[Parts, pa.Array]:
    id_column = nodes.find(options.id, _ID) or 0
    label_column = _label_column(nodes, options, "label" in optional)
    if label_column == id_column:
        raise InputError(f"{nodes.where} has no id column beside its labels. Add one, or use --id.")
    encoded = pc.dictionary_encode(_ids(nodes, id_column).combine_chunks())
    node_of_row, ids = encoded.indices.to_numpy(), encoded.dictionary
    if (row := pc.index(pc.match_substring_regex(ids, _ROUNDED), True).as_py()) >= 0:
        raise InputError(
            f"{nodes.place(row)}: the id {ids[row].as_py()!r} was rounded by a spreadsheet. Export "
            "the ids again, as text."
        )
    rows = np.unique(node_of_row, return_index=True)[1]
    if len(rows) < len(nodes):
        merged = label_column if options.multilabel else None
        _check_repeats(nodes, rows[node_of_row], id_column, label_column, merged)

    names = ids.to_numpy(zero_copy_only=False)
    split_column = (
        _if_present(nodes, options.split_column)
        if "split_column" in optional
        else options.split_column
    )
    masks, split_columns = read_splits(nodes, split_column)
    label, classes = None, None
    if label_column is not None:
        is_test = masks.get("test", np.zeros(len(nodes), bool))
        label, classes = read_labels(nodes, label_column, node_of_row, is_test, options.multilabel)
    masks = {name: mask[rows] for name, mask in masks.items()}
    check_disjoint(masks, nodes.where, names)

    roles = {"id": id_column, "label": label_column, "split": next(iter(split_columns), None)}
    used = {role: nodes.names[p] for role, p in roles.items() if p is not None}
    reading: dict[str, Any] = {
        "id": options.id,
        "label": options.label,
        "split_column": options.split_column,
    }
    if nodes.has_header:  # So that a later file may order its columns in another way.
        reading |= {"id": used["id"] or None, "label": used.get("label")}
    reading["multilabel"] = label is not None and label.ndim == 2
    origin = Origin(
        ids=names,
        classes=classes,
        reading=reading,
        notes={"node columns": used},
        label_hint=suggestion("label", nodes.names) * (label is None),
    )
    reserved = {id_column, label_column, *split_columns}
    feat = _columns(nodes, rows, names, reserved, options)
    if options.features is not None:
        unused = (nodes.names[position] for position in feat.candidates)
        origin.notes["ignored node columns"] = dict.fromkeys(unused, "--features is given")
    no_edges = np.empty(0, int)
    return Parts(nodes.where, len(ids), no_edges, no_edges, None, feat, label, masks, origin), ids


def _if_present(table: Table, name: str | None) -> str | None:
    return name if name and table.find(None, [name]) is not None else None


def _label_column(nodes: Table, options: DataOptions, optional: bool) -> int | None:
    if optional and options.label:
        return nodes.find(None, [options.label, *_LABEL[:1]])
    position = nodes.find(options.label, _LABEL)
    if position is None and not nodes.has_header and len(nodes.names) > 1:
        return len(nodes.names) - 1
    return position


def _check_repeats(
    nodes: Table, first_rows: np.ndarray, id_column: int, label: int | None, merged: int | None
) -> None:
    """Rows with one id must agree, except in the `merged` column."""
    repeats = np.flatnonzero(first_rows != np.arange(len(nodes)))
    for position, column in enumerate(nodes.columns):
        if position == merged or not nodes.names[position]:
            continue
        pairs = zip(
            *(column.take(r).to_pylist() for r in (repeats, first_rows[repeats])), strict=True
        )
        for row, (later, earlier) in zip(repeats.tolist(), pairs, strict=True):
            if later != earlier:
                remedy = " For a row for each label, use --multilabel." * (position == label)
                raise InputError(
                    f"{nodes.place(row)}: the id {nodes.text(id_column)[row].as_py()!r} is "
                    f"repeated with another {nodes.names[position]!r}: {later!r} after "
                    f"{earlier!r}. Keep one row.{remedy}"
                )


def _columns(
    nodes: Table, rows: np.ndarray, ids: np.ndarray, reserved: set, options: DataOptions
) -> Columns:
    named, ignored, categorical = (
        {nodes.find(name) or 0 for name in names or ()}
        for names in (options.feature_columns, options.ignore_columns, options.categorical)
    )
    if misused := (named | categorical) & reserved:
        raise InputError(
            f"{nodes.where}: {nodes.names[min(misused)]!r} holds the ids, the labels or the split, "
            "so it cannot be a feature. Leave it out."
        )
    if named and options.features is not None:
        raise InputError("Give --features or --feature-columns, not both.")
    others = set(range(len(nodes.names))) - reserved
    candidates = (named or others) - ignored
    left_out = {nodes.names[position]: "as asked" for position in sorted(others - candidates)}
    return Columns(
        nodes, rows, ids, sorted(candidates), named, categorical, options.decimal, left_out
    )


def _weights(edges: Table, position: int, decimal: str | None) -> np.ndarray:
    weights = numbers_in(edges, position, decimal, required=True)
    assert weights is not None
    if len(rows := np.flatnonzero(~(weights >= 0))):
        value = "missing" if np.isnan(weights[rows[0]]) else f"negative, {weights[rows[0]]:g}"
        raise InputError(
            f"{edges.place(rows[0])}: the edge weight {edges.names[position]!r} is {value}. Give "
            "each edge a weight of 0 or more."
        )
    return weights


def _unknown_node(
    edges: Table, nodes: Table | None, ends: pa.ChunkedArray, numbers: pa.ChunkedArray
) -> InputError:
    assert nodes is not None
    unknown = np.flatnonzero(numbers.is_null().to_numpy())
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
