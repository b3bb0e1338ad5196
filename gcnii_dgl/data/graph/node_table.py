"""A node table: which of its columns are the ids, the labels, the split and the features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.columns.features import Columns
from gcnii_dgl.data.columns.splits import read_splits, split_in_time
from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.formats.table import Table, distinct, is_number
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.meaning.splits import check_disjoint
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

_ROUNDED = r"^\d\.\d+E\+\d\d$"  # What Excel makes of a long number.


def with_header_settled(table: Table, options: DataOptions) -> Table:
    if table.has_header is not None:
        return table
    if options.node_header is not None:
        return table.headed(options.node_header)
    usual = *names.ID, *names.LABEL, "split"
    if table.starts_with_any((options.id, options.label, options.split_column, *usual)):
        return table.headed(True)
    # A row of data has numbers, or values that come again below it.
    cells = table.first_row()
    pairs = zip(table.columns, cells, strict=True)
    recurs = (pc.index(column[1:], cell).as_py() >= 0 for column, cell in pairs if cell)
    has_numbers = is_number(cells[0]) or (cells[0] and any(map(is_number, cells)))
    return table.headed(not (has_numbers or any(recurs)))


def named_id_column(nodes: Table, request: Request) -> int | None:
    """The column of ids, if the format, an option or a usual name chooses one."""
    if "id" in nodes.roles:
        return nodes.roles["id"]
    if (name := request.name_in("id", nodes)) is None:
        usual = nodes.find(None, names.ID)
        if usual is not None or nodes.index is not None or not nodes.has_header:
            return usual
    return nodes.find(request.options.id if name is None else name)


def with_ids_settled(nodes: Table, ends: pa.ChunkedArray, request: Request) -> Table:
    """The table with its "id" role. Unless a name says so, the edges' `ends` show where it is.

    A DataFrame may have its ids in its first column or in its index.
    """
    position = named_id_column(nodes, request)
    if position is not None or nodes.index is None:
        return replace(nodes, roles=nodes.roles | {"id": position or 0})
    indexed = replace(nodes, names=["", *nodes.names], columns=[nodes.index, *nodes.columns])
    index, used = indexed.text(0), ends.unique()
    try:
        first = indexed.text(1)
    except InputError:  # It holds lists, say.
        first = pa.chunked_array([[]], pa.string())
    index_fits, first_fits = (pc.all(pc.is_in(used, each)).as_py() for each in (index, first))
    is_default = index.equals(pa.chunked_array([pa.array(np.arange(len(nodes))).cast(pa.string())]))
    if first_fits and index_fits and not is_default and not index.equals(first):
        raise InputError(
            f"{nodes.where} could have its ids in its index or in {nodes.names[0]!r}. Use "
            f"id={nodes.names[0]!r}, or name the index with nodes.rename_axis('id')."
        )
    return replace(indexed if index_fits and not first_fits else nodes, roles={"id": 0})


def read_nodes(nodes: Table, request: Request) -> tuple[Arrays, pa.Array]:
    """A graph with these nodes and no edges yet, and their ids."""
    options, id_column = request.options, nodes.roles["id"]
    if not len(nodes):
        raise InputError(f"{nodes.where} has a header and no nodes.")
    label_columns = _label_columns(nodes, request)
    if id_column in label_columns:
        raise InputError(f"{nodes.where} has no id column beside its labels. Add one, or use --id.")
    node_of_row, ids = distinct(nodes.ids(id_column))
    if (row := pc.index(pc.match_substring_regex(ids, _ROUNDED), True).as_py()) >= 0:
        raise InputError(
            f"{nodes.place(row)}: the id {ids[row].as_py()!r} was rounded by a spreadsheet. Export "
            "the ids again, as text."
        )
    # Nodes are numbered as they first appear.
    rows = np.flatnonzero(np.diff(np.maximum.accumulate(node_of_row), prepend=-1))
    if len(rows) < len(nodes):
        _check_repeats(nodes, rows[node_of_row], label_columns, bool(options.multilabel))

    no_edges = np.empty(0, int)
    found = Arrays(nodes.where, len(ids), no_edges, no_edges, ids=ids.to_numpy(False))
    masks, split_columns = read_splits(nodes, request)
    found.labels = request.task.unlabelled(len(ids))
    if label_columns:
        is_test = masks.get("test", np.zeros(len(nodes), bool))
        found.labels = request.task.from_columns(
            nodes, label_columns, node_of_row, is_test, request
        )
    found.masks = {name: mask[rows] for name, mask in masks.items()}
    roles = {"id": [id_column], "label": label_columns, "split": split_columns[:1]}
    if options.split_by:
        found.masks = split_in_time(nodes, rows, found.labels.known, request)
        roles["split"] = [nodes.position(options.split_by)]
    check_disjoint(found.masks, nodes.where, found.ids)

    used = {role: ",".join(nodes.names[at] for at in each) for role, each in roles.items()}
    reading: dict[str, Any] = {
        name: getattr(options, name) for name in ("id", "label", "split_column")
    }
    if nodes.has_header:  # So that a later file may order its columns in another way.
        reading |= {"id": used["id"] or options.id, "label": used["label"] or None}
    found.origin = Origin(
        reading=reading,
        notes={"node columns": {role: name for role, name in used.items() if name}},
        label_hint=suggestion("label", filter(None, nodes.names)) * (not label_columns),
    )
    reserved = {*nodes.roles.values(), *label_columns, *split_columns}
    found.feat = _columns(nodes, rows, found, reserved, options)
    return found, ids


def _label_columns(nodes: Table, request: Request) -> list[int]:
    """The positions of the labels. `--label` may list several columns, with commas."""
    options = request.options
    if options.label and options.label not in nodes and "," in options.label:
        several = options.label.split(",")
        is_needed = request.given("label") or all(name in nodes for name in several)
        return list(map(nodes.position, several)) if is_needed else []
    if options.label and not request.given("label"):
        position = nodes.find(None, [options.label, names.LABEL[0]])
    else:
        ignored = set(map(nodes.find, options.ignore_columns or ()))
        usual = (name for name in names.LABEL if nodes.find(None, [name]) not in ignored)
        position = nodes.find(options.label, usual)
        if position is None and not nodes.has_header and len(nodes.names) > 1:
            position = len(nodes.names) - 1
    return [] if position is None else [position]


def _check_repeats(
    nodes: Table, first_rows: np.ndarray, labels: list[int], merges_labels: bool
) -> None:
    """Rows with one id must agree, except in labels that are merged."""
    repeats = np.flatnonzero(first_rows != np.arange(len(nodes)))
    for position, column in enumerate(nodes.columns):
        if (merges_labels and position in labels) or not nodes.names[position]:
            continue
        pairs = zip(
            *(column.take(r).to_pylist() for r in (repeats, first_rows[repeats])), strict=True
        )
        for row, (later, earlier) in zip(repeats.tolist(), pairs, strict=True):
            if later != earlier:
                remedy = " For a row for each label, use --multilabel." * (position in labels)
                raise InputError(
                    f"{nodes.place(row)}: the id {nodes.text(nodes.roles['id'])[row].as_py()!r} is "
                    f"repeated with another {nodes.names[position]!r}: {later!r} after "
                    f"{earlier!r}. Keep one row.{remedy}"
                )


def _columns(
    nodes: Table, rows: np.ndarray, found: Arrays, reserved: set, options: DataOptions
) -> Columns:
    named, ignored, categorical = (
        set(map(nodes.position, each or ()))
        for each in (options.feature_columns, options.ignore_columns, options.categorical)
    )
    if misused := (named | categorical) & reserved:
        raise InputError(
            f"{nodes.where}: {nodes.names[min(misused)]!r} holds the ids, the labels or the split, "
            "so it cannot be a feature. Leave it out."
        )
    others = set(range(len(nodes.names))) - reserved
    candidates = (named or others) - ignored
    left_out = {nodes.names[position]: "as asked" for position in sorted(others - candidates)}
    if options.split_by and (time := nodes.position(options.split_by)) in candidates - named:
        candidates.remove(time)  # Test nodes would all lie outside the range that was learned.
        left_out[nodes.names[time]] = "it makes the split"
    assert found.ids is not None
    assert found.labels is not None
    return Columns(
        nodes,
        rows,
        found.ids,
        found.labels,
        sorted(candidates),
        named,
        categorical,
        options.decimal,
        options.day_first,
        bool(found.masks or options.labels_per_class),
        left_out,
    )
