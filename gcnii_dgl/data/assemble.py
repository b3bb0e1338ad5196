"""The last step of every reader: arrays in, a DGLGraph in the package's layout out."""

from dataclasses import dataclass, field, replace
from typing import Any

import dgl
import numpy as np
import torch

from gcnii_dgl.data.classes import Labels, renumbered, used_classes
from gcnii_dgl.data.features import learns_embeddings, source_of
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.origin import Origin, stamp
from gcnii_dgl.data.schema import Schema
from gcnii_dgl.data.splits import Masks, choose_split, count_splits
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.propagation.edges import checked_weights, is_symmetric


@dataclass
class Parts:
    """What a reader found. Nodes are numbered from 0, and unknown labels are negative."""

    where: str  # For messages.
    count: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    feat: Any = None  # A matrix, or a table's columns.
    label: np.ndarray | None = None
    masks: Masks = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    directed: bool = False  # Unless the options say otherwise.
    ids: np.ndarray | None = None  # Text or numbers. Without them, the nodes' own numbers serve.
    is_drawn: bool = False  # The masks are from an earlier `load_graph`, not the data's own.
    numbering: int = 0  # The key of class names that were lost.


def assemble(parts: Parts, options: DataOptions, schema: Schema) -> dgl.DGLGraph:
    """With a trained model's `schema`, features and classes are made as they were for it."""
    directed = parts.directed if options.directed is None else options.directed
    if options.directed is None and schema.knows_only_symmetry:
        graph, directed = _structure(parts, directed=True), False
        if not is_symmetric(graph, graph.edata.get("weight")):
            graph = _structure(parts, directed)
    else:
        graph = _structure(parts, directed)
    own, given = (
        (None, None) if learns_embeddings(schema.encoding) else (parts.feat, options.features)
    )
    ids = np.arange(parts.count) if parts.ids is None else parts.ids
    source = source_of(own, given, ids, parts.where)
    encoding = schema.encoding or source.fit()
    if source.kind != "matrix":  # The caller then repeats the edit that the model was trained on.
        encoding = encoding.get("base", encoding)
    if schema.is_trained and not schema.encoding and encoding["kind"] != "matrix":
        raise InputError(
            "The model does not know how its features were made: it was trained on a graph that "
            "load_graph did not return, or that was cut or given other features since. Prepare "
            "new features in the same way, and pass them with --features."
        )
    graph.ndata["feat"] = source.encode(encoding)

    label = np.full(parts.count, -1) if parts.label is None else parts.label
    for name, values in {"label": label, **parts.masks}.items():
        if len(values) != parts.count:
            raise InputError(
                f"{parts.where} has {parts.count} nodes, but {len(values)} {name} rows."
            )
    masks, classes = choose_split(parts.masks, label, options, parts.where), parts.origin.classes
    if classes:
        # Classes of test nodes alone come last, so that they do not shape the model.
        trained = [classes[index] for index in used_classes(label[masks["train"] | masks["val"]])]
        label, classes = renumbered(label, classes, schema.classes or trained)
    is_drawn = parts.is_drawn or not count_splits(parts.masks) or bool(options.labels_per_class)
    if is_drawn and not options.labels_per_class:
        masks = schema.seen.resplit(masks, ids, Labels(label, classes), is_drawn)
    graph.ndata["label"] = torch.from_numpy(label).to(
        torch.int64 if label.ndim == 1 else torch.float32
    )
    for name, mask in masks.items():
        graph.ndata[f"{name}_mask"] = torch.from_numpy(mask)
    repeated = {
        name: value
        for name in ("decimal", "split", "seed")
        if (value := getattr(options, name)) is not None
    }
    origin = replace(
        parts.origin,
        where=parts.where,
        classes=classes,
        encoding=encoding,
        source=source,
        given_features=given is not None or parts.origin.given_features,
        reading=repeated | parts.origin.reading | {"directed": directed},
        labels_per_class=options.labels_per_class,
        notes=parts.origin.notes | source.describe(encoding),
    )
    stamp(graph, origin, ids, is_drawn, parts.numbering)
    return graph


def _structure(parts: Parts, directed: bool) -> dgl.DGLGraph:
    if not parts.count:
        raise InputError(f"{parts.where} has no nodes.")
    sources, targets, weights = parts.sources, parts.targets, parts.weights
    for ends in sources, targets:
        if ends.dtype.kind not in "iu":
            raise InputError(f"{parts.where}: edges must hold node numbers, not {ends.dtype}.")
        if len(ends) and not 0 <= ends.min() <= ends.max() < parts.count:
            edge = np.flatnonzero((ends < 0) | (ends >= parts.count))[0]
            raise InputError(
                f"{parts.where}: edge {edge} names the unknown node {ends[edge]}. Nodes are "
                f"numbered from 0 to {parts.count - 1}."
            )
    if weights is not None:
        weights = np.array(weights, np.float32)
        try:
            checked_weights(torch.from_numpy(weights), len(sources))
        except InputError as error:
            raise InputError(f"{parts.where}: {error}") from None
        weights = weights.ravel()
    if not directed:
        sources, targets, weights = _undirected(sources, targets, weights)
    pair = tuple(torch.from_numpy(np.require(e, np.int64, ["C", "W"])) for e in (sources, targets))
    graph = dgl.graph(pair, num_nodes=parts.count)
    if weights is not None:
        graph.edata["weight"] = torch.from_numpy(weights)
    return graph


def _undirected(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each distinct pair once in each direction, with the largest of its weights.

    The largest, because listing an edge twice or in both directions must not change it.
    """
    pairs = np.minimum(sources, targets, dtype=np.int64, casting="unsafe")
    pairs <<= 32
    np.bitwise_or(pairs, np.maximum(sources, targets), out=pairs, dtype=np.int64, casting="unsafe")
    if weights is None:
        pairs.sort()
    else:
        order = pairs.argsort()
        pairs, weights = pairs[order], weights[order]
    ends = np.empty((2, 2 * len(pairs)), np.int64)
    count = _unpack(ends, pairs)
    if weights is not None and len(weights):
        weights = np.maximum.reduceat(weights, np.flatnonzero(np.diff(pairs, prepend=-1)))
        distinct = len(weights)
        weights = np.concatenate([weights, weights[ends[0, :distinct] != ends[1, :distinct]]])
    return ends[0, :count], ends[1, :count], weights


@compiled
def _unpack(ends: np.ndarray, pairs: np.ndarray) -> int:
    """Write the distinct sorted pairs, then the reverse of those that are no loops. Count them."""
    count = 0
    for index, pair in enumerate(pairs):
        if index == 0 or pair != pairs[index - 1]:
            ends[0, count], ends[1, count] = pair >> 32, pair & 0xFFFFFFFF
            count += 1
    for edge in range(count):
        if ends[0, edge] != ends[1, edge]:
            ends[0, count], ends[1, count] = ends[1, edge], ends[0, edge]
            count += 1
    return count
