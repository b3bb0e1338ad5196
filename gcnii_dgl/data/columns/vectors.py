"""A list of numbers in each cell of a column."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.formats.table import NUMBER, Table, blanked
from gcnii_dgl.errors import InputError

_VECTOR = re.compile(
    "|".join(
        [
            rf"[\[({{]\s*{NUMBER}([,;\s]+{NUMBER})*\s*[\])}}]",
            rf"{NUMBER}(,\s*{NUMBER}){{2,}}|{NUMBER}(\s*[;\s]\s*{NUMBER})+",
            # Two numbers whose comma cannot be a decimal mark.
            rf"{NUMBER}, {NUMBER}|[+-]?0\.\d*,{NUMBER}|[+-]?\d+\.\d*,[+-]?\d+\.\d*",
        ]
    ),
    re.ASCII,
)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, ]\d{3})+(\.\d*)?")  # One number, and no vector.
_PHONE = re.compile(r"\+\d[\d ]+|\d{2,5}( \d{3,8}){1,2}")


def is_list(kind: pa.DataType) -> bool:
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(is_kind(kind) for is_kind in lists)


def holds_vectors(column: pa.ChunkedArray) -> bool:
    if is_list(column.type):
        return column.type.value_type not in (pa.string(), pa.large_string())
    cells = [cell for cell in column[:100].to_pylist() if cell and isinstance(cell, str)][:9]
    is_ragged = len({len(re.split("[, ]", cell)) for cell in cells}) > 1
    if (
        cells
        and _GROUPED.fullmatch(cells[0])
        and (is_ragged or all(map(_GROUPED.fullmatch, cells)))
    ):
        return False
    return 2 * sum(bool(_VECTOR.fullmatch(c)) and not _PHONE.fullmatch(c) for c in cells) > len(
        cells
    )


def vectors_in(table: Table, position: int, missing: float = 0.0) -> np.ndarray:
    """A row for each cell. An empty one is filled with `missing`."""
    column, name = table.columns[position], table.names[position]
    remedy = f"Fix it, or use --ignore-columns {name!r}"
    try:
        if not is_list(column.type):
            spaced = pc.replace_substring(pc.replace_substring(column, ",", " "), ";", " ")
            text = pc.utf8_trim(spaced, "[](){} \r\n")
            column = pc.utf8_split_whitespace(blanked(text, pc.equal(text, "")))
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        entries = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise InputError(
            f"{table.where}: {name!r} does not hold vectors of numbers ({error}). {remedy}."
        ) from None
    width = int(lengths[(lengths > 0).argmax()])
    wrong = (lengths > 0) & (lengths != width)
    wrong[np.arange(len(lengths)).repeat(lengths)[~np.isfinite(entries)]] = True
    if wrong.any():
        raise InputError(
            f"{table.place(int(wrong.argmax()))}: {name!r} must hold {width} finite numbers, as "
            f"its first row does. {remedy}."
        )
    vectors = np.full((len(lengths), width), missing, np.float32)
    vectors[lengths > 0] = entries.reshape(np.count_nonzero(lengths), width)
    return vectors
