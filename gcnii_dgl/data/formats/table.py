"""A table of edges or nodes, whatever it was read from. A text file's cells stay as typed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NEO4J_HEADER = re.compile(r"(.*?)(:\w+)(\[\])?(\(.*\))?")  # name:ID(Person), :LABEL, age:int


def key_of(name: object) -> str:
    """A column's name without regard to letter case, spaces and separators."""
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


def keys_of(name: str) -> set[str]:
    """The keys that a column answers to. In Neo4j's headers, its name and its role count too."""
    parts = _NEO4J_HEADER.fullmatch(name)
    return {key_of(name), *(map(key_of, filter(None, parts.group(1, 2))) if parts else ())}


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case: user and id for userId, UserID and user_id."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_\d]+|\d+", spaced.casefold())


def is_number(text: str) -> bool:
    return bool(re.fullmatch(NUMBER, text))


def is_nested(kind: pa.DataType) -> bool:
    """True for lists and records. Arrow 14's own test misses lists of a fixed size."""
    return kind.num_fields > 0


def blanked(column: pa.ChunkedArray, where: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with nulls where the mask is true. Before Arrow 24, a scalar null garbles text."""
    return pc.if_else(where, pa.nulls(len(column), column.type), column)


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's position among the column's distinct values, and those values."""
    encoded = pc.dictionary_encode(column.combine_chunks())
    return encoded.indices.to_numpy(), encoded.dictionary


class Record(NamedTuple):
    """One row of a text file."""

    line: int  # Where it starts, from 1.
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Named columns. From text, the first row is data until `headed` has settled what it is."""

    where: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    has_header: bool | None = True  # None while that is open.
    roles: dict[str, int] = field(default_factory=dict)  # Columns that the format has chosen.
    index: pa.ChunkedArray | None = None  # A DataFrame's, if it has no name.
    # For text: the line of each row that was parsed, which of those these are, and the rows
    # above them that were taken for titles. Negative rows count back through the titles.
    line_of: Callable[[int], int] | None = None
    rows: range | np.ndarray = range(0)
    titles: Sequence[Record] = ()

    def __len__(self) -> int:
        return len(self.columns[0])

    def __contains__(self, name: str) -> bool:
        return key_of(name) in self._positions

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            for key in keys_of(name):
                positions[key].append(position)
        return dict(positions)

    def find(self, given: str | None, defaults: Iterable[str] = ()) -> int | None:
        """The position of the column named `given`, or else of the first of the `defaults`."""
        for name in defaults if given is None else [str(given)]:
            alike = self._positions.get(key_of(name), [])
            found = [position for position in alike if self.names[position] == name] or alike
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

    def position(self, name: str) -> int:
        """The position of a column that must be there."""
        return self.find(name) or 0

    def first_row(self) -> list[str]:
        return [column[0].as_py() for column in self.columns]

    def starts_with_any(self, names: Iterable[str | None]) -> bool:
        """Whether the first row holds one of these column names, other than a column's number."""
        wanted = {key_of(name) for name in names if name and not is_number(str(name))}
        return any(wanted & keys_of(cell.lstrip("#")) for cell in self.first_row())

    def headed(self, has_header: bool) -> "Table":
        """The table with its first row as the names, or else as data, as its titles then are."""
        if has_header:
            names = [cell.lstrip("#").strip() for cell in self.first_row()]
            columns, rows = [column[1:] for column in self.columns], self.rows[1:]
            return replace(self, names=names, columns=columns, rows=rows, has_header=True)
        # A short or long first line that ends with the number of rows only counts them.
        titles = [
            t
            for t in self.titles
            if len(t.cells) == len(self.names) or t.cells[-1] != str(len(self))
        ]
        for title in titles:
            if len(title.cells) != len(self.names):
                raise ragged(self.where, title, len(self.names))
        columns = [
            pa.chunked_array([[title.cells[at] for title in titles], *own.chunks], own.type)
            for at, own in enumerate(self.columns)
        ]
        rows = range(-len(titles), len(self))
        return replace(self, columns=columns, rows=rows, titles=titles, has_header=False)

    def with_columns(self, changed: dict[int, pa.ChunkedArray]) -> "Table":
        return replace(self, columns=[changed.get(at, own) for at, own in enumerate(self.columns)])

    def reordered(self, order: np.ndarray) -> "Table":
        columns = [column.take(order) for column in self.columns]
        rows = np.asarray(self.rows)[order] if len(self.rows) else order
        return replace(self, columns=columns, rows=rows)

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
        if self.line_of and pa.types.is_string(column.type):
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
        """A column of floats as integers, which pandas turns into floats when one is missing."""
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
        if self.line_of is None:
            return f"{self.where}, row {self.rows[row] if len(self.rows) else row}"
        parsed = int(self.rows[row])
        line = self.titles[parsed].line if parsed < 0 else self.line_of(parsed)
        return f"{self.where}, line {line}"


def ragged(
    where: str, record: Record, width: int, delimiter: str = ",", is_one_of_many: bool = False
) -> InputError:
    """The refusal of a row that has more or fewer cells than the others."""
    shown = delimiter.join(record.cells)[:80]
    remedy = "Complete or remove it, or quote cells that hold the delimiter."
    if is_one_of_many:
        remedy += " If each row lists a node and its neighbours, use --edge-format adjlist."
    return InputError(
        f"{where}, line {record.line}: the row {shown!r} has {len(record.cells)} cells, and the "
        f"others {width}. {remedy}"
    )
