"""DGL's `eweight`: a factor for each edge's message, which leaves the degrees as they are."""

import dgl
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.edges import checked_edges, checked_weights, in_sums, without_loops
from gcnii_dgl.propagation.operator import Propagation


class MaskedGraph(dgl.DGLGraph):
    """A graph and its factors, for one call of a model."""

    unmasked: dgl.DGLGraph
    factors: Tensor
    operators: dict[Propagation, Propagation]

    def masking(self, plain: Propagation, edge_weight: Tensor | None) -> Propagation:
        """`plain`, the graph's operator for these weights, with the factors."""
        if plain not in self.operators:
            self.operators[plain] = _masked(self, plain, edge_weight)
        return self.operators[plain]


def masked(graph: dgl.DGLGraph, eweight: Tensor | None) -> dgl.DGLGraph:
    if eweight is None:
        return graph
    if not isinstance(graph, dgl.DGLGraph) or graph.is_block:
        raise InputError("eweight needs a graph or a subgraph. Pass blocks an edge_weight instead.")
    if (factors := checked_weights(eweight, graph.num_edges())) is None:
        return graph
    view = graph.local_var()
    view.__class__ = MaskedGraph
    view.unmasked, view.factors, view.operators = graph, factors.to(graph.device), {}
    return view


def _masked(graph: MaskedGraph, plain: Propagation, edge_weight: Tensor | None) -> Propagation:
    sources, targets = checked_edges(graph)
    factors, count, known = graph.factors, plain.num_targets, plain.adjacency
    weights = factors if edge_weight is None else factors * edge_weight.flatten().to(factors)
    adjacency = Adjacency.from_edges(*without_loops(sources, targets, weights), count, count)
    # The loops that the operator added have no factor.
    ends, is_loop = known.targets(), sources == targets
    loops = known.sources == ends
    sizes = in_sums(ends[loops], None if known.weights is None else known.weights[loops], count)
    own = torch.ones_like(sizes).index_put((targets[is_loop].long(),), factors[is_loop])
    adjacency.diagonal = sizes * own
    return Propagation(adjacency, plain.source_scale, plain.target_scale)
