"""`prepare`: put whole-graph degrees where DGL's samplers will copy them into every sample."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import dgl
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import (
    checked_edges,
    checked_weights,
    in_sums,
    is_valid_weight,
    lacks_loop,
    relation_edges,
)
from gcnii_dgl.propagation.relations import (
    PREFIX,
    field_prefix,
    joins_two_types,
    relations_of,
    with_own_fields,
)

# For each node: its id + 1, and how many edges come in.
NODE = PREFIX + "node"
# For each edge: its target's id + 1. DGL gives 0 to edges that are added later.
TARGET = PREFIX + "target"
# Followed by an edge field's name, or by nothing for no weights. TOTALS holds each node's
# weighted degree and the weight of its self-loops, and WEIGHT the weights that gave them.
TOTALS, WEIGHT = PREFIX + "totals:", PREFIX + "weight:"
# For each edge of a sample that is not plainly uniform: a factor for its target's sum that removes
# the bias, or 0 where there is none.
GAIN = PREFIX + "gain"


def _forget(graph: dgl.DGLGraph) -> None:
    for relation in relations_of(graph):
        for fields in relation.srcdata, relation.dstdata, relation.edata:
            for key in [key for key in fields if key.startswith(PREFIX)]:
                del fields[key]


def _forgetting(edit: Callable[..., None]) -> Callable[..., None]:
    def method(graph: dgl.DGLGraph, *args: Any, **kwargs: Any) -> None:
        _forget(graph)
        edit(graph, *args, **kwargs)

    return method


def _state_of(weights: Tensor) -> tuple[Tensor, object]:
    """The tensor, and something that is equal again only while it stays unedited."""
    return weights, object() if weights.is_inference() else weights._version


def _drop_changed_weights(graph: "PreparedGraph") -> None:
    """A sample shows only its own edges' weights, so a change to the others is caught here."""
    for (etype, key), (tensor, version) in list(graph.weights_seen.items()):
        if WEIGHT + key not in (fields := graph.edges[etype].data):
            continue
        if (weights := fields.get(key)) is tensor and _state_of(tensor)[1] == version:
            continue
        if weights is not None and torch.equal(weights.flatten().float(), fields[WEIGHT + key]):
            # A new dictionary, because `graph.to(device)` shares this one with the original.
            graph.weights_seen = graph.weights_seen | {(etype, key): _state_of(weights)}
        else:
            del fields[WEIGHT + key]


def _note_bias(sample: dgl.DGLGraph, asked: dict[str, Any]) -> None:
    """A block does not record how it was drawn, so `GAIN` does."""
    fanout = asked.get("fanout")
    is_weighed = asked.get("prob") is not None or "weight" in asked
    for each in relations_of(sample):
        if (nodes := with_own_fields(each).dstdata.get(NODE)) is None:
            continue
        if is_weighed or asked.get("edge_dir", "in") != "in":
            each.edata[GAIN] = torch.zeros(each.num_edges(), device=each.device)
        elif asked.get("importance_sampling") == 0 and isinstance(fanout, int) and fanout > 0:
            # LABOR takes each edge with the chance fanout / degree, so may take none of a node's.
            degrees = nodes[each.edges()[1].long(), 1].double()
            each.edata[GAIN] = 1 / (1 - (1 - fanout / degrees).clamp(min=0) ** degrees)


def _has_degrees(graph: Any) -> bool:
    """True for a prepared graph, and for one that was derived from it."""
    if not isinstance(graph, dgl.DGLGraph) or graph.is_block:
        return False
    return any(key.endswith(NODE) for each in graph.ntypes for key in graph.nodes[each].data)


