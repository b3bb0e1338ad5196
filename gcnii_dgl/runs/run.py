"""What `fit` returns."""

import html
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from gcnii_dgl.config.options import settings_text
from gcnii_dgl.config.resolved import Reasons, Settings
from gcnii_dgl.data.files import RUN_FILE, claimed, reading
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.result import Result, best_of
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.table import task_in

if TYPE_CHECKING:
    import pandas as pd

_SPLITS = {"val": "Validation", "test": "Test"}


@dataclass(repr=False)
class Run:
    """A trained model and its figures.

    Each score is an attribute, such as `val_accuracy`, `test_roc_auc` or `test_r2`, and is None
    where there are no such nodes. After several runs or folds the scores are means, and `model` and
    `history` belong to the best on validation. With several labels a node, accuracy is micro-F1.
    """

    model: nn.Module
    options: Settings
    results: list[Result]
    epoch_records: list[dict[str, Any]]
    task: Task  # The kind of target, with the threshold that was chosen.
    interrupted: bool = False
    data_sha256: str | None = None  # By which `resume` knows the data again.
    warning: str | None = None  # A sentence if the model is no better than one answer for all.
    defaults: Reasons | None = None
    tuning: dict[str, Any] | None = None  # What `tune` tried.
    is_lead: bool = True  # Under torchrun, only the first process saves.

    def __getattr__(self, name: str) -> Any:
        split, _, metric = name.partition("_")
        if split not in _SPLITS or metric not in self.metrics:
            known = f" Its metrics are {', '.join(self.metrics)}." if split in _SPLITS else ""
            raise AttributeError(f"This run has no {name}.{known}")
        return statistics.fmean(scores) if (scores := self.scores(split, metric)) else None

    @property
    def metrics(self) -> list[str]:
        """The names of the scores that this run has."""
        return [name for name in self.task.metrics if f"val_{name}" in self.results[0].scores]

    @property
    def metric(self) -> str:
        """The metric that stands for the run. Accuracy on several labels is called micro-F1."""
        name = self.options.metric
        return self.task.title(name) if name == "accuracy" else name

    @property
    def threshold(self) -> float | None:
        """The probability from which a node is positive, if one was chosen or given."""
        return self.task.saved().get("threshold")

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each epoch: epoch, train_loss, val_loss, val_<metric> and seconds."""
        import pandas as pd

        return pd.DataFrame(self.epoch_records)

    @property
    def kept(self) -> Result:
        """The figures of the run that `model` and `history` belong to."""
        return best_of(self.results, self.options.keep_best)

    @property
    def trials(self) -> "pd.DataFrame":
        """After `tune`, a row for each trial: its score unless pruned, seconds and settings."""
        import pandas as pd

        return pd.DataFrame(self.tuning["trials"] if self.tuning else [])

    def scores(self, split: str, metric: str | None = None) -> list[float]:
        """Each seed's or fold's score on "val" or "test". The default is accuracy, or R2."""
        key = f"{split}_{metric or self.task.metrics[0]}"
        return [score for result in self.results if (score := result.scores.get(key)) is not None]

    def _deviation(self, split: str, metric: str) -> float | None:
        return statistics.stdev(scores) if len(scores := self.scores(split, metric)) > 1 else None

    def summary(self) -> dict[str, Any]:
        """What `--json` prints. `epochs` is the mean over the runs, and `seconds` their total."""
        scores = {}
        for metric in self.metrics:
            for split in _SPLITS:
                scores[f"{split}_{metric}"] = getattr(self, f"{split}_{metric}")
                scores[f"{split}_{metric}_std"] = self._deviation(split, metric)
        return scores | {
            "metric": self.metric,
            "threshold": self.threshold,
            "epochs": round(statistics.fmean(result.epochs for result in self.results)),
            "seconds": sum(result.seconds for result in self.results),
            "interrupted": self.interrupted,
            "runs": [result.saved() for result in self.results],
            "options": self.options.recorded(),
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
        figures, count, options = self.summary(), len(self.results), self.options
        length = f"{figures['epochs']} epochs (best: {self.results[0].best_epoch})"
        if count > 1:
            unit = "folds" if options.folds else "runs"
            length = f"{count} {unit} of {figures['epochs']} epochs on average"
        verb = "Interrupted after" if self.interrupted else "Trained for"
        sizes = f", {options.layers} layers x {options.hidden}" * bool(options.layers)
        facts = {"Model": options.model + sizes, verb: f"{length} in {figures['seconds']:.1f} s"}
        for metric in (name for name in self.task.shown() if name in self.metrics):
            for split, word in _SPLITS.items():
                mean, deviation = figures[f"{split}_{metric}"], figures[f"{split}_{metric}_std"]
                lacking = (
                    "undefined"
                    if any(self.scores(split, m) for m in self.metrics)
                    else "no test nodes"
                )
                value = lacking if mean is None else self.task.formatted(mean, deviation)
                facts[f"{word} {self.task.title(metric)}"] = value
        if self.threshold is not None:
            facts["Threshold"] = f"{self.threshold:.3g}"
        if tuning := self.tuning:
            facts[f"Best of {len(tuning['trials'])} trials"] = settings_text(tuning["settings"])
        return facts | ({"Warning": self.warning} if self.warning else {})


def load_run(folder: str | os.PathLike, model: nn.Module | None = None) -> Run:
    """A saved run with its figures and history. `model` is as for `load_model`."""
    with reading(Path(folder, RUN_FILE), KeyError, TypeError):
        record = saved.read_description(Path(folder))["training"]
        results = list(map(Result.read, record["runs"]))
        names = "interrupted", "data_sha256", "warning", "defaults", "tuning"
        facts = {name: record[name] for name in names if name in record}
        options, history = Settings(**record["options"]), record["history"]
    model = saved.load_model(folder, model)
    return Run(model, options, results, history, task_in(schema_of(model)), **facts)
