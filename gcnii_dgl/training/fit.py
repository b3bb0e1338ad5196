"""`fit`: from graphs and options to a trained model."""

import contextlib
import logging
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from gcnii_dgl.batching.batch import Feed, LabelledGraph, in_random_order, whole_graph
from gcnii_dgl.batching.clusters import cluster_feed, steps_per_epoch
from gcnii_dgl.batching.inference import infer
from gcnii_dgl.batching.neighbors import neighbor_feed
from gcnii_dgl.data.files import check_writable, is_path
from gcnii_dgl.data.identity import fingerprint, node_hashes
from gcnii_dgl.data.origin import Schema
from gcnii_dgl.declare import checked
from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import LayeredModel
from gcnii_dgl.training import saved
from gcnii_dgl.training.checkpoint import Checkpoint, Finished, check_same
from gcnii_dgl.training.loop import Trainer
from gcnii_dgl.training.metrics import score_of
from gcnii_dgl.training.models import build_model, build_optimizer, fresh_copy, shape_of
from gcnii_dgl.training.options import Options, model_options_in
from gcnii_dgl.training.plan import plan
from gcnii_dgl.training.run import Result, Run
from gcnii_dgl.training.settings import completed, patience_for
from gcnii_dgl.training.task import Task, task_of

logger = logging.getLogger("gcnii_dgl")


def fit(
    graph: Any,
    model: str | nn.Module = "gcnii",
    *,
    val_graphs: Any = None,
    test_graphs: Any = None,
    **options: Any,
) -> Run:
    """Train a node classifier, stop early on the validation loss, and restore the best weights.

    Args:
        graph: A DGLGraph with ndata feat, label and masks, and optionally edata weight; or a list
            or a DGL data set of them. With `val_graphs`, all of their nodes are training nodes.
        model: A model's name, or a module to train in place as `model(graph, feat)`.
        val_graphs: Graphs whose nodes are all validation nodes.
        test_graphs: Graphs whose nodes are all test nodes.
        options: Those of `Options`, as on the command line.

    Interrupting it returns the best model so far, with `run.interrupted` set.

    Example:
        >>> from gcnii_dgl import load_graph
        >>> run = fit(load_graph(), layers=4, epochs=50)
        >>> run.val_accuracy > 0.8, len(run.history)
        (True, 50)
    """
    own = model if isinstance(model, nn.Module) else None
    if own is not None and (unused := model_options_in(options)):
        raise InputError(f"{unused[0]} describes a model to build. Set it in your own model.")
    given = checked(Options, options | {"model": model if own is None else None})
    if own is not None:
        given = replace(given, model=type(own).__name__)
    task = task_of(
        graph, val_graphs, test_graphs, given.seed, own is None or isinstance(own, LayeredModel)
    )
    with torch.random.fork_rng(devices=[]):
        return _Fit(task, completed(given, task.origin.name), own).run()


