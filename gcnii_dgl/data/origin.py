"""What a graph's tensors do not say about it, and what a trained model remembers of that."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import dgl
import numpy as np
from torch import Tensor

SPLITS = ("train", "val", "test")
MASK_NAMES = {
    "train": ("train_mask",),
    "val": ("val_mask", "valid_mask", "validation_mask"),
    "test": ("test_mask",),
}
Encoding = dict[str, Any]
"""How raw values became features, as JSON. Its "kind" names the `FeatureSource` that made it."""


class FeatureSource(Protocol):
    def encode(self, encoding: Encoding) -> Tensor: ...


@dataclass(frozen=True)
class Origin:
    name: str | None = None  # Of a named data set.
    ids: np.ndarray | None = None  # Text, one for each node.
    classes: list[str] | None = None
    encoding: Encoding | None = None
    source: FeatureSource | None = None
    feat: Tensor | None = None  # What `encoding` gave.
    label: Tensor | None = None  # What `classes` names.
    edges: tuple[int, Tensor | None] | None = None  # The count and weights that were read.
    reading: dict[str, Any] = field(default_factory=dict)  # Options that new data is read with.
    where: str = "The graph"  # For messages.
    label_hint: str = ""
    own_split: bool = True  # False if load_graph made the split.
    fully_supervised: bool = False  # A named data set with one of the ten Geom-GCN splits.
    notes: dict[str, Any] = field(default_factory=dict)  # What was used and ignored.


def origin_of(graph: dgl.DGLGraph) -> Origin:
    """DGL copies attributes to edited graphs, so what no longer fits is left out."""
    origin = getattr(graph, "gcnii_origin", Origin())
    if origin.ids is not None and len(origin.ids) != graph.num_nodes():
        origin = replace(origin, ids=None)
    if origin.feat is not graph.ndata.get("feat"):
        origin = replace(origin, encoding=None, source=None, feat=None)
    if origin.edges and not _edges_fit(origin.edges, graph):
        reading = {name: value for name, value in origin.reading.items() if name != "directed"}
        origin = replace(origin, edges=None, reading=reading)
    if origin.classes and not _names_fit(origin, graph.ndata.get("label")):
        origin = replace(origin, classes=None)
    return origin


def _edges_fit(edges: tuple[int, Tensor | None], graph: dgl.DGLGraph) -> bool:
    count, weights = edges
    return count == graph.num_edges() and weights is graph.edata.get("weight")


def _names_fit(origin: Origin, label: Tensor | None) -> bool:
    """Whether these are still the loaded labels, perhaps edited in place or with some hidden."""
    if label is None or origin.label is None or label.shape != origin.label.shape:
        return False
    if label is origin.label:
        return bool(label.max() < len(origin.classes or ()) + (label.ndim == 2))
    return bool(((label.cpu() == origin.label) | (label.cpu() < 0)).all())


def masks_in(graph: dgl.DGLGraph) -> dict[str, np.ndarray]:
    return {
        split: graph.ndata[key].bool().numpy(force=True)
        for split, keys in MASK_NAMES.items()
        for key in reversed(keys)
        if key in graph.ndata
    }


def ids_of(graph: dgl.DGLGraph) -> np.ndarray:
    """The user's ids, or else the nodes' numbers."""
    ids = origin_of(graph).ids
    return np.arange(graph.num_nodes()) if ids is None else ids


@dataclass(frozen=True)
class Schema:
    """What a model needs to read new data as it read its training data."""

    classes: list[str] | None = None
    multilabel: bool = False
    weighted: bool | None = None  # None for a model that `fit` did not train.
    encoding: Encoding | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    # Hashes of the ids that it was trained or validated on, and of those ids with their labels.
    seen: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))

    @property
    def knows_only_symmetry(self) -> bool:
        """It was trained on edges that went both ways, and that nothing had merged."""
        return self.weighted is not None and "directed" not in self.reading


def schema_of(model: Any) -> Schema:
    return getattr(model, "gcnii_schema", Schema())
