"""Numbers as labels: a row for each node, with NaN where a number is missing."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.columns.numbers import numbers_in
from gcnii_dgl.data.columns.vectors import holds_vectors, vectors_in
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table, blanked, is_number
from gcnii_dgl.data.meaning.features import as_tensor
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.origin import origin_of
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.stamps import row_checksums, stamps_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.tasks.classes.in_graphs import labels_of

STAMP_KEY = -1  # No class names have it.
_MARKS = (-1, -9, -99, -999, -9999)
_COMPARED_NODES, _LEAST_COMPARED, _SAME_ORDER = 500, 12, 0.9999


def _checksums(values: np.ndarray, precision: torch.dtype) -> np.ndarray:
    rounded = torch.from_numpy(np.nan_to_num(values)).float().to(precision).float()
    return row_checksums(rounded).astype(np.int64)


class NumberLabels(Labels):
    @property
    def kind(self) -> str:
        return "numbers"

    @cached_property
    def _is_given(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def known(self) -> np.ndarray:
        return np.asarray(self._is_given.any(1))

    @property
    def reading(self) -> dict[str, Any]:
        return {"task": "regression"}

    @property
    def key(self) -> int:
        return STAMP_KEY

    def codes(self) -> np.ndarray:
        return np.where(self.known, _checksums(self.values, torch.float32) & 0x7FFFFFFF, -1)

    def hashes(self, nodes: np.ndarray) -> np.ndarray:
        """Of the leading digits alone, as a table that is saved again often loses the others."""
        return _checksums(self.values[nodes], torch.bfloat16)

    def tensor(self) -> Tensor:
        """One number for each node has the shape (nodes,)."""
        columns = (each[~np.isnan(each), None] for each in self.values.T)
        is_fine = any(as_tensor(column).dtype == torch.float64 for column in columns)
        return (
            torch.from_numpy(self.values).to(torch.float64 if is_fine else torch.float32).squeeze(1)
        )

    def are_restated_by(self, column: np.ndarray, columns: int) -> bool:
        """True if the column puts the nodes in a target's order, as its logarithm would."""
        for target, is_given in zip(self.values.T, self._is_given.T, strict=True):
            nodes = np.flatnonzero(is_given & ~np.isnan(column))[:_COMPARED_NODES]
            ranks = [np.unique(each[nodes], return_inverse=True)[1] for each in (target, column)]
            is_varied = min(each.max(initial=0) for each in ranks) >= _LEAST_COMPARED
            if is_varied and np.abs(np.corrcoef(ranks)).min() > _SAME_ORDER:
                return True
        return False

    def facts(self, sources: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        names = target_names(self.names, self.values.shape[1])
        columns = (each[~np.isnan(each)] for each in self.values.T)
        return {
            "targets": {
                name: {"nodes": len(own)}
                | {f.__name__: float(f(own)) for f in (min, np.median, max)}
                for name, own in zip(names, columns, strict=True)
                if len(own)
            }
        }

    def arranged(self, is_learned: np.ndarray, schema: Schema) -> Labels:
        return in_models_order(self, schema) if schema.is_trained and self.known.any() else self


def target_names(names: list[str] | None, count: int) -> list[str]:
    return names or list(map(str, range(count)))


def in_models_order(labels: Labels, schema: Schema) -> Labels:
    """The targets by name if both sides have the same names, and else as they come."""
    if (count := labels.values.shape[1]) != schema.num_classes:
        raise InputError(
            f"The model predicts {schema.num_classes} numbers for each node, and the labels have "
            f"{count}. Load them with load_graph(..., like=model)."
        )
    own, known = labels.names or [], schema.classes or []
    if sorted(own) != sorted(known) and any(
        a != b and a in known for a, b in zip(own, known, strict=False)
    ):
        raise InputError(
            f"The model predicts {', '.join(known)}, and the labels are {', '.join(own)}. Name "
            "their columns in the model's order with --label."
        )
    if not labels.names or not schema.classes or sorted(labels.names) != sorted(schema.classes):
        return NumberLabels(labels.values, schema.classes)
    return NumberLabels(
        labels.values[:, list(map(labels.names.index, schema.classes))], schema.classes
    )


def checked_numbers(values: np.ndarray, where: str) -> np.ndarray:
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or np.isinf(values).any():
        raise InputError(
            f"{where}: regression needs a finite number for each node, or a row of them, with NaN "
            "where one is missing."
        )
    return values.astype(float).reshape(len(values), -1)


def without_marks(values: np.ndarray, request: Request, where: str) -> np.ndarray:
    """The numbers with NaN for `--unlabelled`. What may be another mark is refused."""
    named = request.options.unlabelled
    values = np.where(
        np.isin(values, [float(m) for m in named or () if is_number(m)]), np.nan, values
    )
    if named is None and not request.schema.is_trained:
        check_no_mark(values, where, "Use")
    return values


def check_no_mark(values: np.ndarray, where: str, verb: str) -> None:
    """Refuse a mark such as -999 that recurs as the only negative, or far below the others."""
    for column, mark in product(values.T, _MARKS):
        lowest = column[column != mark]
        lowest = lowest[lowest < 0].min(initial=0)
        if (column == mark).sum() > 1 and (not lowest or (mark < -9 and mark < 5 * lowest)):
            raise InputError(
                f"{where}: the label {mark} stands apart, and could be a value or no label. "
                f"{verb} --unlabelled '{mark}' for nodes to predict, or --unlabelled '' if it is "
                "a value."
            )


def numbers_in_columns(table: Table, positions: list[int], request: Request) -> NumberLabels:
    """A row for each of the table's rows."""
    import pyarrow as pa
    import pyarrow.compute as pc

    names = [table.names[position] for position in positions]
    if len(positions) == 1 and holds_vectors(table.columns[positions[0]]):
        return NumberLabels(vectors_in(table, positions[0], missing=np.nan).astype(float))
    words = [m.casefold() for m in request.options.unlabelled or () if m and not is_number(m)]
    if words:
        texts = {at: table.text(at) for at in positions}
        gaps = {at: pc.is_in(pc.utf8_lower(text), pa.array(words)) for at, text in texts.items()}
        table = table.with_columns({at: blanked(texts[at], gaps[at]).fill_null("") for at in texts})
    remedy = ", or name it with --unlabelled"
    columns = [numbers_in(table, at, request.options.decimal, remedy=remedy) for at in positions]
    return NumberLabels(np.column_stack([each.values for each in columns]), names)


def numbers_in_graph(graph: WholeOrPart) -> NumberLabels:
    """Labels that were loaded as classes count by their names, which must be numbers."""
    if "label" not in graph.ndata:
        raise InputError(f"The graph has no ndata['label']. It has {list(graph.ndata)}.")
    label, stamps, origin = graph.ndata["label"], stamps_of(graph), origin_of(graph)
    values = checked_numbers(label.double().numpy(force=True), "ndata['label']")
    if (stamps["classes"] == STAMP_KEY).any():
        values[(stamps["origin"] == 0) & ~values.any(1)] = np.nan  # DGL's filling for added nodes.
        fits = len(origin.classes or ()) == values.shape[1]
        return NumberLabels(values, origin.classes if fits else None)
    if label.is_floating_point() or not stamps["origin"].any() or label.ndim != 1:
        return NumberLabels(values)
    if not (stamps["label"] == values[:, 0]).mean() > 0.5:  # They were replaced since.
        return NumberLabels(values)
    classes = labels_of(graph)
    if classes.numbering and not (classes.names and all(map(is_number, classes.names))):
        raise InputError("The labels were loaded as classes. Load them with --task regression.")
    by_class = np.array(classes.names or range(classes.values.max() + 1), float)
    return NumberLabels(np.append(by_class, np.nan)[classes.values, None])
