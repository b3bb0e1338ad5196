"""The figures of one seed or fold."""

from dataclasses import dataclass, field
from typing import Any

from gcnii_dgl.tasks.metrics import Scores, rank

_SCORE_PREFIXES = ("val_", "test_")


@dataclass(frozen=True)
class Result:
    """The figures at the kept epoch. Epoch 0 stands for the weights that the run began with.

    Each of the `scores` is an attribute too, such as `val_loss` and `test_accuracy`.
    """

    seed: int
    scores: Scores  # By val_<metric> and test_<metric>.
    epochs: int
    best_epoch: int
    seconds: float
    target: dict[str, Any] = field(default_factory=dict)  # The task, with its chosen threshold.

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(_SCORE_PREFIXES) or name not in self.scores:
            raise AttributeError(f"This result has no {name}.")
        return self.scores[name]

    def saved(self) -> dict[str, Any]:
        """The result as flat JSON."""
        others = {name: value for name, value in vars(self).items() if name != "scores"}
        return {"seed": self.seed} | self.scores | others

    @classmethod
    def read(cls, saved: dict[str, Any]) -> "Result":
        scores = {name: value for name, value in saved.items() if name.startswith(_SCORE_PREFIXES)}
        return cls(scores=scores, **{k: v for k, v in saved.items() if k not in scores})


def best_of(results: list[Result], keep_best: str) -> Result:
    """The best on validation. The earlier one wins a tie."""
    return max(results, key=lambda result: rank(result.scores, keep_best))
