"""What `fit` returns."""

import os
import statistics
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from torch import nn

from gcnii_dgl.training import saved
from gcnii_dgl.training.options import Options

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """One seed's figures, at its best epoch."""

    seed: int
    val_loss: float
    val_accuracy: float
    test_accuracy: float | None
    epochs: int
    best_epoch: int
    seconds: float


@dataclass(repr=False)
class Run:
    """A trained model and its figures.

    After several runs the accuracies are means, and `model` and `history` belong to the run with
    the lowest validation loss. With several labels per node, "accuracy" is micro-F1.
    """

    model: nn.Module
    options: Options
    results: list[Result]
    epoch_records: list[dict[str, Any]]
    metric: str = "accuracy"
    interrupted: bool = False
    data_sha256: str | None = None  # By which `resume` knows the data again.

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each epoch: epoch, train_loss, val_loss, val_accuracy and seconds."""
        import pandas as pd

        return pd.DataFrame(self.epoch_records)

    @property
    def val_accuracy(self) -> float:
        return statistics.fmean(self._scores("val"))

    @property
    def test_accuracy(self) -> float | None:
        """None if there are no test nodes."""
        return statistics.fmean(scores) if (scores := self._scores("test")) else None

    def _scores(self, split: str) -> list[float]:
        scores = (getattr(result, f"{split}_accuracy") for result in self.results)
        return [score for score in scores if score is not None]

    def _deviation(self, split: str) -> float | None:
        return statistics.stdev(scores) if len(scores := self._scores(split)) > 1 else None

    def summary(self) -> dict[str, Any]:
        """What `--json` prints. `epochs` is the mean over the runs, and `seconds` their total."""
        return {
            "val_accuracy": self.val_accuracy,
            "val_accuracy_std": self._deviation("val"),
            "test_accuracy": self.test_accuracy,
            "test_accuracy_std": self._deviation("test"),
            "metric": self.metric,
            "epochs": round(statistics.fmean(result.epochs for result in self.results)),
            "seconds": sum(result.seconds for result in self.results),
            "interrupted": self.interrupted,
            "runs": [asdict(result) for result in self.results],
            "options": self.options.recorded(),
        }

    def save(self, folder: str | os.PathLike, overwrite: bool = False) -> None:
        """Write the model and these figures to a folder that `load_model` reads."""
        record = self.summary() | {"data_sha256": self.data_sha256, "history": self.epoch_records}
        saved.save(self.model, record, folder, overwrite)

    def __repr__(self) -> str:
        figures, count = self.summary(), len(self.results)
        if count == 1:
            length = f"{figures['epochs']} epochs (best: {self.results[0].best_epoch})"
        else:
            length = f"{count} runs of {figures['epochs']} epochs on average"
        verb = "Interrupted after" if self.interrupted else "Trained for"
        lines = [f"{verb} {length} in {figures['seconds']:.1f} s"]
        for split, word in ("val", "Validation"), ("test", "Test"):
            mean, deviation = figures[f"{split}_accuracy"], figures[f"{split}_accuracy_std"]
            spread = "" if deviation is None else f" +- {100 * deviation:.2f}"
            value = "no test nodes" if mean is None else f"{mean:.2%}{spread}"
            lines.append(f"{word} {self.metric}: {value}")
        return "\n".join(lines)
