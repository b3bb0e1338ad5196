"""What every model shares: it states its layers once, and each way of running it drives them."""

from collections.abc import Iterable, Sequence
from typing import Any

import dgl
from torch import Tensor, nn

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation import Propagation


class LayeredModel(nn.Module):
    """Encode each node, take `num_layers` steps over the graph, and decode each node."""

    num_layers: int

    def encode(self, feat: Tensor) -> Tensor:
        """The initial representation H0."""
        raise NotImplementedError

    def step(
        self, index: int, graph: dgl.DGLGraph, hidden: Tensor, initial: Tensor, weight: Tensor | None
    ) -> Tensor:
        """Layer `index`, from the source nodes' `hidden` and the destination nodes' H0."""
        raise NotImplementedError

    def steps(
        self,
        first: int,
        graphs: Sequence[dgl.DGLGraph],
        hidden: Tensor,
        initial: Tensor,
        weights: Sequence[Tensor | None],
    ) -> Tensor:
        """Consecutive layers from `first` on, one for each graph."""
        for index, (graph, weight) in enumerate(zip(graphs, weights, strict=True), first):
            hidden = self.step(index, graph, hidden, initial, weight)
        return hidden

    def decode(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def embed(self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Node embeddings: what the output layer reads."""
        initial, depth = self.encode(feat), self.num_layers
        return self.steps(0, [graph] * depth, initial, initial, [edge_weight] * depth)

    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Logits of shape (nodes, out_feats)."""
        return self.decode(self.embed(graph, feat, edge_weight))

    def decay_groups(
        self, layers: Iterable[nn.Parameter], layer_decay: float, weight_decay: float
    ) -> list[dict[str, Any]]:
        """Optimiser groups: `layers` with their own decay, then every other parameter."""
        layers = list(layers)
        taken = set(layers)
        others = [parameter for parameter in self.parameters() if parameter not in taken]
        return [
            {"params": layers, "weight_decay": layer_decay},
            {"params": others, "weight_decay": weight_decay},
        ]


def check_source_rows(feat: Tensor, propagation: Propagation, width: int) -> None:
    if feat.shape != (propagation.num_sources, width):
        raise InputError(
            f"feat has shape {tuple(feat.shape)}, but needs {(propagation.num_sources, width)}: "
            "one row for each source node of the graph, as wide as the layer."
        )
    if not feat.is_floating_point():
        raise InputError(f"feat must hold floating-point numbers, not {feat.dtype}.")
