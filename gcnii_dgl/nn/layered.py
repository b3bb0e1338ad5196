"""A model that states its layers once. Each way of running it drives them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import dgl
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import Graphs, Model, Weights, check_is_tensor
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import Snapshot
from gcnii_dgl.nn.uncompiled import uncompiled
from gcnii_dgl.propagation import propagation_of, propagations_of


class LayeredModel(Model):
    """Encode each node, take `num_steps` steps of one hop over the graph, and decode each node."""

    self_loops = True  # Whether a step's operator has them.

    def __init__(
        self, num_layers: int, hidden_feats: int, recompute: bool, steps_per_layer: int = 1
    ) -> None:
        super().__init__(num_layers, hidden_feats, steps_per_layer)
        self.recompute = recompute

    def encode(self, feat: Tensor) -> Tensor:
        """The initial representation H0."""
        raise NotImplementedError

    def initial(self, feat: Tensor, scale: Tensor, known: Tensor | None) -> Tensor:
        """H0 from some nodes' raw features, their degrees^-1/2, and any known labels."""
        return self.encode(self.scaled(feat))

    def step(
        self,
        index: int,
        graph: dgl.DGLGraph,
        hidden: Tensor,
        initial: Tensor,
        weight: Tensor | None,
    ) -> Tensor:
        """Step `index`, from the source nodes' `hidden` and the destination nodes' H0.

        `graph` is a DGL graph or block. In training on parts it is a part, which only this
        package's layers take.
        """
        raise NotImplementedError

    def steps(
        self,
        first: int,
        graphs: Sequence[dgl.DGLGraph],
        hidden: Tensor,
        initial: Tensor,
        weights: Sequence[Tensor | None],
    ) -> Tensor:
        """Consecutive steps from `first` on, one for each graph."""
        for index, (graph, weight) in enumerate(zip(graphs, weights, strict=True), first):
            targets = propagation_of(graph, weight, self.self_loops).num_targets
            if targets < len(initial):
                initial = _leading(
                    initial, targets
                )  # A block's destination nodes lead its sources.
            hidden = self.step(index, graph, hidden, initial, weight)
        return hidden

    def embed(self, graph: Graphs, feat: Tensor, edge_weight: Weights = None) -> Tensor:
        return self.through_steps(graph, feat, edge_weight, self.num_steps)

    @uncompiled
    def through_steps(
        self,
        graph: Graphs,
        feat: Tensor,
        edge_weight: Weights,
        count: int,
        known: Tensor | None = None,
    ) -> Tensor:
        """The representation after the first `count` steps."""
        check_is_tensor(feat)
        graphs, weights = (each[:count] for each in self._for_each_step(graph, edge_weight))
        is_learned = any(getattr(weight, "requires_grad", False) for weight in weights)
        if (is_learned or not feat.is_cpu) and is_plain(self):
            # Operators with gradients are not cached, and looking one up can make a GPU wait. So
            # each is found here, once for its layers.
            graphs = propagations_of(graphs, weights, self.self_loops)
            weights = [None] * len(graphs)
        hidden = initial = self._initial_on(graphs[0], feat, weights[0], known)
        first = 0
        if self.recompute and torch.is_grad_enabled():
            for length in segment_lengths(count)[:-1]:
                layers = slice(first, first + length)
                inputs = first, graphs[layers], hidden, initial, weights[layers]
                hidden = checkpoint(
                    self.steps,
                    *inputs,
                    use_reentrant=False,
                    # The second pass must see the statistics that the first did, and change none.
                    context_fn=lambda: (nullcontext(), Snapshot(self)),
                )
                first = layers.stop
        return self.steps(first, graphs[first:], hidden, initial, weights[first:])

    def layer_outputs(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Iterator[Tensor]:
        check_is_tensor(feat)
        hidden = initial = self._initial_on(graph, feat, edge_weight, None)
        yield hidden
        graphs, weights = [graph] * self.steps_per_layer, [edge_weight] * self.steps_per_layer
        for first in range(0, self.num_steps, self.steps_per_layer):
            yield (hidden := self.steps(first, graphs, hidden, initial, weights))

    def _initial_on(
        self, graph: dgl.DGLGraph, feat: Tensor, weight: Tensor | None, known: Tensor | None
    ) -> Tensor:
        operator = propagation_of(graph, weight, self.self_loops)
        if len(feat) != operator.num_sources:
            raise InputError(
                f"feat has shape {tuple(feat.shape)}, but the graph has {operator.num_sources} "
                "source nodes. Pass one row for each."
            )
        return self.initial(feat, operator.scale_on(feat.device), known)

    def _for_each_step(self, graph: Graphs, edge_weight: Any) -> tuple[list, list]:
        depth = self.num_steps
        if not isinstance(graph, list | tuple):
            if not getattr(graph, "is_block", False):
                return [graph] * depth, [edge_weight] * depth
            graph, edge_weight = [graph], [edge_weight]
        if len(graph) != depth:
            raise InputError(
                f"The model has {self.num_layers} layers, which span {depth} hops, but got "
                f"{len(graph)} blocks. Sample one for each hop, or run all layers on a subgraph "
                "from ShaDowKHopSampler."
            )
        if edge_weight is None:
            edge_weight = [None] * depth
        if not isinstance(edge_weight, list | tuple) or len(edge_weight) != depth:
            raise InputError("With blocks, edge_weight is a list with a tensor for each block.")
        return list(graph), list(edge_weight)


def _leading(rows: Tensor, count: int) -> Tensor:
    if rows.layout is torch.strided:
        return rows[:count]
    return rows.to_sparse_coo().index_select(0, torch.arange(count, device=rows.device))


def segment_lengths(depth: int) -> list[int]:
    """Segments of about sqrt(depth) layers. The last is a full one, as it is not computed twice."""
    length = math.ceil(math.sqrt(depth))
    whole, rest = divmod(depth, length)
    return [rest] * bool(rest) + [length] * whole
