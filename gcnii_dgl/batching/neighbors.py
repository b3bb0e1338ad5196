"""Batches of training nodes with sampled neighbours."""

from collections.abc import Iterator, Sequence
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph
from gcnii_dgl.batching.samples import batch_of
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.edges import checked_edges
from gcnii_dgl.propagation.prepare import prepare


@compiled
def _choose(
    chosen: np.ndarray, starts: np.ndarray, degrees: np.ndarray, fanout: int, draws: np.ndarray
) -> None:
    """Up to `fanout` distinct places in each node's run of edges, by Floyd's algorithm."""
    taken_by, slot = np.full(degrees.max(), -1), 0
    for node, degree in enumerate(degrees):
        for top in range(max(0, degree - fanout), degree):
            place = int(draws[slot] * (top + 1))
            if taken_by[place] == node:
                place = top
            taken_by[place], chosen[slot] = node, starts[node] + place
            slot += 1


class NeighborSampler:
    """What DGL's `NeighborSampler` or `ShaDowKHopSampler` gives, from a generator of the caller's.

    DGL has one generator for the whole program, whose state cannot be read or put back.
    """

    def __init__(self, graph: dgl.DGLGraph, fanouts: Sequence[int], as_blocks: bool) -> None:
        graph.create_formats_()  # Once, rather than again in every worker.
        self.graph, self.fanouts, self.as_blocks = graph, fanouts, as_blocks
        self.starts, self.sources, self.edges = (each.numpy() for each in graph.adj_tensors("csc"))

    def sample(self, targets: Tensor, generator: np.random.Generator) -> tuple[Tensor, Any]:
        """The input nodes, which the targets lead, and their blocks or their subgraph."""
        nodes, blocks = targets, []
        for fanout in reversed(self.fanouts):
            places = self._places(nodes.numpy(), fanout, generator)
            if self.as_blocks:
                blocks.append(self._block(torch.from_numpy(self.edges[places]), nodes))
                nodes = blocks[-1].srcdata[dgl.NID]
            else:
                others = np.setdiff1d(self.sources[places], nodes.numpy())
                nodes = torch.cat([nodes, torch.from_numpy(others)])
        return nodes, blocks[::-1] if self.as_blocks else self.graph.subgraph(nodes)

    def _places(self, nodes: np.ndarray, fanout: int, generator: np.random.Generator) -> np.ndarray:
        starts = self.starts[nodes].astype(np.int64)
        degrees = self.starts[nodes + 1] - starts
        fanout = int(degrees.max()) if fanout < 0 else fanout
        chosen = np.empty(degrees.clip(max=fanout).sum(), np.int64)
        _choose(chosen, starts, degrees, fanout, generator.random(len(chosen)))
        return chosen

    def _block(self, edges: Tensor, targets: Tensor) -> dgl.DGLGraph:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # DGL's threads race to number a block's nodes.
        try:
            block = dgl.to_block(self.graph.edge_subgraph(edges, relabel_nodes=False), targets)
        finally:
            torch.set_num_threads(threads)
        block.edata[dgl.EID] = edges
        return block


class _Samples(Dataset):
    """Each batch has a seed of its own, so it is the same in whichever process it is drawn."""

    def __init__(self, sampler: NeighborSampler, targets: Sequence[Tensor]) -> None:
        self.sampler, self.targets = sampler, targets
        self.seeds = torch.randint(2**31, (len(targets),)).tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        return self.sampler.sample(self.targets[index], np.random.default_rng(self.seeds[index]))


def _unchanged(sample: Any) -> Any:
    return sample


def _structure_of(data: LabelledGraph) -> dgl.DGLGraph:
    """The prepared graph without node data, so that samples never copy the features."""
    bare = dgl.graph(checked_edges(data.graph), num_nodes=data.graph.num_nodes())
    return prepare(bare, data.edge_weight)


def neighbor_steps(data: LabelledGraph, batch_size: int, team: Team) -> int:
    return -(-len(data.nodes["train"]) // (batch_size * team.size))


def neighbor_feed(
    data: LabelledGraph,
    fanouts: Sequence[int],
    layers: int,
    batch_size: int,
    workers: int,
    team: Team,
) -> Feed:
    """Blocks if each layer has a fan-out. With fewer, one neighbourhood that all layers run on."""
    graph = _structure_of(data)
    train = data.nodes["train"].to(graph.idtype)
    sampler = NeighborSampler(graph, fanouts, as_blocks=len(fanouts) == layers)

    def epoch() -> Iterator[Batch]:
        # Batches of equal size: a last one of a few nodes would take a noisy step.
        shuffled = train[torch.randperm(len(train))]
        targets = team.deal(
            shuffled.tensor_split(neighbor_steps(data, batch_size, team) * team.size)
        )
        # A process that is left without nodes still takes the step, on one that it does not count.
        seeds = [ids if ids is not None and len(ids) else train[:1] for ids in targets]
        samples = _Samples(sampler, seeds)
        loader = DataLoader(samples, batch_size=None, num_workers=workers, collate_fn=_unchanged)
        for (inputs, sample), ids in zip(loader, targets, strict=True):
            yield batch_of(data, sample, inputs, torch.arange(0 if ids is None else len(ids)))

    return epoch
