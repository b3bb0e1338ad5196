"""A table of edges or nodes, from a file or a DataFrame. A text file's cells stay as typed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gcnii_dgl.data.files import is_path, reading
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import available_bytes, check_fits, size_text

# On a tie the earlier wins: cells often hold commas, and seldom tabs.
_DELIMITERS = ("\t", ";", ",", "|", " ")
_SAMPLED_LINES, _LONGEST_CELL = 60, 1 << 24
_ALWAYS_UNPACKED, _MOST_COMPRESSION = 256 << 20, 100
_Skip = Callable[[list[str], int, str], bool]
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def key_of(name: Any) -> str:
    """Column names match whatever their letter case, spaces and separators."""
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def blanked(column: pa.ChunkedArray, where: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with nulls where the mask is true. Before Arrow 24, a scalar null garbles text."""
    return pc.if_else(where, pa.nulls(len(column), column.type), column)


@dataclass
class Table:
    where: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    has_header: bool = True
    delimiter: str | None = None
    path: Path | None = None  # Of a text file.
    skipped_lines: int = 0

    def __len__(self) -> int:
        return len(self.columns[0])

    def find(self, given: str | None, defaults: Iterable[str] = ()) -> int | None:
        """The position of the column named `given`, or else of the first of the `defaults`."""
        for name in defaults if given is None else [str(given)]:
            found = [i for i, own in enumerate(self.names) if own == name] or [
                i for i, own in enumerate(self.names) if key_of(own) == key_of(name)
            ]
            if len(found) > 1:
                raise InputError(
                    f"{self.where} has {len(found)} columns named {name!r}. Rename one."
                )
            if found:
                return found[0]
        if given is None:
            return None
        hint = suggestion(str(given), self.names)
        if not self.has_header:
            hint = f"It seems to have no header, so its columns are named 1 to {len(self.names)}."
        raise InputError(f"{self.where} has no column {given!r}. {hint}")

    def if_present(self, name: str | None) -> str | None:
        return name if name and self.find(None, [name]) is not None else None

    def first_row(self) -> list[str]:
        return [column[0].as_py() for column in self.columns]

    def starts_with_any(self, names: Iterable[str | None]) -> bool:
        """Whether the first row holds one of these column names, other than a column's number."""
        wanted = {key_of(name) for name in names if name and not is_number(str(name))}
        return any(key_of(cell.lstrip("#")) in wanted for cell in self.first_row())

    def ids(self, position: int) -> pa.ChunkedArray:
        ids, name = self.text(position).cast(pa.string()), self.names[position]
        if (row := pc.index(ids, "").as_py()) >= 0:
            raise InputError(
                f"{self.place(row)}: {name!r} is empty. Give an id, or remove the row."
            )
        return ids

    def text(self, position: int) -> pa.ChunkedArray:
        """A column as text, where a missing value is empty."""
        column = self.columns[position]
        if self.path:
            return column
        try:
            if pa.types.is_floating(column.type):
                column = self._whole_if_possible(position)
            elif pa.types.is_boolean(column.type):
                column = pc.if_else(column, "True", "False")
            return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        except pa.ArrowException:
            raise InputError(
                f"{self.where}: column {self.names[position]!r} holds {column.type}, "
                "not text or numbers."
            ) from None

    def _whole_if_possible(self, position: int) -> pa.ChunkedArray:
        """pandas turns whole numbers into floats when one is missing."""
        column = self.columns[position]
        column = blanked(column, pc.is_nan(column))
        if not pc.all(pc.and_(pc.is_finite(column), pc.equal(pc.floor(column), column))).as_py():
            return column
        if pc.max(pc.abs(column)).as_py() >= 2 ** (24 if column.type == pa.float32() else 53):
            raise InputError(
                f"{self.where}: column {self.names[position]!r} holds long whole numbers as "
                "floats, which has rounded them. Read it as text: dtype=str in pandas."
            )
        return column.cast(pa.int64())

    def place(self, row: int) -> str:
        """Where a row is, for a message: its line in a text file."""
        if self.path is None:
            return f"{self.where}, row {row}"
        with _open(self.path) as file, _allowing_long_cells():
            lines = islice(file, self.skipped_lines, None)
            records = csv.reader(lines, delimiter=self.delimiter or ",")
            filled = (records.line_num for cells in records if "".join(cells).strip())
            line = next(islice(filled, row + self.has_header, None), 0)
        return f"{self.where}, line {self.skipped_lines + line}"


def read_table(source: Any, role: str, has_header: Callable[[Table], bool]) -> Table:
    """`has_header` judges a text file, whose first row it gets as data."""
    if not is_path(source):
        return _from_frame(source, f"The {role} table")
    path = Path(source)
    with reading(path, pa.ArrowException):
        if path.suffix.lower() in (".parquet", ".pq"):
            from pyarrow import parquet

            if path.is_file():
                about = parquet.read_metadata(path)
                check_fits(4 * about.num_rows * about.num_columns, str(path))
            table = parquet.read_table(path)
            return Table(str(path), table.column_names, table.columns)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a spreadsheet. Save the sheet as CSV.")
        _check_unpacked_size(path)
        table = _read_text(path, _is_title)
        if not (is_headed := has_header(table)) and table.skipped_lines:
            table = _read_text(path, _is_comment)  # What looked like a title may be a row.
    if is_headed:
        table.names = [cell.lstrip("#").strip() for cell in table.first_row()]
        table.columns, table.has_header = [column[1:] for column in table.columns], True
    return table


