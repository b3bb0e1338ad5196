"""A node table: its ids, labels, splits and feature columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.assemble import Parts
from gcnii_dgl.data.columns import Columns
from gcnii_dgl.data.labels import read_labels, read_splits
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.origin import Origin
from gcnii_dgl.data.splits import check_disjoint
from gcnii_dgl.data.table import Table, is_number
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

_ID = ("id", "node_id", "node")
_LABEL = ("label", "labels", "class", "y")
_ROUNDED = r"^\d\.\d+E\+\d\d$"  # What Excel makes of a long number.


def id_column_of(nodes: Table, options: DataOptions) -> int:
    return nodes.find(options.id, _ID) or 0


def nodes_have_header(table: Table, options: DataOptions) -> bool:
    if options.node_header is not None:
        return options.node_header
    cells = table.first_row()
    if table.starts_with_any(
        (options.id, options.label, options.split_column, *_ID, *_LABEL, "split")
    ):
        return True
    # A row of data has numbers, or values that come again below it.
    recurs = (
        pc.index(c[1:], cell).as_py() >= 0
        for c, cell in zip(table.columns, cells, strict=True)
        if cell
    )
    return not (is_number(cells[0]) or any(recurs) or (cells[0] and any(map(is_number, cells))))


def read_nodes(
    nodes: Table, options: DataOptions, optional: set[str], model_classes: list[str] | None
) -> tuple[Parts, pa.Array]:
    id_column = id_column_of(nodes, options)
    label_column = _label_column(nodes, options, "label" in optional)
    if label_column == id_column:
        raise InputError(f"{nodes.where} has no id column beside its labels. Add one, or use --id.")
    encoded = pc.dictionary_encode(nodes.ids(id_column).combine_chunks())
    node_of_row, ids = encoded.indices.to_numpy(), encoded.dictionary
    if (row := pc.index(pc.match_substring_regex(ids, _ROUNDED), True).as_py()) >= 0:
        raise InputError(
            f"{nodes.place(row)}: the id {ids[row].as_py()!r} was rounded by a spreadsheet. Export "
            "the ids again, as text."
        )
    # Nodes are numbered as they first appear.
    rows = np.flatnonzero(np.diff(np.maximum.accumulate(node_of_row), prepend=-1))
    if len(rows) < len(nodes):
        merged = label_column if options.multilabel else None
        _check_repeats(nodes, rows[node_of_row], id_column, label_column, merged)

    names = ids.to_numpy(zero_copy_only=False)
    split_column = (
        nodes.if_present(options.split_column)
        if "split_column" in optional
        else options.split_column
    )
    masks, split_columns = read_splits(nodes, split_column)
    label, classes = None, None
    if label_column is not None:
        is_test = masks.get("test", np.zeros(len(nodes), bool))
        label, classes = read_labels(
            nodes, label_column, node_of_row, is_test, options.multilabel, model_classes
        )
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
    parts = Parts(nodes.where, len(ids), no_edges, no_edges, None, feat, label, masks, origin)
    parts.ids = names
    return parts, ids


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
