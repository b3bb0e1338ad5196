"""One number or several for each node. The model learns them standardised, and unskewed."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.spread import mean_and_deviation, median_and_spread
from gcnii_dgl.tasks import number_labels
from gcnii_dgl.tasks.base import Judged, Task, TaskOptions
from gcnii_dgl.tasks.metrics import Scores
from gcnii_dgl.tasks.number_labels import NumberLabels, target_names

if TYPE_CHECKING:
    import pandas as pd

_SKEWED, _HEAVY_TAILED = 2.0, 10.0  # Skewness, and excess kurtosis.
_LIKE_CLASSES = 4  # A number is taken to need as many labels as this many classes.
_LOST_DIGITS = 1 << 12


class Units(NamedTuple):
    """A target is learned as (squashed(y) - mean) / deviation.

    squashed(y) is asinh((y - origin) / knee), which is a logarithm far from the origin, or y itself
    where the knee is 0. `low` and `high` bound it, so that a logarithm's error cannot explode.
    """

    mean: float
    deviation: float
    origin: float = 0.0
    knee: float = 0.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def fitted(cls, values: np.ndarray) -> "Units":
        """Squashed if the values are skewed or heavy-tailed, and if that mostly cures them."""
        best, (skew, tails) = cls(*mean_and_deviation(values)), _shape(values)
        if abs(skew) < _SKEWED and tails < _HEAVY_TAILED:
            return best
        edge = values.min() if skew > 0 else values.max()
        near_edge = np.percentile(np.abs(values - edge)[values != edge], 10)
        limit = _oddness(values) / 2
        for origin, knee in (edge, near_edge), median_and_spread(values):
            if (
                knee
                and (oddness := _oddness(squashed := np.arcsinh((values - origin) / knee))) < limit
            ):
                bounds = squashed.min(), squashed.max()
                best = cls(*map(float, (*mean_and_deviation(squashed), origin, knee, *bounds)))
                limit = oddness
        return best

    def widened(self, values: Tensor) -> list[float]:
        """These units as a list, with bounds that take in more training values."""
        squashed = (self.encoded(values[~values.isnan()]) * self.deviation + self.mean).tolist()
        return list(self._replace(low=min([self.low, *squashed]), high=max([self.high, *squashed])))

    def encoded(self, values: Tensor) -> Tensor:
        squashed = ((values - self.origin) / self.knee).asinh() if self.knee else values
        return (squashed - self.mean) / self.deviation

    def decoded(self, outputs: Tensor) -> Tensor:
        values = outputs * self.deviation + self.mean
        return (
            values.clamp(self.low, self.high).sinh() * self.knee + self.origin
            if self.knee
            else values
        )

    @property
    def needs_float64(self) -> bool:
        return abs(self.origin or self.mean) > _LOST_DIGITS * (self.knee or self.deviation)


def _shape(values: np.ndarray) -> tuple[float, float]:
    """The skewness and the excess kurtosis."""
    mean, deviation = mean_and_deviation(values)
    standard = (values - mean) / deviation
    return float((standard**3).mean()), float((standard**4).mean() - 3)


def _oddness(values: np.ndarray) -> float:
    """How unlike a normal distribution the values are, by Jarque and Bera's measure."""
    skew, tails = _shape(values)
    return skew**2 + tails**2 / 4


