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
from gcnii_dgl.config.traits import Traits, probed
from gcnii_dgl.data.meaning.features import Identity, check_finite, learns_embeddings
from gcnii_dgl.data.meaning.fingerprint import fingerprint
from gcnii_dgl.data.meaning.inputs import (
    encoding_of,
    features_for,
    loaded_apart,
    numbered_edges_key,
    weights_for,
)
from gcnii_dgl.data.meaning.origin import (
    Origin,
    has_drawn_split,
    ids_of,
    origin_of,
    origins_of,
    possible_ids,
)
from gcnii_dgl.data.meaning.schema import IF_RESET, Schema
from gcnii_dgl.data.meaning.seen import Seen
from gcnii_dgl.data.meaning.splits import Masks, check_disjoint, choose_split, is_labelled, masks_in
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.propagation.edges import is_merged, is_symmetric
from gcnii_dgl.tasks.classes.in_graphs import labels_of, labels_to_train_on
from gcnii_dgl.tasks.classes.numbering import Labels, is_one_hot, used_classes

UNTRAINED = Schema()


@dataclass(frozen=True)
class Task:
    """The graphs of one training. `schema` is what the model will know of them, but for `seen`."""

    graphs: list[LabelledGraph]
    origin: Origin
    schema: Schema
    num_classes: int
    is_further: bool = False  # It trains a model that `fit` has trained before.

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
        features = [data.features for data in self.having("train")]
        rows = sum(len(each.whole) for each in features)
        drawn = (each.sample(len(each.whole) / rows) for each in features)
        samples = [as_matrix(each, keeps_float64=True) for each in drawn]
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
        if probe and not learns_embeddings(self.schema.encoding):
            data = max(self.having("train"), key=lambda each: len(each.nodes["train"]))
            figures = probed(data, self.scaling)
        degree = round(sum(graph.num_edges() for graph in graphs) / nodes, 2)
        per_class = float(np.median(counts[counts > 0].numpy())) if counts.any() else 0.0
        return Traits(nodes, degree, self.num_features, len(label), per_class, *figures)

    def fingerprint(self, about: str) -> str:
        """Of everything that the trained weights depend on."""
        tensors = [tensor for data in self.graphs for tensor in inputs_of(data)]
        return fingerprint([*tensors, self.labels("train"), self.labels("val")], about)

    @cached_property
    def trained_schema(self) -> Schema:
        """What a model knows after this training and any before it."""
        classes = self.schema.classes and self.schema.classes[: self.num_classes]
        seen = Seen.joined([self.schema.seen, *self._seen()])
        return replace(self.schema, classes=classes, num_classes=self.num_classes, seen=seen)

    def _seen(self) -> list[Seen]:
        """Each graph's share. Among several graphs, a node's number does not identify it."""
        shares = []
        for data in self.graphs:
            labels = Labels(data.label.numpy(), self.schema.classes)
            ids = self.schema.seen.likeliest(possible_ids(data.graph), labels)
            if ids.dtype.kind != "i" or len(self.graphs) == 1:
                nodes = {split: nodes.numpy() for split, nodes in data.nodes.items()}
                shares.append(Seen.of(ids, labels, nodes))
        return shares

    def labels(self, split: str) -> Tensor:
        return torch.cat([data.label[data.nodes[split]] for data in self.having(split)])


def inputs_of(data: LabelledGraph) -> list[Tensor | None]:
    return [*data.graph.edges(), data.edge_weight, data.features.whole, *data.nodes.values()]


def task_of(
    train: Any,
    val: Any,
    test: Any,
    seed: int,
    compress: bool,
    featureless: bool = False,
    trained: Schema = UNTRAINED,
) -> Task:
    """The task of graphs with masks or, given `val`, of whole graphs for each split.

    For a model that was `trained` before, features and classes are made as they were for it.
    """
    graphs, splits = _graphs_and_splits(train, val, test)
    if trained.is_trained and featureless and not learns_embeddings(trained.encoding):
        raise InputError("The model was trained with features. Leave out featureless.")
    schema = trained if trained.is_trained else schema_for(graphs, seed, featureless)
    labelled = []
    for graph, split in zip(graphs, splits, strict=True):
        weights = graph.edata.get("weight")
        if trained.is_trained:
            labels, weights = labels_to_train_on(schema, graph), weights_for(schema, graph)
            schema = replace(schema, classes=labels.classes)
        elif (labels := labels_of(graph)).classes not in (None, schema.classes) or (
            labels.numbering not in (0, schema.numbering)
        ):
            raise loaded_apart()
        labelled.append(labelled_graph(graph, labels, weights, schema, split, seed, compress))
    if len({(data.features.width, data.label.shape[1:]) for data in labelled}) > 1:
        raise InputError("The graphs differ in their number of features or of labels per node.")
    task = Task(labelled, origin_of(graphs[0]), schema, 0, trained.is_trained)
    if not any(is_labelled(data.label.numpy()).any() for data in labelled):
        raise InputError(
            f"{task.origin.where} has no labelled nodes. Fill in some labels, or name their "
            f"column with --label. {task.origin.label_hint}".strip()
        )
    return replace(task, num_classes=count_classes(task, trained))


