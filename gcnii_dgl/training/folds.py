"""Cross-validation: a run for each fold, with that fold as its test nodes."""

import copy
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from torch import nn

from gcnii_dgl.config.options import Options
from gcnii_dgl.data.files import RUN_FILE, claimed
from gcnii_dgl.data.meaning.origin import has_drawn_split
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.splits import MASK_NAMES, choose_split, masks_in, strata_of
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.processes import Team
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.result import best_of
from gcnii_dgl.runs.run import Run
from gcnii_dgl.tasks.table import give_schema, reader_for

Train = Callable[[dgl.DGLGraph, nn.Module | None, Options, int], Run]


def cross_validated(graph: Any, own: nn.Module | None, options: Options, train: Train) -> Run:
    """Each fold chooses its own defaults and epoch. With `out`, each is saved in a folder there."""
    if not isinstance(graph, dgl.DGLGraph) or options.runs > 1 or schema_of(own).is_trained:
        raise InputError("--folds takes one whole graph, an untrained model, and no --runs.")
    team = Team.current()
    runs: list[Run] = []
    with ExitStack() as stack:
        if (out := options.out) is not None:
            team.lead(lambda: _check_may_write(stack.enter_context(claimed(out)), options))
        for number, fold in enumerate(_folds(graph, options), 1):
            folder = out and Path(out, f"fold-{number}")
            each = replace(options, folds=None, out=folder)
            if runs:  # Folds are compared, so all are judged as the first is.
                each = replace(
                    each, metric=runs[0].options.metric, keep_best=runs[0].options.keep_best
                )
            runs.append(train(fold, copy.deepcopy(own), each, number))
            if interrupted := runs[-1].interrupted:  # A part of a fold would skew their mean.
                runs = runs[:-1] or runs
                break
        results = [run.kept for run in runs]
        best = runs[results.index(best_of(results, runs[0].options.keep_best))]
        run = replace(best, results=results, interrupted=interrupted)
        run.options = replace(best.options, folds=options.folds, out=out)
        if own is not None:
            own.load_state_dict(best.model.state_dict())
            give_schema(own, schema_of(best.model))
            run.model = own.eval()
        if out is not None:
            team.lead(lambda: run.write(Path(out)))
    return run


def _check_may_write(folder: Path, options: Options) -> None:
    if options.overwrite:
        for old in folder.glob("fold-[0-9]*"):
            if (
                (old / RUN_FILE).exists()
                and old.name[5:].isdecimal()
                and int(old.name[5:]) > (options.folds or 0)
            ):
                shutil.rmtree(old)
    if options.overwrite or not (folder / RUN_FILE).exists():
        return
    if (
        not options.resume
        or saved.read_description(folder)["training"]["options"].get("folds") is None
    ):
        saved.check_free(folder)


def _folds(graph: dgl.DGLGraph, options: Options) -> Iterator[dgl.DGLGraph]:
    """The graph with each fold's split. The data's own test nodes stay out of all of them."""
    labels = reader_for(options.task, graph, Schema()).in_graph(graph, Schema())
    if labels.kind == "links":
        raise InputError("--folds divides labels. For links, load the graph with several seeds.")
    strata, masks, count = strata_of(labels), masks_in(graph), options.folds or 0
    if "test" in masks and not has_drawn_split(graph, masks):
        strata[masks["test"].reshape(len(strata), -1).any(1)] = -1
    nodes = np.random.default_rng(options.seed).permutation(np.flatnonzero(strata >= 0))
    if len(nodes) < 2 * count:
        raise InputError(f"{len(nodes)} labelled nodes are too few for {count} folds. Use fewer.")
    fold_of = np.full(len(strata), -1)
    fold_of[nodes[np.argsort(strata[nodes], kind="stable")]] = np.arange(len(nodes)) % count
    for fold in range(count):
        own = {"train": (fold_of >= 0) & (fold_of != fold), "test": fold_of == fold}
        split = graph.local_var()
        for name, mask in choose_split(own, labels, DataOptions(seed=options.seed), "").items():
            split.ndata[MASK_NAMES[name][0]] = torch.from_numpy(mask).to(graph.device)
        yield split
