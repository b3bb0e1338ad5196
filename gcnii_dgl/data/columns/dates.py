"""Dates and times in a table's column, as days since 1970 in UTC."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns.numbers import without_missing
from gcnii_dgl.data.formats.table import Table, blanked, distinct
from gcnii_dgl.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|(?:19|20)\d\d-(?:0\d|1[0-2])|\d\d/(?:19|20)\d\d",
        r"\d{1,2}[-/]\d{1,2}[-/](?:\d{4}|\d\d)|\d{1,2}\. ?\d{1,2}\. ?\d{4}|\d\d\.\d\d\.\d\d",
        rf"{_DAY}[ /-]?{_MONTH},?[ /-]?(?:\d{{4}}|\d\d)|\d{{4}}[ /-]{_MONTH}[ /-]\d{{1,2}}",
        rf"{_MONTH}[ -](?:{_DAY},?[ -])?\d{{4}}",
    ]
)
_CELL = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})"
    r"(?:(?:t|,? +| at )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?)(?:,\d+)?)?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
    r"(?: ?[a-z]{3,4}|\[.*\])?)?$"
)
# Other spellings, and how they become one of those: ctime's and Twitter's, compact ISO, and CJK.
_RESPELLINGS = {
    r"^\w{3} (\w{3}) +(\d+) (\d\d:\S+(?: \S+)?) (\d{4})$": r"\1 \2 \4 \3",
    r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)": r"\1-\2-\3t\4:\5:",
    "^(\\d{4})\u5e74(\\d+)\u6708(\\d+)\u65e5": r"\1-\2-\3",
}
_UNSURE_YEARS = range(2041, 2069)  # Written with two digits, they may well be of the 1900s.
_CLEAR_FORMATS = (
    "%Y %m %d",
    "%Y %m",
    "%m %Y",
    "%d %b %Y",
    "%d %b %y",
    "%b %d %Y",
    "%b %Y",
    "%Y %b %d",
)
_BY_DAY_FIRST = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_EPOCH, _SECONDS = datetime(1970, 1, 1).toordinal(), 86_400
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Dates(NamedTuple):
    values: np.ndarray  # float64, NaN where missing.
    day_first: bool | None = None  # As in 31/01/2024, where the spelling leaves that open.


def holds_dates(table: Table, position: int) -> bool:
    """True for a column of a date type, and for text whose first cells are mostly dates."""
    kind = table.columns[position].type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return True
    first = without_missing(table.text(position)).drop_null()[:1000]
    return (pc.mean(pc.match_substring_regex(_respelt(first), _CELL)).as_py() or 0) >= 0.5


def dates_in(
    table: Table, position: int, day_first: bool | None, was: bool | None = None, remedy: str = ""
) -> Dates:
    """A column that must hold dates. `remedy` ends the refusal of a cell that is none.

    Where neither `day_first` nor the cells settle their order, it is what it `was` in training.
    """
    column = table.columns[position]
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
        return Dates(ticks / _PER_SECOND[column.type.unit] / _SECONDS)
    typed = without_missing(table.text(position))
    typed = blanked(typed, pc.starts_with(typed, "0000-00-00"))
    parts = pc.extract_regex(_respelt(typed), _CELL)
    codes, texts = distinct(pc.struct_field(parts, "date").fill_null(""))
    by_order = {
        order: np.array([_day_of(text, order) for text in texts.to_pylist()], float)[codes]
        for order in ((True, False) if day_first is None else (day_first,))
    }
    is_given = pc.is_valid(typed).to_numpy()
    unread = {order: np.isnan(days) & is_given for order, days in by_order.items()}
    fitting = [order for order in by_order if not unread[order].any()]

    def refusal(rows: np.ndarray, cause: str) -> InputError:
        row, name = int(rows.argmax()), table.names[position]
        return InputError(f"{table.place(row)}: {name!r} is {typed[row].as_py()!r}, {cause}.")

    if not fitting:
        rows = min(unread.values(), key=np.count_nonzero)
        raise refusal(rows, f"not a date, or not a clear one. Write it like 2024-01-31{remedy}")
    order: bool | None = fitting[0]
    if len(fitting) == 2:
        order, differing = was, is_given & (by_order[True] != by_order[False])
        if was is None and differing.any():
            choice = "Say which with --day-first or --no-day-first"
            raise refusal(differing, f"which could start with the day or the month. {choice}")
    return Dates(by_order[fitting[0] if order is None else order] + _time_of(parts), order)


def _respelt(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_lower(text)
    for pattern, plain in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, pattern, plain)
    return text


def _day_of(text: str, day_first: bool) -> float:
    """Days since 1970, or NaN. With points between its numbers, a date starts with the day."""
    words = [word[:3] if word.isalpha() else word for word in re.findall(r"\d+|[a-z]{3,}", text)]
    for layout in (*_CLEAR_FORMATS, *_BY_DAY_FIRST[day_first or "." in text]):
        with suppress(ValueError):
            day = datetime.strptime(" ".join(words), layout)
            return (
                np.nan if "%y" in layout and day.year in _UNSURE_YEARS else day.toordinal() - _EPOCH
            )
    return np.nan


def _time_of(parts: pa.ChunkedArray) -> np.ndarray:
    """The share of a day that has passed in UTC."""

    def text(name: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> np.ndarray:
        digits = text(name)
        return blanked(digits, pc.equal(digits, "")).cast(pa.float64()).fill_null(0).to_numpy()

    hour, is_pm, is_am = number("hour"), *(pc.equal(text("half"), half) for half in ("pm", "am"))
    hour = np.select([is_pm.to_numpy(), is_am.to_numpy()], [hour % 12 + 12, hour % 12], hour)
    ahead = (60 * number("hours") + number("minutes")) * np.where(
        pc.equal(text("sign"), "-"), -1, 1
    )
    return ((60 * hour + number("minute") - ahead) * 60 + number("second")) / _SECONDS
