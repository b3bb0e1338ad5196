"""What `prepare(graph).subgraph(nodes)` gives, without DGL's three further copies of the edges."""

import dgl
import torch
from torch import Tensor

from gcnii_dgl.propagation.edges import checked_edges, in_sums, lacks_loop
from gcnii_dgl.propagation.normalise import propagation_of
from gcnii_dgl.propagation.prepare import NODE, TARGET, TOTALS, WEIGHT


class Subgraphs:
    """Cuts them out of the whole graph's operator, one at a time."""

    def __init__(self, graph: dgl.DGLGraph, edge_weight: Tensor | None) -> None:
        self.edges = propagation_of(graph, edge_weight).adjacency
        self._weight_type = None if edge_weight is None else edge_weight.dtype
        self._loop_is_ours = lacks_loop(*checked_edges(graph), graph.num_nodes())
        self._places = torch.full([graph.num_nodes()], -1, dtype=self.edges.sources.dtype)

    def of(self, nodes: Tensor) -> dgl.DGLGraph:
        """The edges among these distinct nodes, with any weights in `edata["weight"]`."""
        edges, count, added = self.edges.into(nodes), len(nodes), self._loop_is_ours[nodes]
        self._places[nodes] = torch.arange(count, dtype=self._places.dtype)
        sources, targets = self._places.index_select(0, edges.sources), edges.targets()
        self._places[nodes] = -1
        is_loop = sources == targets
        kept = ((sources >= 0) & ~(is_loop & added.index_select(0, targets))).nonzero()[:, 0]
        sample = dgl.graph((sources[kept], targets[kept]), num_nodes=count)

        def totals(weights: Tensor | None) -> Tensor:
            loops = in_sums(targets[is_loop], None if weights is None else weights[is_loop], count)
            return torch.stack([in_sums(targets, weights, count), loops], 1)

        sample.ndata[dgl.NID], sample.ndata[TOTALS] = nodes.to(sample.idtype), totals(None)
        sample.ndata[NODE] = torch.stack([nodes + 1, edges.starts.diff() - added.long()], 1)
        sample.edata[TARGET] = (nodes + 1).index_select(0, targets[kept])
        if self._weight_type is not None:
            weights = torch.ones(len(kept)) if edges.weights is None else edges.weights[kept]
            sample.edata["weight"] = weights.to(self._weight_type)
            sample.edata[WEIGHT + "weight"] = weights.float()
            sample.ndata[TOTALS + "weight"] = totals(edges.weights)
        return sample
