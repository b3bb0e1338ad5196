"""An adjacency matrix that was saved as a table, with or without its nodes' names."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.columns.numbers import is_mostly_numbers, numbers_in
from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.formats.matrices import from_matrix
from gcnii_dgl.data.formats.table import Table, is_nested, is_number
from gcnii_dgl.errors import InputError

_UNMISTAKABLE = 5  # No list of edges has this many columns of numbers, and as many rows.


def matrix_in(table: Table, request: Request) -> Arrays | None:
    """The graph of a table that is a matrix, or None for one that lists edges."""
    is_asked = request.options.edge_format == "matrix"
    names_a_column = any(map(request.given, ("source", "target", "weight", "edge_format")))
    if table.roles or (names_a_column and not is_asked):
        return None
    if (square := _square(table)) is None:
        if is_asked:
            raise InputError(f"{table.where} is not square. Give each node a row and a column.")
        return None
    table, first, across, down = square
    count, positions = len(table), range(first, len(table.names))
    has_corner = not first or not is_number(table.names[0])  # Unlike columns that are numbered.
    is_named = has_corner and count > 1 and sorted(down or [""]) == sorted(across or ())
    if not is_asked and not is_named:
        has_ends = across and all(
            table.find(None, e) is not None for e in (names.SOURCE, names.TARGET)
        )
        if count < 3 or has_ends or not all(_has_numbers(table, at) for at in positions):
            return None
    values = np.column_stack([_entries(table, at, request) for at in positions])
    is_plain = count >= _UNMISTAKABLE or (values == values.T).all() or np.isin(values, (0, 1)).all()
    if not (is_asked or is_named or is_plain):
        return None
    ids = down or across
    if ids and (len(set(ids)) < count or "" in ids):
        raise InputError(f"{table.where} is a matrix, so each node needs a name of its own.")
    if is_named and across != down:
        column_of = {name: column for column, name in enumerate(across or ())}
        values = values[:, [column_of[name] for name in down or ()]]
    found = from_matrix(values, table.where)
    if ids and ids != list(map(str, range(count))):
        found.ids = np.array(ids, object)
    found.origin.notes["edges from"] = "an adjacency matrix"
    return found


def _square(table: Table) -> tuple[Table, int, list[str] | None, list[str] | None] | None:
    """The table with its header settled, its first column of entries, and its nodes' names.

    The names are those across the top and those down the side, where it has them.
    """
    extra_rows = len(table) - len(table.names)
    if table.has_header is None:
        is_top_text = not all(is_number(cell or "0") for cell in table.first_row()[1:])
        if abs(extra_rows) > 1 or (extra_rows < 0 and is_top_text):
            return None
        has_header = extra_rows == 1 or (extra_rows == 0 and not is_number(table.first_row()[0]))
        table = replace(table, titles=()).headed(has_header)
    if (first := len(table.names) - len(table)) not in (0, 1) or not len(table):
        return None
    across = table.names[first:] if table.has_header else None
    if first:
        return None if is_nested(table.columns[0].type) else (table, 1, across, _ids(table))
    index = table.index and _ids(replace(table, columns=[table.index]))
    return table, 0, across, index if index != list(map(str, range(len(table)))) else None


def _ids(table: Table) -> list[str]:
    return table.text(0).to_pylist()


def _has_numbers(table: Table, position: int) -> bool:
    if is_nested(table.columns[position].type):
        return False
    cells = table.text(position)
    return (
        is_mostly_numbers(cells) or pc.all(pc.is_in(cells, pa.array(["", "True", "False"]))).as_py()
    )


def _entries(table: Table, position: int, request: Request) -> np.ndarray:
    """A column of the matrix, where an empty cell is no edge."""
    column = table.columns[position]
    if pa.types.is_boolean(column.type):
        return column.fill_null(False).to_numpy().astype(float)
    return np.nan_to_num(numbers_in(table, position, request.options.decimal).values)
