"""One class for each node. Two classes and rare ones are judged by how the nodes are ranked."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.errors import InputError
from gcnii_dgl.tasks.base import Judged, Task, TaskOptions, at_least_float32
from gcnii_dgl.tasks.classes.in_graphs import class_names
from gcnii_dgl.tasks.classes.task import Classification, class_weights, log_odds_of
from gcnii_dgl.tasks.metrics import RANKING, Counts, Scores

if TYPE_CHECKING:
    import pandas as pd

_EVEN_ENOUGH, _RARE = 0.3, 0.1  # Shares of the smaller of two classes.
_DOMINANT = 0.8  # Among more classes, this share makes the others rare.
_RARE_AMONG_MANY, _LEAST_RARE_LABELS = 1 / 15, 5  # Of an even share; and nodes, to be worth it.
_FITTED_PER_POSITIVE = 3
_CLEARLY_BETTER, _MOST_LUCK = 0.005, 0.25  # In accuracy, and in ROC AUC.
_ADVICE = "Check the labels and features with `gcnii info`, and try more --epochs or `gcnii tune`."


@dataclass(frozen=True)
class OneLabel(Classification):
    kind = "one label"
    can_be_sharpened = True

    positive: int = 1  # Of two classes, the one that the threshold and the ranking are for.
    shares: list[float] | None = None  # Of the training labels, where decisions are yet to choose.
    offsets: list[float] | None = None  # Added to the logits before the largest is taken.

    @classmethod
    def fitted(
        cls, train: Tensor, val: Tensor, schema: Schema, asked: TaskOptions, where: str
    ) -> "Task":
        if not schema.num_classes and len(train.unique()) < 2:
            raise InputError(
                f"{where}: the training nodes hold a single class. Label at least two."
            )
        outputs = cls.count_outputs(train, val, schema)
        counts = train.bincount(minlength=outputs).numpy()
        shares, is_uneven = counts / counts.sum(), _are_uneven(counts)
        can_rank = len(val.unique()) > 1
        if not can_rank and set(asked.metrics) & set(RANKING):
            raise InputError(f"{asked.metrics[0]} needs two classes among the validation nodes.")
        metric = "accuracy"
        if can_rank and (outputs == 2 or is_uneven):
            metric = "roc_auc" if outputs == 2 and shares.min() >= _RARE else "average_precision"
        weights = class_weights(asked.class_weight, 1 / counts.clip(1), schema)
        is_open = is_uneven and can_rank and weights is None and asked.metric != "accuracy"
        task = cls(
            outputs,
            asked.metric or metric,
            ranks=bool({metric, *asked.metrics} & set(RANKING)),
            weights=None if weights is None else (weights / (weights @ shares)).tolist(),
            positive=int(counts.argmin()) if outputs == 2 and is_uneven else 1,
            shares=(counts.clip(1) / counts.sum()).tolist() if is_open else None,
        )
        return task._leaning(weights).with_threshold(asked.threshold)

    def _leaning(self, weights: np.ndarray | None) -> "OneLabel":
        """The task that chooses the class of the highest probability times its weight."""
        if weights is None or self.outputs != 2:
            return replace(self, offsets=None if weights is None else np.log(weights).tolist())
        return replace(self, threshold=float(weights[1 - self.positive] / weights.sum()))

    def for_outputs(self, width: int) -> Task:
        is_pair = (self.outputs or width) == 2
        return replace(self, outputs=self.outputs or width, ranks=self.ranks or is_pair)

    def with_threshold(self, threshold: float | None) -> Task:
        if threshold is None or self.outputs != 2:
            return super().with_threshold(threshold)
        return replace(self, threshold=threshold, shares=None)

    def probed(self, label: Tensor) -> np.ndarray:
        return functional.one_hot(label.unique(return_inverse=True)[1]).numpy()

    @property
    def label_feats(self) -> int:
        return self.outputs

    def as_inputs(self, label: Tensor) -> Tensor:
        """One-hot. A class that the model was not trained on counts as no label."""
        return label[:, None] == torch.arange(self.outputs)

    def labels_per_class(self, label: Tensor) -> float:
        return float(np.median(label.unique(return_counts=True)[1].numpy()))

    def losses(self, outputs: Tensor, label: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, label.to(outputs.device), reduction="none")

    def training_loss(self, outputs: Tensor, label: Tensor) -> Tensor:
        if self.weights is None or not len(outputs):
            return super().training_loss(outputs, label)
        # The weights would multiply the odds. Doing that here keeps the model's own calibrated.
        weights = self._for_each_output(self.weights, 1.0, outputs.shape[1]).to(outputs.device)
        return (weights[label] * self.losses(outputs.float() + weights.log(), label)).mean()

    @staticmethod
    def _for_each_output(values: list[float], spare: float, width: int) -> Tensor:
        return torch.tensor(values + [spare] * (width - len(values)), dtype=torch.float32)

    def judged(self, outputs: Tensor, label: Tensor) -> Judged:
        if self.ranks or self.threshold is not None or self.offsets is not None:
            return {"true": label.numpy(), "log_odds": _log_odds(outputs)}
        return {"true": label.numpy(), "chosen": outputs.argmax(1).numpy()}

    def _chosen(self, judged: Judged) -> np.ndarray:
        if "chosen" in judged:
            return judged["chosen"]
        odds = judged["log_odds"]
        if self.threshold is not None:
            is_positive = odds[:, self.positive] > log_odds_of(self.threshold)
            return np.where(is_positive, self.positive, 1 - self.positive)
        offsets = self._for_each_output(self.offsets or [], 0.0, odds.shape[1]).numpy()
        return (offsets - np.logaddexp(0, -odds)).argmax(1)

    def counts(self, judged: Judged) -> Counts:
        true, chosen = judged["true"], self._chosen(judged)
        size = max(true.max(initial=0), chosen.max(initial=0)) + 1
        return Counts(
            *(np.bincount(each, minlength=size) for each in (true[true == chosen], chosen, true))
        )

    def ranked(self, judged: Judged) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        true, odds = judged["true"], judged["log_odds"]
        classes = [self.positive] if self.outputs == 2 else range(odds.shape[1])
        return {c: (odds[:, c], true == c) for c in classes if 0 < (true == c).sum() < len(true)}

    @property
    def decides(self) -> bool:
        return self.shares is not None

    def decided(self, judged: Judged) -> Task:
        """Lean towards the rare classes as far as gives them the best F1 on these nodes."""
        assert self.shares is not None
        settled = replace(self, shares=None)
        if self.outputs == 2:
            odds, is_in = judged["log_odds"][:, self.positive], judged["true"] == self.positive
            return replace(settled, threshold=_best_threshold(odds, is_in))
        choices = [settled._leaning(np.power(self.shares, -power / 4)) for power in range(5)]
        return max(choices, key=lambda each: each.counts(judged).scores()["macro_f1"])

    def warning(self, scores: Scores, label: Tensor) -> str | None:
        counts = label.unique(return_counts=True)[1].numpy()
        largest = counts.max() / len(label)
        luck = min(_MOST_LUCK, 2 * np.sqrt((1 / counts).mean() / 6))  # Two standard errors.
        if (
            scores["accuracy"] > largest + _CLEARLY_BETTER
            or (scores.get("roc_auc") or 0) > 0.5 + luck
        ):
            return None
        return (
            f"A validation accuracy of {scores['accuracy']:.1%} is no better than always naming "
            f"the largest class ({largest:.1%}). {_ADVICE}"
        )

    def table(self, outputs: Tensor, schema: Schema, probabilities: bool) -> "pd.DataFrame":
        import pandas as pd

        chances = at_least_float32(outputs).softmax(1).numpy()
        names = np.array(class_names(schema, chances.shape[1]), object)
        chosen = self.confusion(outputs, torch.empty(0))[1]
        confidence = chances[np.arange(len(chosen)), chosen]
        table = pd.DataFrame({"label": names[chosen], "confidence": confidence})
        if not probabilities:
            return table
        return table.join(pd.DataFrame(chances, columns=names).add_prefix("p_"))

    def explained(self, outputs: Tensor) -> Tensor:
        """How far the chosen class is above the mean of the others."""
        is_chosen = torch.arange(outputs.shape[1]) == self.confusion(outputs, torch.empty(0))[1][0]
        return torch.where(is_chosen, 1.0, -1 / max(outputs.shape[1] - 1, 1))

    def confusion(self, outputs: Tensor, label: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return label.numpy(), self._chosen(self.judged(at_least_float32(outputs), label))


def _are_uneven(counts: np.ndarray) -> bool:
    shares = counts / counts.sum()
    if len(counts) == 2:
        return bool(shares.min() < _EVEN_ENOUGH)
    is_rare = (counts >= _LEAST_RARE_LABELS) & (shares * len(counts) < _RARE_AMONG_MANY)
    return bool(shares.max() >= _DOMINANT or is_rare.any())


def _log_odds(logits: Tensor) -> np.ndarray:
    """ln(p / (1 - p)) for each class, which unlike p does not round to 1."""
    logits = logits.double()
    top = functional.one_hot(logits.argmax(1), logits.shape[1]).bool()
    logs = logits.log_softmax(1)
    rest = torch.where(
        top, logs.masked_fill(top, -torch.inf).logsumexp(1, True), (-logs.exp()).log1p()
    )
    return (logs - rest).nan_to_num().numpy()


def _best_threshold(log_odds: np.ndarray, is_in: np.ndarray) -> float:
    """The probability at which a class's F1 is best.

    A few positives give a jagged curve, whose peak is mostly luck. So this is the peak of the F1
    that a logistic fit expects. It is fitted to the top of the ranking alone, as a model's scores
    can run on another scale among the clear negatives.
    """
    from sklearn.linear_model import LogisticRegression

    order = np.argsort(-log_odds)
    count = max(_FITTED_PER_POSITIVE * is_in.sum(), is_in[order].argmax() + 1)
    odds, top = log_odds[order[:count], None].clip(-30, 30), is_in[order[:count]]
    hits = LogisticRegression(C=10).fit(odds, top).predict_proba(odds)[:, 1].cumsum()
    last = int((hits / (np.arange(1, len(odds) + 1) + is_in.sum())).argmax())
    return float(1 / (1 + np.exp(-odds[last : last + 2].mean())))
