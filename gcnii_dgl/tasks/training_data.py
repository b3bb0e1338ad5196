"""The graphs of one training, with their features, labels and split made ready for its task."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features, stacked
from gcnii_dgl.data.formats.dgl_graphs import items_of
from gcnii_dgl.data.meaning.feature_names import count_words
from gcnii_dgl.data.meaning.features import WIDE, check_finite, learns_embeddings
from gcnii_dgl.data.meaning.fingerprint import fingerprint, hashed_edges
from gcnii_dgl.data.meaning.inputs import features_for, loaded_apart, weights_for
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.new_schema import schema_for
from gcnii_dgl.data.meaning.origin import (
    Origin,
    has_drawn_split,
    origin_of,
    origins_of,
    possible_ids,
)
from gcnii_dgl.data.meaning.schema import IF_RESET, Schema
from gcnii_dgl.data.meaning.seen import Seen
from gcnii_dgl.data.meaning.splits import Masks, check_disjoint, choose_split, masks_in
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.ramps import Ramps
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.tasks.base import Task, TaskOptions
from gcnii_dgl.tasks.table import TASKS, reader_for

_MOSTLY = 0.9
UNTRAINED, UNASKED = Schema(), TaskOptions()


@dataclass(frozen=True)
class TrainingData:
    """Labelled graphs and their task. `schema` is what a model learns of their form."""

    subject: ClassVar[str] = "nodes"  # What is predicted: nodes, links or graphs.
    graphs: list[LabelledGraph]
    origin: Origin
    schema: Schema
    task: Task
    is_further: bool = False  # It trains a model that `fit` has trained before.
    # What was fitted to the features. Copies of the data share it.
    _fitted: dict[Any, Any] = field(default_factory=dict)

    @property
    def num_features(self) -> int:
        return self.graphs[0].features.width

    @property
    def num_nodes(self) -> int:
        """The size of the largest graph."""
        return max(data.graph.num_nodes() for data in self.graphs)

    @property
    def stored_traits(self) -> dict[str, Any] | None:
        """All that the rules may know, where they cannot probe labelled nodes of a whole graph."""
        return None

    def plain_traits(self) -> dict[str, Any]:
        """What the rules can know at little cost."""
        label, graphs = self.labels("train"), [each.graph for each in self.graphs]
        nodes = sum(graph.num_nodes() for graph in graphs)
        is_text = count_words(self.schema.encoding) > _MOSTLY * self.num_features >= _MOSTLY * WIDE
        return {
            "nodes": nodes,
            "degree": round(sum(graph.num_edges() for graph in graphs) / nodes, 2),
            "features": self.num_features,
            "labels": len(label),
            "labels_per_class": self.task.labels_per_class(label),
            "are_words": is_text
            or learns_embeddings(self.schema.encoding)
            or bool(self.scaling.unit_rows),
        }

    @property
    def keep_best(self) -> str:
        """The metric by which an epoch is kept, unless the user says."""
        return self.task.keep_best

    @property
    def suits_consistency(self) -> bool:
        return self.task.can_be_sharpened and len(self.graphs) == 1 and self.subject == "nodes"

    @property
    def model_arguments(self) -> dict[str, Any]:
        """What the data settles of the model that is made for its subject."""
        return {}

    @property
    def step_bytes(self) -> int:
        """The memory that a training step needs beside the model's."""
        return 0

    def nodes_at_once(self, batch_size: int | None) -> int:
        """The size of the largest graph that a model is given, or that batches are cut from."""
        return self.num_nodes

    @property
    def scaling(self) -> FeatureScaling:
        """A scaling that is fitted to the training graphs' features."""
        if "scaling" not in self._fitted:
            self._fitted["scaling"] = FeatureScaling.fitted(stacked(self._samples()))
        return self._fitted["scaling"]

    def ramps(self, bins: int, are_scaled: bool) -> Ramps:
        """Ramps that are fitted to the training graphs' features, as the model will get them."""
        if (key := (bins, are_scaled)) not in self._fitted:
            with torch.device("cpu"):
                samples = self._samples()
                samples = list(map(self.scaling, samples)) if are_scaled else samples
                self._fitted[key] = Ramps.fitted(stacked(samples), bins)
        return self._fitted[key]

    def _samples(self) -> list[Tensor]:
        features = [data.features for data in self.having("train")]
        rows = sum(len(each.whole) for each in features)
        return [each.sample(len(each.whole) / rows) for each in features]

    def having(self, split: str) -> list[LabelledGraph]:
        return [data for data in self.graphs if split in data.nodes]

    def labels(self, split: str) -> Tensor:
        """The labels of this process's nodes in a split."""
        return labels_in(self.graphs, split)

    def all_labels(self, split: str) -> Tensor:
        """The labels of a split, in whichever process its nodes are."""
        return self.labels(split)

    def with_label_inputs(self, width: int) -> "TrainingData":
        """The data for a model that takes `width` columns of known labels, which may be none."""
        if not width:
            return self
        if self.subject != "nodes":
            raise InputError(f"A model for {self.subject} takes no labels as inputs.")
        if len(self.graphs) > 1:
            raise InputError(
                "Labels as inputs need one graph, with masks. Join the graphs with dgl.batch, or "
                "train a new model with --no-label-inputs."
            )
        (one,) = self.graphs
        shown = torch.zeros(len(one.label), dtype=torch.bool).index_fill_(0, one.nodes["train"], 1)
        return replace(self, graphs=[replace(one, known=self.task.known(one.label, shown, width))])

    def without_test_nodes(self) -> "TrainingData":
        """The data for a trial, which must not see them."""
        splits = ({k: v for k, v in each.nodes.items() if k != "test"} for each in self.graphs)
        pairs = zip(self.graphs, splits, strict=True)
        return replace(self, graphs=[replace(each, nodes=nodes) for each, nodes in pairs])

    def by(self, metric: str) -> "TrainingData":
        """The data with its task judged by this metric, for going on with an older run."""
        if metric == self.task.metric:
            return self
        asked = TaskOptions(metric=metric)
        return replace(
            self, task=fitted_task(self.all_labels, self.schema, asked, self.origin.where)
        )

    def fingerprint(self, about: str) -> str:
        """A hash of everything that the trained weights depend on."""
        tensors = [tensor for data in self.graphs for tensor in inputs_of(data)]
        return fingerprint([*tensors, self.labels("train"), self.labels("val")], about)

    def trained_schema(self, target: dict[str, Any]) -> Schema:
        """What a model knows after this training and any before it. `target` is its saved task."""
        count = self.task.outputs
        classes = self.schema.classes and self.schema.classes[:count]
        return replace(
            self.schema, classes=classes, num_classes=count, target=target, seen=self._seen
        )

    @cached_property
    def _seen(self) -> Seen:
        shares = self._shares_seen()
        seen = Seen.joined([self.schema.seen, *shares])
        return replace(seen, shown=Seen.joined(shares).trained) if self.graphs[0].known else seen

    def _shares_seen(self) -> list[Seen]:
        """Each graph's share. Among several graphs, a node's number does not identify it."""
        shares = []
        for data in self.graphs:
            labels = self.task.labels(data.label.numpy(), self.schema.classes)
            ids = self.schema.seen.likeliest(possible_ids(data.graph), labels)
            if ids.dtype.kind != "i" or len(self.graphs) == 1:
                nodes = {split: nodes.numpy() for split, nodes in data.nodes.items()}
                shares.append(Seen.of(ids, labels, nodes))
        return shares


