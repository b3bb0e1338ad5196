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
    relation_edges,
    with_loops,
    without_loops,
)
from gcnii_dgl.propagation.masked import MaskedGraph
from gcnii_dgl.propagation.operator import Bipartite, Propagation, WholePropagation
from gcnii_dgl.propagation.partitioned import GraphPart
from gcnii_dgl.propagation.relations import joins_two_types, relations_of, with_own_fields
from gcnii_dgl.propagation.sampled import is_sample, sampled_propagation


class _Cached(NamedTuple):
    edge_weight: Tensor | None
    propagation: Propagation


# An entry for each answer to (has it weights, has it self-loops).
_Cache = dict[tuple[bool, bool], _Cached]
# Kept beside the graphs: DGL copies a graph's attributes to the graphs derived from it.
_caches: weakref.WeakKeyDictionary[dgl.DGLGraph, tuple[object, _Cache]] = (
    weakref.WeakKeyDictionary()
)
_relations: dict[int, tuple[tuple[Tensor, ...], _Cache]] = {}


def propagation_of(
    graph: dgl.DGLGraph | Propagation,
    edge_weight: Tensor | None = None,
    self_loops: bool = True,
    two_types: bool = False,
) -> Propagation:
    """The operator P of a graph or, without any self-loops, I - L. One stands for itself.

    A caller that passes `two_types` can take a `Bipartite` one.
    """
    if isinstance(graph, Propagation):
        return graph
    if isinstance(graph, GraphPart):
        return graph.operator(edge_weight, self_loops)
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"graph must be a DGLGraph, not {type(graph).__name__}.")
    if isinstance(graph, MaskedGraph):
        return graph.masking(propagation_of(graph.unmasked, edge_weight, self_loops), edge_weight)
    if len(types := graph.canonical_etypes) > 1 or not (two_types or types[0][0] == types[0][2]):
        checked_edges(graph)  # Refuses it.
    is_learned = getattr(edge_weight, "requires_grad", False) and torch.is_grad_enabled()
    if is_learned or torch.jit.is_tracing():  # Each trace must record the same steps.
        return _normalise(graph, edge_weight, self_loops)
    cache = _cache_of(graph)
    cached = cache.get(kind := (edge_weight is not None, self_loops))
    # Weights can change unseen, so their values are compared.
    if cached and _equal(cached.edge_weight, edge_weight):
        return cached.propagation
    with torch.inference_mode(False), torch.no_grad():
        propagation = _normalise(graph, edge_weight, self_loops)
        copy = None if edge_weight is None else edge_weight.clone()
    cache[kind] = _Cached(copy, propagation)
    return propagation


def _cache_of(graph: dgl.DGLGraph) -> _Cache:
    structure, cache = _caches.get(graph, (None, {}))
    if structure is not graph._graph:  # DGL replaces that on every edit.
        may_be_a_view = not graph.is_block and graph.canonical_etypes[0][1] != "_E"
        cache = _relation_cache(graph) if may_be_a_view else {}
        _caches[graph] = graph._graph, cache
    return cache


def _relation_cache(view: dgl.DGLGraph) -> _Cache:
    """`HeteroGraphConv` makes a new view for each call. Only its frame of edge fields stays."""
    frame, sizes = view._edge_frames[0], torch.tensor([*map(view.num_nodes, view.ntypes)])
    key, structure = id(frame), (sizes, *relations_of(view)[0].edges())
    if key not in _relations:
        weakref.finalize(frame, _relations.pop, key, None)
    if key not in _relations or not all(map(_equal, _relations[key][0], structure)):
        _relations[key] = structure, {}
    return _relations[key][1]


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
    graph = with_own_fields(relations_of(graph)[0])
    sources, targets = relation_edges(graph)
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
    if joins_two_types(graph):
        sizes = graph.num_src_nodes(), graph.num_dst_nodes()
        degrees = in_sums(sources, weights, sizes[0]), in_sums(targets, weights, sizes[1])
        adjacency = Adjacency.from_edges(sources, targets, weights, *sizes)
        return Bipartite(adjacency, inverse_root(degrees[0]), inverse_root(degrees[1]))
    count = graph.num_nodes()
    edges = sources, targets, weights
    sources, targets, weights = with_loops(*edges, count) if self_loops else without_loops(*edges)
    scale = inverse_root(in_sums(targets, weights, count))
    adjacency = Adjacency.from_edges(sources, targets, weights, count, count)
    return WholePropagation(adjacency, scale, scale)
