"""How well a model predicts a graph's labels."""

from dataclasses import replace
from typing import Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.config.options import SUBSETS
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.origin import has_drawn_split, origin_of, possible_ids
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.data.meaning.splits import masks_in
from gcnii_dgl.data.meaning.whole_graphs import holds_whole_graphs
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.inference.links import evaluate_links
from gcnii_dgl.inference.prediction import outputs_of, task_of
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.table import task_in


class Comparison(NamedTuple):
    """A model's outputs beside the labels, in one order, for some of a graph's nodes."""

    task: Task
    nodes: np.ndarray
    which: str  # Those nodes, in words.
    outputs: Tensor
    labels: Labels

    @property
    def label(self) -> Tensor:
        return torch.from_numpy(self.labels.values)


def evaluate(
    model: nn.Module,
    graph: dgl.DGLGraph,
    batch_size: int | None = None,
    *,
    subset: str = "unseen",
    threshold: float | None = None,
) -> dict[str, Any]:
    """Each score that applies, overall and for each class or target.

    Classes have accuracy (micro-F1 for several labels) and macro_f1, and two or rare ones roc_auc
    and average_precision. Numbers have r2, mae and rmse. The default `subset` is the graph's own
    test split or, where it has none, its labelled nodes without those that the model was trained
    or validated on. A `threshold` takes the place of the model's.

    Links have hits_at_100, mrr and roc_auc, and the same for Adamic-Adar.
    """
    graph = as_one_graph(graph, schema_of(model))
    if schema_of(model).kind == Links.kind:
        task_in(schema_of(model)).with_threshold(threshold)
        return evaluate_links(model, graph, batch_size, subset)
    task, nodes, which, outputs, labels = compare(model, graph, batch_size, subset, threshold)
    about = {"nodes": len(nodes), "subset": which, "metric": task.title(task.metrics[0])}
    return about | task.report(outputs, labels)


def compare(
    model: nn.Module,
    graph: dgl.DGLGraph,
    batch_size: int | None,
    subset: str,
    threshold: float | None = None,
) -> Comparison:
    if subset not in SUBSETS:
        raise InputError(f"Unknown subset {subset!r}. {suggestion(subset, SUBSETS)}")
    if (schema := schema_of(model)).kind == Links.kind:
        raise InputError("This needs a model of labels, and that one predicts links. See evaluate.")
    if not isinstance(graph := as_one_graph(graph, schema), dgl.DGLGraph):
        raise InputError(f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph.")
    nodes, which = _chosen_nodes(model, graph, task_in(schema).in_graph(graph, schema), subset)
    which = which.replace("nodes", "graphs") if holds_whole_graphs(graph) else which
    outputs = outputs_of(model, graph, batch_size, wanted=nodes).cpu()
    task = task_of(model, outputs, threshold)
    labels = task.to_score(graph, schema, outputs.shape[1])
    labels = replace(labels, values=labels.values[nodes])
    task.check_can_score(labels, outputs.shape[1], origin_of(graph).where)
    return Comparison(task, nodes, which, outputs, labels)


def _chosen_nodes(
    model: nn.Module, graph: dgl.DGLGraph, labels: Labels, subset: str
) -> tuple[np.ndarray, str]:
    where, known, masks = origin_of(graph).where, labels.known, masks_in(graph)
    if not known.any():
        raise InputError(f"{where} has no labelled nodes. Name their column with --label.")
    own = {} if has_drawn_split(graph, masks) else masks
    if subset in ("unseen", "all"):
        mask = own["test"] if subset == "unseen" and np.any(own.get("test")) else None
    elif (mask := own.get(subset)) is None:
        raise InputError(f"{where} has no {subset} split of its own. Use unseen or all.")
    if mask is not None and mask.ndim != 1:
        raise InputError("The graph has several splits. Choose one: load_graph(graph, split=0).")
    which = "labelled nodes" if mask is None else f"{subset.replace('unseen', 'test')} nodes"
    nodes = np.flatnonzero(known if mask is None else known & mask)
    if subset == "unseen":
        record = schema_of(model).seen
        seen = record.among(record.likeliest(possible_ids(graph), labels), labels)[nodes]
        if seen.any():
            nodes, which = nodes[~seen], f"{which} not used in training"
    if not len(nodes):
        raise InputError(f"{where} has no {which}. To score every label, use --subset all.")
    return nodes, which