def labels_in(graphs: list[LabelledGraph], split: str) -> Tensor:
    return torch.cat([data.label[data.nodes[split]] for data in graphs if split in data.nodes])


def inputs_of(data: LabelledGraph) -> list[Tensor | None]:
    return [*hashed_edges(data.graph), data.edge_weight, data.features.whole, *data.nodes.values()]


def training_data(
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    seed: int = 0,
    compress: bool = True,
    featureless: bool = False,
    trained: Schema = UNTRAINED,
    asked: TaskOptions = UNASKED,
) -> TrainingData:
    """The data in graphs with masks or, given `val`, in whole graphs for each split.

    For a model that was `trained` before, features and labels are made as they were for it.
    """
    graphs, splits = _graphs_and_splits(train, val, test)
    if trained.is_trained and featureless and not learns_embeddings(trained.encoding):
        raise InputError("The model was trained with features. Leave out featureless.")
    reader, origin = reader_for(asked.task, graphs[0], trained), origin_of(graphs[0])
    first = reader.in_graph(graphs[0], trained)
    if not trained.is_trained and len(graphs) == 1 and not origins_of(graphs[0]):
        reader.check_unloaded(first, asked)
    schema = trained if trained.is_trained else schema_for(graphs, first, seed, featureless)
    labelled = []
    for index, (graph, split) in enumerate(zip(graphs, splits, strict=True)):
        labels = (
            reader.in_graph(graph, schema if trained.is_trained else trained) if index else first
        )
        weights = graph.edata.get("weight")
        if trained.is_trained:
            schema, weights = replace(schema, classes=labels.names), weights_for(schema, graph)
        elif labels.names not in (None, schema.classes) or labels.numbering not in (
            0,
            schema.numbering,
        ):
            raise loaded_apart()
        labelled.append(labelled_graph(graph, labels, weights, schema, split, seed, compress))
    if len({(data.features.width, data.label.shape[1:]) for data in labelled}) > 1:
        raise InputError("The graphs differ in their number of features or of labels per node.")
    if not any(data.nodes for data in labelled) and not first.known.any():
        raise InputError(
            f"{origin.where} has no labelled nodes. Fill in some labels, or name their column with "
            f"--label. {origin.label_hint}".strip()
        )
    for split, word in ("train", "training"), ("val", "validation"):
        if not any(split in data.nodes for data in labelled):
            raise InputError(
                f"{origin.where} has no labelled {word} nodes"
                f"{' that the model was not trained on' * (trained.is_trained and split == 'val')}"
                ". "
                f"Label more nodes, or put some in that split (ndata['{split}_mask'])."
                f"{IF_RESET * trained.is_trained}"
            )
    task = fitted_task(lambda split: labels_in(labelled, split), schema, asked, origin.where)
    return TrainingData(labelled, origin, schema, task, trained.is_trained)


