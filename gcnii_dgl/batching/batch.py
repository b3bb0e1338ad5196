"""What passes between a graph, a way of batching it, and the training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.known import KnownLabels, hidden_at_random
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
    known: KnownLabels | None = None  # The training labels, for a model that takes them.

    def known_rows(self, nodes: Tensor | slice = slice(None)) -> Tensor | None:
        return self.known and self.known.rows(nodes)

    @property
    def is_part(self) -> bool:
        return isinstance(self.graph, GraphPart)


class Batch(NamedTuple):
    graph: Any  # A graph, or a block for each layer.
    feat: Tensor
    edge_weight: Any
    rows: Tensor  # For each label, the row or rows of the model's output that the task reads.
    label: Tensor
    known: Tensor | None = None  # The labels that are inputs, with a row for each of feat's.
    ends_step: bool = True  # Otherwise its gradient joins the next batch's.
    is_pooled: bool = False  # Its labels are for the graphs in a `dgl.batch`.

    def to(self, device: torch.device) -> "Batch":
        """The batch with its node data on a device. An operator moves the graph itself."""
        moved = ("feat", "rows", "label", "known")
        return self._replace(**{name: _moved(getattr(self, name), device) for name in moved})

    def for_training(self) -> "Batch":
        """The batch with some of its labels as inputs, and only the others to learn from."""
        if self.known is None:
            return self
        known, is_hidden = hidden_at_random(self.known, self.rows)
        return self._replace(known=known, rows=self.rows[is_hidden], label=self.label[is_hidden])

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
    model: nn.Module,
    graph: Any,
    feat: Tensor,
    edge_weight: Any,
    known: Tensor | None = None,
    method: Callable | None = None,
) -> Tensor:
    """The model's output, or its `method`'s, on its own device.

    Someone else's model need not take edge weights unless the graph has them.
    """
    device = device_of(model)
    if not is_plain(model):
        graph, edge_weight = _moved_structure(graph, edge_weight, device)
    inputs = {"edge_weight": edge_weight, "known": _moved(known, device)}
    keywords = {name: value for name, value in inputs.items() if value is not None}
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
    feat = data.features.on(device)
    return Batch(data.graph, feat, data.edge_weight, nodes, data.label[nodes], data.known_rows())
