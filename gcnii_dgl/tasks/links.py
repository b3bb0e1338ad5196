"""Links, which need no labels. A model's outputs are vectors, and pairs of them are scored."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dgl
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gcnii_dgl.batching.batch import Batch
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.pairs import Pairs
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.tasks.base import Judged, Task, TaskOptions, at_least_float32
from gcnii_dgl.tasks.metrics import Curve, Scores
from gcnii_dgl.tasks.number_labels import NumberLabels

if TYPE_CHECKING:
    import pandas as pd

STAMP_KEY = -2  # No class names have it, and no numbers.
_OWN_METRICS, _BASELINE = ("hits_at_100", "mrr", "roc_auc"), "adamic_adar_"
_TOP, _PAIRS_AT_A_TIME = 100, 8192


class NoLabels(NumberLabels):
    """They mark a graph that was loaded for its links."""

    kind, key, reading = "links", STAMP_KEY, {"task": "links"}

    def facts(self, sources: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {}

    def arranged(self, is_learned: np.ndarray, schema: Schema) -> Labels:
        return self


def _scores(scores: np.ndarray, is_link: np.ndarray) -> Scores:
    """Each link is ranked among all the absent pairs. A tie counts half, but is no hit."""
    absent, present = np.sort(scores[~is_link]), scores[is_link]
    above = (len(absent) - absent.searchsorted(present, side) for side in ("left", "right"))
    worst, best = above
    return {
        "hits_at_100": float((worst < _TOP).mean()) if len(absent) > _TOP else None,
        "mrr": float((1 / (1 + (worst + best) / 2)).mean()),
        "roc_auc": Curve.of(scores, is_link).scores()["roc_auc"],
    }


@dataclass(frozen=True)
class Links(Task):
    """A row of labels is a pair: 1 for a link or 0, and then its Adamic-Adar score.

    `outputs` is 2 for directed links, where a node has a role as a source and one as a target.
    """

    kind = "links"
    name = "links"
    metrics = (*_OWN_METRICS, *(_BASELINE + name for name in _OWN_METRICS))
    labels_text = "{labels:,} training links"

    @classmethod
    def labels(cls, values: np.ndarray, names: list[str] | None = None) -> Labels:
        return cls.unlabelled(len(values))

    @classmethod
    def unlabelled(cls, count: int) -> Labels:
        return NoLabels(np.full((count, 1), np.nan))

    @classmethod
    def from_columns(
        cls,
        table: Table,
        positions: list[int],
        nodes: np.ndarray,
        is_test: np.ndarray,
        request: Request,
    ) -> Labels:
        return cls.unlabelled(nodes.max() + 1)

    @classmethod
    def from_array(cls, values: np.ndarray, request: Request, where: str) -> Labels:
        return cls.unlabelled(len(values))

    @classmethod
    def in_graph(cls, graph: WholeOrPart, schema: Schema) -> Labels:
        return cls.unlabelled(graph.num_nodes())

    @classmethod
    def fitted(
        cls, train: Tensor, val: Tensor, schema: Schema, asked: TaskOptions, where: str
    ) -> "Task":
        if asked.class_weight is not None:
            raise InputError("--class-weight needs classes. Leave it out.")
        has_hits = (val[:, 0] == 0).sum() > _TOP
        if not has_hits and "hits_at_100" in asked.metrics:
            raise InputError(
                f"hits_at_100 needs over {_TOP} validation links. Use --metric roc_auc."
            )
        # With few absent pairs, nearly any link is among the first 100.
        metric = "hits_at_100" if (val[:, 0] == 0).sum() >= 3 * _TOP else "roc_auc"
        return cls(schema.num_classes, asked.metric or metric).with_threshold(asked.threshold)

    @property
    def keep_best(self) -> str:
        """Every pair counts in it, unlike in Hits@100, and the scores' scale does not."""
        return "roc_auc"

    def width(self, hidden: int) -> int:
        return self.outputs * (hidden + 2)

    def probed(self, label: Tensor) -> np.ndarray:
        return label.numpy()

    def labels_per_class(self, label: Tensor) -> float:
        return len(label)

    @property
    def label_feats(self) -> int:
        return 0

    def as_inputs(self, label: Tensor) -> Tensor:
        return label[:, :0]

    def messages(self, graph: dgl.DGLGraph, weights: Tensor | None) -> tuple[Any, Tensor | None]:
        return Pairs.of(graph, weights).messages()

    def roles(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Rows whose dot product is a link's score: each node's as a source, and as a target."""
        if (
            outputs.ndim != 2
            or outputs.shape[1] % self.outputs
            or outputs.shape[1] < 3 * self.outputs
        ):
            twice = ", twice, as they are directed" * (self.outputs > 1)
            raise InputError(
                f"The model gives outputs of shape {tuple(outputs.shape)}. Links need a vector, a "
                f"rank and a bias for each node{twice}."
            )
        halves, ones = (
            at_least_float32(outputs).chunk(self.outputs, 1),
            outputs.new_ones(len(outputs), 1),
        )
        vectors, ranks, biases = halves[-1].tensor_split([-2, -1], 1)
        return torch.cat([halves[0], ones], 1), torch.cat([vectors, -ranks, ones, biases], 1)

    def readout(self, outputs: Tensor, asked: Tensor) -> Tensor:
        """The score of each pair."""
        scores = [
            (self.roles(outputs[sources])[0] * self.roles(outputs[targets])[1]).sum(1)
            for sources, targets in (each.T for each in asked.split(_PAIRS_AT_A_TIME))
        ]
        return torch.cat(scores)

    def check_outputs(self, outputs: Tensor, schema: Schema) -> None:
        """`roles` has checked them."""

    def batch_loss(self, outputs: Tensor, batch: Batch, schema: Schema) -> Tensor:
        """Rank one end of each link among rivals of its type: the target, or else the source."""
        count, (rivals, rival_types) = len(batch.rows), batch.label.T
        rows = outputs.index_select(0, torch.cat([*batch.rows[:, :2].T, rivals]))
        as_sources, as_targets = (
            each.split([count, count, len(rivals)]) for each in self.roles(rows)
        )
        true = (as_sources[0] * as_targets[1]).sum(1)
        half = count // 2
        others = torch.cat(
            [as_sources[0][:half] @ as_targets[2].T, as_targets[1][half:] @ as_sources[2].T]
        )
        kept = torch.cat([batch.rows[:half, 0], batch.rows[half:, 1]])
        wanted = torch.cat([batch.rows[:half, 3], batch.rows[half:, 2]])
        is_barred = (kept[:, None] == rivals) | (wanted[:, None] != rival_types)
        scores = torch.cat([true[:, None], others.masked_fill_(is_barred, -torch.inf)], 1)
        return functional.cross_entropy(scores, torch.zeros_like(kept))

    def losses(self, outputs: Tensor, label: Tensor) -> Tensor:
        """Each link's loss against a hundred typical absent pairs. Those have none of their own."""
        is_link = label[:, 0] > 0
        level = outputs[~is_link].logsumexp(0) + math.log(_TOP / int((~is_link).sum()))
        return functional.softplus(level - outputs) * is_link / is_link.float().mean()

    def judged(self, outputs: Tensor, label: Tensor) -> Judged:
        return {
            "": outputs.numpy(),
            "true": label[:, 0].numpy() > 0,
            _BASELINE: label[:, 1].numpy(),
        }

    def scores(self, judged: Judged) -> Scores:
        return {
            prefix + name: score
            for prefix in ("", _BASELINE)
            for name, score in _scores(judged[prefix], judged["true"]).items()
        }

    def warning(self, scores: Scores, label: Tensor) -> str | None:
        if scores["roc_auc"] > 0.5 + 2 / math.sqrt(3 * len(label)):  # Two standard errors.
            return None
        return "On the validation links the model is no better than chance."

    def table(self, outputs: Tensor, schema: Schema, probabilities: bool) -> "pd.DataFrame":
        raise InputError(
            "This model predicts links. Use recommend or score_links, or ask for embeddings."
        )

    def report(self, outputs: Tensor, labels: Labels) -> dict[str, Any]:
        return self.scores(self.judged(outputs, torch.from_numpy(labels.values)))

    def shown(self) -> tuple[str, ...]:
        return (*_OWN_METRICS, _BASELINE + self.metric)

    def is_well_formed(self) -> bool:
        return self.outputs in (1, 2) and self.metric in self.metrics