@dataclass(frozen=True)
class Regression(Task):
    kind = "numbers"
    name = "regression"
    metrics = ("r2", "mae", "rmse")
    has_units = True

    units: list[Any] = field(default_factory=list)  # Each target's `Units`, as a list.

    @classmethod
    def labels(cls, values: np.ndarray, names: list[str] | None = None) -> Labels:
        return NumberLabels(values.reshape(len(values), -1).astype(float), names)

    @classmethod
    def unlabelled(cls, count: int) -> Labels:
        return NumberLabels(np.full((count, 1), np.nan))

    @classmethod
    def from_columns(
        cls,
        table: Table,
        positions: list[int],
        nodes: np.ndarray,
        is_test: np.ndarray,
        request: Request,
    ) -> Labels:
        by_row = number_labels.numbers_in_columns(table, positions, request)
        values = np.empty((nodes.max() + 1, by_row.values.shape[1]))
        values[nodes] = number_labels.without_marks(by_row.values, request, table.where)
        return NumberLabels(values, by_row.names)

    @classmethod
    def from_array(cls, values: np.ndarray, request: Request, where: str) -> Labels:
        numbers = number_labels.checked_numbers(values, where)
        return NumberLabels(number_labels.without_marks(numbers, request, where))

    @classmethod
    def in_graph(cls, graph: WholeOrPart, schema: Schema) -> Labels:
        labels = number_labels.numbers_in_graph(graph)
        return labels.arranged(labels.known, schema)

    @classmethod
    def check_unloaded(cls, labels: Labels, asked: TaskOptions) -> None:
        number_labels.check_no_mark(labels.values, "The graph", "Pass it through load_graph with")

    @classmethod
    def fitted(
        cls, train: Tensor, val: Tensor, schema: Schema, asked: TaskOptions, where: str
    ) -> "Task":
        if asked.class_weight is not None:
            raise InputError("--class-weight needs classes. Leave it out.")
        units = schema.target.get("units")  # A trained model keeps its own.
        if units is None:
            columns = [column[~column.isnan()].numpy() for column in train.T]
            for name, column in zip(
                target_names(schema.classes, len(columns)), columns, strict=True
            ):
                if len(np.unique(column)) < 2:
                    raise InputError(f"{where}: the training nodes do not differ in {name!r}.")
            units = [list(Units.fitted(column)) for column in columns]
        else:
            units = [
                Units(*each).widened(column) for each, column in zip(units, train.T, strict=True)
            ]
        metric = "mae" if any(Units(*each).knee for each in units) else "r2"
        return cls(len(units), asked.metric or metric, units).with_threshold(asked.threshold)

    @property
    def _units(self) -> list[Units]:
        return [Units(*each) for each in self.units]

    @property
    def keep_best(self) -> str:
        """The loss, which a few huge values cannot sway, and which weighs all targets alike."""
        return "loss"

    def _encoded(self, label: Tensor) -> Tensor:
        columns = zip(self._units, label.double().T, strict=True)
        return torch.stack([units.encoded(column) for units, column in columns], 1)

    def decoded(self, outputs: Tensor) -> Tensor:
        columns = zip(self._units, outputs.double().unbind(-1), strict=True)
        values = torch.stack([units.decoded(column) for units, column in columns], -1)
        is_fine = outputs.dtype == torch.float64 or any(each.needs_float64 for each in self._units)
        return values if is_fine else values.float()

    def probed(self, label: Tensor) -> np.ndarray:
        return self._encoded(label).nan_to_num().numpy()

    @property
    def label_feats(self) -> int:
        return 2 * self.outputs

    def as_inputs(self, label: Tensor) -> Tensor:
        """The numbers as the model learns them, and a 1 for each that is there."""
        return torch.cat([self._encoded(label).nan_to_num(), ~label.isnan()], 1)

    def labels_per_class(self, label: Tensor) -> float:
        return len(label) / _LIKE_CLASSES

    def check_outputs(self, outputs: Tensor, schema: Schema) -> None:
        if outputs.shape[1:] != (self.outputs,):
            raise InputError(
                f"The model gives outputs of shape {tuple(outputs.shape)}, but needs (nodes, "
                f"{self.outputs}): a column for each number."
            )

    def losses(self, outputs: Tensor, label: Tensor) -> Tensor:
        target = self._encoded(label).to(outputs)
        return ((outputs - target.nan_to_num()) * ~target.isnan()).square().mean(1)

    def judged(self, outputs: Tensor, label: Tensor) -> Judged:
        return {"true": label.numpy(), "predicted": self.decoded(outputs.double()).numpy()}

    def _by_target(self, judged: Judged) -> list[Scores]:
        figures = []
        for true, predicted in zip(judged["true"].T, judged["predicted"].T, strict=True):
            errors, true = (predicted - true)[~np.isnan(true)], true[~np.isnan(true)]
            own: Scores = dict.fromkeys(self.metrics) | {"nodes": len(true)}
            if len(true):
                square = float(np.mean(errors**2))
                own |= {"mae": float(np.abs(errors).mean()), "rmse": square**0.5}
                own["r2"] = float(1 - square / true.var()) if np.ptp(true) else None
            figures.append(own)
        return figures

    def scores(self, judged: Judged) -> Scores:
        """The means over the targets, each in its own units."""
        targets = self._by_target(judged)
        defined = {name: [t[name] for t in targets if t[name] is not None] for name in self.metrics}
        return {name: float(np.mean(each)) if each else None for name, each in defined.items()}

    def warning(self, scores: Scores, label: Tensor) -> str | None:
        target = self._encoded(label)
        constant = (target - target.nanmean(0)).nan_to_num().square().mean().item()
        if scores["loss"] < 0.99 * constant:
            return None
        return (
            "On the validation nodes the model is no better than one number for all. Check the "
            "labels and features with `gcnii info`, and try more --epochs or `gcnii tune`."
        )

    def table(self, outputs: Tensor, schema: Schema, probabilities: bool) -> "pd.DataFrame":
        """The column is `label`, or `label_<name>` for each of several numbers."""
        import pandas as pd

        if probabilities:
            raise InputError("Regression gives no probabilities. Leave them out.")
        names = [f"label_{name}" for name in target_names(schema.classes, self.outputs)]
        return pd.DataFrame(
            self.decoded(outputs).numpy(), columns=names if names[1:] else ["label"]
        )

    def report(self, outputs: Tensor, labels: Labels) -> dict[str, Any]:
        judged = self.judged(outputs, torch.from_numpy(labels.values))
        names = target_names(labels.names, self.outputs)
        return self.scores(judged) | {
            "targets": dict(zip(names, self._by_target(judged), strict=True))
        }

    def explained(self, outputs: Tensor) -> Tensor:
        """The first number."""
        return torch.eye(self.outputs)[0]

    def shown(self) -> tuple[str, ...]:
        return self.metrics

    def formatted(self, score: float, deviation: float | None = None) -> str:
        return f"{score:.4g}" + ("" if deviation is None else f" +- {deviation:.2g}")

    def numbers(self, outputs: Tensor, label: Tensor) -> tuple[np.ndarray, np.ndarray, bool]:
        judged = self.judged(outputs, label)
        return judged["true"], judged["predicted"], any(each.knee for each in self._units)
