"""Features from a node table's columns: which are used, and how each becomes numbers."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from torch import Tensor

from gcnii_dgl.data.columns import dates, numbers, text, vectors
from gcnii_dgl.data.columns.names import may_be_a_key, why_no_feature
from gcnii_dgl.data.formats.table import Table, is_nested, key_of
from gcnii_dgl.data.meaning.features import WIDE, Identity, Source, as_tensor, indicators
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.origin import Encoding
from gcnii_dgl.data.meaning.splits import SPLIT_WORDS
from gcnii_dgl.errors import InputError
from gcnii_dgl.spread import mean_and_deviation

Rule = dict[str, Any]
"""How one column becomes features, as JSON. Its "type" is such as number, date or words."""
_MAX_CATEGORIES = 1000
_LONG_SPAN = 90  # Days. Over such a span the time of day is noise, and is left out.
_LEAST_KEYS = 20  # Fewer distinct numbers than this may well be measurements.
_CONSTANT = "the same in every row"


@dataclass
class Columns(Source):
    """A table's feature columns, with each node's row. `named` ones are used, however they look."""

    table: Table
    rows: np.ndarray
    ids: np.ndarray
    labels: Labels
    candidates: list[int]
    named: set[int]
    categorical: set[int]
    decimal: str | None
    day_first: bool | None
    has_split: bool
    ignored: dict[str, str] = field(default_factory=dict)
    kind = "columns"

    def __post_init__(self) -> None:
        self.where = self.table.where
        self._parsed: dict[int, Any] = {}  # From `fit` to `encode`, so that nothing is read twice.

    @property
    def nbytes(self) -> int:
        cells = sum(column.get_total_buffer_size() for column in self.table.columns)
        return 2 * cells + self._identity().nbytes  # A text file is kept too, for its lines.

    def fit(self) -> Encoding:
        columns = []
        # By name, so that the order of the file's columns does not change the model.
        for position in sorted(self.candidates, key=self._sort_key):
            name = self.table.names[position]
            if isinstance(rule := self._rule(position), str):
                self.ignored[name] = rule
                self._parsed.pop(position, None)
                continue
            self.table.find(name)  # Refuses a repeated name.
            if position not in self.named and position not in self.categorical:
                self._check_is_feature(position, rule)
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

    def _rule(self, position: int) -> Rule | str:
        """How to encode a column, or why not to."""
        table, name, column = self.table, self.table.names[position], self.table.columns[position]
        is_named = position in self.named or position in self.categorical
        if not is_named and (reason := why_no_feature(name) or _why_unreadable(column.type)):
            return reason
        if position in self.categorical or pa.types.is_dictionary(column.type):
            return self._text_rule(position, is_named)
        remedy = f", or use --categorical {name!r} or --ignore-columns {name!r}"
        if not (found := numbers.plain_numbers(table, position, self.decimal)):
            if vectors.holds_vectors(column):
                matrix = self._parsed[position] = vectors.vectors_in(table, position)[self.rows]
                is_constant = (matrix == matrix[:1]).all()
                return _CONSTANT if is_constant else {"type": "vector", "width": matrix.shape[1]}
            if vectors.is_list(column.type):
                return self._text_rule(position, is_named)
            if dates.holds_dates(table, position):
                return self._date_rule(position, remedy)
            cells = pa.chunked_array([table.text(position)[:: 1 + len(table) // 10_000]])
            if not numbers.is_mostly_numbers(cells):
                return self._text_rule(position, is_named)
            found = numbers.numbers_in(table, position, self.decimal, remedy=remedy)
        values = self._parsed[position] = found.values[self.rows]
        if not is_named and _is_key(values, may_be_a_key(name)):
            return "an identifier"
        return _number_rule(values, {"decimal": ","} if found.has_commas else {})

    def _date_rule(self, position: int, remedy: str) -> Rule | str:
        found = dates.dates_in(self.table, position, self.day_first, remedy=remedy)
        days = found.values[self.rows]
        known = days[~np.isnan(days)]
        is_long = bool(len(known) and np.ptp(known) > _LONG_SPAN)
        self._parsed[position] = days = np.floor(days) if is_long else days
        return _number_rule(days, {"type": "date", "whole": is_long, "day_first": found.day_first})

    def _text_rule(self, position: int, is_named: bool) -> Rule | str:
        codes, texts = text.texts_in(self.table, position)
        codes = codes[self.rows]
        is_filled = pc.not_equal(texts, "").to_numpy(zero_copy_only=False)
        counts = np.bincount(codes, minlength=len(texts)) * is_filled
        if not counts.any() or counts.max() == len(codes):
            return _CONSTANT if counts.any() else "empty"
        seldom_repeats = np.count_nonzero(counts) > max(counts.sum() / 2, 5)
        if position not in self.categorical and (
            seldom_repeats or 2 * np.sort(counts)[-_MAX_CATEGORIES:].sum() < counts.sum()
        ):
            if not is_named and text.are_keys(texts) and seldom_repeats:
                return "an identifier"
            vocabulary, matrix = ([], None) if text.are_keys(texts) else text.common_words(texts)
            if matrix is not None and (seldom_repeats or matrix.nnz > len(texts)):
                self._parsed[position] = matrix[codes]
                return {"type": "words", "vocabulary": vocabulary}
            if seldom_repeats and not is_named:
                return "text whose words never repeat"
        self._parsed[position] = np.where(is_filled[codes], codes, np.nan)
        ranked = sorted(
            zip(-counts[counts > 0], texts.filter(pa.array(counts > 0)).to_pylist(), strict=True)
        )
        return {"type": "category", "categories": sorted(n for _, n in ranked[:_MAX_CATEGORIES])}

    def _check_is_feature(self, position: int, rule: Rule) -> None:
        """Refuse a column that holds the split or the labels."""
        name, names = self.table.names[position], rule.get("categories", ())
        remedy = f"leave it out with --ignore-columns {name!r}"
        splits = set(map(SPLIT_WORDS.get, names))
        if not self.has_split and None not in splits and {"train"} < splits:
            raise InputError(
                f"{self.where}: {name!r} looks like a split. Use it with --split-column {name!r}, "
                f"or {remedy}."
            )
        is_column = rule["type"] not in ("words", "vector")
        if is_column and self.labels.are_restated_by(self._parsed[position], len(self.candidates)):
            raise InputError(
                f"{self.where}: {name!r} only restates the labels, so a model would learn nothing "
                f"else. Either {remedy} or, if new nodes really have it, list it in "
                "--feature-columns."
            )

    def _encode(self, encoding: Encoding) -> Tensor:
        blocks = []
        for rule in encoding["columns"]:
            try:
                position = self.table.position(rule["name"])
            except InputError as error:
                raise InputError(f"{error} The model was trained on that column.") from None
            blocks.append(self._block(position, rule, self._parsed.pop(position, None)))
        return _side_by_side(blocks)

    def _block(self, position: int, rule: Rule, parsed: Any) -> Any:
        """One column's features. `parsed` is what `fit` has read of it, if anything."""
        if rule["type"] == "category":
            return self._one_hot(position, rule["categories"])
        if parsed is None:
            parsed = self._read_as_trained(position, rule)
        if rule["type"] in ("vector", "words"):
            return parsed
        missing = np.isnan(parsed)
        scaled = np.where(missing, 0, (parsed - rule["shift"]) / rule["scale"]).astype(np.float32)
        return np.stack([scaled, missing], 1) if rule["flag_missing"] else scaled[:, None]

    def _read_as_trained(self, position: int, rule: Rule) -> Any:
        table, name = self.table, rule["name"]
        if rule["type"] == "words":
            codes, texts = text.texts_in(table, position)
            matrix = text.words_in(texts, rule["vocabulary"])
            if not matrix.nnz and len(texts) > 5:
                raise _all_new(self.where, name, "words", rule["vocabulary"])
            return matrix[codes[self.rows]]
        if rule["type"] == "date":
            days = dates.dates_in(table, position, self.day_first, rule["day_first"]).values
            return np.floor(days[self.rows]) if rule["whole"] else days[self.rows]
        if rule["type"] == "number":
            had_commas = "decimal" in rule
            return numbers.numbers_in(table, position, self.decimal, had_commas).values[self.rows]
        if (matrix := vectors.vectors_in(table, position)).shape[1] != rule["width"]:
            raise InputError(
                f"{self.where}: {name!r} has {matrix.shape[1]} features, but the model was trained "
                f"on {rule['width']}. Give it the same features."
            )
        return matrix[self.rows]

    def _one_hot(self, position: int, categories: list[str]) -> sp.csr_matrix:
        codes, texts = text.texts_in(self.table, position, keeps_stops=True)
        if set(categories) <= {"true", "false"}:
            texts = pc.replace_substring_regex(texts, "^(1|yes)$", "true")
            texts = pc.replace_substring_regex(texts, "^(0|no)$", "false")
        spellings = texts, text.without_full_stops(texts)  # Runs of format 1 kept the stops.
        places = (pc.index_in(each, pa.array(categories, pa.string())) for each in spellings)
        known = pc.coalesce(*places).fill_null(-1).to_numpy()
        if (known < 0).all() and set(texts.to_pylist()) - set(numbers.MISSING):
            raise _all_new(self.where, self.table.names[position], "categories", categories)
        count = len(self.rows)
        return indicators(np.arange(count), known[codes[self.rows]], (count, len(categories)))


