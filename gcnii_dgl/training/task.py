"""Check the user's graphs, and take from them what training needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import dgl
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features
from gcnii_dgl.data.assemble import SPLITS, Origin, origin_of
from gcnii_dgl.errors import InputError

_MAX_CLASSES = 100_000
_CHECKED_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Task:
    graphs: list[LabelledGraph]
    origin: Origin
    num_classes: int

    @property
    def num_features(self) -> int:
        return self.graphs[0].features.width

    @property
    def is_multilabel(self) -> bool:
        return self.graphs[0].label.ndim == 2

    def having(self, split: str) -> list[LabelledGraph]:
        return [data for data in self.graphs if split in data.nodes]

    def labels(self, split: str) -> Tensor:
        return torch.cat([data.label[data.nodes[split]] for data in self.having(split)])


def task_of(graphs: Sequence[tuple[dgl.DGLGraph, str | None]], compress: bool) -> Task:
    """Each graph comes with the split that all its nodes are in, or None to use its masks."""
    labelled = [_labelled(graph, split, compress) for graph, split in graphs]
    if len({(data.features.width, data.label.shape[1:]) for data in labelled}) > 1:
        raise InputError("The graphs differ in their number of features or of labels per node.")
    task = Task(labelled, origin_of(graphs[0][0]), 0)
    for split, word in ("train", "training"), ("val", "validation"):
        if not task.having(split):
            raise InputError(
                f"There are no labelled {word} nodes. Set ndata['{split}_mask'], or let "
                "load_graph(graph) make a split."
            )
    return Task(labelled, task.origin, _count_classes(task))


def _count_classes(task: Task) -> int:
    """From training and validation alone: the test labels must not shape the model."""
    train = task.labels("train")
    if task.is_multilabel:
        return train.shape[1]
    if len(train.unique()) < 2:
        raise InputError("The training nodes hold a single class. Label at least two classes.")
    highest = int(max(train.max(), task.labels("val").max()))
    if highest >= _MAX_CLASSES:
        raise InputError(f"A label is {highest}. Number the classes from 0, below {_MAX_CLASSES}.")
    return highest + 1


def _labelled(graph: dgl.DGLGraph, split: str | None, compress: bool) -> LabelledGraph:
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a DGLGraph, not {type(graph).__name__}. See load_graph.")
    for key in "feat", "label":
        if key not in graph.ndata:
            raise InputError(f"The graph has no ndata[{key!r}]. It has {list(graph.ndata)}.")
    features, label = Features(graph.ndata["feat"], compress), _label(graph.ndata["label"])
    check_finite(features.whole)
    known = label >= 0 if label.ndim == 1 else (label >= 0).all(1)
    masks = {split: known} if split else _masks(graph)
    nodes = {name: (mask & known).nonzero().flatten() for name, mask in masks.items()}
    nodes = {name: ids for name, ids in nodes.items() if len(ids)}
    return LabelledGraph(graph, features, graph.edata.get("weight"), label, nodes)


def _label(label: Tensor) -> Tensor:
    """Classes as integers, or rows of 0 and 1. Unknown labels are negative."""
    if label.ndim == 2 and label.shape[1] == 1:
        label = label[:, 0]
    if label.is_floating_point():
        label = label.nan_to_num(-1)
        if (label != label.round()).any():
            raise InputError("ndata['label'] holds fractions. Labels are classes, from 0.")
    if label.ndim > 2 or (label.ndim == 2 and (label > 1).any()):
        raise InputError("ndata['label'] needs a class for each node, or a row of 0 and 1.")
    return label.long() if label.ndim == 1 else label.to(torch.int8)


def _masks(graph: dgl.DGLGraph) -> dict[str, Tensor]:
    masks = {s: graph.ndata[f"{s}_mask"].bool() for s in SPLITS if f"{s}_mask" in graph.ndata}
    for name, mask in masks.items():
        if mask.ndim != 1:
            raise InputError(
                f"{name}_mask has shape {tuple(mask.shape)}. To choose one of several splits, "
                "use load_graph(graph, split=0)."
            )
    for first, second in combinations(masks, 2):
        if len(both := (masks[first] & masks[second]).nonzero()):
            raise InputError(
                f"{first}_mask and {second}_mask overlap in {len(both)} nodes, such as node "
                f"{int(both[0])}. Put each node in one split at most."
            )
    return masks


def check_finite(feat: Tensor) -> None:
    if feat.layout is not torch.strided:
        if not feat.to_sparse_coo().coalesce().values().isfinite().all():
            raise InputError("The features hold NaN or infinity. Fill or remove those values.")
        return
    rows = max(1, _CHECKED_ELEMENTS // feat.shape[1])
    for first in range(0, len(feat), rows):
        chunk = feat[first : first + rows]
        if not chunk.sum().isfinite() and len(places := (~chunk.isfinite()).nonzero()):
            row, column = places[0].tolist()
            raise InputError(
                f"Feature {column} of node {first + row} is {chunk[row, column].item()}. Fill or "
                "remove values that are not finite."
            )
