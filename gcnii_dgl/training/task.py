"""Check the user's graphs, and take from them what training needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from dgl.data.utils import Subset
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features
from gcnii_dgl.data.classes import used_classes
from gcnii_dgl.data.features import Identity, check_finite, learns_embeddings
from gcnii_dgl.data.identity import fingerprint, node_hashes
from gcnii_dgl.data.objects import numeric_labels
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.origin import Origin, Schema, ids_of, masks_in, origin_of
from gcnii_dgl.data.splits import Masks, check_disjoint, choose_split, is_labelled
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.propagation.edges import is_symmetric
from gcnii_dgl.training.traits import Traits, probed

_MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Task:
    graphs: list[LabelledGraph]
    origin: Origin
    num_classes: int

    @property
    def num_features(self) -> int:
        return self.graphs[0].features.width

    @property
    def num_nodes(self) -> int:
        """Of the largest graph."""
        return max(data.graph.num_nodes() for data in self.graphs)

    @property
    def is_multilabel(self) -> bool:
        return self.graphs[0].label.ndim == 2

    @cached_property
    def scaling(self) -> FeatureScaling:
        """Fitted to the training graphs' features."""
        samples = [as_matrix(data.features.sample()) for data in self.having("train")]
        if any(map(sp.issparse, samples)):
            return FeatureScaling.fitted(sp.vstack(list(map(sp.csr_matrix, samples))))
        return FeatureScaling.fitted(np.vstack(samples))

    def having(self, split: str) -> list[LabelledGraph]:
        return [data for data in self.graphs if split in data.nodes]

    def traits(self, probe: bool) -> Traits:
        label, graphs = self.labels("train"), [data.graph for data in self.graphs]
        counts = label.sum(0) if self.is_multilabel else label.bincount()
        nodes = sum(graph.num_nodes() for graph in graphs)
        figures: tuple = ()
        if probe and not learns_embeddings(self.origin.encoding):
            data = max(self.having("train"), key=lambda each: len(each.nodes["train"]))
            figures = probed(data, self.scaling)
        degree = round(sum(graph.num_edges() for graph in graphs) / nodes, 2)
        per_class = float(np.median(counts[counts > 0].numpy())) if counts.any() else 0.0
        return Traits(nodes, degree, self.num_features, len(label), per_class, *figures)

    def fingerprint(self, about: str) -> str:
        """Of everything that the trained weights depend on."""
        tensors = [tensor for data in self.graphs for tensor in inputs_of(data)]
        return fingerprint([*tensors, self.labels("train"), self.labels("val")], about)

    def seen(self) -> np.ndarray:
        """`Schema.seen`. Among several graphs, a node's number does not identify it."""
        if len(self.graphs) > 1:
            return Schema().seen
        (data,) = self.graphs
        nodes = torch.cat([data.nodes["train"], data.nodes["val"]])
        return np.sort(node_hashes(data.graph, data.label, nodes))

    def labels(self, split: str) -> Tensor:
        return torch.cat([data.label[data.nodes[split]] for data in self.having(split)])


def inputs_of(data: LabelledGraph) -> list[Tensor | None]:
    return [*data.graph.edges(), data.edge_weight, data.features.whole, *data.nodes.values()]


