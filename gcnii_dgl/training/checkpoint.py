"""The state of an unfinished `fit`, in one file that is replaced in one step."""

import json
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from gcnii_dgl.data.files import reading
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.result import Result, best_of
from gcnii_dgl.runs.tensor_files import read_tensors, write_tensors
from gcnii_dgl.training.loop import Trainer
from gcnii_dgl.training.optimizer import state_of

FILE = "checkpoint.safetensors"
_SECONDS_BETWEEN = 5.0
_MAX_SHARE_OF_TIME = 0.02


@dataclass
class Finished:
    """The runs that are done, and the weights and history of the best of them."""

    results: list[Result] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    start: dict[str, Tensor] = field(default_factory=dict)  # Weights that each run begins at.

    def add(self, result: Result, trainer: Trainer) -> None:
        self.results.append(result)
        if best_of(self.results, trainer.keep_best) is result:
            self.weights, self.history = trainer.best_weights, trainer.history


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.path, self.due = folder / FILE, 0.0
        self.state: dict[str, Any] = {}
        self._tensors: dict[str, Tensor] = {}

    def read(self) -> Finished:
        tensors, texts = read_tensors(self.path, "Start again with --overwrite, and no --resume.")
        self._tensors = {key: value.clone() for key, value in tensors.items()}  # Off the file.
        with reading(self.path, KeyError, TypeError):
            self.state = json.loads(texts["state"])
            saved.check_format(self.state["format_version"], self.path)
            results = list(map(Result.read, self.state["results"]))
            history = self.state["finished_history"]
            return Finished(results, self._group("finished"), history, self._group("start"))

    def restore(self, trainer: Trainer) -> None:
        """Put a trainer where the checkpoint is, if one was read and is of its seed."""
        if self.state.get("seed") != trainer.seed:
            return
        with reading(self.path, KeyError, RuntimeError):
            trainer.model.load_state_dict(self._group("model"))
            for index, tensor in enumerate(state_of(trainer.optimizer)):
                tensor.copy_(self._tensors[f"optimizer/{index}"])
            trainer.best_weights, trainer.best_epoch = self._group("best"), self.state["best_epoch"]
            trainer.history, trainer.at_start = self.state["history"], self.state.get("at_start")
        self._tensors = {}

    def write_if_due(self, trainer: Trainer, finished: Finished, identity: dict[str, Any]) -> None:
        if (start := time.monotonic()) < self.due:
            return
        groups: dict[str, dict] = {
            "model": trainer.model.state_dict(),
            "optimizer": dict(enumerate(state_of(trainer.optimizer))),
            "best": trainer.best_weights,
            "finished": finished.weights,
            "start": finished.start,
        }
        tensors = {f"{name}/{k}": v for name, group in groups.items() for k, v in group.items()}
        state = {
            "format_version": saved.FORMAT_VERSION,
            "identity": identity,
            "seed": trainer.seed,
            "history": trainer.history,
            "at_start": trainer.at_start,
            "best_epoch": trainer.best_epoch,
            "results": [result.saved() for result in finished.results],
            "finished_history": finished.history,
        }
        write_tensors(self.path, tensors, {"state": json.dumps(state)})
        self.due = start + max(_SECONDS_BETWEEN, (time.monotonic() - start) / _MAX_SHARE_OF_TIME)

    def remove(self) -> None:
        """Delete the checkpoint, and whatever a killed process left half-written."""
        self.path.unlink(missing_ok=True)
        for folder in self.path.parent.glob(".partial-*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _group(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): v for k, v in self._tensors.items() if k.startswith(prefix)}
