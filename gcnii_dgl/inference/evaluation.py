"""How well a model labels a graph's nodes."""

from typing import Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.config.options import SUBSETS
from gcnii_dgl.data.meaning.origin import has_drawn_split, origin_of, possible_ids
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.data.meaning.splits import is_labelled, masks_in
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.inference.prediction import predict
from gcnii_dgl.tasks.classes.in_graphs import check_some_are_known, labels_for
from gcnii_dgl.tasks.classes.numbering import Labels
from gcnii_dgl.tasks.metrics import roc_auc


class Comparison(NamedTuple):
    """A model's choices beside the labels, both numbered by `names`, for some of the nodes."""

    nodes: np.ndarray
    which: str
    names: list[str]
    true: np.ndarray
    chosen: np.ndarray
    logits: Tensor


def evaluate(
    model: nn.Module, graph: dgl.DGLGraph, batch_size: int | None = None, *, subset: str = "unseen"
) -> dict[str, Any]:
    """Accuracy (micro-F1 for several labels), macro-F1, ROC AUC for two classes, and each class.

    The default `subset` is the graph's own test split or, where it has none, its labelled nodes
    without those that the model was trained or validated on.
    """
    from sklearn import metrics

    nodes, which, names, true, chosen, logits = compare(model, graph, batch_size, subset)
    multilabel = true.ndim == 2
    scores = metrics.precision_recall_fscore_support(
        true, chosen, labels=range(len(names)), zero_division=0
    )
    occurring = (true.any(0) | chosen.any(0)) if multilabel else np.union1d(true, chosen)
    is_binary = not multilabel and logits.shape[1] == 2
    return {
        "nodes": len(nodes),
        "subset": which,
        "metric": "micro-F1" if multilabel else "accuracy",
        "accuracy": micro_f1(true, chosen),
        "macro_f1": float(scores[2][occurring].mean()),
        "roc_auc": roc_auc(logits, torch.from_numpy(true)) if is_binary else None,
        "classes": {
            name: {"precision": float(p), "recall": float(r), "f1": float(f1), "nodes": int(count)}
            for name, p, r, f1, count in zip(names, *scores, strict=True)
        },
    }


def micro_f1(true: np.ndarray, chosen: np.ndarray) -> float:
    """For one label per node, this is the accuracy."""
    from sklearn import metrics

    return float(metrics.f1_score(true, chosen, average="micro", zero_division=0))


def compare(
    model: nn.Module, graph: dgl.DGLGraph, batch_size: int | None, subset: str
) -> Comparison:
    if subset not in SUBSETS:
        raise InputError(f"Unknown subset {subset!r}. {suggestion(subset, SUBSETS)}")
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph.")
    logits = predict(model, graph, batch_size).cpu()
    labels = labels_for(schema_of(model), graph, logits.shape[1])
    nodes, which = _chosen_nodes(model, graph, labels, subset)
    true, names, logits = labels.values[nodes], labels.classes or [], logits[nodes]
    check_some_are_known(true, names, logits.shape[1], origin_of(graph).where)
    if true.ndim == 2:
        chosen = np.pad((logits > 0).numpy(), [(0, 0), (0, len(names) - logits.shape[1])])
    else:
        chosen = logits.argmax(1).numpy()
    return Comparison(nodes, which, names, true, chosen, logits)


def _chosen_nodes(
    model: nn.Module, graph: dgl.DGLGraph, labels: Labels, subset: str
) -> tuple[np.ndarray, str]:
    where, known, masks = origin_of(graph).where, is_labelled(labels.values), masks_in(graph)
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
