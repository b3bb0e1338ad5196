"""The arithmetic of scores. It runs in every epoch, where scikit-learn's is too slow."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

Scores = dict[str, Any]
"""A number for each metric's name, or None where the nodes leave it undefined."""
TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "r2": "R2",
    "mae": "MAE",
    "rmse": "RMSE",
    "hits_at_100": "Hits@100",
    "mrr": "MRR",
    "adamic_adar_hits_at_100": "Hits@100 of Adamic-Adar",
    "adamic_adar_mrr": "MRR of Adamic-Adar",
    "adamic_adar_roc_auc": "ROC AUC of Adamic-Adar",
}
RANKING = ("roc_auc", "average_precision")
_ERRORS = ("loss", "mae", "rmse")


def goodness(metric: str, score: float | None) -> float:
    """The score, negated if it is an error, so that higher is always better."""
    return -np.inf if score is None else -score if metric in _ERRORS else score


def rank(figures: Mapping[str, Any], metric: str) -> tuple[float, float]:
    """How good these validation figures are by a metric. The loss breaks ties."""
    return goodness(metric, figures.get(f"val_{metric}")), -figures["val_loss"]


class Counts(NamedTuple):
    """For each class, its nodes that were chosen for it, all that were, and all that are in it."""

    hits: np.ndarray
    chosen: np.ndarray
    true: np.ndarray

    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.chosen + self.true).clip(1)

    def scores(self) -> Scores:
        """The accuracy is micro-F1, which for one label a node is the share that is right."""
        claims = self.chosen + self.true
        return {
            "accuracy": float(2 * self.hits.sum() / max(claims.sum(), 1)),
            "macro_f1": float(self.f1().sum() / max(np.count_nonzero(claims), 1)),
        }


class Curve(NamedTuple):
    """How many nodes are in a class, and how many are not, down to each distinct score."""

    hits: np.ndarray
    false: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_in: np.ndarray) -> "Curve":
        order = np.argsort(-scores)
        ends = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
        hits = is_in[order].cumsum()[ends]
        return cls(hits, ends + 1 - hits)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The rates of false and of true positives."""
        return np.append(0, self.false / self.false[-1]), np.append(0, self.hits / self.hits[-1])

    def recall_and_precision(self) -> tuple[np.ndarray, np.ndarray]:
        return self.hits / self.hits[-1], self.hits / (self.hits + self.false)

    def scores(self) -> Scores:
        (false, true), (recall, precision) = self.roc(), self.recall_and_precision()
        return {
            "roc_auc": float(np.diff(false) @ (true[1:] + true[:-1]) / 2),
            "average_precision": float(np.diff(recall, prepend=0) @ precision),
        }


def ranking_scores(rankings: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> Scores:
    """The means over the classes, each given as its nodes' scores and a mask of those in it."""
    each = [Curve.of(*ranking).scores() for ranking in rankings.values()]
    return {name: float(np.mean([s[name] for s in each])) if each else None for name in RANKING}