class _Fit:
    """One call of `fit`."""

    def __init__(self, task: Task, options: Options, own: nn.Module | None) -> None:
        self.task, self.own = task, own
        self.options: Any = options
        self.finished = Finished()
        self.checkpoint: Checkpoint | None = None
        self.identity: dict[str, Any] = {}
        self.shape = shape_of(own, options, task.num_features, task.num_classes)
        self.shows_progress = _is_watched() if options.progress is None else options.progress

    def run(self) -> Run:
        if (earlier := self._open_folder()) is not None:
            return earlier
        self.options, line = plan(self.options, self.task, self.shape)
        if self.shows_progress and not logger.isEnabledFor(logging.INFO):
            tqdm.write(line, sys.stderr)
        logger.info(line)
        if self.options.patience is None:
            steps = sum(map(self._steps, self.task.having("train")))
            self.options = replace(self.options, patience=patience_for(steps))
        self.identity |= self.options.recorded()
        feed = in_random_order([self._feed(data) for data in self.task.having("train")])

        options, interrupted = self.options, False
        for seed in range(options.seed + len(self.finished.results), options.seed + options.runs):
            trainer = self._trainer(seed, feed)
            try:
                self._train(trainer)
                self.finished.add(self._result(trainer), trainer)
            except KeyboardInterrupt:
                if not self.finished.results:  # Otherwise a part of a run would skew their mean.
                    if not trainer.best_epoch:
                        raise
                    self.finished.add(self._result(trainer), trainer)
                interrupted = True
                break
        model = trainer.model if self.own is None else self.own
        model.load_state_dict(self.finished.weights)
        model.zero_grad()
        model.gcnii_schema = self._schema()  # type: ignore[assignment]
        run = self._as_run(model.eval(), interrupted)
        if self.checkpoint:
            run.save(options.out, overwrite=True)
            if not interrupted:
                self.checkpoint.remove()
        return run

    def _as_run(self, model: nn.Module, interrupted: bool) -> Run:
        metric = "micro-F1" if self.task.is_multilabel else "accuracy"
        results, history = self.finished.results, self.finished.history
        return Run(
            model, self.options, results, history, metric, interrupted, self.identity.get("data")
        )

    def _open_folder(self) -> Run | None:
        """Check `out` before any training, and read what it holds if resuming."""
        options = self.options
        if options.out is None:
            if options.resume:
                raise InputError("--resume needs --out, the folder of the run to go on with.")
            return None
        if not is_path(options.out):
            raise InputError(f"out must be a folder's path, not {options.out!r}.")
        folder = Path(options.out)
        check_writable(folder)
        self.checkpoint = Checkpoint(folder)
        self.identity = {"data": fingerprint(self.task.tensors(), about=repr(self.own))}
        if options.resume and self.checkpoint.path.exists():
            self.finished = self.checkpoint.read()
            self._continue(self.checkpoint.state["identity"], folder)
        elif options.resume and (folder / saved.RUN_FILE).exists() and not options.overwrite:
            record = saved.read_description(folder)["training"]
            self._continue(record["options"] | {"data": record["data_sha256"]}, folder)
            if not record["interrupted"]:
                self.finished = Finished(
                    [Result(**r) for r in record["runs"]], {}, record["history"]
                )
                return self._as_run(saved.load_model(folder, self.own), interrupted=False)
        elif not options.overwrite:
            if self.checkpoint.path.exists():
                raise InputError(f"{folder} holds an unfinished run. Use --resume or --overwrite.")
            saved.check_free(folder)
        return None

    def _continue(self, stored: dict[str, Any], folder: Path) -> None:
        """Batch as before, whatever memory is free now."""
        planned = ("batching", "batch_size", "fanouts", "recompute", "patience")
        left_open = {name: stored[name] for name in planned if getattr(self.options, name) is None}
        self.options = replace(self.options, **left_open)
        check_same(self.identity | self.options.recorded(), stored, folder)

    def _steps(self, data: LabelledGraph) -> int:
        batching, size = self.options.batching, self.options.batch_size
        if batching == "cluster":
            return steps_per_epoch(data, size)
        return -(-len(data.nodes["train"]) // size) if batching == "neighbor" else 1

    def _feed(self, data: LabelledGraph) -> Feed:
        options = self.options
        if options.batching == "cluster":
            return cluster_feed(data, options.batch_size)
        if options.batching == "neighbor":
            layers = self.shape.layers if self.shape else len(options.fanouts)
            return neighbor_feed(data, options.fanouts, layers, options.batch_size, options.workers)
        return whole_graph(data)

    def _trainer(self, seed: int, feed: Feed) -> Trainer:
        task, options = self.task, self.options
        torch.default_generator.manual_seed(seed)
        if self.own is None:
            model = build_model(options, task.num_features, task.num_classes)
        else:
            model = self.own if seed == options.seed else fresh_copy(self.own)
        if isinstance(model, LayeredModel) and options.recompute is not None:
            model.recompute = options.recompute
        optimizer, validate = build_optimizer(model, options), partial(self._logits, split="val")
        work = sum(data.graph.num_nodes() for data in task.having("val"))
        trainer = Trainer(
            model,
            optimizer,
            feed,
            validate,
            seed,
            options.epochs,
            options.patience,
            task.num_classes,
            work,
        )
        if self.checkpoint:
            self.checkpoint.restore(trainer)
        return trainer

    def _train(self, trainer: Trainer) -> None:
        title = f"Run {len(self.finished.results) + 1}/{self.options.runs}" * (
            self.options.runs > 1
        )
        # Even a disabled bar costs a thread and a lock.
        bar = (
            tqdm(desc=title, total=trainer.epochs, initial=trainer.epoch, unit="epoch")
            if self.shows_progress
            else None
        )
        with contextlib.nullcontext() if bar is None else bar:
            while not trainer.finished:
                trainer.advance()
                if self.checkpoint:
                    self.checkpoint.write_if_due(trainer, self.finished, self.identity)
                if bar is not None:
                    latest = trainer.history[-1]
                    figures = (
                        f"val loss {latest['val_loss']:.3f}, score {latest['val_accuracy']:.1%}"
                    )
                    bar.set_postfix_str(figures, refresh=False)
                    bar.update(trainer.epoch - bar.n)
            if bar is not None:
                bar.total = bar.n  # Stopping early is a finish, not a failure.

    def _logits(self, model: nn.Module, split: str) -> tuple[Tensor, Tensor]:
        """The split's logits and labels."""
        logits = [
            infer(model, data.graph, data.features, data.edge_weight)[data.nodes[split]]
            for data in self.task.having(split)
        ]
        return torch.cat(logits), self.task.labels(split)

    def _result(self, trainer: Trainer) -> Result:
        trainer.restore_best()
        test = score_of(*self._logits(trainer.model, "test")) if self.task.having("test") else None
        best, seconds = (
            trainer.history[trainer.best_epoch - 1],
            sum(r["seconds"] for r in trainer.history),
        )
        figures = best["val_loss"], best["val_accuracy"], test
        result = Result(trainer.seed, *figures, trainer.epoch, trainer.best_epoch, seconds)
        if self.options.runs > 1 and not self.shows_progress:
            logger.info("Seed %d: %d epochs in %.1f s.", result.seed, result.epochs, seconds)
        return result

    def _schema(self) -> Schema:
        task, origin = self.task, self.task.origin
        seen = Schema().seen
        if len(task.graphs) == 1:
            data = task.graphs[0]
            nodes = torch.cat([data.nodes["train"], data.nodes["val"]])
            seen = np.sort(node_hashes(data.graph, data.label, nodes))
        classes = origin.classes and origin.classes[: task.num_classes]
        weighted = any(data.edge_weight is not None for data in task.graphs)
        return Schema(classes, task.is_multilabel, weighted, origin.encoding, origin.reading, seen)


def _is_watched() -> bool:
    """In a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
