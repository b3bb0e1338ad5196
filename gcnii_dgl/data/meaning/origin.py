"""What `load_graph` knew of a graph beyond its tensors, found again through the nodes' stamps.

An `Origin` lives as long as any graph that was cut or copied from the loaded one. `dgl.batch` and
`save_graphs` keep the stamps alone, so the latest origins are also held here, up to a fixed size.
Without its origin a graph still has its ids, and still shows which models it fits.
"""

import secrets
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakValueDictionary

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.meaning import stamps
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.splits import Masks, masks_in
from gcnii_dgl.data.meaning.stamps import ID_FIELD, STAMP_FIELD, key_of_json, stamps_of
from gcnii_dgl.data.meaning.whole_graphs import content_keys, holds_whole_graphs
from gcnii_dgl.propagation.partitioned import WholeOrPart

Encoding = dict[str, Any]
"""How raw values became features, as JSON. Its "kind" names the `FeatureSource` that made it."""
_RECENT_BYTES, _ORIGIN_BYTES, _NAME_BYTES = 128 << 20, 16 << 10, 150


class FeatureSource(Protocol):
    @property
    def nbytes(self) -> int: ...

    def encode(self, encoding: Encoding) -> Tensor: ...


def key_of_encoding(encoding: Encoding | None) -> int:
    """The key in the stamps of features that were made in this way. Plain numbers have 0."""
    if encoding is None or encoding["kind"] == "matrix":
        return encoding.get("made_from", 0) if encoding else 0
    return key_of_json(encoding)


@dataclass(frozen=True, eq=False)
class Origin:
    """The facts of one call to `load_graph`."""

    name: str | None = None  # Of a named data set.
    nodes: int = 0
    classes: list[str] | None = None
    encoding: Encoding | None = None
    source: FeatureSource | None = None  # The raw values, to encode them for another model.
    given_features: bool = False  # They came from `features=`.
    long_ids: dict[int, str] = field(default_factory=dict)  # By their hashes in the id field.
    reading: dict[str, Any] = field(default_factory=dict)  # Options that new data is read with.
    where: str = "The graph"  # For messages.
    label_hint: str = ""
    labels_per_class: int | None = None  # Of the split that was drawn.
    fully_supervised: bool = False  # A named data set with one of the ten Geom-GCN splits.
    notes: dict[str, Any] = field(default_factory=dict)  # What was used and ignored.
    checksums: np.ndarray | None = None  # Of the rows of encoded features.
    key: int = 0

    @cached_property
    def nbytes(self) -> int:
        """Roughly the memory that this keeps in use."""
        lists = (value for value in (self.encoding or {}).values() if isinstance(value, list))
        names = len(self.long_ids) + len(self.classes or ()) + sum(map(len, lists))
        arrays = sum(each.nbytes for each in (self.source, self.checksums) if each is not None)
        return _ORIGIN_BYTES + _NAME_BYTES * names + arrays

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _register(self)

    def __deepcopy__(self, memo: dict) -> "Origin":
        return self


_origins: WeakValueDictionary[int, Origin] = WeakValueDictionary()
_recent: deque[Origin] = deque()


def _register(origin: Origin) -> None:
    if _origins.setdefault(origin.key, origin) is origin and origin.nbytes <= _RECENT_BYTES:
        _recent.append(origin)
        held = sum(each.nbytes for each in list(_recent))
        while held > _RECENT_BYTES:
            held -= _recent.popleft().nbytes


class _NewStamps:
    """DGL's initializer for the stamps of added nodes, which are zeros.

    DGL hands a graph's initializers to the graphs derived from it, so this keeps the origin alive
    for them. It is pickled with every sampled block, and then takes only the key along.
    """

    def __init__(self, key: int) -> None:
        self.key, self.origin = key, _origins.get(key)

    def __call__(self, shape: tuple[int, ...], dtype: Any, device: Any, _: Any) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=device)

    def __reduce__(self) -> tuple:
        return _NewStamps, (self.key,)


