"""Features from a node table's columns: numbers, categories and vectors."""

import re
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from torch import Tensor

from gcnii_dgl.data.features import WIDE, Identity, Source, as_tensor, indicators
from gcnii_dgl.data.numbers import numbers_in
from gcnii_dgl.data.origin import Encoding
from gcnii_dgl.data.table import Table, blanked, key_of
from gcnii_dgl.errors import InputError

_MAX_CATEGORIES = 1000
_IDENTIFIER = re.compile(r"(.*_)?id|index|unnamed:_\d+|__index_level_\d+__|_index_level_\d+_|")
_ENTRY = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
# In brackets, or three or more numbers that are not one number with its thousands grouped.
_VECTOR = re.compile(
    rf"\[\s*{_ENTRY}([,\s]+{_ENTRY})*\s*\]|(?![1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?$){_ENTRY}(,\s*{_ENTRY}){{2,}}"
)
# Two numbers whose comma cannot be a decimal mark.
_PAIR = re.compile(rf"{_ENTRY}, {_ENTRY}|[+-]?0\.\d*,{_ENTRY}|[+-]?\d+\.\d*,[+-]?\d+\.\d*")


@dataclass
class Columns(Source):
    """`rows` picks each node's row. `named` columns are used even if they look unhelpful."""

    table: Table
    rows: np.ndarray
    ids: np.ndarray
    candidates: list[int]
    named: set[int]
    categorical: set[int]
    decimal: str | None
    ignored: dict[str, str] = field(default_factory=dict)
    kind = "columns"

    def __post_init__(self) -> None:
        self.where = self.table.where

    @property
    def nbytes(self) -> int:
        cells = sum(column.get_total_buffer_size() for column in self.table.columns)
        return cells + self._identity().nbytes

    def fit(self) -> Encoding:
        columns = []
        # By name, so that the order of the file's columns does not change the model.
        for position in sorted(self.candidates, key=self._sort_key):
            name = self.table.names[position]
            if isinstance(rule := self._rule(position), str):
                self.ignored[name] = rule
            else:
                self.table.find(name)  # Refuses a repeated name.
                columns.append({"name": name, **rule})
        return {"kind": self.kind, "columns": columns} if columns else self._identity().fit()

    def encode(self, encoding: Encoding) -> Tensor:
        if encoding["kind"] == Identity.kind:
            return self._identity().encode(encoding)
        return super().encode(encoding)

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        if encoding["kind"] == Identity.kind:
            return self._identity().describe(encoding) | {"ignored node columns": self.ignored}
        used = {column["name"]: column["type"] for column in encoding["columns"]}
        return {"feature columns": used, "ignored node columns": self.ignored}

    def _identity(self) -> Identity:
        return Identity(self.ids, self.where)

    def _sort_key(self, position: int) -> list:
        parts = re.split(r"([0-9]+)", key_of(self.table.names[position]))
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    def _rule(self, position: int) -> dict[str, Any] | str:
        """How to encode a column, or why not to."""
        named = position in self.named or position in self.categorical
        if not named and _IDENTIFIER.fullmatch(key_of(self.table.names[position])):
            return "an identifier"
        if not named and key_of(self.table.names[position]).endswith("_mask"):
            return "a mask"
        column = self.table.columns[position]
        if not named and (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
            return "binary"
        if position not in self.categorical and not pa.types.is_dictionary(column.type):
            if self._holds_vectors(position):
                return {"type": "vector", "width": self._vectors(position).shape[1]}
            if numbers := numbers_in(self.table, position, self.decimal, required=False):
                return _number_rule(numbers.values[self.rows], numbers.has_commas)
        counts = self._categories(position).value_counts().to_pylist()
        counts = sorted((-c["counts"], c["values"]) for c in counts if c["values"])
        if not named and len(counts) > max(sum(-count for count, _ in counts) / 2, 5):
            return "text that seldom repeats"
        categories = sorted(value for _, value in counts[:_MAX_CATEGORIES])
        return {"type": "category", "categories": categories} if categories else "empty"

    def _encode(self, encoding: Encoding) -> Tensor:
        blocks, position_of = [], {name: index for index, name in enumerate(self.table.names)}
        widths = (
            len(rule["categories"]) if "categories" in rule else rule.get("width", 1)
            for rule in encoding["columns"]
        )
        is_wide = sum(widths) >= WIDE
        for rule in encoding["columns"]:
            try:
                position = position_of.get(rule["name"]) or self.table.find(rule["name"])
            except InputError as error:
                raise InputError(f"{error} The model was trained on that column.") from None
            assert position is not None
            block = self._block(position, rule)
            blocks.append(sp.csc_matrix(block, dtype=np.float32) if is_wide else block)
        if is_wide:
            return as_tensor(sp.hstack(blocks, format="csc"))
        dense = [block.toarray() if sp.issparse(block) else block for block in blocks]
        return as_tensor(np.concatenate(dense, axis=1, dtype=np.float32))

    def _block(self, position: int, rule: dict[str, Any]) -> Any:
        if rule["type"] == "vector":
            vectors = self._vectors(position)
            if vectors.shape[1] != rule["width"]:
                raise InputError(
                    f"{self.where}: {rule['name']!r} has {vectors.shape[1]} features, but the "
                    f"model was trained on {rule['width']}. Give it the same features."
                )
            return vectors
        if rule["type"] == "category":
            known = pa.array(rule["categories"], pa.string())
            values = self._categories(position)
            if set(rule["categories"]) <= {"true", "false"}:
                values = pc.replace_substring_regex(values, "^(1|yes)$", "true")
                values = pc.replace_substring_regex(values, "^(0|no)$", "false")
            codes = pc.index_in(values, known).fill_null(-1).to_numpy()
            return indicators(np.arange(len(codes)), codes, (len(codes), len(known)))
        numbers = numbers_in(
            self.table, position, self.decimal, required=True, had_commas="decimal" in rule
        )
        assert numbers is not None
        missing = np.isnan(values := numbers.values[self.rows])
        scaled = np.where(missing, 0, (values - rule["shift"]) / rule["scale"])
        return np.stack([scaled, missing] if rule["flag_missing"] else [scaled], 1)

    def _categories(self, position: int) -> pa.Array:
        """Letter case, Unicode form and a trailing .0 do not make another category."""
        encoded = pc.dictionary_encode(self.table.text(position).combine_chunks())
        names = encoded.dictionary
        if not pc.all(pc.string_is_ascii(names), min_count=0).as_py():
            names = pa.array([normalize("NFKC", name) for name in names.to_pylist()])
        names = pc.replace_substring_regex(pc.utf8_lower(names), r"^(-?\d+)\.0$", r"\1")
        return names.take(encoded.indices.take(self.rows))

    def _holds_vectors(self, position: int) -> bool:
        column = self.table.columns[position]
        if pa.types.is_nested(column.type):
            return True
        cells = (cell.as_py() for cell in column[:100])
        first = next((cell for cell in cells if cell), None)
        if not isinstance(first, str):
            return False
        return bool(_VECTOR.fullmatch(first) or _PAIR.fullmatch(first))

    def _vectors(self, position: int) -> np.ndarray:
        """A missing vector is all zeros."""
        column, name = self.table.columns[position].take(self.rows), self.table.names[position]
        try:
            if not pa.types.is_nested(column.type):
                text = pc.utf8_trim(pc.replace_substring(column, ",", " "), "[] ")
                column = pc.utf8_split_whitespace(blanked(text, pc.equal(text, "")))
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            entries = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
        except pa.ArrowException as error:
            raise InputError(
                f"{self.where}: {name!r} does not hold vectors of numbers ({error}). Fix it, or "
                f"use --ignore-columns {name!r}."
            ) from None
        width = int(lengths[(lengths > 0).argmax()])
        wrong = (lengths > 0) & (lengths != width)
        wrong[np.arange(len(lengths)).repeat(lengths)[~np.isfinite(entries)]] = True
        if wrong.any():
            raise InputError(
                f"{self.table.place(self.rows[wrong.argmax()])}: {name!r} must hold {width} "
                "finite numbers, as its first row does."
            )
        vectors = np.zeros((len(lengths), width), np.float32)
        vectors[lengths > 0] = entries.reshape(-1, max(width, 1))
        return vectors


def _number_rule(values: np.ndarray, decimal_commas: bool) -> dict[str, Any] | str:
    known = np.sort(values[~np.isnan(values)])  # Sorted, so that row order cannot change a sum.
    if not len(known):
        return "empty"
    if np.count_nonzero(known) <= 0.2 * len(known) or np.isin(known, (0, 1)).all():
        shift, scale = 0.0, np.abs(known).max()  # Zeros stay zeros, and so stay sparse.
    else:
        shift, scale = known.mean(), known.std() if known[0] != known[-1] else 1.0
    flag_missing = len(known) < len(values)
    return {
        "type": "number",
        "shift": float(shift),
        "scale": float(scale or 1),
        "flag_missing": flag_missing,
    } | ({"decimal": ","} if decimal_commas else {})