def _sampling(sample: Callable[..., Any]) -> Callable[..., Any]:
    """One of DGL's sampling functions, with a prepared graph's checks before it and after."""
    signature = inspect.signature(sample)

    @functools.wraps(sample)
    def checked(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if not _has_degrees(graph):
            return sample(graph, *args, **kwargs)
        if isinstance(graph, PreparedGraph):
            _drop_changed_weights(graph)
        asked = signature.bind(graph, *args, **kwargs)
        asked.apply_defaults()
        if graph.idtype == torch.int32 and "mapping" in asked.arguments:
            # With 32-bit ids DGL fails to reset a table that it reuses, and corrupts later blocks.
            asked.arguments["mapping"] = None
        result = sample(*asked.args, **asked.kwargs)
        _note_bias(result[0] if isinstance(result, tuple) else result, asked.arguments)
        return result

    return checked


def _shadow_sampling(sample: Callable[..., Any]) -> Callable[..., Any]:
    """ShaDow cuts its subgraph anew, which drops the note on how its nodes were drawn."""

    @functools.wraps(sample)
    def checked(sampler: Any, *args: Any, **kwargs: Any) -> Any:
        result = sample(sampler, *args, **kwargs)
        if _has_degrees(result[-1]):
            _note_bias(result[-1], {"prob": sampler.prob})
        return result

    return checked


class PreparedGraph(dgl.DGLGraph):
    """Drops its degrees when it is edited, so that no sample can carry stale ones."""

    weights_seen: dict[tuple, tuple[Tensor, object]] = {}  # noqa: RUF012 (never edited in place)

    add_nodes = _forgetting(dgl.DGLGraph.add_nodes)
    add_edges = _forgetting(dgl.DGLGraph.add_edges)
    remove_nodes = _forgetting(dgl.DGLGraph.remove_nodes)
    remove_edges = _forgetting(dgl.DGLGraph.remove_edges)


def _watch_samplers() -> None:
    """Wrap those of DGL's ways to sample that this version has. Other graphs pass through."""
    for name in "subgraph", "sample_neighbors", "sample_neighbors_fused", "sample_labors":
        if method := getattr(dgl.DGLGraph, name, None):
            setattr(PreparedGraph, name, _sampling(method))
    # `dgl.sampling.sample_neighbors(graph, ...)` and its like call no method of the graph.
    for module, name in ("neighbor", "_sample_neighbors"), ("labor", "_sample_labors"):
        if function := getattr(owner := sys.modules.get(f"dgl.sampling.{module}"), name, None):
            setattr(owner, name, _sampling(function))
    dgl.sampling.select_topk = _sampling(dgl.sampling.select_topk)
    shadow = dgl.dataloading.ShaDowKHopSampler
    shadow.sample = _shadow_sampling(shadow.sample)


_watch_samplers()


def prepare(graph: dgl.DGLGraph, edge_weight: Tensor | None = None) -> dgl.DGLGraph:
    """A copy of the graph, sharing its memory, whose blocks and subgraphs the layers can take.

    Any field of `edata` that holds one weight for each edge can then be passed, from the sample,
    as `edge_weight`. An `edge_weight` given here becomes the copy's `edata["weight"]`.

    Example:
        >>> from gcnii_dgl import GCNII
        >>> graph = prepare(dgl.rand_graph(100, 800))
        >>> sampler = dgl.dataloading.NeighborSampler([5, 5])
        >>> inputs, _, blocks = sampler.sample(graph, torch.arange(10))
        >>> GCNII(4, 16, 3, num_layers=2)(blocks, torch.rand(100, 4)[inputs]).shape
        torch.Size([10, 3])
    """
    if not isinstance(graph, dgl.DGLGraph) or graph.is_block:
        raise InputError(f"prepare takes the whole DGLGraph, not a {type(graph).__name__}.")
    prepared = graph.local_var()
    prepared.__class__ = PreparedGraph
    _forget(prepared)
    if edge_weight is not None:
        checked_weights(edge_weight, len(checked_edges(graph)[0]))
        prepared.edata["weight"] = edge_weight
    prepared.weights_seen = {
        (relation.canonical_etypes[0], key): _state_of(relation.edata[key])
        for relation in relations_of(prepared)
        for key in _write_degrees(relation, "" if graph.is_homogeneous else field_prefix(relation))
    }
    return prepared


def _write_degrees(relation: dgl.DGLGraph, prefix: str) -> list[str]:
    """Give a relation the fields above, and return the names of its edge weights."""
    sources, targets = relation_edges(relation)
    sides = [(relation.dstdata, targets, relation.num_dst_nodes())]
    if is_bipartite := joins_two_types(relation):
        sides.append((relation.srcdata, sources, relation.num_src_nodes()))
    candidates, is_loop = _weight_fields(relation), (sources == targets) & (not is_bipartite)
    for fields, ends, count in sides:
        added = 0 if is_bipartite else lacks_loop(sources, targets, count).unsqueeze(1)
        for key, weights in ({"": None} | candidates).items():
            loops = in_sums(ends[is_loop], None if weights is None else weights[is_loop], count)
            totals = torch.stack([in_sums(ends, weights, count), loops], 1)
            fields[prefix + TOTALS + key] = totals + added
        ids = torch.arange(1, count + 1, device=relation.device)
        fields[prefix + NODE] = torch.stack([ids, in_sums(ends, None, count).long()], 1)
    for key, weights in candidates.items():
        relation.edata[WEIGHT + key] = weights.float()
    relation.edata[TARGET] = targets + 1
    return list(candidates)


def attach_degrees(blocks: Sequence[dgl.DGLGraph], graph: Any) -> Sequence[dgl.DGLGraph]:
    """Fetch for GraphBolt's or DistDGL's blocks what other samplers copy, and return the blocks.

    `graph` is `prepare(whole_graph)`, or the DistGraph of parts that were made from that. The
    blocks must have been drawn uniformly, and need their edges' ids for edge weights.
    """
    if len(graph.canonical_etypes) > 1 or len(graph.ntypes) > 1:
        raise InputError("attach_degrees takes one node and edge type. Use DGL's own samplers.")
    if NODE not in (node_keys := list(graph.ndata.keys())):
        raise InputError("The graph has no degrees. Pass or partition `gcnii_dgl.prepare(graph)`.")
    if dgl.NID not in blocks[0].srcdata:
        raise InputError("The first block has no node ids. Pass all of a mini-batch's blocks.")
    if isinstance(graph, PreparedGraph):
        _drop_changed_weights(graph)

    def fetched(values: Any, ids: Tensor) -> Tensor:
        return values[ids.to(graph.device, torch.int64)].to(ids.device)

    nodes = blocks[0].srcdata[dgl.NID]
    for block in blocks:
        # GraphBolt gives ids to the first block alone. The later ones' sources lead those.
        nodes = block.srcdata.get(dgl.NID, nodes[: block.num_src_nodes()])
        for key in (key for key in node_keys if key.startswith(PREFIX)):
            block.srcdata[key] = fetched(graph.ndata[key], nodes)
            block.dstdata[key] = block.srcdata[key][: block.num_dst_nodes()]
        block.edata[TARGET] = block.dstdata[NODE][block.edges()[1].long(), 0]
        weight_keys = [key for key in list(graph.edata.keys()) if key.startswith(WEIGHT)]
        for key in weight_keys if dgl.EID in block.edata else ():
            weights = fetched(graph.edata[key], block.edata[dgl.EID])
            block.edata[key] = block.edata[key.removeprefix(WEIGHT)] = weights
    return blocks


def _weight_fields(graph: dgl.DGLGraph) -> dict[str, Tensor]:
    return {
        key: values.detach().flatten().double()
        for key, values in graph.edata.items()
        if key not in (dgl.EID, dgl.ETYPE)
        and isinstance(values, Tensor)
        and values.shape[1:] in ((), (1,))
        and is_valid_weight(values).all()
    }
