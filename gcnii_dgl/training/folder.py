"""The `out` folder of a `fit`: what may be written there, and what there is to go on with."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from gcnii_dgl.config.models import STEADY
from gcnii_dgl.config.options import MODEL_OPTIONS, Options
from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.data.files import RUN_FILE, reading
from gcnii_dgl.errors import InputError
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.result import Result
from gcnii_dgl.runs.run import Run
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.checkpoint import Checkpoint, Finished

# A resumed run keeps these and the rules' choices, whatever memory is free now.
_PLANNED = ("batching", "batch_size", "fanouts", "recompute", "patience", "consistency")


class RunFolder:
    """A folder that has been checked. `options` and `finished` are those to go on with."""

    def __init__(
        self, options: Settings, data: TrainingData, own: nn.Module | None, ruled: Collection[str]
    ) -> None:
        self._ruled = ruled  # The options that the rules chose.
        self.path, self.options = Path(options.out or ""), options
        self.data_sha256 = data.fingerprint(about=repr(own))
        self.checkpoint, self.finished = Checkpoint(self.path), Finished()
        self.is_resumed = self.is_complete = False

        has_checkpoint = self.checkpoint.path.exists()
        if options.resume and has_checkpoint:
            self.finished = self.checkpoint.read()
            self._continue(self.checkpoint.state["identity"])
        elif options.overwrite:
            return
        elif options.resume and (self.path / RUN_FILE).exists():
            self._read_saved_run()
        elif has_checkpoint:
            raise InputError(f"{self.path} holds an unfinished run. Use --resume or --overwrite.")
        else:
            saved.check_free(self.path)

    def identity(self, options: Options) -> dict[str, Any]:
        return {"data": self.data_sha256} | options.recorded()

    def finish(self, run: Run) -> None:
        run.write(self.path)
        if not run.interrupted:
            self.checkpoint.remove()

    def _read_saved_run(self) -> None:
        with reading(self.path / RUN_FILE, KeyError, TypeError):
            record = saved.read_description(self.path)["training"]
            self._continue(record["options"] | {"data": record["data_sha256"]})
            if not record["interrupted"]:
                results = list(map(Result.read, record["runs"]))
                self.finished, self.is_complete = Finished(results, {}, record["history"]), True

    def _continue(self, stored: dict[str, Any]) -> None:
        stored, self.is_resumed = STEADY | stored, True
        unset = [
            name for name in (*_PLANNED, *MODEL_OPTIONS) if getattr(self.options, name) is None
        ]
        left_open: dict[str, Any] = {name: stored.get(name) for name in (*unset, *self._ruled)}
        if "metric" not in stored:  # Format 1 knew only accuracy.
            left_open["metric"] = "accuracy"
        self.options = replace(self.options, **left_open)
        check_same_start(stored, self.identity(self.options), f"run in {self.path}")


def check_same_start(stored: dict[str, Any], now: dict[str, Any], what: str) -> None:
    """Refuse to resume a run or a search with other data or options."""
    stored = vars(Options()) | {"metric": "accuracy"} | stored  # Format 1 lacks some options.
    for name, value in now.items():
        if (before := stored[name]) != value:
            change = (
                "other data or another model" if name == "data" else f"{name}={before}, not {value}"
            )
            raise InputError(
                f"The {what} was started with {change}. Resume it as it was started, or start "
                "again with --overwrite."
            )
