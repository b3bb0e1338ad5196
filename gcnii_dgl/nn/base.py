"""What every model shares: it states its layers once, and each way of running it drives them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import dgl
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.propagation import Propagation, propagation_of, propagations_of

Graphs: TypeAlias = dgl.DGLGraph | Sequence[dgl.DGLGraph]
Weights = Tensor | Sequence[Tensor | None] | None


class LayeredModel(nn.Module):
    """Encode each node, take `num_layers` steps over the graph, and decode each node."""

    settings: dict[str, Any]  # The constructor's arguments, for a saved run.

    def __init__(self, num_layers: int, hidden_feats: int, recompute: bool) -> None:
        super().__init__()
        check_range("num_layers", num_layers, 1, whole=True)
        check_range("hidden_feats", hidden_feats, 1, whole=True)
        self.num_layers, self.hidden_feats, self.recompute = num_layers, hidden_feats, recompute

    def encode(self, feat: Tensor) -> Tensor:
        """The initial representation H0."""
        raise NotImplementedError

    def step(
        self,
        index: int,
        graph: dgl.DGLGraph,
        hidden: Tensor,
        initial: Tensor,
        weight: Tensor | None,
    ) -> Tensor:
        """Layer `index`, from the source nodes' `hidden` and the destination nodes' H0."""
        raise NotImplementedError

    def decode(self, hidden: Tensor) -> Tensor:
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
            if (targets := propagation_of(graph, weight).num_targets) < len(initial):
                initial = initial[:targets]  # A block's destination nodes lead its source nodes.
            hidden = self.step(index, graph, hidden, initial, weight)
        return hidden

    def embed(self, graph: Graphs, feat: Tensor, edge_weight: Weights = None) -> Tensor:
        """Node embeddings: what the output layer reads."""
        graphs, weights = self._for_each_layer(graph, edge_weight)
        if any(getattr(weight, "requires_grad", False) for weight in weights):
            # Operators with gradients are not cached, so each is made here, once for its layers.
            graphs, weights = propagations_of(graphs, weights), [None] * len(graphs)
        if len(feat) != (nodes := propagation_of(graphs[0], weights[0]).num_sources):
            raise InputError(
                f"feat has shape {tuple(feat.shape)}, but the graph has {nodes} source nodes. "
                "Pass one row for each."
            )
        hidden = initial = self.encode(feat)
        first = 0
        if self.recompute and torch.is_grad_enabled():
            for length in segment_lengths(self.num_layers)[:-1]:
                layers = slice(first, first + length)
                inputs = first, graphs[layers], hidden, initial, weights[layers]
                hidden, first = checkpoint(self.steps, *inputs, use_reentrant=False), layers.stop
        return self.steps(first, graphs[first:], hidden, initial, weights[first:])

    def forward(self, graph: Graphs, feat: Tensor, edge_weight: Weights = None) -> Tensor:
        """Logits for each node of a graph, or for the last block's destination nodes.

        Blocks come one for each layer, and so do their edge weights.
        """
        return self.decode(self.embed(graph, feat, edge_weight))

    def _for_each_layer(self, graph: Graphs, edge_weight: Any) -> tuple[list, list]:
        depth = self.num_layers
        if not isinstance(graph, list | tuple):
            if not getattr(graph, "is_block", False):
                return [graph] * depth, [edge_weight] * depth
            graph, edge_weight = [graph], [edge_weight]
        if len(graph) != depth:
            raise InputError(
                f"The model has {depth} layers, but got {len(graph)} blocks. Sample one for each "
                "layer, or run all layers on a subgraph from ShaDowKHopSampler."
            )
        if edge_weight is None:
            edge_weight = [None] * depth
        if not isinstance(edge_weight, list | tuple) or len(edge_weight) != depth:
            raise InputError("With blocks, edge_weight is a list with a tensor for each block.")
        return list(graph), list(edge_weight)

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


def segment_lengths(depth: int) -> list[int]:
    """Segments of about sqrt(depth) layers. The last is a full one, as it is not computed twice."""
    length = math.ceil(math.sqrt(depth))
    whole, rest = divmod(depth, length)
    return [rest] * bool(rest) + [length] * whole


def check_source_rows(feat: Tensor, propagation: Propagation, width: int) -> None:
    if feat.shape != (propagation.num_sources, width):
        raise InputError(
            f"feat has shape {tuple(feat.shape)}, but needs {(propagation.num_sources, width)}: "
            "one row for each source node of the graph, as wide as the layer."
        )
    if not feat.is_floating_point():
        raise InputError(f"feat must hold floating-point numbers, not {feat.dtype}.")
