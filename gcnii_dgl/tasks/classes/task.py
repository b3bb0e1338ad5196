"""The part of a task that one label for each node and several share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.schema import IF_RESET, Schema
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.tasks.base import Judged, Task, TaskOptions, at_least_float32
from gcnii_dgl.tasks.classes import in_graphs, in_tables
from gcnii_dgl.tasks.classes.labels import ClassLabels
from gcnii_dgl.tasks.classes.numbering import (
    are_measurements,
    array_labels,
    class_key,
    is_one_hot,
    measurements_refused,
    used_classes,
)
from gcnii_dgl.tasks.metrics import RANKING, Counts, Scores, ranking_scores


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    labels_text = "{labels_per_class:g} labels per class"
    metrics = ("accuracy", "macro_f1", *RANKING)

    ranks: bool = False  # Whether it is scored by ROC AUC and average precision too.
    weights: list[float] | None = None  # Of each class in the training loss.
    threshold: float | None = None  # The probability from which a node is put in a class.

    @classmethod
    def labels(cls, values: np.ndarray, names: list[str] | None = None) -> Labels:
        return ClassLabels(values, names)

    @classmethod
    def unlabelled(cls, count: int) -> Labels:
        return ClassLabels(np.full(count, -1))

    @classmethod
    def from_columns(
        cls,
        table: Table,
        positions: list[int],
        nodes: np.ndarray,
        is_test: np.ndarray,
        request: Request,
    ) -> Labels:
        if len(positions) > 1:
            raise InputError(
                "Classes come from one column. For several numbers, use --task regression."
            )
        return ClassLabels(*in_tables.read_labels(table, positions[0], nodes, is_test, request))

    @classmethod
    def from_array(cls, values: np.ndarray, request: Request, where: str) -> Labels:
        return ClassLabels(*array_labels(values, request.options, request.schema, where))

    @classmethod
    def in_graph(cls, graph: WholeOrPart, schema: Schema) -> Labels:
        if schema.is_trained:
            return in_graphs.labels_to_train_on(schema, graph)
        return in_graphs.labels_of(graph)

    @classmethod
    def check_unloaded(cls, labels: Labels, asked: TaskOptions) -> None:
        if is_one_hot(labels.values) and not labels.values.any(1).all():
            raise InputError(
                "The labels are one-hot, with rows of zeros. Use load_graph(graph) if those nodes "
                "have no label, or load_graph(graph, multilabel=True) if they are in no class."
            )
        present = used_classes(labels.values)
        if not asked.task and labels.classes() is not None and are_measurements(present):
            raise measurements_refused("The graph's labels", present)

    def to_score(self, graph: WholeOrPart, schema: Schema, outputs: int) -> Labels:
        return in_graphs.labels_for(schema, graph, outputs)

    def check_can_score(self, labels: Labels, outputs: int, where: str) -> None:
        in_graphs.check_some_are_known(labels.values, labels.names or [], outputs, where)

    @staticmethod
    def count_outputs(train: Tensor, val: Tensor, schema: Schema) -> int:
        highest = used_classes(torch.cat([train, val]).numpy()).max(initial=0)
        return max(int(highest) + 1, schema.num_classes)

    def check_outputs(self, outputs: Tensor, schema: Schema) -> None:
        if outputs.ndim != 2 or outputs.shape[1] < self.outputs:
            names = in_graphs.class_names(schema, self.outputs)
            raise InputError(
                f"The model gives logits of shape {tuple(outputs.shape)}, but the labels have "
                f"{self.outputs} classes. It needs an output for each, and has none for "
                f"{names[outputs.shape[1] if outputs.ndim == 2 else 0]!r}. Train a new model, or "
                f"leave those nodes unlabelled.{IF_RESET * bool(schema.num_classes)}"
            )

    @abstractmethod
    def counts(self, judged: Judged) -> Counts:
        """How each class fares under this task's decisions."""

    @abstractmethod
    def ranked(self, judged: Judged) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The `rankings` of judged nodes, for the classes that some but not all of them are in."""

    def rankings(self, outputs: Tensor, label: Tensor) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return self.ranked(replace(self, ranks=True).judged(at_least_float32(outputs), label))

    def scores(self, judged: Judged) -> Scores:
        ranking = ranking_scores(self.ranked(judged)) if self.ranks else {}
        return self.counts(judged).scores() | ranking

    def report(self, outputs: Tensor, labels: Labels) -> dict[str, Any]:
        names = labels.names or []
        judged = self.judged(at_least_float32(outputs), torch.from_numpy(labels.values))
        counts = Counts(*(np.pad(c, (0, len(names) - len(c))) for c in self.counts(judged)))
        columns = {
            "precision": counts.hits / counts.chosen.clip(1),
            "recall": counts.hits / counts.true.clip(1),
            "f1": counts.f1(),
            "nodes": counts.true,
        }
        classes = {
            name: {title: column[index].item() for title, column in columns.items()}
            for index, name in enumerate(names)
        }
        rest = {"threshold": self.threshold, "classes": classes}
        return dict.fromkeys(self.metrics) | self.scores(judged) | rest


def class_weights(asked: Any, balanced: np.ndarray, schema: Schema) -> np.ndarray | None:
    """Each class's weight, from "balanced", from text like "fraud=20" or from a mapping."""
    if asked is None or asked == "balanced":
        return None if asked is None else balanced
    names = in_graphs.class_names(schema, len(balanced))[: len(balanced)]
    number_of, weights = {class_key(n): i for i, n in enumerate(names)}, np.ones(len(names))
    try:
        pairs = (
            asked.items()
            if isinstance(asked, Mapping)
            else (each.rsplit("=", 1) for each in asked.split(","))
        )
        given = {str(name).strip(): float(weight) for name, weight in pairs}
    except (AttributeError, TypeError, ValueError):
        given = {"": 0.0}
    if not all(0 < weight < np.inf for weight in given.values()):
        raise InputError(
            f"class_weight must be balanced, or weights above 0 such as {names[-1]}=10, not "
            f"{asked!r}."
        )
    for name, weight in given.items():
        if class_key(name) not in number_of:
            raise InputError(
                f"class_weight names no class with {name!r}. {suggestion(name, names)}"
            )
        weights[number_of[class_key(name)]] = weight
    return weights


def log_odds_of(probability: float) -> float:
    return torch.tensor(probability, dtype=torch.float64).logit().item()
