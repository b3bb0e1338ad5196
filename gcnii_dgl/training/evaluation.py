"""How well a model labels a graph's nodes."""

from typing import Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.data.classes import class_key, renumbered, used_classes
from gcnii_dgl.data.identity import node_hashes
from gcnii_dgl.data.objects import numeric_labels
from gcnii_dgl.data.origin import origin_of, schema_of
from gcnii_dgl.data.splits import is_labelled
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError
from gcnii_dgl.training.metrics import roc_auc
from gcnii_dgl.training.options import SUBSETS
from gcnii_dgl.training.prediction import class_names, predict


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
    origin, multilabel = origin_of(graph), schema_of(model).multilabel
    if "label" not in graph.ndata:
        raise InputError("The graph has no ndata['label'] to compare with.")
    label = numeric_labels(graph.ndata["label"].numpy(force=True), origin.where)
    nodes, which = _chosen_nodes(model, graph, label, subset)
    if (label.ndim == 2) != multilabel:
        raise InputError(
            f"The model gives {'several labels' if multilabel else 'one label'} per node, and "
            f"{origin.where} does not. Load it with load_graph(..., like=model)."
        )
    names, logits = class_names(model, logits.shape[1]), logits[nodes]
    classes = origin.classes or _names_for_numbers(label, names, origin.where)
    true, names = _in_model_classes(label[nodes], classes, names, origin.where)
    if multilabel:
        chosen = np.pad((logits > 0).numpy(), [(0, 0), (0, len(names) - logits.shape[1])])
    else:
        chosen = logits.argmax(1).numpy()
    return Comparison(nodes, which, names, true, chosen, logits)


def _chosen_nodes(
    model: nn.Module, graph: dgl.DGLGraph, label: np.ndarray, subset: str
) -> tuple[np.ndarray, str]:
    origin, known = origin_of(graph), is_labelled(label)
    if not known.any():
        raise InputError(f"{origin.where} has no labelled nodes. Name their column with --label.")
    if subset in ("unseen", "all"):
        mask = graph.ndata.get("test_mask") if subset == "unseen" and origin.own_split else None
        mask = mask if mask is not None and mask.any() else None
    elif not origin.own_split or (mask := graph.ndata.get(f"{subset}_mask")) is None:
        raise InputError(f"{origin.where} has no {subset} split of its own. Use unseen or all.")
    if mask is not None and mask.ndim != 1:
        raise InputError("The graph has several splits. Choose one: load_graph(graph, split=0).")
    which = "labelled nodes" if mask is None else f"{subset.replace('unseen', 'test')} nodes"
    nodes = np.flatnonzero(known if mask is None else known & mask.bool().numpy(force=True))
    if subset == "unseen":
        hashes = node_hashes(graph, torch.from_numpy(label), torch.from_numpy(nodes))
        if (seen := _seen_before(hashes, schema_of(model).seen)).any():
            nodes, which = nodes[~seen], f"{which} not used in training"
    if not len(nodes):
        raise InputError(f"{origin.where} has no {which}. To score every label, use --subset all.")
    return nodes, which


def _seen_before(hashes: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Ids may match by chance, as 0, 1, 2 do. They count if the labels agree far beyond chance."""
    same_id, same_label = map(np.isin, hashes, seen)
    if not same_id.any():
        return same_id
    counts = np.unique((hashes[1] - hashes[0])[same_id], return_counts=True)[1]
    chance = ((counts / counts.sum()) ** 2).sum()
    return same_id & (same_label[same_id].mean() >= (1 + chance) / 2)


def _names_for_numbers(label: np.ndarray, names: list[str], where: str) -> dict[int, str]:
    """Where a graph has no class names, 1 may be the model's class "1" or its second class."""
    numbers, known = used_classes(label).tolist(), set(map(class_key, names))
    by_name = {number: str(number) for number in numbers}
    by_place = {number: names[number] if number < len(names) else str(number) for number in numbers}
    is_same = all(class_key(by_place[number]) == by_name[number] for number in numbers)
    if label.ndim == 2 or is_same or known.isdisjoint(by_name.values()):
        return by_place
    fits_names, fits_places = known.issuperset(by_name.values()), numbers[-1] < len(names)
    if fits_names == fits_places:
        raise InputError(
            f"The labels in {where} could name the model's classes ({', '.join(names[:10])}) or "
            "count them from 0. Give them in a node table, whose labels are names."
        )
    return by_name if fits_names else by_place


def _in_model_classes(
    label: np.ndarray, classes: list[str] | dict[int, str], names: list[str], where: str
) -> tuple[np.ndarray, list[str]]:
    """Renumber the labels by name. Classes that the model lacks come last."""
    present, known = used_classes(label), set(map(class_key, names))
    own = [classes[index] for index in present]
    if own and known.isdisjoint(map(class_key, own)):
        raise InputError(
            f"The labels in {where}, such as {own[0]!r}, are none of the model's classes: "
            f"{', '.join(names[:10])}. Check --label."
        )
    compact = np.searchsorted(present, label) if label.ndim == 1 else label[:, present]
    return renumbered(compact, own, names)
