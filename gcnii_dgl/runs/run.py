"""What `fit` returns."""

import html
import os
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from gcnii_dgl.config.options import Options, settings_text
from gcnii_dgl.data.files import RUN_FILE, claimed, reading
from gcnii_dgl.runs import saved
from gcnii_dgl.training.loop import rank

if TYPE_CHECKING:
    import pandas as pd

_CLEARLY_BETTER = 0.005


@dataclass(frozen=True)
class Result:
    """One seed's figures, at its best epoch. Epoch 0 stands for the weights that it began with."""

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
    the best validation result. With several labels per node, "accuracy" is micro-F1.
    """

    model: nn.Module
    options: Options
    results: list[Result]
    epoch_records: list[dict[str, Any]]
    metric: str = "accuracy"
    interrupted: bool = False
    data_sha256: str | None = None  # By which `resume` knows the data again.
    largest_class: float | None = None  # Its share of the validation nodes.
    defaults: dict[str, Any] | None = None  # What the rules for unnamed data saw, and chose.
    tuning: dict[str, Any] | None = None  # What `tune` tried.
    is_lead: bool = True  # Under torchrun, only the first process saves.

    @property
    def warning(self) -> str | None:
        """A sentence if the model is no better than always giving one answer."""
        if self.largest_class is None or self.val_accuracy > self.largest_class + _CLEARLY_BETTER:
            return None
        return (
            f"A validation accuracy of {self.val_accuracy:.1%} is no better than always naming the "
            f"largest class ({self.largest_class:.1%}). Check the labels and features with "
            "`gcnii info`, and try more --epochs or `gcnii tune`."
        )

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each epoch: epoch, train_loss, val_loss, val_accuracy and seconds."""
        import pandas as pd

        return pd.DataFrame(self.epoch_records)

    @property
    def kept(self) -> Result:
        """The figures of the run that `model` and `history` belong to."""
        return max(
            self.results, key=lambda each: rank(vars(each), self.options.keep_best or "loss")
        )

    @property
    def trials(self) -> "pd.DataFrame":
        """After `tune`, a row for each trial: its score unless pruned, seconds and settings."""
        import pandas as pd

        return pd.DataFrame(self.tuning["trials"] if self.tuning else [])

    @property
    def val_accuracy(self) -> float:
        return statistics.fmean(self.scores("val"))

    @property
    def test_accuracy(self) -> float | None:
        """None if there are no test nodes."""
        return statistics.fmean(scores) if (scores := self.scores("test")) else None

    def scores(self, split: str) -> list[float]:
        """Each seed's accuracy on "val" or "test"."""
        scores = (getattr(result, f"{split}_accuracy") for result in self.results)
        return [score for score in scores if score is not None]

    def _deviation(self, split: str) -> float | None:
        return statistics.stdev(scores) if len(scores := self.scores(split)) > 1 else None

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
            "largest_class": self.largest_class,
            "warning": self.warning,
            "defaults": self.defaults,
            "tuning": self.tuning,
        }

    def save(self, folder: str | os.PathLike, overwrite: bool = False) -> None:
        """Write the model and these figures to a folder that `load_model` reads."""
        if self.is_lead:
            with claimed(folder) as path:
                if not overwrite:
                    saved.check_free(path)
                self.write(path)

    def write(self, folder: Path) -> None:
        """`save`, for a job that holds the folder's lock and may replace what is there."""
        record = self.summary() | {"data_sha256": self.data_sha256, "history": self.epoch_records}
        saved.save(self.model, record, folder)

    def __repr__(self) -> str:
        return "\n".join(f"{title}: {text}" for title, text in self._facts().items())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            cell("th", title) + cell("td", html.escape(text))
            for title, text in self._facts().items()
        )
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"

    def _facts(self) -> dict[str, str]:
        figures, count = self.summary(), len(self.results)
        if count == 1:
            length = f"{figures['epochs']} epochs (best: {self.results[0].best_epoch})"
        else:
            length = f"{count} runs of {figures['epochs']} epochs on average"
        verb = "Interrupted after" if self.interrupted else "Trained for"
        sizes = f", {self.options.layers} layers x {self.options.hidden}" * bool(
            self.options.layers
        )
        facts = {
            "Model": self.options.model + sizes,
            verb: f"{length} in {figures['seconds']:.1f} s",
        }
        for split, word in ("val", "Validation"), ("test", "Test"):
            mean, deviation = figures[f"{split}_accuracy"], figures[f"{split}_accuracy_std"]
            spread = "" if deviation is None else f" +- {100 * deviation:.2f}"
            value = "no test nodes" if mean is None else f"{mean:.2%}{spread}"
            facts[f"{word} {self.metric}"] = value
        if tuning := self.tuning:
            if tuning.get("test_roc_auc") is not None:
                facts["Test ROC AUC"] = f"{tuning['test_roc_auc']:.2%}"
            facts[f"Best of {len(tuning['trials'])} trials"] = settings_text(tuning["settings"])
        return facts | ({"Warning": self.warning} if self.warning else {})


def load_run(folder: str | os.PathLike, model: nn.Module | None = None) -> Run:
    """A saved run with its figures and history. `model` is as for `load_model`."""
    with reading(Path(folder, RUN_FILE), KeyError, TypeError):
        record = saved.read_description(Path(folder))["training"]
        results = [Result(**result) for result in record["runs"]]
        names = "metric", "interrupted", "data_sha256", "largest_class", "defaults", "tuning"
        facts = {name: record[name] for name in names if name in record}
        options, history = Options(**record["options"]), record["history"]
    return Run(saved.load_model(folder, model), options, results, history, **facts)
