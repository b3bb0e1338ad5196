"""From a DGL graph to its operator, computed once."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import dgl
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.progress import announce
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.edges import (
    checked_edges,
    checked_weights,
    in_sums,
    inverse_root,
    with_loops,
    without_loops,
)
from gcnii_dgl.propagation.operator import Propagation, WholePropagation
from gcnii_dgl.propagation.partitioned import GraphPart
from gcnii_dgl.propagation.sampled import is_sample, sampled_propagation


class _Cached(NamedTuple):
    structure: object
    edge_weight: Tensor | None
    propagation: Propagation


# Kept beside the graphs: DGL copies a graph's attributes to the graphs derived from it.
# A graph has one entry for each answer to (has it weights, has it self-loops).
_caches: weakref.WeakKeyDictionary[dgl.DGLGraph, dict[tuple[bool, bool], _Cached]] = (
    weakref.WeakKeyDictionary()
)


def propagation_of(
    graph: dgl.DGLGraph | Propagation, edge_weight: Tensor | None = None, self_loops: bool = True
) -> Propagation:
    """The operator P of a graph or, without any self-loops, I - L. One stands for itself."""
    if isinstance(graph, Propagation):
        return graph
    if isinstance(graph, GraphPart):
        return graph.operator(edge_weight, self_loops)
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"graph must be a DGLGraph, not {type(graph).__name__}.")
    if isinstance(edge_weight, Tensor) and edge_weight.requires_grad and torch.is_grad_enabled():
        return _normalise(graph, edge_weight, self_loops)
    cache, kind = _caches.setdefault(graph, {}), (edge_weight is not None, self_loops)
    cached = cache.get(kind)
    # DGL replaces `_graph` on every edit. Weights can change unseen, so their values are compared.
    if cached and cached.structure is graph._graph and _equal(cached.edge_weight, edge_weight):
        return cached.propagation
    with torch.inference_mode(False), torch.no_grad():
        propagation = _normalise(graph, edge_weight, self_loops)
        copy = None if edge_weight is None else edge_weight.clone()
    cache[kind] = _Cached(graph._graph, copy, propagation)
    return propagation


def propagations_of(
    graphs: Sequence[dgl.DGLGraph | Propagation],
    edge_weights: Sequence[Tensor | None],
    self_loops: bool = True,
) -> list[Propagation]:
    """Each layer's operator, looked up once for the layers that share a graph and weights."""
    keys = [(id(graph), id(weight)) for graph, weight in zip(graphs, edge_weights, strict=True)]
    distinct = dict(zip(keys, zip(graphs, edge_weights, strict=True), strict=True))
    operators = {key: propagation_of(*pair, self_loops) for key, pair in distinct.items()}
    return [operators[key] for key in keys]


def _equal(known: Tensor | None, given: Tensor | None) -> bool:
    if known is None or not isinstance(given, Tensor):
        return known is given
    return known.dtype == given.dtype and known.device == given.device and torch.equal(known, given)


def _normalise(graph: dgl.DGLGraph, edge_weight: Tensor | None, self_loops: bool) -> Propagation:
    sources, targets = checked_edges(graph)
    if isinstance(edge_weight, Tensor):  # The graph stays on the CPU where DGL has no GPU support.
        edge_weight = edge_weight.to(graph.device)
    weights = checked_weights(edge_weight, len(sources))
    if is_sample(graph, sources, targets):
        return sampled_propagation(graph, sources, targets, weights, edge_weight, self_loops)
    if graph.is_block:
        raise InputError(
            "This block does not carry the whole graph's degrees. Sample it from "
            "`graph = gcnii_dgl.prepare(graph)`, and call prepare again after editing the graph. "
            "Pass GraphBolt's and DistDGL's blocks through attach_degrees(blocks, graph)."
        )
    announce("Normalising", len(sources), "edges")
    count = graph.num_nodes()
    edges = sources, targets, weights
    sources, targets, weights = with_loops(*edges, count) if self_loops else without_loops(*edges)
    scale = inverse_root(in_sums(targets, weights, count))
    adjacency = Adjacency.from_edges(sources, targets, weights, count, count)
    return WholePropagation(adjacency, scale, scale)
