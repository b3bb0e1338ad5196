"""Numbers in a table's column, and a refusal of those that could be read in two ways."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.formats.table import NUMBER, Table, blanked, is_nested
from gcnii_dgl.errors import InputError

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", ".")
_PLAIN = rf"^(?:{NUMBER}|[+-]?(?i:inf|infinity))$"
_SPACE = r"[\pZ'\x{2019}]"
_SPACED = rf"^[+-]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d+)?$"
# By decimal mark: a number whose thousands are grouped by the other mark.
_GROUPED = {
    ".": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$",
    ",": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_DECIMAL_COMMA = r"(?i)^[+-]?\d*,\d+(e[+-]?\d+)?$"
_NAME_THE_MARK = "Name the decimal mark with --decimal '.' or --decimal ','"
# With a currency, a percent sign, brackets or grouped digits.
_DECORATED = r"^[^\pL\pN]*\d[\d\pZ.,'\x{2019}]*[^\pL\pN]*$"


class Numbers(NamedTuple):
    values: np.ndarray  # float64, NaN where missing.
    has_commas: bool = False  # As its decimal mark.


def without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text with nulls in place of the usual words for a missing value."""
    return blanked(text, pc.is_in(pc.utf8_lower(text), pa.array(MISSING)))


def plain_numbers(table: Table, position: int, decimal: str | None) -> Numbers | None:
    """The column's numbers if Arrow reads them as they are, which is quick, and else None."""
    column = table.columns[position]
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        if decimal == "," or is_nested(column.type):
            return None
        column = table.text(position)
    try:
        column[:100].cast(pa.float64(), safe=False)  # Arrow fails slowly on a long column of words.
        return _finite(table, position, Numbers(column.cast(pa.float64(), safe=False).to_numpy()))
    except pa.ArrowInvalid:
        return None


def is_mostly_numbers(text: pa.ChunkedArray) -> bool:
    numeric = pc.match_substring_regex(without_missing(text), f"{_PLAIN}|{_DECORATED}")
    return (pc.mean(numeric).as_py() or 0) >= 0.5


def numbers_in(
    table: Table, position: int, decimal: str | None, had_commas: bool = False, remedy: str = ""
) -> Numbers:
    """A column that must hold numbers. `remedy` ends the refusal of a cell that is none.

    If the column `had_commas` as its decimal mark in the training data, 1.250 may be 1250.
    """
    if numbers := plain_numbers(table, position, "," if had_commas else decimal):
        return numbers
    typed = table.text(position)
    text = pc.replace_substring(without_missing(typed), "\N{MINUS SIGN}", "-")
    text = _without(text, _SPACE, where=_SPACED)
    if mark := decimal or _decimal_mark(text, had_commas):
        text = _without(text, r"\." if mark == "," else ",", where=_GROUPED[mark])
    if mark == ",":  # Swapped, so that a point which groups no thousands is refused below.
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    is_read = pc.match_substring_regex(text, _PLAIN)
    if had_commas and not mark:
        is_read = pc.and_not(is_read, pc.match_substring_regex(text, _GROUPED[","]))
    if (row := pc.index(is_read, False).as_py()) < 0:
        values = pc.utf8_ltrim(text, "+").cast(pa.float64()).to_numpy()
        return _finite(table, position, Numbers(values, mark == ","))
    value, cause = typed[row].as_py(), "not a plain number. Write it as one"
    if "," in value or (mark == "," and "." in value):
        cause = f"not a plain number. {_NAME_THE_MARK}"
    elif had_commas and "." in value:
        cause = (
            f"whose point could group thousands, as training had decimal commas. {_NAME_THE_MARK}"
        )
    raise InputError(
        f"{table.place(row)}: {table.names[position]!r} is {value!r}, {cause}{remedy}."
    )


def _without(text: pa.ChunkedArray, separator: str, where: str) -> pa.ChunkedArray:
    if not pc.any(matches := pc.match_substring_regex(text, where)).as_py():
        return text
    return pc.if_else(matches, pc.replace_substring_regex(text, separator, ""), text)


def _decimal_mark(text: pa.ChunkedArray, had_commas: bool) -> str | None:
    """The decimal mark, if some cell can be read in one way only. 1,250 alone cannot."""

    def occurs(pattern: str, unless: str = "^$") -> bool:
        found, excused = (pc.match_substring_regex(text, each) for each in (pattern, unless))
        return bool(pc.any(pc.and_not(found, excused)).as_py())

    if occurs(r"^[+-]?\d[\d,]*,\d{3}\.\d+$"):
        return "."
    if occurs(r"^[+-]?\d[\d.]*\.\d{3},\d+$"):
        return ","
    if not occurs(r"\."):
        return "," if occurs(_DECIMAL_COMMA, unless=_GROUPED["."]) else None
    has_clear_point = had_commas and not occurs(",") and occurs(r"\.\d", unless=_GROUPED[","])
    return "." if has_clear_point else None


def _finite(table: Table, position: int, numbers: Numbers) -> Numbers:
    if len(rows := np.flatnonzero(np.abs(numbers.values) > np.finfo(np.float32).max)):
        raise InputError(
            f"{table.place(rows[0])}: {table.names[position]!r} is {numbers.values[rows[0]]:g}, "
            "which is infinite in float32. Give a finite number, or leave the cell empty."
        )
    return numbers
