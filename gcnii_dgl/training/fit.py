"""`fit`: from a graph and options to a trained model."""

import copy
import sys
from functools import partial
from typing import Any

import dgl
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from gcnii_dgl.batching.batch import call, whole_graph
from gcnii_dgl.declare import checked
from gcnii_dgl.nn.base import LayeredModel
from gcnii_dgl.training.loop import Trainer
from gcnii_dgl.training.metrics import score_of
from gcnii_dgl.training.models import build_model, build_optimizer
from gcnii_dgl.training.options import Options
from gcnii_dgl.training.run import Result, Run
from gcnii_dgl.training.settings import completed
from gcnii_dgl.training.task import Task, task_of


def fit(graph: dgl.DGLGraph, model: str | nn.Module = "gcnii", **options: Any) -> Run:
    named = isinstance(model, str)
    given = checked(Options, options | {"model": model if named else None})
    task = task_of([(graph, None)], compress=named or isinstance(model, LayeredModel))
    chosen: Any = completed(given, task.origin.name)
    feed = whole_graph(task.graphs[0])
    results = []
    for seed in range(chosen.seed, chosen.seed + chosen.runs):
        torch.default_generator.manual_seed(seed)
        net = build_model(chosen, task.num_features, task.num_classes)
        def scorer(split):
            d = task.graphs[0]
            return lambda m: (call(m, d.graph, d.features.whole, d.edge_weight)[d.nodes[split]], d.label[d.nodes[split]])
        t = Trainer(net, build_optimizer(net, chosen), feed, scorer("val"), seed, chosen.epochs, chosen.patience)
        while not t.finished:
            t.advance()
        t.restore_best()
        b = t.history[t.best_epoch - 1]
        with torch.no_grad():
            results.append(Result(seed, b["val_loss"], b["val_accuracy"], score_of(*scorer("test")(net)), t.epoch, t.best_epoch, sum(r["seconds"] for r in t.history)))
    return Run(net, chosen, results, t.history)
