"""What a graph and its training labels show, for the rules that choose the defaults."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.reach import hops_from
from gcnii_dgl.data.meaning.features import learns_embeddings
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.propagation import propagation_of
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.training_data import TrainingData

_MOST_COMPONENTS, _LEAST_COMPONENTS, _COMPONENT_ELEMENTS = 128, 16, 1 << 23
_PROBED_LABELS, _PROBED_EDGES = 5000, 100_000
_EDGES_AT_A_TIME, _SEARCHES = 4096, 3
_FAR_HOPS, _FAR_ALPHA = 8, 0.1
_RIDGES = np.logspace(-2, 2, 9)


@dataclass(frozen=True)
class Traits:
    nodes: int
    degree: float  # The mean.
    features: int
    labels: int
    labels_per_class: float  # Of the median class.
    # The share of the labels' variance that a linear fit explains, each label left out in turn,
    # from a node's "own" features, from those after "one_hop" or "two_hops" of propagation, and
    # from those diffused from "far".
    explained: dict[str, float] | None = None
    # How much higher the cosine of two nodes' features is for neighbours than for any two.
    likeness: float | None = None
    are_words: bool = False  # The features are a bag of words, or learned for each node.
    distance: float | None = None  # The mean number of hops between two connected nodes.


def traits_of(data: TrainingData) -> Traits:
    """The traits that cost little. `with_probe` and `with_distance` add the others."""
    return Traits(**data.stored_traits or data.plain_traits())


def with_probe(traits: Traits, data: TrainingData) -> Traits:
    if data.stored_traits or learns_embeddings(data.schema.encoding):
        return traits
    probe = Probe(one := _most_labelled(data), data.scaling, data.task)
    explained, likeness = probe.explained(one.edge_weight), _likeness(probe.own, one)
    return replace(traits, explained=explained, likeness=likeness)


def with_distance(traits: Traits, data: TrainingData) -> Traits:
    if data.stored_traits:
        return traits
    one = _most_labelled(data)
    edges, nodes = propagation_of(one.graph, one.edge_weight).adjacency, one.nodes["train"]
    starts = nodes[np.random.default_rng(0).permutation(len(nodes))[:_SEARCHES]]
    hops = np.concatenate([hops_from(edges, start)[1] for start in starts.split(1)])
    return replace(traits, distance=round(float(hops.mean()), 1))


def _most_labelled(data: TrainingData) -> LabelledGraph:
    return max(data.having("train"), key=lambda each: len(each.nodes["train"]))


class Probe:
    """Linear fits to the training labels, which need no edges between labelled nodes."""

    @torch.no_grad()
    def __init__(self, data: LabelledGraph, scaling: FeatureScaling, task: Task) -> None:
        nodes = data.nodes["train"]
        self.nodes = nodes[np.random.default_rng(0).permutation(len(nodes))[:_PROBED_LABELS]]
        self.graph, self.label = data.graph, task.probed(data.label[self.nodes])
        self.own = _principal_components(data.features, scaling)

    @torch.no_grad()
    def explained(self, edge_weight: Tensor | None) -> dict[str, float]:
        """The trait of that name."""
        propagate, own, far = propagation_of(self.graph, edge_weight), self.own, self.own
        for _ in range(_FAR_HOPS):
            far = propagate(far, scale=1 - _FAR_ALPHA, add=own, add_scale=_FAR_ALPHA)
        near = propagate(own)
        views = {"own": own, "one_hop": near, "two_hops": propagate(near), "far": far}
        return {k: _left_out_fit(view[self.nodes].numpy(), self.label) for k, view in views.items()}


def _likeness(rows: Tensor, data: LabelledGraph) -> float:
    sources, targets = (ends[:: 1 + len(ends) // _PROBED_EDGES] for ends in data.graph.edges())
    if not (others := sources != targets).any():
        return 0.0
    rows = torch.nn.functional.normalize(rows)
    pairs = torch.stack([sources[others], targets[others]]).split(_EDGES_AT_A_TIME, 1)
    cosines = torch.cat([(rows[first] * rows[second]).sum(1) for first, second in pairs])
    return round(float(cosines.mean() - rows.mean(0).square().sum()), 3)


def _principal_components(features: Features, scaling: FeatureScaling) -> Tensor:
    sample = as_matrix(scaling(features.sample()))
    width = np.clip(
        _COMPONENT_ELEMENTS // max(features.whole.shape), _LEAST_COMPONENTS, _MOST_COMPONENTS
    )
    width -= width % _LEAST_COMPONENTS  # Whole vectors propagate faster.
    basis = np.random.default_rng(0).standard_normal((features.width, width), np.float32)
    for _ in range(3):
        basis = torch.linalg.qr(torch.from_numpy(sample.T @ (sample @ basis)))[0].numpy()
    count, rows = len(features.whole), sample.shape[0]
    chunks = (features.rows(slice(first, first + rows)) for first in range(0, count, rows))
    components = np.vstack([as_matrix(scaling(chunk)) @ basis for chunk in chunks])
    return torch.from_numpy(components - components.mean(0))


def _left_out_fit(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Ridge regression's R^2 on each row with that row left out, in closed form."""
    # Propagation scales a row by its degree, which says little about its class.
    inputs = inputs / np.linalg.norm(inputs.astype(float), axis=1, keepdims=True).clip(1e-12)
    inputs, targets = inputs - inputs.mean(0), targets - targets.mean(0)
    squares, axes = np.linalg.eigh(inputs.T @ inputs)  # Several times as fast as an SVD.
    rotated = inputs @ axes
    squared, products, errors = rotated**2, rotated.T @ targets, []
    for ridge in (np.inf, *_RIDGES):
        weights = 1 / (squares[:, None] + ridge)
        leverage = squared @ weights + 1 / (len(inputs) + 1e-9)
        errors.append((((targets - rotated @ (weights * products)) / (1 - leverage)) ** 2).sum())
    return round(float(1 - min(errors) / errors[0]), 3) if errors[0] else 0.0
