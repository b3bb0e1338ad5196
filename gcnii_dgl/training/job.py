"""The runs of one `fit`: plan them, train each seed, keep the best, and save."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from gcnii_dgl.batching.batch import Feed, device_of
from gcnii_dgl.config.building import build_model, reset, shape_of
from gcnii_dgl.config.options import settings_text
from gcnii_dgl.config.plan import plan
from gcnii_dgl.config.resolved import Reasons, Settings
from gcnii_dgl.config.resolving import paced, reasons_text
from gcnii_dgl.data.files import claimed
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.buffers import release_spares
from gcnii_dgl.memory import explaining_shortage, return_freed_memory
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.processes import Team, seed_torch
from gcnii_dgl.progress import saying_with
from gcnii_dgl.runs.result import Result, best_of
from gcnii_dgl.runs.run import Run
from gcnii_dgl.runs.saved import load_model
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.metrics import Scores
from gcnii_dgl.tasks.table import give_schema, task_in
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.callbacks import Callback, Progress, asks_to_stop
from gcnii_dgl.training.checkpoint import Finished
from gcnii_dgl.training.feeds import consistency_for, feed_for, outputs_for
from gcnii_dgl.training.folder import RunFolder
from gcnii_dgl.training.loop import Trainer, weights_of
from gcnii_dgl.training.optimizer import Schedule, optimizer_for

# Validation shows a model every training label. How it does with few goes unseen, and is good only
# once the rate has fallen, so a late epoch is kept unless an earlier one is clearly better.
_TOLERANCE = 0.005


@dataclass
class Job:
    data: TrainingData
    options: Settings
    own: nn.Module | None = None
    reasons: Reasons | None = None  # Why the rules chose these options.
    team: Team = field(default_factory=Team)
    callbacks: Sequence[Callback] = ()
    fold: int | None = None  # Its number, for the callbacks.
    is_trial: bool = False  # Of a search, which then says nothing and keeps no interrupted run.

    def run(self) -> Run:
        if self.options.resume and self.options.out is None:
            raise InputError("--resume needs --out, the folder of the run to go on with.")
        self.progress = Progress(self.options.progress, self.is_trial or not self.team.is_lead)
        with explaining_shortage(), ExitStack() as stack:
            stack.enter_context(saying_with(self.progress.say_meanwhile))
            stack.callback(return_freed_memory)
            stack.callback(release_spares)
            if (out := self.options.out) is not None:
                self.team.lead(lambda: stack.enter_context(claimed(out)))
            return self._run()

    def _run(self) -> Run:
        device, team = self.options.device, self.team
        self.folder, self.finished = None, Finished()
        if self.options.out is not None:
            # Only the first process needs to see the folder.
            self.folder = team.lead(
                lambda: RunFolder(self.options, self.data, self.own, self._ruled)
            )
            self.options = replace(self.folder.options, device=device)
            self.finished, self.data = self.folder.finished, self.data.by(self.options.metric)
            if self.folder.is_complete:
                return self._as_run(self._saved_model(self.folder.path), False)
        gpus = [device] * (device.type == "cuda")
        on_device = torch.cuda.device(device if gpus else -1)
        with torch.random.fork_rng(gpus), on_device, self._lending_own():
            model, interrupted = self._train_all(self._planned_feed())
        model.load_state_dict(self.finished.weights)
        model.zero_grad()
        kept = best_of(self.finished.results, self.options.keep_best)
        give_schema(model, self.data.trained_schema(kept.target or self.data.task.saved()))
        run = self._as_run((model if model is self.own else model.cpu()).eval(), interrupted)
        if self.folder:
            team.lead(partial(self.folder.finish, run))
        return run

    @property
    def _ruled(self) -> list[str]:
        """The options that the rules chose."""
        return list(self.reasons["settings"]) if self.reasons else []

    @property
    def _final_reasons(self) -> Reasons | None:
        """The reasons, with the values that pacing or a resumed run has put in their place."""
        chosen = {name: getattr(self.options, name) for name in self._ruled}
        return self.reasons and {"from": self.reasons["from"], "settings": chosen}

    @contextmanager
    def _lending_own(self) -> Iterator[None]:
        """The user's module ends on its own device and, if training fails, with its own weights."""
        if self.own is None:
            yield
            return
        home, self._given = device_of(self.own), weights_of(self.own)
        is_resumed = self.folder is not None and self.folder.checkpoint.state
        if self.data.is_further and self.options.runs > 1 and not is_resumed:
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
        give_schema(self.own, schema_of(model))
        return self.own.eval()

    def _planned_feed(self) -> Feed:
        data, team = self.data, self.team
        return_freed_memory()  # What choosing the defaults used must not stay under training's.
        shape = shape_of(self.own, self.options, data)
        data = self.data = data.with_label_inputs(shape.label_feats if shape else 0)
        plans = team.each(lambda: plan(self.options, data, shape, team))
        planned, line = max(plans, key=lambda p: (bool(p[0].recompute), -(p[0].batch_size or 0)))
        planned = replace(planned, device=self.options.device)
        self.progress.say(line)
        feed, self.steps = feed_for(data, planned, shape, team)
        self.validate = outputs_for(data, "val", planned, shape, team)
        is_resumed = self.folder is not None and self.folder.is_resumed
        self.prefers_late = bool(data.graphs[0].known) and planned.schedule == "decay"
        ruled = () if is_resumed else self._ruled
        runs_out = self.prefers_late or (data.subject != "nodes" and planned.schedule == "decay")
        self.options = paced(planned, self.steps, ruled, runs_out)
        if reasons := self._final_reasons:
            self.progress.say(reasons_text(reasons, data.task))
        if weights := data.schema.reading.get("relation_weights"):
            named = dict(zip(data.schema.reading["relations"], weights, strict=True))
            self.progress.say(f"The relations weigh {settings_text(named)}.")
        if data.is_further:
            (tested,) = team.sum(sum(len(each.nodes["test"]) for each in data.having("test")))
            self.progress.say(
                f"The model was trained before. It is tested on the {tested:,.0f} test "
                f"{data.subject.replace('links', 'pairs')} that it has not been trained or "
                "validated on."
            )
        return feed

    def _train_all(self, feed: Feed) -> tuple[nn.Module, bool]:
        """Train each seed, and return a model for the best weights and whether Ctrl-C came."""
        options, interrupted = self.options, False
        for seed in range(options.seed + len(self.finished.results), options.seed + options.runs):
            trainer = self._trainer(seed, feed)
            try:
                self._train(trainer)
                self.finished.add(self._result(trainer), trainer)
            except KeyboardInterrupt:
                if self.team.size > 1 or self.is_trial:  # Processes stop at different places.
                    raise
                if not self.finished.results:  # Otherwise a part of a run would skew their mean.
                    if not trainer.history:
                        raise
                    self.finished.add(self._result(trainer), trainer)
                interrupted = True
                break
        return trainer.model, interrupted

    def _trainer(self, seed: int, feed: Feed) -> Trainer:
        data, options, team = self.data, self.options, self.team
        seed_torch(seed)
        if self.own is None:
            model = build_model(options, data)
        else:
            model = self.own
            model.load_state_dict(self.finished.start or self._given)
            if seed != options.seed and not self.finished.start:
                reset(model)
        if options.scale_features:
            model.scaling = copy.deepcopy(data.scaling)
        if isinstance(model, LayeredModel) and options.recompute is not None:
            model.recompute = options.recompute
        consistency = consistency_for(data, options, team)
        validation_work = 0.0
        if options.batching != "full":
            (validation_work,) = team.sum(sum(d.graph.num_nodes() for d in data.having("val")))
        trainer = Trainer(
            model.to(options.device),
            data.task,
            optimizer_for(model, options),
            feed,
            consistency.validate if consistency else self.validate,
            seed,
            options.epochs,
            options.patience or options.epochs,
            data.schema,
            validation_work,
            options.keep_best,
            consistency,
            options.mixed_precision,
            team,
            Schedule(options.schedule, options.epochs, self.steps),
            options.validate_every,
            _TOLERANCE if self.prefers_late else 0.0,
        )
        if self.folder:
            self.folder.checkpoint.restore(trainer)
        if self.own is not None and not trainer.history:
            trainer.consider_start()
        return trainer

    def _train(self, trainer: Trainer) -> None:
        scaling = trainer.model.scaling if isinstance(trainer.model, Model) else None
        runs = self.options.runs
        title = f"Run {len(self.finished.results) + 1}/{runs}" if runs > 1 else None
        progress = self.progress.following(trainer.task, trainer.epoch, trainer.epochs, title)
        with progress as show, scaling.remembering() if scaling else nullcontext():
            while not trainer.finished:
                done, which = trainer.epoch, {"seed": trainer.seed, "fold": self.fold}
                trainer.advance()
                if self.folder and self.team.is_lead:
                    identity = self.folder.identity(self.options)
                    self.folder.checkpoint.write_if_due(trainer, self.finished, identity)
                epochs = [figures | which for figures in trainer.history[done:]]
                if asks_to_stop([show, *self.callbacks], epochs, self.team):
                    break

    def _result(self, trainer: Trainer) -> Result:
        """Restore the best weights, choose the task's threshold, and score the test nodes once."""
        trainer.restore_best()
        task = trainer.task
        scores = {
            name: each for name, each in (trainer.best or {}).items() if name.startswith("val_")
        }
        if task.decides:
            judged = task.judged_by_all(*self.validate(trainer.model), self.team)
            task = task.decided(judged)
            scores |= {f"val_{name}": score for name, score in task.scores(judged).items()}
        scores |= scores_on_test(trainer.model, task, self.data, self.options, self.team)
        seconds = sum(epoch["seconds"] for epoch in trainer.history)
        if self.options.runs > 1 and not self.progress.shown:
            self.progress.say(f"Seed {trainer.seed}: {trainer.epoch} epochs in {seconds:.1f} s.")
        return Result(
            trainer.seed, scores, trainer.epoch, trainer.best_epoch, seconds, task.saved()
        )

    def _as_run(self, model: nn.Module, interrupted: bool) -> Run:
        task, kept = (
            task_in(schema_of(model)),
            best_of(self.finished.results, self.options.keep_best),
        )
        scores = {name.removeprefix("val_"): score for name, score in kept.scores.items()}
        run = Run(
            model,
            self.options,
            self.finished.results,
            self.finished.history,
            task,
            interrupted,
            self.folder.data_sha256 if self.folder else None,
            task.warning(scores, self.data.all_labels("val")),
            self._final_reasons,
            is_lead=self.team.is_lead,
        )
        if run.warning:
            self.progress.warn(run.warning)
        return run


def scores_on_test(
    model: nn.Module, task: Task, data: TrainingData, options: Settings, team: Team
) -> Scores:
    """The scores by test_<metric>, which are None where there are no test nodes."""
    scores: Scores = dict.fromkeys(task.metrics[:1])
    if data.having("test"):
        outputs, label = outputs_for(data, "test", options, None, team)(model)
        scores = task.scores(task.judged_by_all(outputs, label, team))
    return {f"test_{name}": score for name, score in scores.items()}
