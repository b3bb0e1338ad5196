"""Any number of classes for each node, each decided by itself."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.tasks.base import Judged, Task, TaskOptions, at_least_float32
from gcnii_dgl.tasks.classes.in_graphs import class_names
from gcnii_dgl.tasks.classes.task import Classification, class_weights, log_odds_of
from gcnii_dgl.tasks.metrics import RANKING, Counts, Scores

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SeveralLabels(Classification):
    """A class's weight is that of the nodes in it, against the others."""

    kind = "several labels"

    @classmethod
    def fitted(
        cls, train: Tensor, val: Tensor, schema: Schema, asked: TaskOptions, where: str
    ) -> "Task":
        outputs = (
            train.shape[1] if schema.classes is None else cls.count_outputs(train, val, schema)
        )
        counts = train[:, :outputs].sum(0).numpy().clip(1)
        weights = class_weights(asked.class_weight, (len(train) - counts).clip(1) / counts, schema)
        return cls(
            outputs,
            asked.metric or "accuracy",
            ranks=bool(set(asked.metrics) & set(RANKING)),
            weights=None if weights is None else weights.tolist(),
            threshold=asked.threshold,
        )

    def with_threshold(self, threshold: float | None) -> Task:
        return self if threshold is None else replace(self, threshold=threshold)

    def probed(self, label: Tensor) -> np.ndarray:
        return label.numpy()

    @property
    def label_feats(self) -> int:
        return 1 + self.outputs

    def as_inputs(self, label: Tensor) -> Tensor:
        """A 1, which tells a node in no class from one without a label, and then the classes."""
        return functional.pad(label[:, : self.outputs], (1, 0), value=1)

    def labels_per_class(self, label: Tensor) -> float:
        counts = label.sum(0).numpy()
        return float(np.median(counts[counts > 0])) if counts.any() else 0.0

    def losses(self, outputs: Tensor, label: Tensor, weights: Tensor | None = None) -> Tensor:
        target = label[:, : outputs.shape[1]].to(outputs)
        return functional.binary_cross_entropy_with_logits(
            outputs, target, reduction="none", pos_weight=weights
        ).mean(1)

    def training_loss(self, outputs: Tensor, label: Tensor) -> Tensor:
        if self.weights is None or not len(outputs):
            return super().training_loss(outputs, label)
        # The weights would multiply the odds. Doing that here keeps the model's own calibrated.
        weights = torch.tensor(self.weights, dtype=torch.float32, device=outputs.device)
        return self.losses(outputs.float() + weights.log(), label, weights).mean()

    def judged(self, outputs: Tensor, label: Tensor) -> Judged:
        cut = -np.log(self.weights or 1) if self.threshold is None else log_odds_of(self.threshold)
        columns = {"true": label.numpy() > 0, "chosen": outputs.numpy() > cut}
        return columns | ({"log_odds": outputs.numpy()} if self.ranks else {})

    def counts(self, judged: Judged) -> Counts:
        true, chosen = judged["true"], judged["chosen"]
        chosen = np.pad(chosen, [(0, 0), (0, true.shape[1] - chosen.shape[1])])
        return Counts((true & chosen).sum(0), chosen.sum(0), true.sum(0))

    def ranked(self, judged: Judged) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        pairs = enumerate(zip(judged["log_odds"].T, judged["true"].T, strict=False))
        return {index: pair for index, pair in pairs if 0 < pair[1].sum() < len(pair[1])}

    def warning(self, scores: Scores, label: Tensor) -> str | None:
        return None

    def table(self, outputs: Tensor, schema: Schema, probabilities: bool) -> "pd.DataFrame":
        """Labels are joined by semicolons. Their confidence is that of the least certain choice."""
        import pandas as pd

        outputs = at_least_float32(outputs)
        chances, chosen = outputs.sigmoid().numpy(), self.judged(outputs, torch.empty(0))["chosen"]
        names = np.array(class_names(schema, chances.shape[1]), object)
        label = [";".join(names[row]) for row in chosen]
        confidence = np.where(chosen, chances, 1 - chances).min(1)
        table = pd.DataFrame({"label": label, "confidence": confidence})
        if not probabilities:
            return table
        return table.join(pd.DataFrame(chances, columns=names).add_prefix("p_"))

    def title(self, metric: str) -> str:
        return "micro-F1" if metric == "accuracy" else super().title(metric)
