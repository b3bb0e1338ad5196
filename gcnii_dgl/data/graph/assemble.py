"""The last step of every reader: arrays in, a DGLGraph in the package's layout out."""

from dataclasses import replace
from typing import Any

import dgl
import numpy as np
import torch

from gcnii_dgl.data.columns.features import Columns
from gcnii_dgl.data.columns.splits import LINK_ENDS, parts_in_time
from gcnii_dgl.data.formats.feature_files import source_of
from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.meaning.features import Joined, Source, learns_embeddings
from gcnii_dgl.data.meaning.node_types import RELATION_FIELD, TYPE_FIELD, sides_of
from gcnii_dgl.data.meaning.origin import stamp
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import SPLITS, choose_split, count_splits
from gcnii_dgl.data.meaning.whole_graphs import GRAPH_FIELD, mark_as_batch, run_starts
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.progress import announce
from gcnii_dgl.propagation.edges import checked_weights, is_symmetric

# New data for a model is read with the first of these options. The others matter only to training,
# and a saved run keeps them for `config`.
_REPEATED = ("decimal", "unlabelled", "split", "seed")
_FOR_TRAINING = (
    *("feature_columns", "ignore_columns", "categorical", "split_by", "labels_per_class"),
    *("day_first", "task", "one_node_type"),
)


def assemble(found: Arrays, request: Request) -> dgl.DGLGraph:
    """The graph. For a trained model, features and labels are made as they were for it."""
    options, schema = request.options, request.schema
    directed = found.directed if options.directed is None else options.directed
    if options.directed is None and schema.knows_only_symmetry:
        graph, directed = _structure(found, directed=True), False
        if not is_symmetric(graph, graph.edata.get("weight")):
            graph = _structure(found, directed)
    else:
        graph = _structure(found, directed)
    ids = np.arange(found.count) if found.ids is None else found.ids
    source = _feature_source(found, ids, options, schema)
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
    _write_fields(graph, found, request)

    labels = found.labels or request.task.unlabelled(found.count)
    for name, values in {"label": labels.values, **found.masks}.items():
        if len(values) != found.count:
            raise InputError(
                f"{found.where} has {found.count} nodes, but {len(values)} {name} rows."
            )
    masks = choose_split(found.masks, labels, options, found.where)
    labels = labels.arranged(masks["train"] | masks["val"], schema)
    is_drawn = found.is_drawn or not count_splits(found.masks) or bool(options.labels_per_class)
    if is_drawn and not options.labels_per_class:
        masks = schema.seen.resplit(masks, ids, labels, is_drawn)
    graph.ndata["label"] = labels.tensor()
    for name, mask in masks.items():
        graph.ndata[f"{name}_mask"] = torch.from_numpy(mask)
    repeated = _given(options, _REPEATED)
    if for_training := _given(options, _FOR_TRAINING):
        repeated["for_training"] = for_training
    origin = replace(
        found.origin,
        where=found.where,
        classes=labels.names,
        encoding=encoding,
        source=source,
        given_features=options.features is not None or found.origin.given_features,
        reading=repeated | found.origin.reading | labels.reading | {"directed": directed},
        labels_per_class=options.labels_per_class,
        notes=found.origin.notes | source.describe(encoding),
    )
    stamp(graph, origin, ids, labels, is_drawn)
    return graph


def _write_fields(graph: dgl.DGLGraph, found: Arrays, request: Request) -> None:
    may_have_sides = request.is_for_links and request.schema.reading.get("has_types", True)
    sides = sides_of(found.sources, found.targets, found.count) if may_have_sides else None
    fields = ({} if sides is None else {TYPE_FIELD: sides}) | found.fields
    graph.ndata.update({name: torch.from_numpy(values) for name, values in fields.items()})


def _given(options: DataOptions, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of these options that have a value, as JSON."""
    values = {name: getattr(options, name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None
    }


def _feature_source(found: Arrays, ids: np.ndarray, options: DataOptions, schema: Schema) -> Source:
    if learns_embeddings(schema.encoding):
        return source_of(None, None, ids, found.where)
    own, source = found.feat, source_of(found.feat, options.features, ids, found.where)
    if options.features is None or not isinstance(own, Columns):
        return source
    if own.named or (schema.encoding or {}).get("kind") == Joined.kind:
        return Joined(own, source)
    unused = (own.table.names[position] for position in own.candidates)
    reason = "not in --feature-columns, beside --features"
    found.origin.notes["ignored node columns"] = dict.fromkeys(unused, reason)
    return source


def _structure(found: Arrays, directed: bool) -> dgl.DGLGraph:
    if not found.count:
        raise InputError(f"{found.where} has no nodes.")
    sources, targets, weights = found.sources, found.targets, found.weights
    for ends in sources, targets:
        if ends.dtype.kind not in "iu":
            raise InputError(f"{found.where}: edges must hold node numbers, not {ends.dtype}.")
        if len(ends) and not 0 <= ends.min() <= ends.max() < found.count:
            edge = np.flatnonzero((ends < 0) | (ends >= found.count))[0]
            raise InputError(
                f"{found.where}: edge {edge} names the unknown node {ends[edge]}. Nodes are "
                f"numbered from 0 to {found.count - 1}."
            )
    if weights is not None:
        weights = np.array(weights, np.float32)
        try:
            checked_weights(torch.from_numpy(weights), len(sources))
        except InputError as error:
            raise InputError(f"{found.where}: {error}") from None
        weights = weights.ravel()
    split, relations = found.edge_split, found.relations
    if (times := found.edge_times) is not None:
        split = parts_in_time(times, times > -np.inf, LINK_ENDS, f"{found.where}: the time")
    if not directed and split is None and relations is None:
        sources, targets, weights = _undirected(sources, targets, weights)
    elif not directed:
        # One edge stands for a pair: the heaviest in the earliest split. Later ones leave no trace.
        keys = relations, weights, None if split is None else -split
        ranked = np.lexsort([each for each in keys if each is not None])
        sources, targets, best = _undirected(sources, targets, ranked.argsort())
        weights, split, relations = (
            None if each is None else each[ranked[best]] for each in (weights, split, relations)
        )
    if (owners := found.fields.get(GRAPH_FIELD)) is not None:  # As `dgl.batch` orders them.
        order = owners[targets].argsort(kind="stable")
        sources, targets = sources[order], targets[order]
        weights = None if weights is None else weights[order]
    pair = tuple(torch.from_numpy(np.require(e, np.int64, ["C", "W"])) for e in (sources, targets))
    graph = dgl.graph(pair, num_nodes=found.count)
    if weights is not None:
        graph.edata["weight"] = torch.from_numpy(weights)
    for number, name in enumerate(() if split is None else SPLITS):
        graph.edata[f"{name}_mask"] = torch.from_numpy(np.asarray(split) == number)
    if relations is not None:
        graph.edata[RELATION_FIELD] = torch.from_numpy(relations)
    if owners is not None:
        mark_as_batch(graph, np.diff(run_starts(owners), append=found.count))
    return graph


def _undirected(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each distinct pair once in each direction, with the largest of its weights.

    The largest, because listing an edge twice or in both directions must not change it.
    """
    announce("Merging", len(sources), "edges")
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