def task_of(
    train: Any, val: Any, test: Any, seed: int, compress: bool, featureless: bool = False
) -> Task:
    """Graphs with masks or, given `val`, whole graphs for each split."""
    if val is None and test is not None:
        raise InputError("test_graphs needs val_graphs too.")
    groups = {None: train} if val is None else {"train": train, "val": val, "test": test}
    graphs = [(graph, split) for split, group in groups.items() for graph in _listed(group)]
    if not graphs:
        raise InputError("There is no graph to train on.")
    for graph, _ in graphs:
        if not isinstance(graph, dgl.DGLGraph):
            raise InputError(
                f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph."
            )
    if featureless:
        if len(graphs) > 1:
            raise InputError("featureless learns an embedding of each node, so it takes one graph.")
        graphs = [(_without_features(graphs[0][0]), graphs[0][1])]
    labelled = [labelled_graph(graph, split, seed, compress) for graph, split in graphs]
    origins = [origin_of(graph) for graph, _ in graphs]
    if any(
        (o.classes, o.encoding) != (origins[0].classes, origins[0].encoding)
        for o in origins
        if o.classes
    ):
        raise InputError(
            "The graphs were loaded one by one, and so number their classes or scale their "
            "features in different ways. Load them as one graph, with a split column."
        )
    if len({(data.features.width, data.label.shape[1:]) for data in labelled}) > 1:
        raise InputError("The graphs differ in their number of features or of labels per node.")
    reading = origins[0].reading
    if "directed" not in reading:  # Its edges are not from load_graph, and are taken as they are.
        is_directed = not all(is_symmetric(data.graph, data.edge_weight) for data in labelled)
        reading = {"seed": seed} | reading | ({"directed": True} if is_directed else {})
    task = Task(labelled, replace(origins[0], reading=reading), 0)
    if not any(is_labelled(data.label.numpy()).any() for data in labelled):
        raise InputError(
            f"{task.origin.where} has no labelled nodes. Fill in some labels, or name their "
            f"column with --label. {task.origin.label_hint}".strip()
        )
    for split, word in ("train", "training"), ("val", "validation"):
        if not task.having(split):
            raise InputError(
                f"{task.origin.where} has no labelled {word} nodes. Label more nodes, or put some "
                f"in that split (ndata['{split}_mask'])."
            )
    return Task(labelled, task.origin, _count_classes(task))


def _listed(graphs: Any) -> list[dgl.DGLGraph]:
    if isinstance(graphs, list | tuple | dgl.data.DGLDataset | Subset):
        return [graphs[index] for index in range(len(graphs))]
    return [] if graphs is None else [graphs]


def _without_features(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    origin, source, bare = origin_of(graph), Identity(ids_of(graph), "The graph"), graph.local_var()
    encoding = source.fit()
    bare.ndata["feat"] = feat = source.encode(encoding)
    bare.gcnii_origin = replace(origin, encoding=encoding, source=source, feat=feat)
    return bare


def _count_classes(task: Task) -> int:
    """From training and validation alone: the test labels must not shape the model."""
    train = task.labels("train")
    if task.is_multilabel:
        if task.origin.classes is None:
            return train.shape[1]
        return int(used_classes(torch.cat([train, task.labels("val")]).numpy()).max(initial=0)) + 1
    if len(train.unique()) < 2:
        raise InputError(
            f"{task.origin.where}: the training nodes hold a single class. Label at least two."
        )
    highest = int(max(train.max(), task.labels("val").max()))
    if highest >= _MAX_CLASSES:
        raise InputError(f"A label is {highest}. Number the classes from 0, below {_MAX_CLASSES}.")
    return highest + 1


def labelled_graph(
    graph: dgl.DGLGraph, split: str | None, seed: int, compress: bool
) -> LabelledGraph:
    for key in "feat", "label":
        if key not in graph.ndata:
            raise InputError(f"The graph has no ndata[{key!r}]. It has {list(graph.ndata)}.")
    graph = graph.cpu()  # Batches are drawn in host memory.
    features = Features(graph.ndata["feat"], compress)
    check_finite(features.whole, "ndata['feat']")
    classes = numeric_labels(graph.ndata["label"].numpy(force=True), "ndata['label']")
    label, known = torch.from_numpy(classes), is_labelled(classes)
    masks = {split: known} if split else _masks(graph)
    if not split and not masks.keys() >= {"train", "val"}:
        masks = choose_split(masks, classes, DataOptions(seed=seed), "The graph")
    nodes = {name: torch.from_numpy(np.flatnonzero(mask & known)) for name, mask in masks.items()}
    nodes = {name: ids for name, ids in nodes.items() if len(ids)}
    return LabelledGraph(graph, features, graph.edata.get("weight"), label, nodes)


def _masks(graph: dgl.DGLGraph) -> Masks:
    masks = masks_in(graph)
    for name, mask in masks.items():
        if mask.ndim != 1:
            raise InputError(
                f"{name}_mask has shape {tuple(mask.shape)}. To choose one of several splits, "
                "use load_graph(graph, split=0)."
            )
    check_disjoint(masks, "The graph")
    return masks
