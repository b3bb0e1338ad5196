"""The one training loop. Where its batches come from and how it validates are given to it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gcnii_dgl.batching.batch import Batch, Feed, call, device_of
from gcnii_dgl.data.meaning.schema import IF_RESET, schema_of
from gcnii_dgl.errors import DivergedError, InputError
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import statistics_of
from gcnii_dgl.processes import Team, seed_torch
from gcnii_dgl.tasks.metrics import loss_of, measured
from gcnii_dgl.training.average import WeightAverage
from gcnii_dgl.training.consistency import Consistency
from gcnii_dgl.training.optimizer import Adam

HISTORY = ("epoch", "train_loss", "val_loss", "val_accuracy", "seconds")
# Training on a node costs about three times as much as inferring it. Counting nodes rather than
# seconds keeps validation under half of the work without making a run depend on the clock.
_STEP_COST = 3
_MOST_EPOCHS_UNVALIDATED = 10


def rank(figures: Mapping[str, Any], keep_best: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties in accuracy."""
    return figures["val_accuracy"] * (keep_best == "accuracy"), -figures["val_loss"]


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in model.state_dict().items()}


@dataclass
class Trainer:
    """Trains until `finished`, one `advance` at a time, and keeps the best weights."""

    model: nn.Module
    optimizer: Adam
    feed: Feed
    validate: Callable[[nn.Module], tuple[Tensor, Tensor]]  # Logits and labels.
    seed: int
    epochs: int
    patience: int
    classes: Sequence[str]  # Of the training and validation nodes.
    validation_work: float  # Nodes. With 0, every epoch is validated.
    keep_best: str = "loss"
    consistency: Consistency | None = None
    mixed_precision: bool = False
    team: Team = field(default_factory=Team)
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
        """Out of epochs, or neither the kept epoch nor the lowest loss is a recent one."""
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
        loss, score = self._validated()
        if math.isfinite(loss):
            self.at_start = {"val_loss": loss, "val_accuracy": score}
            self.best_weights = weights_of(self.model)

    def advance(self) -> None:
        """Train until it is worth validating, which is mostly one epoch, and validate."""
        rows: list[dict[str, Any]] = []
        work = 0.0
        most = min(_MOST_EPOCHS_UNVALIDATED, self.epochs - self.epoch)
        while not rows or (work < self.validation_work and len(rows) < most):
            start, epoch = time.perf_counter(), self.epoch + len(rows) + 1
            average = WeightAverage(self.model)
            train_loss, nodes = self._train(epoch, average)
            work += _STEP_COST * nodes
            values = epoch, train_loss, None, None, time.perf_counter() - start
            rows.append(dict(zip(HISTORY, values, strict=True)))
        with average.in_place():
            loss, score = self._validated()
            rows[-1].update(val_loss=self._finite(loss, "validation", epoch), val_accuracy=score)
            best = self.best
            is_best = not best or rank(rows[-1], self.keep_best) > rank(best, self.keep_best)
            weights = weights_of(self.model) if is_best else {}
        rows[-1]["seconds"] = time.perf_counter() - start
        self.history += rows
        if is_best:
            self.best_weights, self.best_epoch = weights, epoch

    def restore_best(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    @torch.no_grad()
    def _validated(self) -> tuple[float, float]:
        if self.team.size > 1:  # The first process's statistics are the ones that are saved.
            self.team.follow_lead(
                [each.get_buffer(name) for each, name in statistics_of(self.model)]
            )
        logits, label = self.validate(self.model.eval())
        self._check_width(logits)
        return measured(logits, label, self.team)

    def _train(self, epoch: int, average: WeightAverage) -> tuple[float, float]:
        """The mean loss, and how many nodes went in."""
        # An epoch's randomness depends on its number alone, so a run can resume at any epoch.
        seed_torch(int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]))
        if self.consistency and self.consistency.targets is None:
            self.consistency.validate(self.model.eval())
        self.model.train()
        total, count, nodes, steps = 0.0, 0, 0, 0
        pending: list[int] = []  # How many labels each batch of this step has.
        for batch in self.feed():
            if steps and not pending:
                average.add()  # After each step but the last, which `in_place` adds.
            pending.append(len(batch.rows))
            # Gradients are sums over this many labels, which all processes must agree on.
            unit = pending[0] if self.team.size == 1 else 1
            loss = self._backward(batch.to(device_of(self.model)), unit, epoch)
            if batch.ends_step:
                labels, loss_sum = self.team.sum(sum(pending), loss)
                self._finite(loss_sum, "training", epoch)
                self.optimizer.step(gradient_scale=unit * self.team.size / labels)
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
                logits = call(self.model, batch.graph, batch.feat, batch.edge_weight, shared)
            self._check_width(logits)
            loss = loss_of(logits[batch.rows], batch.label)
            objective = loss * (len(batch.rows) / unit)
            if self.consistency:
                objective = objective + self.consistency.loss(logits, epoch) / unit
            objective.backward()
        return loss.item()

    @cached_property
    def _shared(self) -> DistributedDataParallel | None:
        """The model, with its gradients averaged over the processes."""
        if self.team.size == 1:
            return None
        return DistributedDataParallel(self.model, find_unused_parameters=not is_plain(self.model))

    def _check_width(self, logits: Tensor) -> None:
        if logits.ndim != 2 or logits.shape[1] < len(self.classes):
            lacking = self.classes[logits.shape[1] if logits.ndim == 2 else 0]
            raise InputError(
                f"The model gives logits of shape {tuple(logits.shape)}, but the labels have "
                f"{len(self.classes)} classes. It needs an output for each, and has none for "
                f"{lacking!r}. Train a new model, or leave those nodes unlabelled."
                f"{IF_RESET * schema_of(self.model).is_trained}"
            )

    def _finite(self, loss: float, split: str, epoch: int) -> float:
        if not math.isfinite(loss):
            raise DivergedError(
                f"The {split} loss became {'NaN' if math.isnan(loss) else 'infinite'} in epoch "
                f"{epoch}. Lower the learning rate (lr is {self.optimizer.lr:g}), or scale the "
                "features down."
            )
        return loss
