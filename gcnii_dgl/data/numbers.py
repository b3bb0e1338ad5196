"""Numbers in a table's column, and a refusal of those that could be read in two ways."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.table import Table, blanked
from gcnii_dgl.errors import InputError

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", ".")
_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DECIMAL_COMMA = r"(?i)^[+-]?\d*,\d+(e[+-]?\d+)?$"
_THOUSANDS = {
    ".": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$",
    ",": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_NAME_THE_MARK = "Name the decimal mark with --decimal '.' or --decimal ','"
# With a currency, a percent sign, brackets or grouped digits.
_DECORATED = r"^[^\pL\pN]*\d[\d\pZ.,'’]*[^\pL\pN]*$"  # noqa: RUF001


def is_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING))


class Numbers(NamedTuple):
    values: np.ndarray  # float64, NaN where missing.
    has_commas: bool = False  # As its decimal mark.


def numbers_in(
    table: Table, position: int, decimal: str | None, required: bool, had_commas: bool = False
) -> Numbers | None:
    """None for other text, unless numbers are `required`.

    If the column `had_commas` as its decimal mark in the training data, 1.250 may be 1250.
    """
    column = table.columns[position]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = Numbers(column.cast(pa.float64(), safe=False).to_numpy())
    elif (parsed := _parse(table, position, decimal, required, had_commas)) is None:
        return None
    else:
        numbers = parsed
    if len(rows := np.flatnonzero(np.abs(numbers.values) > np.finfo(np.float32).max)):
        raise InputError(
            f"{table.place(rows[0])}: {table.names[position]!r} is {numbers.values[rows[0]]:g}, "
            "which is infinite in float32. Give a finite number, or leave the cell empty."
        )
    return numbers


def _occurs(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _parse(
    table: Table, position: int, decimal: str | None, required: bool, had_commas: bool
) -> Numbers | None:
    typed = table.text(position)
    if decimal != "," and not had_commas:
        try:
            typed[:100].cast(pa.float64())  # Arrow fails slowly on a long column of words.
            return Numbers(typed.cast(pa.float64()).to_numpy())
        except pa.ArrowInvalid:
            pass
    if not required and not _occurs(typed.unique(), r"\d"):
        return None
    missing = is_missing(typed)
    text = pc.replace_substring(blanked(typed, missing), "\N{MINUS SIGN}", "-")
    decimal = decimal or _evident_mark(text)
    if decimal:
        grouped = pc.match_substring_regex(text, _THOUSANDS[decimal])
        text = pc.if_else(grouped, pc.replace_substring(text, ",."[decimal == ","], ""), text)
    elif had_commas:
        _check_points_are_clear(table, position, text)
    if decimal == ",":
        # Swapped, so that a point which groups no thousands is refused below.
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    plain = pc.match_substring_regex(text, _PLAIN)
    if pc.all(plain, min_count=0).as_py():
        return Numbers(pc.utf8_ltrim(text, "+").cast(pa.float64()).to_numpy(), decimal == ",")
    numeric = pc.or_(plain, pc.match_substring_regex(text, _DECORATED))
    if not required and pc.mean(numeric).as_py() < 0.5:
        return None
    row, name = pc.index(plain, False).as_py(), table.names[position]
    value = typed[row].as_py()
    remedy = "Write it as one"
    if "," in value or (decimal == "," and "." in value):
        remedy = _NAME_THE_MARK
    if not required:
        remedy += f", or use --categorical {name!r} or --ignore-columns {name!r}"
    raise InputError(f"{table.place(row)}: {name!r} is {value!r}, not a plain number. {remedy}.")


def _check_points_are_clear(table: Table, position: int, text: pa.ChunkedArray) -> None:
    grouped = pc.match_substring_regex(text, _THOUSANDS[","])
    row = pc.index(grouped, True).as_py()
    if row >= 0 and not _occurs(text.filter(pc.invert(grouped)), r"\.\d"):
        raise InputError(
            f"{table.place(row)}: the point in {text[row].as_py()!r} could group thousands, as "
            f"{table.names[position]!r} had decimal commas in training. {_NAME_THE_MARK}."
        )


def _evident_mark(text: pa.ChunkedArray) -> str | None:
    """The decimal mark, if some cell can be read in one way only. 1,250 alone cannot."""
    if _occurs(text, r"^[+-]?\d[\d,]*,\d{3}\.\d+$"):
        return "."
    if _occurs(text, r"^[+-]?\d[\d.]*\.\d{3},\d+$"):
        return ","
    certain = pc.and_not(
        pc.match_substring_regex(text, _DECIMAL_COMMA),
        pc.match_substring_regex(text, _THOUSANDS["."]),
    )
    return "," if pc.any(certain).as_py() and not _occurs(text, r"\.") else None