def stamp(
    graph: WholeOrPart, origin: Origin, ids: np.ndarray, labels: Labels, is_drawn: bool
) -> None:
    """Write the ids and stamps of a graph or part that has its features, labels and masks."""
    count, feat = graph.num_nodes(), graph.ndata["feat"]
    graph.ndata[ID_FIELD], long_ids = stamps.packed_ids(ids)
    key = 1 + secrets.randbelow(2**31 - 1)
    encoding = key_of_encoding(origin.encoding)
    checksums = stamps.row_checksums(feat) if encoding else None
    origin = replace(origin, nodes=count, long_ids=long_ids, checksums=checksums, key=key)
    vars(graph)["gcnii_origin"] = origin  # Pickling the graph then takes it along.
    _register(origin)

    records = np.zeros(count, stamps.STAMP)
    records["origin"], records["row"] = key, np.arange(count)
    if encoding:
        records["encoding"], records["feat"] = encoding, checksums
    records["classes"], records["label"] = labels.key, labels.codes()
    if is_drawn:
        records["drawn"] = stamps.split_codes(masks_in(graph), count)
    graph.ndata[STAMP_FIELD] = stamps.stamp_field(records)
    if isinstance(graph, dgl.DGLGraph):
        graph.set_n_initializer(_NewStamps(key), STAMP_FIELD)


def origins_of(graph: WholeOrPart) -> list[tuple[Origin, np.ndarray]]:
    """Each load that the graph has nodes from, and those nodes. A lost origin has only its key."""
    keys = stamps_of(graph)["origin"]
    if not keys.any():
        return []
    if (keys == keys[0]).all():
        groups = [np.arange(len(keys))]
    else:
        order = keys.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    groups.sort(key=lambda nodes: nodes[0])
    found = ((int(keys[nodes[0]]), nodes) for nodes in groups)
    return [(_origins.get(key) or Origin(key=key), nodes) for key, nodes in found if key]


def encodings_that_gave(checksums: np.ndarray) -> set[int]:
    """The keys of the encodings by which any load still in memory made most of these rows."""
    return {
        key_of_encoding(origin.encoding)
        for origin in list(_origins.values())
        if origin.checksums is not None
        and 2 * np.isin(checksums, origin.checksums).sum() > len(checksums)
    }


def origin_of(graph: WholeOrPart) -> Origin:
    """The origin of the graph's first loaded node. Only a whole data set keeps its name."""
    origin, nodes = next(iter(origins_of(graph)), (Origin(), ()))
    return origin if len(nodes) == origin.nodes == graph.num_nodes() else replace(origin, name=None)


def ids_of(graph: WholeOrPart, nodes: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The ids that the nodes were loaded with, or else their numbers."""
    stamps.check_is_joint(graph)
    if ID_FIELD not in graph.ndata:
        return np.arange(graph.num_nodes())[nodes]
    long_ids = (origin.long_ids for origin, _ in origins_of(graph))
    return stamps.unpacked_ids(graph.ndata[ID_FIELD], long_ids, nodes)


def possible_ids(graph: WholeOrPart) -> list[np.ndarray]:
    """`ids_of`, but first, for a cut graph without ids, the numbers that its nodes had before.

    Whole graphs whose ids are mere places in a list are known by what they hold.
    """
    if holds_whole_graphs(graph) and ids_of(graph, np.arange(1)).dtype.kind == "i":
        return [content_keys(graph)]
    is_cut = ID_FIELD not in graph.ndata and dgl.NID in graph.ndata
    return [*([graph.ndata[dgl.NID].long().numpy(force=True)] if is_cut else []), ids_of(graph)]


def has_drawn_split(graph: WholeOrPart, masks: Masks) -> bool:
    """Whether the graph's `masks` are still those that `load_graph` drew from a seed."""
    records = stamps_of(graph)
    if not records["drawn"].any() or any(mask.ndim != 1 for mask in masks.values()):
        return False
    expected = np.where(records["origin"], records["drawn"], 1)
    return bool((stamps.split_codes(masks, len(records)) == expected).all())
