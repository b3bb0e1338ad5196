"""Batches of links, each on a graph from which those links are hidden in both directions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph
from gcnii_dgl.batching.clusters import cluster_feed
from gcnii_dgl.batching.neighbors import NeighborSampler
from gcnii_dgl.batching.samples import batch_of
from gcnii_dgl.data.meaning.pairs import Pairs
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation import propagation_of
from gcnii_dgl.propagation.prepare import prepare
from gcnii_dgl.propagation.subgraphs import Subgraphs

_HIDDEN = 4  # One link in so many, in each step.
_RIVALS = 512  # The random nodes that a link's end is ranked among.
_LEAST_RANKED, _MOST_RANKED = 8192, 32_768  # Bounds on the hidden links that a step learns from.


@dataclass(frozen=True, kw_only=True)
class LinkGraph(LabelledGraph):
    """The graph of the training links. Its rows of `label`, which `nodes` lists, are pairs."""

    links: Pairs  # For training.
    types: Tensor  # Of the nodes.
    pairs: Tensor  # The ends of each row of `label`.
    known_at_test: Pairs  # The training and validation links.


def ranked_at_most(nodes: int) -> int:
    return min(max(nodes // 2, _LEAST_RANKED), _MOST_RANKED)


def _hidden_of(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which links to hide, in random order, and a mask of the others."""
    hidden, is_kept = torch.randperm(count)[: -(-count // _HIDDEN)].numpy(), np.ones(count, bool)
    is_kept[hidden] = False
    return hidden, is_kept


def _drawn_ends(links: Pairs) -> Tensor:
    """Each link's source and target, in one of the directions that it has."""
    ends = torch.from_numpy(links.ends)
    is_reversed = torch.from_numpy(links.is_reversed(torch.rand(len(ends)).numpy() < 0.5))
    return ends.flip(1).where(is_reversed[:, None], ends)


def _rivals(types: Tensor) -> Tensor:
    """Random nodes, as many of each type."""
    members = [(types == each).nonzero()[:, 0] for each in types.unique()]
    count = max(_RIVALS // len(members), _RIVALS // 4)
    return torch.cat([each[torch.randint(len(each), [count])] for each in members])


def _asking(batch: Batch, ends: Tensor, rivals: Tensor, types: Tensor) -> Batch:
    """A row has a link's two ends and their types, and a label a rival and its type."""
    rows, label = torch.cat([ends, types[ends]], 1), torch.stack([rivals, types[rivals]], 1)
    return batch._replace(rows=rows, label=label, ends_step=True)


def whole_feed(data: LinkGraph, device: torch.device) -> Feed:
    def epoch() -> Iterator[Batch]:
        hidden, is_kept = _hidden_of(len(data.links))
        graph, weights = data.links[is_kept].messages()
        propagation_of(graph, weights).adjacency.is_symmetric = True
        ends = _drawn_ends(data.links[hidden[: ranked_at_most(len(data.types))]])
        batch = Batch(graph, data.features.on(device), weights, ends, ends)
        yield _asking(batch, ends, _rivals(data.types), data.types)

    return epoch


def neighbor_feed(
    data: LinkGraph, fanouts: Sequence[int], layers: int, batch_size: int
) -> tuple[Feed, int]:
    """Each epoch hides other links. A batch has `batch_size` of their ends."""
    steps = -(-2 * len(data.links) // (_HIDDEN * max(batch_size, 2)))

    def epoch() -> Iterator[Batch]:
        hidden, is_kept = _hidden_of(len(data.links))
        graph = prepare(*data.links[is_kept].messages())
        sampler = NeighborSampler(graph, fanouts, as_blocks=len(fanouts) == layers)
        generator = np.random.default_rng(int(torch.randint(2**31, ())))
        for ends in _drawn_ends(data.links[hidden]).tensor_split(steps):
            wanted = torch.cat([ends.flatten(), _rivals(data.types)])
            nodes, rows = wanted.unique(return_inverse=True)
            inputs, sample = sampler.sample(nodes.to(graph.idtype), generator)
            batch = batch_of(_of_nodes(data), sample, inputs, rows[:0])
            own, rivals = rows.tensor_split([ends.numel()])
            yield _asking(batch, own.view(-1, 2), rivals, data.types[nodes])

    return epoch, steps


def _of_nodes(data: LinkGraph) -> LabelledGraph:
    """The graph as node batches take it. Each node is for training."""
    nodes = torch.arange(len(data.types))
    return replace(data, label=nodes, nodes={"train": nodes})


def clusters_feed(data: LinkGraph, batch_size: int) -> tuple[Feed, int]:
    """Each epoch hides other links, from the degrees too. A link's rivals are in its batch."""
    clusters = cluster_feed(_of_nodes(data), batch_size, Team())

    def epoch() -> Iterator[Batch]:
        is_kept = _hidden_of(len(data.links))[1]
        subgraphs = Subgraphs(*data.links[is_kept].messages())
        for batch in clusters():
            nodes = batch.graph.ndata[dgl.NID].long()
            sources, targets = (nodes[ends].numpy() for ends in batch.graph.edges())
            present = np.unique(data.links.places(sources, targets))
            if not len(hidden := present[~is_kept[present]]):
                continue
            hidden = hidden[torch.randperm(len(hidden))[: ranked_at_most(len(nodes))].numpy()]
            ends, graph = _drawn_ends(data.links[hidden]), subgraphs.of(nodes)
            (ordered, order), types = nodes.sort(), data.types[nodes]
            batch = batch._replace(graph=graph, edge_weight=graph.edata.get("weight"))
            yield _asking(batch, order[torch.searchsorted(ordered, ends)], _rivals(types), types)

    return epoch, -(-len(data.types) // batch_size)
