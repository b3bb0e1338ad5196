"""Exact inference, layer by layer, in memory that does not grow with depth."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import call, device_of
from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.known import KnownLabels
from gcnii_dgl.batching.reach import around
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import covers
from gcnii_dgl.memory import return_mapped_pages
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.progress import reported
from gcnii_dgl.propagation import Propagation, propagation_of
from gcnii_dgl.propagation.locality import arranged
from gcnii_dgl.propagation.partitioned import GraphPart

BATCH_ELEMENTS = 1 << 25


def default_batch_size(model: LayeredModel, features: Features) -> int:
    """How many rows of features to read at a time. Small graphs take one pass."""
    widths = model.widest, model.made_feats, 0 if features.is_sparse else features.width
    return max(1, BATCH_ELEMENTS // max(widths))


@torch.no_grad()
def infer(
    model: nn.Module,
    graph: dgl.DGLGraph,
    features: Features,
    edge_weight: Tensor | None,
    batch_size: int | None = None,
    embeddings: bool = False,
    known: KnownLabels | None = None,
) -> Tensor:
    """Every node's logits or embedding. It holds three matrices of (nodes, width), and a batch.

    A model that is not plain is called once, on the whole graph, as its own code expects.
    """
    device = device_of(model)
    if isinstance(graph, GraphPart) and (batch_size or not isinstance(model, LayeredModel)):
        raise InputError("A part takes a model that states its layers, and no batch_size.")
    if not isinstance(model, LayeredModel):
        if batch_size and (reason := getattr(model, "needs_whole_graph", None)):
            raise InputError(f"{reason}. Leave out batch_size.")
        if batch_size or (embeddings and not isinstance(model, Model)):
            raise InputError(
                f"A {type(model).__name__} does not state its layers one by one, which batch_size "
                "and embeddings need. Leave them out, or derive it from LayeredModel."
            )
        method = model.embed if isinstance(model, Model) and embeddings else None
        return call(model, graph, features.on(device), edge_weight, None, method)
    nodes, size = graph.num_nodes(), batch_size or default_batch_size(model, features)
    if nodes <= size or not is_plain(model):
        inputs = graph, features.on(device), edge_weight, known and known.rows()
        return call(model, *inputs, model.embed if embeddings else None)

    batches = [slice(first, min(first + size, nodes)) for first in range(0, nodes, size)]
    operator = propagation_of(graph, edge_weight, model.self_loops)

    def start(rows: slice) -> Tensor:
        feat, scale = features.rows(rows).to(device), operator.scale_on(device)[rows]
        return model.initial(feat, scale, known and known.rows(rows))

    depth, order = model.num_steps, None
    # The layers would copy H0 into a better order. Making it there spares a matrix.
    if batch_size is None and model.self_loops and operator.covers(next(model.parameters())):
        order = arranged(operator, model.widest, depth, is_training=False)
    hidden = initial = _by_batch(start, batches, order and order.places)
    return_mapped_pages()
    # Fused layers hold no more than batches would, and are faster.
    if batch_size is None:
        operators = [order.propagate if order else operator] * depth
        hidden = model.steps(0, operators, initial, initial, [None] * depth)
    else:
        parts = {
            rows.start: operator.block(torch.arange(rows.start, rows.stop)) for rows in batches
        }

        def step(rows: slice) -> Tensor:
            sources, part = parts[rows.start]
            return model.step(
                index, part, hidden.index_select(0, sources.to(device)), initial[rows], None
            )

        for index in range(depth):  # noqa: B007
            hidden = _by_batch(step, batches)
    initial = hidden  # Frees H0.
    if embeddings:
        return hidden[order.places] if order else hidden
    return _by_batch(
        lambda rows: model.decode(hidden[order.places[rows] if order else rows]), batches
    )


class Neighbourhood(NamedTuple):
    """All that a model reads to give some nodes' outputs."""

    nodes: Tensor
    feat: Tensor
    operators: list[Propagation]
    rows: Tensor  # Of the last step's output, for the nodes that were asked for.

    @classmethod
    def of(
        cls,
        model: nn.Module,
        graph: dgl.DGLGraph,
        features: Features,
        edge_weight: Tensor | None,
        wanted: np.ndarray,
    ) -> "Neighbourhood | None":
        """None where the model needs the whole graph, or that is cheaper."""
        if not (isinstance(model, LayeredModel) and is_plain(model) and len(wanted)):
            return None
        distinct, rows = torch.from_numpy(wanted).unique(return_inverse=True)
        whole = propagation_of(graph, edge_weight, model.self_loops)
        cut = around(whole, distinct, model.num_steps)
        if cut is None or len(cut[0]) > default_batch_size(model, features):
            return None
        return cls(cut[0], features.rows(cut[0].to(features.whole.device)), cut[1], rows)

    def infer(self, model: nn.Module, embeddings: bool, known: KnownLabels | None) -> Tensor:
        inputs = self.operators, self.feat, None, known and known.rows(self.nodes.cpu())
        return call(model, *inputs, model.embed if embeddings else None)[self.rows]  # type: ignore[arg-type]


def _by_batch(
    compute: Callable[[slice], Tensor], batches: Sequence[slice], places: Tensor | None = None
) -> Tensor:
    """The batches' results as one matrix, with each node's row at any `places`."""
    first = compute(batches[0])
    shape = batches[-1].stop, first.shape[1]
    out = torch.from_numpy(new_matrix(*shape)) if covers(first) else first.new_empty(shape)
    for rows in reported(batches, "batches of nodes"):
        out[rows if places is None else places[rows]] = compute(rows) if rows.start else first
    return out
