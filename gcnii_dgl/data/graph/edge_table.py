"""An edge table: whether it has a header, and which columns are its ends and its weights."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.columns.numbers import Numbers, is_mostly_numbers, numbers_in
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table, is_nested, is_number, key_of, words_of
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError

_COMPARED_COLUMNS, _COMPARED_ROWS = 12, 10_000
_SAY_WHICH = "Say which with --edge-header or --no-edge-header."


def with_header_settled(edges: Table, options: DataOptions, ids: pa.ChunkedArray | None) -> Table:
    """The table with or without a header. `ids` are the node table's, if there is one."""
    if edges.has_header is not None:
        return edges
    asked = options.edge_header
    return edges.headed(_has_header(edges, options, ids) if asked is None else asked)


def _has_header(table: Table, options: DataOptions, ids: pa.ChunkedArray | None) -> bool:
    cells = table.first_row()
    if _could_be_counts(table):
        raise InputError(
            f"{table.place(0)}: {' '.join(cells)} could be a header that counts the nodes and "
            f"edges, or an edge. {_SAY_WHICH}"
        )
    known = [column[1:] for column in table.columns[:2]] if ids is None else [ids]
    is_node = [any(pc.index(column, cell).as_py() >= 0 for column in known) for cell in cells[:2]]
    if all(is_node):
        return False
    usual = *names.SOURCE, *names.TARGET
    if not cells[0] or table.starts_with_any(
        (options.source, options.target, options.weight, *usual)
    ):
        return True
    if all(any(words & set(words_of(cell)) for cell in cells) for words in names.END_WORDS):
        return True
    if any(is_node) or any(map(is_number, cells[:2])):
        return False
    if ids is None and len(table) > 1 and not is_number(table.columns[0][1].as_py()):
        raise InputError(
            f"{table.where}: the first row, {cells}, could be a header or an edge. {_SAY_WHICH}"
        )
    return True


def _could_be_counts(table: Table) -> bool:
    """True if the first row ends with the number of edges below it, after enough for the nodes."""
    cells, rows = table.first_row(), len(table) - 1
    if not 1 < len(cells) < 4 or rows < 2 or not all(map(str.isdecimal, cells)):
        return False
    nodes, *_, edges = map(int, cells)
    if rows not in (edges, 2 * edges) or len(set(cells[:-1])) > 1:
        return False
    ids = pa.chunked_array([c for each in table.columns[:2] for c in each[1:].chunks]).unique()
    numbers = [int(each) for each in ids.to_pylist() if each.isdecimal()]
    return nodes == len(ids) or (nodes > len(ids) and 0 <= nodes - max(numbers, default=0) <= 1)


def with_roles_settled(edges: Table, request: Request) -> Table:
    """The table with its "source", "target" and, if it has them, "weight" columns chosen."""
    roles = {role: at for role, at in edges.roles.items() if role != "graph"}
    usual = {"source": names.SOURCE, "target": names.TARGET, "weight": ("weight",)}
    for role in usual.keys() - roles.keys():
        if (found := edges.find(request.name_in(role, edges), usual[role])) is not None:
            roles[role] = found
        elif role != "weight" and edges.has_header:
            edges.find(getattr(request.options, role))  # A remembered name needs a usual one.
    # An unnamed column is the index that pandas writes.
    free = [at for at, name in enumerate(edges.names) if name and at not in roles.values()]
    unnumbered = [at for at in free if key_of(edges.names[at]) not in names.EDGE_ID]
    lacking = [role for role in ("source", "target") if role not in roles]
    roles |= zip(lacking, unnumbered if len(unnumbered) >= len(lacking) else free, strict=False)
    if len({roles.get("source"), roles.get("target")} - {None}) < 2:
        raise InputError(
            f"{edges.where} needs a source and a target column, but has {edges.names}. Separate "
            "them with a comma, a semicolon, a tab or spaces. If each row lists a node and its "
            "neighbours, use --edge-format adjlist."
        )
    edges = replace(edges, roles={role: roles[role] for role in usual if role in roles})
    if not request.schema.is_trained:
        _check_one_kind(edges, request.options)
    if len(lacking) == 2 and len(free) > 2:
        _check_no_likelier_ends(edges, free[:_COMPARED_COLUMNS])
    if len(lacking) == 2 and "weight" not in roles and request.schema.weighted is not False:
        _check_other_columns(edges)
    return edges


