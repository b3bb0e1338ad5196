"""A task owns everything that depends on the kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch
from gcnii_dgl.batching.graphs import by_graph
from gcnii_dgl.batching.known import KnownLabels
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.tasks.metrics import TITLES, Scores

if TYPE_CHECKING:
    import pandas as pd

Judged = dict[str, np.ndarray]
"""What scoring needs of each node, as columns that several processes can join."""


class TaskOptions(NamedTuple):
    """The options of `fit` that a task reads."""

    task: str | None = None
    metric: str | None = None
    keep_best: str | None = None
    class_weight: str | Mapping[Any, float] | None = None
    threshold: float | None = None

    @property
    def metrics(self) -> list[str]:
        """The metrics that were asked for in any way."""
        return [name for name in (self.metric, self.keep_best) if name and name != "loss"]


@dataclass(frozen=True)
class Task(ABC):
    """The class reads labels. An instance has been fitted to some, and is saved with the model."""

    kind: ClassVar[str]  # Its name in a saved run.
    name: ClassVar[str]  # As `--task` gives it.
    metrics: ClassVar[tuple[str, ...]]  # All that it can be scored by, the plainest first.
    labels_text: ClassVar[str] = "{labels:,} labels"  # How many it has, from the `Traits`.
    has_units: ClassVar[bool] = False  # Whether `decoded` changes the outputs.
    can_be_sharpened: ClassVar[bool] = False  # Whether `--consistency` suits its outputs.

    outputs: int = 0
    metric: str = "accuracy"  # By which it is stopped and tuned.

    # Reading.

    @classmethod
    @abstractmethod
    def labels(cls, values: np.ndarray, names: list[str] | None = None) -> Labels:
        """Labels of this task's kind, from values that are known to be in order."""

    @classmethod
    @abstractmethod
    def unlabelled(cls, count: int) -> Labels:
        """The labels of so many nodes that have none."""

    @classmethod
    @abstractmethod
    def from_columns(
        cls,
        table: Table,
        positions: list[int],
        nodes: np.ndarray,
        is_test: np.ndarray,
        request: Request,
    ) -> Labels:
        """The labels in a node table. `nodes` has each row's node, and `is_test` is by row."""

    @classmethod
    @abstractmethod
    def from_array(cls, values: np.ndarray, request: Request, where: str) -> Labels:
        """The labels in an array that `load_graph` has not seen before."""

    @classmethod
    @abstractmethod
    def in_graph(cls, graph: WholeOrPart, schema: Schema) -> Labels:
        """The labels that a graph holds now, to train on or to load again.

        With a trained model's `schema` they are in the order of its outputs.
        """

    @classmethod  # noqa: B027
    def check_unloaded(cls, labels: Labels, asked: TaskOptions) -> None:
        """Refuse labels with two meanings, in a graph that `load_graph` has not seen."""

    def to_score(self, graph: WholeOrPart, schema: Schema, outputs: int) -> Labels:
        """The graph's labels, to compare with a model's `outputs`."""
        return self.in_graph(graph, schema)

    def check_can_score(self, labels: Labels, outputs: int, where: str) -> None:  # noqa: B027
        """Refuse labels that have nothing in common with a model's outputs."""

    # Training.

    @classmethod
    @abstractmethod
    def fitted(
        cls, train: Tensor, val: Tensor, schema: Schema, asked: TaskOptions, where: str
    ) -> "Task":
        """The task of these training and validation labels. Test labels must not shape it."""

    @classmethod
    def check_metrics(cls, asked: TaskOptions) -> None:
        for name in asked.metrics:
            if name not in cls.metrics:
                raise InputError(f"{cls.name} has no metric {name}. {suggestion('', cls.metrics)}")

    @property
    def keep_best(self) -> str:
        """The metric by which an epoch is kept, unless the user says."""
        return self.metric

    @abstractmethod
    def probed(self, label: Tensor) -> np.ndarray:
        """Labels as a matrix, which the rules for defaults try to fit."""

    @abstractmethod
    def labels_per_class(self, label: Tensor) -> float:
        """How many of these labels a typical class has, or what stands for that."""

    @property
    @abstractmethod
    def label_feats(self) -> int:
        """The width of `as_inputs`."""

    @abstractmethod
    def as_inputs(self, label: Tensor) -> Tensor:
        """Labels as a model takes them. Zeros stand for a label that is not known."""

    def known(self, label: Tensor, shown: Tensor, width: int) -> KnownLabels:
        """The `shown` nodes' labels, for a model that takes `width` columns of them."""
        if width < self.label_feats:
            raise InputError(
                f"The model has label_feats={width}, and these labels need {self.label_feats}. "
                "Build it with that many, or with 0 for no labels as inputs."
            )
        return KnownLabels(label, shown, self.as_inputs, width)

    @abstractmethod
    def check_outputs(self, outputs: Tensor, schema: Schema) -> None:
        """Refuse a model whose outputs are not as wide as this task needs."""

    def width(self, hidden: int) -> int:
        """How many outputs a model of this width needs."""
        return self.outputs

    def messages(self, graph: Any, weights: Tensor | None) -> tuple[Any, Tensor | None]:
        """The graph that a model runs on to predict, and its edge weights."""
        return graph, weights

    def readout(self, outputs: Tensor, asked: Tensor) -> Tensor:
        """A row for each thing that a batch asks about. `asked` has its node, or its nodes."""
        return outputs[asked]

    @abstractmethod
    def losses(self, outputs: Tensor, label: Tensor) -> Tensor:
        """Each row's loss."""

    def batch_loss(self, outputs: Tensor, batch: Batch, schema: Schema) -> Tensor:
        """The training loss of a model's outputs for a batch."""
        outputs = by_graph(outputs, batch.graph) if batch.is_pooled else outputs
        self.check_outputs(answers := self.readout(outputs, batch.rows), schema)
        return self.training_loss(answers, batch.label)

    def training_loss(self, outputs: Tensor, label: Tensor) -> Tensor:
        """The mean. With no rows it is a zero that reaches every weight, as other processes' do."""
        outputs = at_least_float32(outputs)
        return self.losses(outputs, label).mean() if len(outputs) else outputs.sum()

    # Scoring.

    @abstractmethod
    def judged(self, outputs: Tensor, label: Tensor) -> Judged:
        """The columns that `scores` reads."""

    @abstractmethod
    def scores(self, judged: Judged) -> Scores:
        """The metrics that apply, by name."""

    def judged_by_all(self, outputs: Tensor, label: Tensor, team: Team) -> Judged:
        """The `judged` columns for the rows of every process."""
        own = self.judged(at_least_float32(outputs.cpu()), label)
        shares = team.each(lambda: own)
        return {name: np.concatenate([share[name] for share in shares]) for name in own}

    def validated(self, outputs: Tensor, label: Tensor, team: Team) -> Scores:
        """The loss and the scores over every process's rows."""
        loss = self.losses(at_least_float32(outputs.cpu()), label).double().sum().item()
        total, rows = team.sum(loss, len(label))
        return {"loss": total / rows} | self.scores(self.judged_by_all(outputs, label, team))

    @property
    def decides(self) -> bool:
        """Whether `decided` has anything to choose."""
        return False

    def decided(self, judged: Judged) -> "Task":
        """The task with its rule for decisions chosen on these validation nodes."""
        return self

    def for_outputs(self, width: int) -> "Task":
        """The task of a model with so many outputs, which `fit` may not have trained."""
        return self

    def with_threshold(self, threshold: float | None) -> "Task":
        if threshold is not None:
            raise InputError("--threshold needs two classes, or several labels for each node.")
        return self

    @abstractmethod
    def warning(self, scores: Scores, label: Tensor) -> str | None:
        """A sentence if these validation scores are no better than one answer for all nodes."""

    # Writing out.

    def decoded(self, outputs: Tensor) -> Tensor:
        """The model's outputs as `predict` returns them."""
        return outputs

    @abstractmethod
    def table(self, outputs: Tensor, schema: Schema, probabilities: bool) -> "pd.DataFrame":
        """The columns of the predictions, but for the ids."""

    @abstractmethod
    def report(self, outputs: Tensor, labels: Labels) -> dict[str, Any]:
        """What `evaluate` says of these nodes: the scores, and those of each output."""

    def explained(self, outputs: Tensor) -> Tensor:
        """The weights of one node's outputs in the number that `explain` accounts for."""
        return (torch.arange(outputs.shape[1]) == outputs[0].argmax()).float()

    def title(self, metric: str) -> str:
        return TITLES[metric]

    def shown(self) -> tuple[str, ...]:
        """The metrics that a person is shown."""
        return tuple(dict.fromkeys([self.metrics[0], self.metric]))

    def formatted(self, score: float, deviation: float | None = None) -> str:
        return f"{score:.2%}" + ("" if deviation is None else f" +- {100 * deviation:.2f}")

    def is_well_formed(self) -> bool:
        """Whether a task that was read from a file can judge outputs."""
        try:
            self.judged(torch.zeros(1, self.outputs or 1), torch.zeros(1))
            self.with_threshold(self.saved().get("threshold"))
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
            return False
        return self.metric in self.metrics

    def saved(self) -> dict[str, Any]:
        """The task as JSON."""
        return {"kind": self.kind} | asdict(self)

    # What plots ask for. A task that has no such thing refuses.

    def confusion(self, outputs: Tensor, label: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Each node's true and chosen class."""
        raise InputError("A confusion matrix needs one class for each node. See evaluate.")

    def rankings(self, outputs: Tensor, label: Tensor) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By class, each node's score for it and whether the node is in it."""
        raise InputError("This plot needs classes. For numbers, there is the predictions plot.")

    def numbers(self, outputs: Tensor, label: Tensor) -> tuple[np.ndarray, np.ndarray, bool]:
        """The true and the predicted numbers, and whether they suit a logarithmic axis."""
        raise InputError("This plot needs regression. For classes, there is the confusion plot.")


def at_least_float32(outputs: Tensor) -> Tensor:
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32))
