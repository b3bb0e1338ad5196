"""Delimited text. Its first lines show the layout, and Arrow parses the rest.

Python's csv module reads beyond those lines only to find the line of a fault.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import dropwhile, islice, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gcnii_dgl.data.formats.streams import File, owned
from gcnii_dgl.data.formats.table import Record, Table, is_number, ragged
from gcnii_dgl.errors import InputError

# On a tie the earlier wins: cells often hold commas, and seldom tabs.
_DELIMITERS = ("\t", ";", ",", "|", " ")
_SAMPLED_LINES, _LONGEST_CELL = 60, 1 << 24
_COMMENT_MARKS = ("#", "%")


class _Body(NamedTuple):
    """A file's text from its first row on."""

    where: str
    text: pa.Buffer
    first_line: int
    delimiter: str
    width: int


def read_delimited(file: File, delimiter: str | None = None) -> Table:
    """The file's cells as text. Whether the first row is a header is left open."""
    text = file.utf8()
    lines = list(islice(_lines(text), _SAMPLED_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{file.where} is empty.")
    if "\0" in "".join(lines[:2]):
        raise UnicodeError
    delimiter, width, records = _layout(lines, [delimiter] if delimiter else _DELIMITERS)
    above = list(takewhile(partial(_is_title, width=width, delimiter=delimiter), records))
    above = above or records[: _counts_the_rest(records, width)]
    above = above if width > 1 and len(above) < len(records) else []
    first_line = records[len(above)].line
    start = len("".join(lines[: first_line - 1]).encode())
    body = _Body(file.where, text[start:], first_line, delimiter, width)
    if len(above) == 1 and lines[0].startswith('"') and len(above[0].cells) == width - 1 > 1:
        # R leaves the header's cell above its row names out.
        text = owned(f'""{delimiter}'.encode() + text.to_pybytes())
        body, above = body._replace(text=text, first_line=1), []
    try:
        columns = _parsed(body)
    except pa.ArrowInvalid:
        body = _tidied(body, records[len(above) :])
        columns = _parsed_or_refused(body)
    columns = _without_blanks(_trimmed(columns, body), body)
    titles = dropwhile(partial(_is_comment, width=width, delimiter=delimiter), above)
    return Table(
        file.where,
        [str(number) for number in range(1, len(columns) + 1)],
        columns,
        has_header=None,
        line_of=partial(_line_of, body),
        rows=range(len(columns[0])),
        titles=[title for title in titles if any(title.cells)],
    )


def _lines(text: pa.Buffer) -> Iterator[str]:
    return io.TextIOWrapper(pa.BufferReader(text), encoding="utf-8", newline="")


@contextmanager
def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Any]:
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    # The csv module has one limit for the whole program.
    before = csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        yield csv.reader(lines, delimiter=delimiter, strict=strict)
    finally:
        csv.field_size_limit(before)


def _records(reader: Any, first_line: int = 1) -> Iterator[Record]:
    line = first_line
    for cells in reader:
        yield Record(line, [cell.strip() for cell in cells])
        line = first_line + reader.line_num


def _layout(lines: Sequence[str], delimiters: Sequence[str]) -> tuple[str, int, list[Record]]:
    """The delimiter that gives most rows one width, that width, and the rows."""
    choices = []
    for delimiter in delimiters:
        with _reader(lines, delimiter) as reader:
            records = list(_records(reader))
        filled = [cells for _, cells in records if any(cells)]
        plain = [cells for cells in filled if not cells[0].startswith(_COMMENT_MARKS)] or filled
        # The later rows decide a tie: titles come first.
        counts = Counter(len(cells) for cells in reversed(plain))
        width, agreeing = counts.most_common(1)[0] if counts else (1, 0)
        is_table = width > 1 and 2 * agreeing >= len(plain)
        if delimiter == "\t" and all(re.fullmatch(r"\d+( +\d+)+", cells[0]) for cells in plain):
            is_table = False  # Spaces and tabs both part the cells.
        # Text is full of spaces, so they delimit only where nothing else does.
        rank = is_table, agreeing * (delimiter != " ") if is_table else delimiter == ","
        choices.append((rank, delimiter, width, records))
    return max(choices, key=lambda choice: choice[0])[1:]


def _counts_the_rest(records: list[Record], width: int) -> bool:
    """Whether the first row alone has another width, and could count the nodes and edges."""
    first, *rest = (cells for _, cells in records)
    is_alone = len(first) != width and all(len(cells) in (0, width) for cells in rest)
    return is_alone and len(first) < 4 and all(map(str.isdecimal, first))


def _is_title(record: Record, width: int, delimiter: str) -> bool:
    """True for a line above the table that is blank, a title or a comment, and no damaged row."""
    cells = record.cells
    if cells and is_number(cells[0]):
        return False
    return _is_comment(record, width, delimiter) or len(cells) != width or not any(cells[1:])


def _is_comment(record: Record, width: int, delimiter: str) -> bool:
    """True for a comment or a blank line. A full row that starts with # is a header or data."""
    cells = record.cells
    if not any(cells) or cells[0] == "sep=" or (delimiter == " " and cells[0] in _COMMENT_MARKS):
        return True
    return cells[0].startswith((*_COMMENT_MARKS, "sep=")) and len(cells) != width


def _parsed(body: _Body) -> list[pa.ChunkedArray]:
    names = list(map(str, range(body.width)))
    return pyarrow.csv.read_csv(
        pa.BufferReader(body.text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_LONGEST_CELL),
        pyarrow.csv.ParseOptions(delimiter=body.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).columns


def _tidied(body: _Body, sample: list[Record]) -> _Body:
    """The text without what Arrow takes for damage: rows of blanks, comments and runs of spaces."""
    text, delimiter = body.text.to_pybytes(), body.delimiter
    full_rows = (cell for _, cells in sample if len(cells) == body.width for cell in cells)
    if delimiter == "\t" and not any(" " in cell for cell in full_rows):
        delimiter = " "  # Then a space can only stand for a tab.
    if delimiter == " ":
        text = b"\n".join(b" ".join(line.split()) for line in text.splitlines())
    mark = re.escape(delimiter.encode())
    comment = rb"[#%]( [^\r\n]*)?" if delimiter == " " else rb"[#%][^\r\n" + mark + rb"]*"
    text = re.sub(rb"([\r\n])([ \t" + mark + rb"]+|" + comment + rb")(?=[\r\n]|\Z)", rb"\1", text)
    return body._replace(text=owned(text), delimiter=delimiter)


def _parsed_or_refused(body: _Body) -> list[pa.ChunkedArray]:
    try:
        return _parsed(body)
    except pa.ArrowInvalid:
        _check_quotes(body)
        with _reader(_lines(body.text), body.delimiter) as reader:
            records = _records(reader, body.first_line)
            odd = list(
                islice((each for each in records if len(each.cells) not in (0, body.width)), 2)
            )
        if odd:
            raise ragged(body.where, odd[0], body.width, body.delimiter, len(odd) > 1) from None
        raise


def _check_quotes(body: _Body) -> None:
    """Refuse a quote that takes in later lines and is never closed at the end of a cell."""
    with _reader(_lines(body.text), body.delimiter, strict=True) as reader:
        while True:
            done = reader.line_num
            try:
                if next(reader, None) is None:
                    return
            except csv.Error:
                if reader.line_num > done + 1:
                    raise InputError(
                        f"{body.where}, line {body.first_line + done}: a quote is never closed, so "
                        "its cell would take in the lines below. Close the quote, or remove it."
                    ) from None


def _trimmed(columns: list[pa.ChunkedArray], body: _Body) -> list[pa.ChunkedArray]:
    """The cells without the spaces around them. A cell of several lines has its quotes checked."""
    spaced = {at: column for at, column in enumerate(columns) if not _is_printable_ascii(column)}
    if any(pc.any(pc.match_substring_regex(each, r"[\r\n]")).as_py() for each in spaced.values()):
        _check_quotes(body)
    return [pc.utf8_trim_whitespace(own) if at in spaced else own for at, own in enumerate(columns)]


def _is_printable_ascii(column: pa.ChunkedArray) -> bool:
    """True for most columns, and far quicker to see than they are to trim."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    return all(text.min(initial=ord("!")) > ord(" ") for text in texts)


def _without_blanks(columns: list[pa.ChunkedArray], body: _Body) -> list[pa.ChunkedArray]:
    """Spreadsheets save an empty row as delimiters alone, and may end each line with one."""
    is_left_out = pc.equal(columns[0], "")
    if pc.any(is_left_out).as_py():
        is_left_out = reduce(pc.and_, (pc.equal(column, "") for column in columns))
    if body.delimiter == " ":
        is_left_out = pc.or_(is_left_out, pc.is_in(columns[0], pa.array(_COMMENT_MARKS)))
    if pc.any(is_left_out).as_py():
        columns = [column.filter(pc.invert(is_left_out)) for column in columns]
    while len(columns) > 1 and not any(cell.as_py() for cell in columns[-1]):
        columns.pop()
    if not len(columns[0]):
        raise InputError(f"{body.where} is empty.")
    return columns


def _line_of(body: _Body, row: int) -> int:
    with _reader(_lines(body.text), body.delimiter) as reader:
        records = _records(reader, body.first_line)
        kept = (each for each in records if not _is_comment(each, body.width, body.delimiter))
        return next(islice(kept, row, None), Record(0, [])).line