def fitted_task(
    labels: Callable[[str], Tensor], schema: Schema, asked: TaskOptions, where: str
) -> Task:
    """The schema's kind of task, fitted to the `labels` of the training and validation splits."""
    kind = TASKS[schema.kind]
    kind.check_metrics(asked)
    return kind.fitted(labels("train"), labels("val"), schema, asked, where)


def _graphs_and_splits(train: Any, val: Any, test: Any) -> tuple[list, list[str | None]]:
    if val is None and test is not None:
        raise InputError("test_graphs needs val_graphs too.")
    groups = {None: train} if val is None else {"train": train, "val": val, "test": test}
    pairs = [(graph, split) for split, group in groups.items() for graph in items_of(group)]
    if not pairs:
        raise InputError("There is no graph to train on.")
    for graph, _ in pairs:
        if not isinstance(graph, dgl.DGLGraph):
            raise InputError(
                f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph."
            )
        if not graph.is_homogeneous and not graph.is_block:
            raise InputError("Pass one heterograph, with masks. Join several with dgl.batch.")
    # Batches are drawn in host memory.
    return [graph.cpu() for graph, _ in pairs], [split for _, split in pairs]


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
    known = labels.known
    masks = {split: known} if split else _masks(graph)
    is_drawn = not masks or (
        has_drawn_split(graph, masks) and not origin_of(graph).labels_per_class
    )
    if not split and not masks.keys() >= {"train", "val"}:
        masks = choose_split(masks, labels, DataOptions(seed=seed), "The graph")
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
