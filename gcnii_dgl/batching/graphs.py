"""Batches of whole graphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph, call
from gcnii_dgl.batching.features import Features, stacked
from gcnii_dgl.data.meaning.features import as_tensor
from gcnii_dgl.data.meaning.whole_graphs import graph_starts, mark_as_batch
from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.pooled import sums_by_graph
from gcnii_dgl.propagation import propagation_of
from gcnii_dgl.propagation.edges import checked_edges, is_symmetric

_INFERRED_NODES, _PACKED_NODES = 1 << 15, 2048


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers from each start on, one run after another."""
    return np.asarray(
        np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
    )


class Cutter:
    """Cuts any of the graphs out of their joint graph, as `dgl.batch` would join them."""

    def __init__(self, graph: dgl.DGLGraph, features: Features, weights: Tensor | None) -> None:
        self.starts, self.features = graph_starts(graph), features
        self.sizes = np.diff(self.starts)
        ends = np.stack([each.numpy(force=True) for each in checked_edges(graph)])
        owners = self.graph_of(ends[1])
        order = owners.argsort(kind="stable")
        self.ends = (ends - self.starts[owners])[:, order]
        self.weights = None if weights is None else weights.cpu()[order]
        self.edges = np.bincount(owners, minlength=len(self.sizes))
        self.edge_starts = self.edges.cumsum() - self.edges

    def graph_of(self, nodes: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(nodes, "right") - 1

    def inputs(self, graphs: np.ndarray) -> tuple[dgl.DGLGraph, Tensor, Tensor | None]:
        sizes, edges = self.sizes[graphs], _runs(self.edge_starts[graphs], self.edges[graphs])
        ends = self.ends[:, edges] + (sizes.cumsum() - sizes).repeat(self.edges[graphs])
        graph = dgl.graph(tuple(map(torch.tensor, ends)), num_nodes=int(sizes.sum()))
        mark_as_batch(graph, sizes)
        nodes = torch.from_numpy(_runs(self.starts[graphs], sizes))
        feat = self.features.rows(nodes.to(self.features.whole.device))
        return graph, feat, None if self.weights is None else self.weights[edges]

    def outputs(
        self,
        model: nn.Module,
        graphs: np.ndarray,
        batch_size: int | None = None,
        method: Callable | None = None,
    ) -> Tensor:
        """A row for each of these graphs, from `batch_size` of them at a time."""
        size = batch_size or max(1, int(_INFERRED_NODES / self.sizes.mean()))
        batches = map(self.inputs, np.array_split(graphs, -(-len(graphs) // size)))
        return torch.cat([by_graph(call(model, *each, None, method), each[0]) for each in batches])


def by_graph(outputs: Tensor, graph: dgl.DGLGraph) -> Tensor:
    """A row for each graph in a batch. If the model gives one for each node, their mean."""
    if len(outputs) == graph.batch_size:
        return outputs
    if len(outputs) != graph.num_nodes():
        raise InputError(
            f"The model gives {len(outputs)} rows for {graph.batch_size} graphs. It needs one for "
            "each graph, or for each node."
        )
    sizes = graph.batch_num_nodes().to(outputs.device, torch.int64)
    return (sums_by_graph(outputs, sizes).T / sizes).T


@dataclass(frozen=True)
class WholeGraphs(LabelledGraph):
    """Many graphs in one. Its labelled `nodes` each stand for their graph."""

    @cached_property
    def cutter(self) -> Cutter:
        return Cutter(self.graph, self.features, self.edge_weight)


def graphs_feed(data: WholeGraphs, batch_size: int) -> tuple[Feed, int]:
    train = data.nodes["train"]
    steps, is_undirected = -(-len(train) // batch_size), is_symmetric(data.graph, data.edge_weight)

    def epoch() -> Iterator[Batch]:
        for nodes in train[torch.randperm(len(train))].tensor_split(steps):
            inputs = data.cutter.inputs(data.cutter.graph_of(nodes.numpy()))
            propagation_of(inputs[0], inputs[2]).adjacency.is_symmetric = is_undirected
            yield Batch(*inputs, torch.arange(len(nodes)), data.label[nodes], is_pooled=True)

    return epoch, steps


def packed(graphs: list[LabelledGraph]) -> list[LabelledGraph]:
    """The graphs of a node task in their order, with small neighbours joined by `dgl.batch`."""
    packs, nodes = [[graphs[0]]], graphs[0].graph.num_nodes()
    for each in graphs[1:]:
        if (nodes := nodes + each.graph.num_nodes()) > _PACKED_NODES:
            packs.append([])
            nodes = each.graph.num_nodes()
        packs[-1].append(each)
    return [_joined(pack) if pack[1:] else pack[0] for pack in packs]


def _joined(pack: list[LabelledGraph]) -> LabelledGraph:
    bare = [dgl.graph(checked_edges(each.graph), num_nodes=each.graph.num_nodes()) for each in pack]
    starts = np.cumsum([0, *(each.num_nodes() for each in bare)]).tolist()
    nodes = {
        split: torch.cat(
            [
                each.nodes[split] + at
                for each, at in zip(pack, starts, strict=False)
                if split in each.nodes
            ]
        )
        for split in {split for each in pack for split in each.nodes}
    }
    weights = None
    if any(each.edge_weight is not None for each in pack):
        own = (
            torch.ones(each.graph.num_edges()) if each.edge_weight is None else each.edge_weight
            for each in pack
        )
        weights = torch.cat([each.flatten() for each in own])
    features = Features(as_tensor(stacked([each.features.whole for each in pack])), compress=True)
    label = torch.cat([each.label for each in pack])
    return replace(
        pack[0],
        graph=dgl.batch(bare),
        features=features,
        edge_weight=weights,
        label=label,
        nodes=nodes,
    )