def _from_frame(frame: Any, where: str) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{where} must be a path or a DataFrame, not {type(frame).__name__}.")
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.shape[1]:
        raise InputError(f"{where} has no columns.")
    columns = []
    for _, values in frame.items():
        try:
            column = pa.array(values.copy(), from_pandas=True)  # Arrow would share its memory.
        except (pa.ArrowException, OverflowError):  # Mixed types, or integers past 64 bits.
            column = pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)
        columns.append(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
    return Table(where, [str(name) for name in frame.columns], columns)


@contextmanager
def _allowing_long_cells() -> Iterator[None]:
    """The csv module has one limit for the whole program."""
    before = csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _check_unpacked_size(path: Path) -> None:
    """Unpack a compressed file into nothing first, so that a huge one costs no memory."""
    with pa.input_stream(path) as stream:
        if not isinstance(stream, pa.CompressedInputStream):
            return
        limit = min(
            max(_ALWAYS_UNPACKED, _MOST_COMPRESSION * path.stat().st_size), available_bytes()
        )
        room, size = bytearray(1 << 20), 0
        while count := stream.readinto(room):
            if (size := size + count) > limit:
                raise InputError(
                    f"{path} unpacks to over {size_text(limit)}: more than is free, or than "
                    f"{_MOST_COMPRESSION} times its size. If that is right, unpack it first."
                )


def _open(path: Path) -> TextIO:
    return io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="")


def _read_text(path: Path, skips: _Skip) -> Table:
    with _open(path) as file:
        lines = list(islice(file, _SAMPLED_LINES))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    if "\0" in "".join(lines[:2]):
        raise UnicodeError
    delimiter, width, skipped = _layout(lines, skips)
    names = [str(number) for number in range(1, width + 1)]
    read = _read_spaced if delimiter == " " else _read_delimited
    columns = [_trimmed(column) for column in read(path, delimiter, names, skipped)]

    blank = pc.equal(columns[0], "")  # Spreadsheets save an empty row as delimiters alone.
    if pc.any(blank).as_py():
        for column in columns[1:]:
            blank = pc.and_(blank, pc.equal(column, ""))
        columns = [column.filter(pc.invert(blank)) for column in columns]
    while len(columns) > 1 and not any(cell.as_py() for cell in columns[-1]):
        columns.pop()  # From a delimiter at the end of every line.
    if not len(columns[0]):
        raise InputError(f"{path} is empty.")
    return Table(str(path), names[: len(columns)], columns, False, delimiter, path, skipped)


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Most columns hold printable ASCII alone, which is far quicker to see than to trim."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    is_plain = all(text.min(initial=ord("!")) > ord(" ") for text in texts)
    return column if is_plain else pc.utf8_trim_whitespace(column)


def _layout(lines: Sequence[str], skips: _Skip) -> tuple[str, int, int]:
    """The delimiter, the number of columns, and how many lines of title come first."""
    choices = []
    for delimiter in _DELIMITERS:
        records = _records(lines, delimiter)
        filled = [cells for _, cells in records if any(cells)]
        plain = [cells for cells in filled if not cells[0].startswith(("#", "%"))] or filled
        # The later rows decide a tie: titles come first.
        counts = Counter(len(cells) for cells in reversed(plain))
        width, agreeing = counts.most_common(1)[0] if counts else (1, 0)
        if width > 1 and 2 * agreeing >= len(plain):
            # Text is full of spaces, so they delimit only where nothing else does.
            choices.append((agreeing * (delimiter != " "), delimiter, width, records))
    if not choices:
        return ",", 1, 0
    _, delimiter, width, records = max(choices, key=lambda choice: choice[0])
    first = next((line for line, cells in records if not skips(cells, width, delimiter)), 0)
    return delimiter, width, first


def _is_title(cells: list[str], width: int, delimiter: str) -> bool:
    """Whether a line above the table is blank, a title or a comment, and so no damaged row."""
    if cells and is_number(cells[0]):
        return False
    return _is_comment(cells, width, delimiter) or len(cells) != width or not any(cells[1:])


def _is_comment(cells: list[str], width: int, delimiter: str) -> bool:
    """Or blank. A full row that starts with # is a header, or has a hashtag for an id."""
    if not any(cells) or (delimiter == " " and cells[0] in ("#", "%")):
        return True
    return cells[0].startswith(("#", "%", "sep=")) and (len(cells) != width or cells[0] == "sep=")


def _records(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Each record's cells, after the number of lines before it."""
    if delimiter == " ":
        return [(number, line.split()) for number, line in enumerate(lines)]
    reader, records, before = csv.reader(lines, delimiter=delimiter), [], 0
    with _allowing_long_cells():
        for cells in reader:
            records.append((before, [cell.strip() for cell in cells]))
            before = reader.line_num
    return records


def _read_delimited(path: Path, delimiter: str, names: list[str], skipped: int) -> list:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(" \t" + delimiter):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        return pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=skipped, column_names=names, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"{path}: the row {ragged[0].text[:80]!r} has {ragged[0].actual_columns} cells, "
                f"and the others {len(names)}. Complete it, or quote cells that hold {delimiter!r}."
            ) from None
        if "UTF8" in str(error):
            raise UnicodeError from error
        raise


def _read_spaced(path: Path, delimiter: str, names: list[str], skipped: int) -> list:
    """Arrow cannot treat a run of spaces as one delimiter."""
    import pandas as pd

    frame = pd.read_csv(path, sep=r"\s+", header=None, skiprows=skipped, dtype=str, na_filter=False)
    return _from_frame(frame, str(path)).columns
