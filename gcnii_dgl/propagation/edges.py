"""A graph's edges and weights, checked, and the degrees that follow from them."""

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.messages import index_type
from gcnii_dgl.propagation.relations import joins_two_types


def checked_edges(graph: dgl.DGLGraph) -> tuple[Tensor, Tensor]:
    """Sources and targets in edge order, in the narrowest index type."""
    types = 2 if graph.is_block else 1
    if len(graph.canonical_etypes) != 1 or len(graph.ntypes) != types or joins_two_types(graph):
        raise InputError(
            "The graph has several node or edge types. Use GCNIIConv or GCNConv inside DGL's "
            "HeteroGraphConv, or join the types with load_graph."
        )
    return relation_edges(graph)


def relation_edges(graph: dgl.DGLGraph) -> tuple[Tensor, Tensor]:
    """`checked_edges` for one relation, which may join two node types."""
    sources, targets = graph.edges()
    for ids, count in (sources, graph.num_src_nodes()), (targets, graph.num_dst_nodes()):
        # DGL accepts negative ids, and then reads out of bounds.
        if len(ids) and not 0 <= ids.min() <= ids.max() < count:
            raise InputError(f"The graph has edges to node ids outside 0 to {count - 1}.")
    narrow = index_type(graph.num_edges() + max(graph.num_src_nodes(), graph.num_dst_nodes()))
    return sources.to(narrow), targets.to(narrow)


def checked_weights(edge_weight: Tensor | None, num_edges: int) -> Tensor | None:
    """One float64 weight for each edge, or None where that gives the same result."""
    if edge_weight is None:
        return None
    if not isinstance(edge_weight, Tensor):
        raise InputError(f"edge_weight must be a tensor, not {type(edge_weight).__name__}.")
    if edge_weight.shape not in ((num_edges,), (num_edges, 1)):
        raise InputError(
            f"edge_weight has shape {tuple(edge_weight.shape)}, but the graph has {num_edges} "
            f"edges. Edge weights have shape ({num_edges},) or ({num_edges}, 1)."
        )
    weights = edge_weight.reshape(num_edges).double()
    if not (valid := is_valid_weight(weights)).all():
        edge = int(valid.int().argmin())
        raise InputError(
            f"The edge weights must be finite and not negative, but edge_weight[{edge}] is "
            f"{weights[edge].item():g}."
        )
    may_change = weights.requires_grad or torch.jit.is_tracing()
    return weights if may_change or (weights != 1).any() else None


def is_valid_weight(weights: Tensor) -> Tensor:
    return weights.isfinite() & (weights >= 0)


def _as_matrix(graph: dgl.DGLGraph, edge_weight: Tensor | None) -> sp.csr_matrix:
    ends = tuple(each.numpy(force=True) for each in checked_edges(graph))
    weights = checked_weights(edge_weight, graph.num_edges())
    values = np.ones(len(ends[0]), np.float32) if weights is None else weights.numpy(force=True)
    return sp.csr_matrix((values, ends), (graph.num_nodes(),) * 2)


def is_symmetric(graph: dgl.DGLGraph, edge_weight: Tensor | None) -> bool:
    """Whether as much weight goes each way between any two nodes."""
    matrix = _as_matrix(graph, edge_weight)
    return not (matrix != matrix.T).nnz


def is_merged(graph: dgl.DGLGraph, edge_weight: Tensor | None) -> bool:
    """Whether the edges are symmetric and none is repeated, as in an undirected loaded graph."""
    matrix = _as_matrix(graph, edge_weight)
    return matrix.nnz == graph.num_edges() and not (matrix != matrix.T).nnz


def in_sums(targets: Tensor, weights: Tensor | None, num_nodes: int) -> Tensor:
    """Each node's total incoming weight."""
    if weights is None:
        return torch.bincount(targets, minlength=num_nodes).double()
    return weights.new_zeros(num_nodes).index_add(0, targets, weights)


def lacks_loop(sources: Tensor, targets: Tensor, num_nodes: int) -> Tensor:
    return torch.bincount(targets[sources == targets], minlength=num_nodes) == 0


def with_loops(
    sources: Tensor, targets: Tensor, weights: Tensor | None, num_nodes: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The edges, with a loop of weight 1 for each node that has none."""
    looped = lacks_loop(sources, targets, num_nodes).nonzero().flatten().to(sources.dtype)
    weights = None if weights is None else torch.cat([weights, weights.new_ones(len(looped))])
    return torch.cat([sources, looped]), torch.cat([targets, looped]), weights


def without_loops(
    sources: Tensor, targets: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    if (others := sources != targets).all():
        return sources, targets, weights
    return sources[others], targets[others], None if weights is None else weights[others]


def inverse_root(degrees: Tensor) -> Tensor:
    """D^-1/2. A degree of 0 counts as 1, so that the node's outgoing edges still carry."""
    return degrees.where(degrees > 0, 1.0).rsqrt()
