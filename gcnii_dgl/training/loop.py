"""The one training loop. Where its batches come from and how it validates are given to it."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gcnii_dgl.batching.batch import Batch, Feed, call, device_of
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.errors import DivergedError
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import statistics_of
from gcnii_dgl.processes import Team, seed_torch
from gcnii_dgl.progress import reported
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.metrics import Scores, goodness, rank
from gcnii_dgl.training.average import WeightAverage
from gcnii_dgl.training.consistency import Consistency
from gcnii_dgl.training.optimizer import Schedule, take_step

# Training on a node costs about three times as much as inferring it. Counting nodes rather than
# seconds keeps validation under half of the work without making a run depend on the clock.
_STEP_COST = 3
_MOST_EPOCHS_UNVALIDATED = 10


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in model.state_dict().items()}


@dataclass
class Trainer:
    """Trains until `finished`, one `advance` at a time, and keeps the best weights."""

    model: nn.Module
    task: Task
    optimizer: torch.optim.Optimizer
    feed: Feed
    validate: Callable[[nn.Module], tuple[Tensor, Tensor]]  # Outputs and labels.
    seed: int
    epochs: int
    patience: int
    schema: Schema = field(default_factory=Schema)  # For the names in messages.
    validation_work: float = 0  # Nodes. With 0, every epoch is validated.
    keep_best: str = "loss"
    consistency: Consistency | None = None
    mixed_precision: bool = False
    team: Team = field(default_factory=Team)
    schedule: Schedule = field(default_factory=Schedule)
    validate_every: int = 1
    tolerance: float = 0.0  # A later epoch is kept if it is within this share of the best score.
    history: list[dict[str, Any]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    at_start: dict[str, Any] | None = None  # The starting weights' figures, if they may be kept.

    @property
    def epoch(self) -> int:
        return len(self.history)

    @property
    def best(self) -> dict[str, Any] | None:
        """The validation figures of `best_weights`."""
        return self.history[self.best_epoch - 1] if self.best_epoch else self.at_start

    @property
    def finished(self) -> bool:
        """True after the last epoch, or if neither the kept epoch nor the lowest loss is recent."""
        if self.epoch >= self.epochs:
            return True
        if self.epoch - self.best_epoch < self.patience:
            return False
        losses = [row["val_loss"] for row in self.history]
        lowest = min(loss for loss in losses if loss is not None)
        return self.epoch - (losses.index(lowest) + 1) >= self.patience

    def consider_start(self) -> None:
        """Make the present weights a candidate, so that training never returns worse ones."""
        _ = self._shared  # Gives every process the first one's weights.
        if math.isfinite((figures := self._validated())["val_loss"]):
            self.at_start = figures
            self.best_weights = weights_of(self.model)

    def advance(self) -> None:
        """Train until it is worth validating, and validate."""
        trained: list[tuple[float, float]] = []  # Each epoch's loss and seconds.
        least = min(self.validate_every, self.epochs - self.epoch)
        work, most = 0.0, min(_MOST_EPOCHS_UNVALIDATED, self.epochs - self.epoch)
        while len(trained) < least or (work < self.validation_work and len(trained) < most):
            start, epoch = time.perf_counter(), self.epoch + len(trained) + 1
            average = WeightAverage(self.model)
            loss, nodes = self._train(epoch, average)
            work += _STEP_COST * nodes
            trained.append((loss, time.perf_counter() - start))
        with average.in_place():
            figures = self._validated()
            self._finite(figures["val_loss"], "validation", epoch)
            is_best = self._replaces_best(figures)
            weights = weights_of(self.model) if is_best else {}
        rows = [
            {"epoch": number, "train_loss": loss, **dict.fromkeys(figures), "seconds": seconds}
            for number, (loss, seconds) in enumerate(trained, self.epoch + 1)
        ]
        rows[-1] |= figures | {"seconds": time.perf_counter() - start}
        self.history += rows
        if is_best:
            self.best_weights, self.best_epoch = weights, epoch

    def _replaces_best(self, figures: Scores) -> bool:
        metric = self.keep_best
        if not self.best or rank(figures, metric) > rank(self.best, metric):
            return True
        if not self.tolerance or not self.best_epoch:
            return False
        if self.at_start and rank(figures, metric) < rank(self.at_start, metric):
            return False
        peak = max(goodness(metric, row[f"val_{metric}"]) for row in self.history)
        return rank(figures, metric)[0] >= peak - self.tolerance * abs(peak)

    def restore_best(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    @torch.no_grad()
    def _validated(self) -> Scores:
        if self.team.size > 1:  # The first process's statistics are the ones that are saved.
            self.team.follow_lead(
                [each.get_buffer(name) for each, name in statistics_of(self.model)]
            )
        outputs, label = self.validate(self.model.eval())
        self.task.check_outputs(outputs, self.schema)
        scores = self.task.validated(outputs, label, self.team)
        return {f"val_{name}": score for name, score in scores.items()}

    def _train(self, epoch: int, average: WeightAverage) -> tuple[float, float]:
        """Train one epoch, and return its mean loss and how many nodes went in."""
        # An epoch's randomness depends on its number alone, so a run can resume at any epoch.
        seed_torch(int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]))
        if self.consistency and self.consistency.targets is None:
            self.consistency.validate(self.model.eval())
        self.model.train()
        total, count, nodes, steps = 0.0, 0, 0, 0
        pending: list[int] = []  # How many labels each batch of this step has.
        for batch in map(Batch.for_training, reported(self.feed(), f"batches of epoch {epoch}")):
            if steps and not pending:
                average.add()  # After each step but the last, which `in_place` adds.
            pending.append(len(batch.rows))
            # Gradients are sums over this many labels, which all processes must agree on.
            unit = pending[0] if self.team.size == 1 else 1
            loss = self._backward(batch.to(device_of(self.model)), unit, epoch)
            if batch.ends_step:
                labels, loss_sum = self.team.sum(sum(pending), loss)
                self._finite(loss_sum, "training", epoch)
                self.schedule.apply(self.optimizer, epoch, steps)
                take_step(self.optimizer, unit * self.team.size / labels)
                pending, steps = [], steps + 1
            total += loss * len(batch.rows)
            count, nodes = count + len(batch.rows), nodes + len(batch.feat)
        loss, labels, work = self.team.sum(total, count, nodes)
        return self._finite(loss / labels, "training", epoch), work

    def _backward(self, batch: Batch, unit: int, epoch: int) -> float:
        """Add the batch's gradient, and return its mean loss."""
        shared = self._shared
        with shared.no_sync() if shared and not batch.ends_step else nullcontext():
            kind = batch.feat.device.type
            with torch.autocast(kind, torch.bfloat16) if self.mixed_precision else nullcontext():
                outputs = call(
                    self.model, batch.graph, batch.feat, batch.edge_weight, batch.known, shared
                )
            loss = self.task.batch_loss(outputs, batch, self.schema)
            objective = loss * (len(batch.rows) / unit)
            if self.consistency:
                objective = objective + self.consistency.loss(outputs, epoch) / unit
            objective.backward()
        return loss.item()

    @cached_property
    def _shared(self) -> DistributedDataParallel | None:
        """The model, with its gradients averaged over the processes."""
        if self.team.size == 1:
            return None
        return DistributedDataParallel(self.model, find_unused_parameters=not is_plain(self.model))

    def _finite(self, loss: float, split: str, epoch: int) -> float:
        if not math.isfinite(loss):
            raise DivergedError(
                f"The {split} loss became {'NaN' if math.isnan(loss) else 'infinite'} in epoch "
                f"{epoch}. Lower the learning rate (lr is {self.optimizer.defaults['lr']:g}), or "
                "scale the features down."
            )
        return loss
