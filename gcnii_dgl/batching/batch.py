"""What passes between a graph, a way of batching it, and the training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.features import Features
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.units import raw_outputs
from gcnii_dgl.propagation.messages import dgl_runs_on
from gcnii_dgl.propagation.partitioned import GraphPart


@dataclass(frozen=True)
class LabelledGraph:
    graph: dgl.DGLGraph
    features: Features
    edge_weight: Tensor | None
    label: Tensor
    nodes: dict[str, Tensor]  # Of the splits that have any in this graph.

    @property
    def is_part(self) -> bool:
        return isinstance(self.graph, GraphPart)


class Batch(NamedTuple):
    graph: Any  # A graph, or a block for each layer.
    feat: Tensor
    edge_weight: Any
    rows: Tensor  # For each label, the row or rows of the model's output that the task reads.
    label: Tensor
    ends_step: bool = True  # Otherwise its gradient joins the next batch's.

    def to(self, device: torch.device) -> "Batch":
        """The batch with its node data on a device. An operator moves the graph itself."""
        return self._replace(
            feat=self.feat.to(device), rows=self.rows.to(device), label=self.label.to(device)
        )

    def held_on(self, device: torch.device, is_plain: bool) -> "Batch":
        """The batch moved to a device for good, so that nothing is uploaded twice."""
        if is_plain:
            return self.to(device)
        graph, weights = _moved_structure(self.graph, self.edge_weight, device)
        return self.to(device)._replace(graph=graph, edge_weight=weights)


Feed = Callable[[], Iterator[Batch]]
"""One epoch's batches. All randomness comes from torch's generator."""


def device_of(model: nn.Module) -> torch.device:
    return next((weight.device for weight in model.parameters()), torch.device("cpu"))


def call(
    model: nn.Module, graph: Any, feat: Tensor, edge_weight: Any, method: Callable | None = None
) -> Tensor:
    """The model's output, or its `method`'s, on its own device.

    Someone else's model need not take edge weights unless the graph has them.
    """
    device = device_of(model)
    if not is_plain(model):
        graph, edge_weight = _moved_structure(graph, edge_weight, device)
    keywords = {} if edge_weight is None else {"edge_weight": edge_weight}
    with raw_outputs(model):
        return (model if method is None else method)(graph, feat.to(device), **keywords)


def _moved_structure(graph: Any, edge_weight: Any, device: torch.device) -> tuple[Any, Any]:
    """The graph and weights on a device, where someone else's layers expect them."""
    if isinstance(graph, GraphPart):
        return graph, edge_weight
    return _moved(graph, device) if dgl_runs_on(device) else graph, _moved(edge_weight, device)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [each.to(device) for each in value]
    return None if value is None else value.to(device)


def in_random_order(feeds: Sequence[Feed]) -> Feed:
    """One graph after another."""
    if len(feeds) == 1:
        return feeds[0]
    return lambda: (batch for index in torch.randperm(len(feeds)) for batch in feeds[index]())


def whole_graph(data: LabelledGraph, split: str, device: torch.device) -> Batch:
    nodes = data.nodes[split]
    return Batch(data.graph, data.features.on(device), data.edge_weight, nodes, data.label[nodes])
