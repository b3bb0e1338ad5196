"""The runs of one `fit`: plan them, train each seed, keep the best, and save."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gcnii_dgl.batching.batch import Feed, device_of
from gcnii_dgl.config.building import build_model, build_optimizer, reset, shape_of
from gcnii_dgl.config.plan import plan
from gcnii_dgl.config.settings import patience_for, reasons_text
from gcnii_dgl.data.files import claimed
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.buffers import release_spares
from gcnii_dgl.memory import explaining_shortage, return_freed_memory
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.processes import Team, seed_torch
from gcnii_dgl.runs.run import Result, Run
from gcnii_dgl.runs.saved import load_model
from gcnii_dgl.tasks.classes.in_graphs import class_names
from gcnii_dgl.tasks.metrics import largest_class_share, measured
from gcnii_dgl.tasks.training_data import Task
from gcnii_dgl.training.checkpoint import Finished
from gcnii_dgl.training.feeds import consistency_for, feed_for, logits_for
from gcnii_dgl.training.folder import RunFolder
from gcnii_dgl.training.loop import Trainer, weights_of
from gcnii_dgl.training.progress import Progress


@dataclass
class Job:
    task: Task
    options: Any
    own: nn.Module | None = None
    reasons: dict[str, Any] | None = None  # Why the rules chose these options.
    team: Team = field(default_factory=Team)
    # Called after each validation. True ends that run early.
    watch: Callable[[Trainer], bool] | None = None

    def run(self) -> Run:
        if self.options.resume and self.options.out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with.")
        with explaining_shortage(), ExitStack() as stack:
            stack.callback(return_freed_memory)
            stack.callback(release_spares)
            if self.options.out is not None:
                self.team.lead(lambda: stack.enter_context(claimed(self.options.out)))
            return self._run()

    def _run(self) -> Run:
        device, team = self.options.device, self.team
        self.progress = Progress(self.options.progress, self.options.runs, self._is_silent)
        self.folder, self.finished = None, Finished()
        if self.options.out is not None:
            ruled = self.reasons["settings"] if self.reasons else ()
            # Only the first process needs to see the folder.
            self.folder = team.lead(lambda: RunFolder(self.options, self.task, self.own, ruled))
            self.options = replace(self.folder.options, device=device)
            self.finished = self.folder.finished
            if self.folder.is_complete:
                return self._as_run(self._saved_model(self.folder.path), False)
        gpus = [device] * (device.type == "cuda")
        on_device = torch.cuda.device(device if gpus else -1)
        with torch.random.fork_rng(gpus), on_device, self._lending_own():
            model, interrupted = self._train_all(self._planned_feed())
        model.load_state_dict(self.finished.weights)
        model.zero_grad()
        model.gcnii_schema = self.task.trained_schema  # type: ignore[assignment]
        run = self._as_run((model if model is self.own else model.cpu()).eval(), interrupted)
        if self.folder:
            team.lead(partial(self.folder.finish, run))
        return run

    @contextmanager
    def _lending_own(self) -> Iterator[None]:
        """The user's module ends on its own device and, if training fails, with its own weights."""
        if self.own is None:
            yield
            return
        home, self._given = device_of(self.own), weights_of(self.own)
        is_resumed = self.folder is not None and self.folder.checkpoint.state
        if self.task.is_further and self.options.runs > 1 and not is_resumed:
            self.finished.start = self._given
        try:
            yield
        except BaseException:
            self.own.load_state_dict(self._given)
            raise
        finally:
            self.own.to(home)

    def _saved_model(self, path: Path) -> nn.Module:
        model = self.team.lead(lambda: load_model(path, self.own))
        if self.own is None:
            return model
        self.own.load_state_dict(model.state_dict())  # In the other processes, `model` is a copy.
        self.own.gcnii_schema = model.gcnii_schema
        return self.own.eval()

    @property
    def _is_silent(self) -> bool:
        return not self.team.is_lead or self.watch is not None

    def _planned_feed(self) -> Feed:
        task, team = self.task, self.team
        shape = shape_of(self.own, self.options, task.num_features, task.num_classes)
        plans = team.each(lambda: plan(self.options, task, shape, team))
        planned, line = max(plans, key=lambda p: (bool(p[0].recompute), -(p[0].batch_size or 0)))
        planned = replace(planned, device=self.options.device)
        if self.reasons:
            self.progress.say(reasons_text(self.reasons))
        self.progress.say(line)
        if task.is_further:
            (tested,) = team.sum(sum(len(data.nodes["test"]) for data in task.having("test")))
            self.progress.say(
                f"The model was trained before. It is tested on the {tested:,.0f} test nodes that "
                "it has not been trained or validated on."
            )
        feed, steps = feed_for(task, planned, shape, team)
        self.validate = logits_for(task, "val", planned, shape, team)
        self.options = replace(planned, patience=planned.patience or patience_for(steps))
        return feed

    def _train_all(self, feed: Feed) -> tuple[nn.Module, bool]:
        """A model to load the best weights into, and whether the user interrupted."""
        options, interrupted = self.options, False
        for seed in range(options.seed + len(self.finished.results), options.seed + options.runs):
            trainer = self._trainer(seed, feed)
            try:
                self._train(trainer)
                self.finished.add(self._result(trainer), trainer)
            except KeyboardInterrupt:
                if self.team.size > 1 or self.watch:  # Processes stop at different places.
                    raise
                if not self.finished.results:  # Otherwise a part of a run would skew their mean.
                    if not trainer.history:
                        raise
                    self.finished.add(self._result(trainer), trainer)
                interrupted = True
                break
        return trainer.model, interrupted

    def _trainer(self, seed: int, feed: Feed) -> Trainer:
        task, options, team = self.task, self.options, self.team
        seed_torch(seed)
        if self.own is None:
            model = build_model(options, task.num_features, task.num_classes)
        else:
            model = self.own
            model.load_state_dict(self.finished.start or self._given)
            if seed != options.seed and not self.finished.start:
                reset(model)
        if options.scale_features:
            model.scaling = copy.deepcopy(task.scaling)
        if isinstance(model, LayeredModel) and options.recompute is not None:
            model.recompute = options.recompute
        consistency = consistency_for(task, options, team)
        validation_work = 0.0
        if options.batching != "full":
            (validation_work,) = team.sum(sum(d.graph.num_nodes() for d in task.having("val")))
        trainer = Trainer(
            model.to(options.device),
            build_optimizer(model, options),
            feed,
            consistency.validate if consistency else self.validate,
            seed,
            options.epochs,
            options.patience,
            class_names(task.schema, task.num_classes)[: task.num_classes],
            validation_work,
            options.keep_best,
            consistency,
            options.mixed_precision,
            team,
        )
        if self.folder:
            self.folder.checkpoint.restore(trainer)
        if self.own is not None and not trainer.history:
            trainer.consider_start()
        return trainer

    def _train(self, trainer: Trainer) -> None:
        scaling = trainer.model.scaling if isinstance(trainer.model, Model) else None
        bar = self.progress.bar(trainer, len(self.finished.results) + 1)
        with bar as show, scaling.remembering() if scaling else nullcontext():
            while not trainer.finished:
                trainer.advance()
                if self.folder and self.team.is_lead:
                    identity = self.folder.identity(self.options)
                    self.folder.checkpoint.write_if_due(trainer, self.finished, identity)
                show()
                if self.watch and self.watch(trainer):
                    break

    def _result(self, trainer: Trainer) -> Result:
        trainer.restore_best()
        test = None
        if self.task.having("test"):
            logits = logits_for(self.task, "test", self.options, None, self.team)
            test = measured(*logits(trainer.model), self.team)[1]
        best = trainer.best or {}
        seconds = sum(epoch["seconds"] for epoch in trainer.history)
        figures = best["val_loss"], best["val_accuracy"], test
        result = Result(trainer.seed, *figures, trainer.epoch, trainer.best_epoch, seconds)
        self.progress.finished(result)
        return result

    def _as_run(self, model: nn.Module, interrupted: bool) -> Run:
        task = self.task
        run = Run(
            model,
            self.options,
            self.finished.results,
            self.finished.history,
            metric="micro-F1" if task.is_multilabel else "accuracy",
            interrupted=interrupted,
            data_sha256=self.folder.data_sha256 if self.folder else None,
            largest_class=largest_class_share(task.labels("val"), task.num_classes, self.team),
            defaults=self.reasons,
            is_lead=self.team.is_lead,
        )
        if run.warning:
            self.progress.warn(run.warning)
        return run