def _graphs_and_splits(train: Any, val: Any, test: Any) -> tuple[list, list[str | None]]:
    if val is None and test is not None:
        raise InputError("test_graphs needs val_graphs too.")
    groups = {None: train} if val is None else {"train": train, "val": val, "test": test}
    pairs = [(graph, split) for split, group in groups.items() for graph in _listed(group)]
    if not pairs:
        raise InputError("There is no graph to train on.")
    for graph, _ in pairs:
        if not isinstance(graph, dgl.DGLGraph):
            raise InputError(
                f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph."
            )
    # Batches are drawn in host memory.
    return [graph.cpu() for graph, _ in pairs], [split for _, split in pairs]


def _listed(graphs: Any) -> list[dgl.DGLGraph]:
    if isinstance(graphs, list | tuple | dgl.data.DGLDataset | Subset):
        return [graphs[index] for index in range(len(graphs))]
    return [] if graphs is None else [graphs]


def schema_for(graphs: list[dgl.DGLGraph], seed: int, featureless: bool = False) -> Schema:
    """What a new model learns of these graphs."""
    first, edges = graphs[0], None
    if featureless and len(graphs) > 1:
        raise InputError("featureless learns an embedding of each node, so it takes one graph.")
    encoding = Identity(ids_of(first), "").fit() if featureless else encoding_of(first)
    for other in map(encoding_of, graphs[1:]):
        if other != encoding and {other["kind"], encoding["kind"]} != {"matrix"}:
            raise loaded_apart()
    if learns_embeddings(encoding):
        numbers = list(map(str, range(first.num_nodes())))
        is_numbered = encoding["ids"] == numbers == ids_of(first).astype(str).tolist()
        edges = numbered_edges_key(first, len(numbers)) if is_numbered else 0
    label, classes, numbering = labels_of(first)
    if len(graphs) == 1 and not origins_of(first) and is_one_hot(label) and not label.any(1).all():
        raise InputError(
            "The labels are one-hot, with rows of zeros. Use load_graph(graph) if those nodes have "
            "no label, or load_graph(graph, multilabel=True) if they are in no class."
        )
    weighted = any("weight" in graph.edata for graph in graphs)
    reading = {"seed": seed} | _reading(graphs)
    return Schema(classes, 0, numbering, label.ndim == 2, weighted, encoding, edges, reading)


def _reading(graphs: list[dgl.DGLGraph]) -> dict[str, Any]:
    """The options that read new data as these graphs are now, whatever was done since loading."""
    reading = dict(origin_of(graphs[0]).reading)
    pairs = [(graph, graph.edata.get("weight")) for graph in graphs]
    if reading.get("directed") or (
        "directed" in reading and all(is_merged(*pair) for pair in pairs)
    ):
        return reading
    reading.pop("directed", None)
    return reading | ({} if all(is_symmetric(*pair) for pair in pairs) else {"directed": True})


def count_classes(task: Task, trained: Schema) -> int:
    """The model's outputs, from training and validation alone: test labels must not shape it."""
    for split, word in ("train", "training"), ("val", "validation"):
        if not task.having(split):
            raise InputError(
                f"{task.origin.where} has no labelled {word} nodes"
                f"{' that the model was not trained on' * (task.is_further and split == 'val')}. "
                f"Label more nodes, or put some in that split (ndata['{split}_mask'])."
                f"{IF_RESET * task.is_further}"
            )
    train = task.labels("train")
    if task.is_multilabel and task.schema.classes is None:
        return train.shape[1]
    if not task.is_multilabel and not task.is_further and len(train.unique()) < 2:
        raise InputError(
            f"{task.origin.where}: the training nodes hold a single class. Label at least two."
        )
    highest = used_classes(torch.cat([train, task.labels("val")]).numpy()).max(initial=0)
    return max(int(highest) + 1, len(trained.classes or ()), trained.num_classes)


def labelled_graph(
    graph: dgl.DGLGraph,
    labels: Labels,
    weights: Tensor | None,
    schema: Schema,
    split: str | None,
    seed: int,
    compress: bool,
) -> LabelledGraph:
    """One graph's inputs and labelled nodes. With a `split`, all of its nodes are in that one."""
    features = Features(features_for(schema, graph), compress)
    check_finite(features.whole, "ndata['feat']")
    known = is_labelled(labels.values)
    masks = {split: known} if split else _masks(graph)
    is_drawn = not masks or (
        has_drawn_split(graph, masks) and not origin_of(graph).labels_per_class
    )
    if not split and not masks.keys() >= {"train", "val"}:
        masks = choose_split(masks, labels.values, DataOptions(seed=seed), "The graph")
    if schema.seen.used.size:
        ids = schema.seen.likeliest(possible_ids(graph), labels)
        masks = schema.seen.resplit(masks, ids, labels, is_drawn and not split)
    nodes = {name: torch.from_numpy(np.flatnonzero(mask & known)) for name, mask in masks.items()}
    nodes = {name: ids for name, ids in nodes.items() if len(ids)}
    return LabelledGraph(graph, features, weights, torch.from_numpy(labels.values), nodes)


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