def _check_one_kind(edges: Table, options: DataOptions) -> None:
    ends = edges.roles["source"], edges.roles["target"]
    first, second = (edges.names[at] for at in ends)
    if options.one_node_type or not names.name_two_kinds(first, second):
        return
    sources, targets = (edges.ids(at).unique() for at in ends)
    if len(shared := sources.filter(pc.is_in(sources, targets))):
        raise InputError(
            f"{edges.where}: {first!r} and {second!r} seem to be two kinds of node, and both have "
            f"the id {shared[0].as_py()!r}. If an id means the same node in both, use "
            f"--one-node-type. Otherwise use --task links, or name the node table's type, as in "
            f"--nodes {(words_of(first) or ['user'])[0]}=FILE."
        )


def _check_no_likelier_ends(edges: Table, free: list[int]) -> None:
    """Where nothing names the ends, refuse the first two columns if two others fit better."""
    ends = edges.roles["source"], edges.roles["target"]
    plain = (at for at in free if at in ends or not is_nested(edges.columns[at].type))
    cells = {at: set(edges.text(at)[:_COMPARED_ROWS].to_pylist()) for at in {*plain, *ends}}
    named = [
        [at for at in free if words & set(words_of(edges.names[at]))] for words in names.END_WORDS
    ]
    pairs = [(named[0][0], named[1][0])] if all(named) else []
    if not pairs and not cells[ends[0]] & cells[ends[1]]:
        # As in triples: one end shares its ids with a later column, and the other holds words.
        pairs = [
            (end, at)
            for end, other in (ends, ends[::-1])
            for at in sorted(cells.keys() - ends)
            if len(cells[end] & cells[at]) > 1 and not any(map(is_number, cells[other]))
        ]
    if pairs and pairs[0] != ends:
        first, second = (edges.names[at] for at in pairs[0])
        raise InputError(
            f"{edges.where}: no column is named source or target, and the first two may not be "
            f"the ends. Name them, as in --source {first!r} --target {second!r}."
        )


def _check_other_columns(edges: Table) -> None:
    """Where nothing names the ends, refuse further numbers that could be weights or a matrix."""
    others = [at for at, name in enumerate(edges.names) if at not in edges.roles.values() and name]
    ends = [edges.text(at) for at in edges.roles.values()]
    if not others or not len(edges):
        return
    named = " ".join(f"--{role} {edges.names[at]!r}" for role, at in edges.roles.items())
    is_binary = all(set(end.unique()[:3].to_pylist()) <= {"0", "1"} for end in ends)
    is_numeric = [
        is_mostly_numbers(edges.text(at)[:1000])
        for at in range(len(edges.names))[:5]
        if not is_nested(edges.columns[at].type)
    ]
    if (len(edges) > 2 and is_binary) or is_numeric == [False, *[True] * 4]:
        raise InputError(
            f"{edges.where} looks like a matrix, but is not square. Give it a row and a column for "
            f"each node or, if it lists edges, use {named}."
        )
    is_unnamed = not edges.has_header or edges.names == list(map(str, range(len(edges.names))))
    for position in others if is_unnamed else ():
        cells, name = edges.text(position), edges.names[position]
        if is_mostly_numbers(cells[:1000]) and set(cells.unique()[:2].to_pylist()) - {"1", "1.0"}:
            raise InputError(
                f"{edges.where} has no header, and numbers in column {name}. If they are weights, "
                f"use --weight {name!r}. To leave them out, use {named}. For other layouts, there "
                "is --edge-format."
            )


def read_weights(edges: Table, request: Request) -> Numbers:
    position, had_commas = edges.roles["weight"], "weight_decimal" in request.schema.reading
    numbers = numbers_in(edges, position, request.options.decimal, had_commas)
    weights = numbers.values
    if len(rows := np.flatnonzero(~(weights >= 0))):
        value = "missing" if np.isnan(weights[rows[0]]) else f"negative, {weights[rows[0]]:g}"
        raise InputError(
            f"{edges.place(rows[0])}: the edge weight {edges.names[position]!r} is {value}. Give "
            "each edge a weight of 0 or more."
        )
    return numbers
