"""A graph's links: its distinct pairs of nodes, each with the directions that it has."""

from dataclasses import dataclass

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.whole_graphs import run_starts
from gcnii_dgl.propagation.edges import checked_edges, checked_weights

_RISING, _FALLING, BOTH_WAYS = 1, 2, 3  # From the lower node to the higher, and back.


def pair_keys(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A number for each pair of nodes, the same in both directions."""
    lower, higher = np.minimum(sources, targets), np.maximum(sources, targets)
    return np.asarray(lower.astype(np.int64) << 32 | higher)


@dataclass(frozen=True)
class Pairs:
    """An edge, its reverse and its repeats are one pair, so they are hidden or shown together."""

    nodes: int
    keys: np.ndarray  # The lower node in the high 32 bits. Sorted, until some are picked.
    ways: np.ndarray
    split: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(
        cls, graph: dgl.DGLGraph, weights: Tensor | None, split: np.ndarray | None = None
    ) -> "Pairs":
        """A pair is in the earliest `split` of its edges, and only those edges count for it."""
        sources, targets = (ends.numpy(force=True) for ends in checked_edges(graph))
        checked_weights(weights, len(sources))
        split = np.zeros(len(sources), np.int8) if split is None else split
        keys = pair_keys(sources, targets)
        edges = np.lexsort((split, keys)) if split.any() else keys.argsort()
        edges = edges[(sources != targets)[edges]]
        if not len(edges):
            return cls(graph.num_nodes(), keys[:0], split[:0], split[:0], None)
        first = run_starts(keys[edges])
        counts = split[edges] == split[edges[first]].repeat(np.diff(first, append=len(edges)))
        ways = np.where(sources < targets, _RISING, _FALLING).astype(np.int8)[edges] * counts
        largest = None
        if weights is not None:
            own = weights.flatten().float().numpy(force=True)[edges]
            largest = np.maximum.reduceat(own * counts, first)
        ways = np.bitwise_or.reduceat(ways, first)
        return cls(graph.num_nodes(), keys[edges[first]], ways, split[edges[first]], largest)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: np.ndarray) -> "Pairs":
        weights = None if self.weights is None else self.weights[which]
        return Pairs(self.nodes, self.keys[which], self.ways[which], self.split[which], weights)

    @property
    def ends(self) -> np.ndarray:
        """Each pair's lower and higher node."""
        return np.stack([self.keys >> 32, self.keys & 0xFFFFFFFF], 1)

    def is_reversed(self, if_both: np.ndarray) -> np.ndarray:
        """Whether to read each pair from its higher node."""
        return np.where(self.ways == BOTH_WAYS, if_both, self.ways == _FALLING)

    def edges(self) -> np.ndarray:
        """The source and the target of each direction."""
        ends = self.ends
        return np.vstack([ends[self.ways != _FALLING], ends[self.ways != _RISING, ::-1]])

    def places(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Where these pairs of nodes are, in either direction, or -1."""
        keys = pair_keys(sources, targets)
        places = self.keys.searchsorted(keys)
        return np.where(np.append(self.keys, -1)[places] == keys, places, -1)

    def messages(self) -> tuple[dgl.DGLGraph, Tensor | None]:
        """The graph in which each pair passes messages both ways, and its edge weights."""
        lower, higher = torch.from_numpy(self.ends).T
        ends = torch.cat([lower, higher]), torch.cat([higher, lower])
        weights = None if self.weights is None else torch.from_numpy(self.weights).repeat(2)
        return dgl.graph(ends, num_nodes=self.nodes), weights
