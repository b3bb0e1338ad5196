"""The operator on a sampler's output: whole-graph degrees, and amends for the missing edges."""

import dgl
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.edges import in_sums, inverse_root, without_loops
from gcnii_dgl.propagation.operator import Bipartite, Propagation
from gcnii_dgl.propagation.prepare import GAIN, NODE, TARGET, TOTALS, WEIGHT, PreparedGraph
from gcnii_dgl.propagation.relations import joins_two_types

_LABOR_IMPORTANCE = "edge_weights"


def is_sample(graph: dgl.DGLGraph, sources: Tensor, targets: Tensor) -> bool:
    """Whether this is a block or a subgraph of a prepared graph, with no edges that that lacks."""
    if isinstance(graph, PreparedGraph) or not (graph.is_block or dgl.NID in graph.dstdata):
        return False
    if NODE not in graph.srcdata or NODE not in graph.dstdata:
        return False
    ids, is_loop = graph.dstdata[NODE][:, 0], _are_loops(graph, sources, targets)
    known = graph.edata[TARGET] == ids[targets] if TARGET in graph.edata else False
    return bool((ids > 0).all() and (known | is_loop).all())


def _are_loops(graph: dgl.DGLGraph, sources: Tensor, targets: Tensor) -> Tensor:
    return (sources == targets) & (not joins_two_types(graph))


def sampled_propagation(
    graph: dgl.DGLGraph,
    sources: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    edge_weight: Tensor | None,
    self_loops: bool,
) -> Propagation:
    """The operator of a block or subgraph. `weights` is the user's `edge_weight`, checked."""
    _check_is_uniform(graph)
    num_sources, num_targets = graph.num_src_nodes(), graph.num_dst_nodes()
    nodes, is_bipartite = graph.dstdata[NODE], joins_two_types(graph)
    if not is_bipartite and not torch.equal(graph.srcdata[NODE][:num_targets], nodes):
        raise InputError(
            "The block's destination nodes must lead its source nodes, for their self-loops. "
            "Make it with include_dst_in_src=True."
        )
    field = _totals_field(graph, sources, targets, edge_weight, weights is None)
    degrees, loops = graph.srcdata[field].unbind(1)
    degrees = degrees if self_loops else degrees - loops
    scale, loops = inverse_root(degrees), loops[:num_targets]
    if graph.is_block:
        sampled = in_sums(targets, None, num_targets) / _gains(graph, targets)
        # Each sampled edge stands for its share of the target's edges.
        factor = torch.where(sampled > 0, nodes[:, 1] / sampled, 1.0)
        if _LABOR_IMPORTANCE in graph.edata and WEIGHT + _LABOR_IMPORTANCE not in graph.edata:
            weights = graph.edata[_LABOR_IMPORTANCE].double() * (1 if weights is None else weights)

    if is_bipartite:
        totals = graph.dstdata[field][:, 0]
        if not graph.is_block:
            factor = _filling(totals, targets, weights)
        adjacency = Adjacency.from_edges(sources, targets, weights, num_sources, num_targets)
        return Bipartite(adjacency, scale, inverse_root(totals) * factor)

    # Self-loops count in full whether or not they were sampled.
    sources, targets, weights = without_loops(sources, targets, weights)

    if graph.is_block:
        adjacency = Adjacency.from_edges(sources, targets, weights, num_sources, num_targets)
        adjacency.diagonal = loops / factor if self_loops else None
    else:
        if self_loops:
            if weights is not None or (loops != 1).any():
                weights = torch.cat(
                    [loops.new_ones(len(sources)) if weights is None else weights, loops]
                )
            own = torch.arange(num_targets, dtype=sources.dtype, device=sources.device)
            sources, targets = torch.cat([sources, own]), torch.cat([targets, own])
        factor = _filling(degrees, targets, weights)
        adjacency = Adjacency.from_edges(sources, targets, weights, num_sources, num_targets)
    return Propagation(adjacency, scale, scale[:num_targets] * factor)


def _filling(degrees: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    """A subgraph's neighbours stand in for those outside it, so that signals keep their size."""
    inside = in_sums(targets, weights, len(degrees))
    return degrees / inside.where(inside > 0, 1.0)


def _gains(block: dgl.DGLGraph, targets: Tensor) -> Tensor:
    """For each destination node, the factor that makes up for the way that it was sampled."""
    gains = torch.ones(block.num_dst_nodes(), dtype=torch.float64, device=targets.device)
    by_edge = block.edata.get(GAIN)
    return gains if by_edge is None else gains.index_put((targets.long(),), by_edge)


def _check_is_uniform(sample: dgl.DGLGraph) -> None:
    if GAIN in sample.edata and not sample.edata[GAIN].all():
        raise InputError(
            "This sample was drawn with prob=, mask=, a top k or edge_dir='out', so its sums would "
            "be biased. Sample incoming edges uniformly, and pass the weights as edge_weight."
        )


def _totals_field(
    graph: dgl.DGLGraph,
    sources: Tensor,
    targets: Tensor,
    edge_weight: Tensor | None,
    all_ones: bool,
) -> str:
    """The field of totals under the whole-graph weights that these were sampled from."""
    if edge_weight is None:
        return TOTALS
    given, is_loop = edge_weight.detach().flatten().float(), _are_loops(graph, sources, targets)
    keys = [key.removeprefix(WEIGHT) for key in graph.edata if key.startswith(WEIGHT)]
    matches = [key for key in keys if ((graph.edata[WEIGHT + key] == given) | is_loop).all()]
    matches = [key for key in matches if graph.edata.get(key) is edge_weight] or matches
    totals = [torch.cat([graph.srcdata[TOTALS + k], graph.dstdata[TOTALS + k]]) for k in matches]
    is_outdated = any(TOTALS + key in graph.srcdata and key not in keys for key in graph.edata)
    if not totals and all_ones and not is_outdated:
        return TOTALS
    if not totals:
        raise InputError(
            "These edge weights are not ones that prepare saw, so their whole-graph degrees are "
            "unknown. Sample from `prepare(graph, edge_weight)`, and pass the sample's "
            "edata['weight']."
        )
    if not all(torch.equal(totals[0], other) for other in totals):
        raise InputError(
            f"These edge weights could be any of {matches}, as prepare saw them. Pass the "
            "sample's own edata field."
        )
    return TOTALS + matches[0]