def _is_key(values: np.ndarray, is_named_like_one: bool) -> bool:
    """True for distinct whole numbers that count the rows, or that are named like a key."""
    if len(values) < _LEAST_KEYS or (values % 1).any():  # NaN fails too.
        return False
    could_be = is_named_like_one or np.ptp(values) == len(values) - 1
    return could_be and len(np.unique(values)) == len(values)


def _why_unreadable(kind: pa.DataType) -> str | None:
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    if any(is_kind(kind) for is_kind in binary):
        return "binary"
    inner = kind.value_type if vectors.is_list(kind) else kind
    return "nested" if is_nested(inner) else None


def _all_new(where: str, name: str, what: str, known: list[str]) -> InputError:
    return InputError(
        f"{where}: none of the {what} in {name!r} is one that the model was trained on, such as "
        f"{', '.join(map(repr, known[:3]))}. Spell them as in training, or leave the cells empty."
    )


def _number_rule(values: np.ndarray, more: Rule) -> Rule | str:
    known = np.sort(values[~np.isnan(values)])  # Sorted, so that row order cannot change a sum.
    flag_missing = len(known) < len(values)
    if not len(known) or (known[0] == known[-1] and not flag_missing):
        return _CONSTANT if len(known) else "empty"
    is_binary = ((known == 0) | (known == 1)).all()
    if is_binary or np.count_nonzero(known) <= 0.2 * len(known):
        shift, scale = 0.0, np.abs(known).max()  # Zeros stay zeros, and so stay sparse.
    else:
        shift, scale = mean_and_deviation(known)
    rule = {"shift": float(shift), "scale": float(scale or 1), "flag_missing": flag_missing}
    return {"type": "number", **rule, **more}


def _side_by_side(blocks: list[Any]) -> Tensor:
    """One matrix of these blocks. A wide one is put together as a sparse one, which it may stay."""
    if sum(block.shape[1] for block in blocks) < WIDE:
        return as_tensor(np.hstack([b.toarray() if sp.issparse(b) else b for b in blocks]))
    runs = ((is_sparse, list(run)) for is_sparse, run in groupby(blocks, sp.issparse))
    joined = [sp.hstack(run) if is_sparse else np.hstack(run) for is_sparse, run in runs]
    return as_tensor(sp.hstack(list(map(sp.coo_matrix, joined)), dtype=np.float32))
