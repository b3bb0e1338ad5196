"""Groups of nodes that have most of their edges among them, by size-capped label propagation.

Nodes join groups, and the groups join larger ones in the same way, level by level. They order the
nodes in memory, and make the batches of clusters.
"""

import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.progress import announce, reported
from gcnii_dgl.propagation.adjacency import Adjacency

_ROUNDS, _SETTLED = 8, 0.02  # At most so many, or until this share of the nodes moves in one.
_VOTERS = 64  # Of a node's edges. More would not change its choice.
_SLOTS = 4 * _VOTERS
_LEAST_MERGED = 0.1  # A level that joins a smaller share of the groups is the last.


class Grouping(NamedTuple):
    order: Tensor  # The nodes, group by group, and within a group by the groups that made it.
    sizes: Tensor

    def shuffled(self) -> Tensor:
        """The nodes, with the groups in a random order."""
        ranks = torch.randperm(len(self.sizes)).repeat_interleave(self.sizes)
        return self.order[ranks.argsort(stable=True)]


@compiled
def _vote(
    group: np.ndarray,
    filled: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    sources: np.ndarray,
    cap: int,
) -> int:
    """Move each node to the commonest group with room among its neighbours. Count the moves."""
    # A table of each node's own, unlike a count for every group, stays in the cache.
    names, votes = np.full(_SLOTS, -1), np.zeros(_SLOTS, np.int64)
    met, slots, moves = np.empty(_VOTERS, np.int64), np.empty(_VOTERS, np.int64), 0
    for node in range(len(group)):
        count, distinct = 0, 0
        step = 1 + (starts[node + 1] - starts[node] - 1) // _VOTERS
        for edge in range(starts[node], starts[node + 1], max(step, 1)):
            met[count] = group[sources[edge]]
            count += sources[edge] != node
        for index in range(count):
            slot = (met[index] * 40503 >> 4) % _SLOTS
            while names[slot] >= 0 and names[slot] != met[index]:
                slot = (slot + 1) % _SLOTS
            if names[slot] < 0:
                names[slot], votes[slot], slots[distinct] = met[index], 0, slot
                distinct += 1
            votes[slot] += 1
        own = best = group[node]
        most = -1
        for index in range(distinct):
            name, names[slots[index]] = names[slots[index]], -1
            # A node stays in a tie. Other ties go by a hash, or one group would win them all.
            chance = 255 if name == own else ((name ^ node) * 2654435761 >> 16) % 255
            score = votes[slots[index]] * 256 + chance
            if score > most and (name == own or filled[name] + sizes[node] <= cap):
                best, most = name, score
        if best != own:
            filled[own] -= sizes[node]
            filled[best] += sizes[node]
            group[node] = best
            moves += 1
    return moves


def _one_level(edges: Adjacency, sizes: np.ndarray, cap: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's group, counted from 0, and the groups' sizes. Nodes have `sizes` of their own."""
    starts, sources = edges.starts.numpy(), edges.sources.numpy()
    group, filled = np.arange(len(sizes), dtype=sources.dtype), sizes.copy()
    for _ in reported(range(_ROUNDS), "rounds of grouping"):
        if _vote(group, filled, sizes, starts, sources, cap) <= _SETTLED * len(group):
            break
    return (np.cumsum(filled > 0) - 1).astype(group.dtype)[group], filled[filled > 0]


def _between(edges: Adjacency, group: np.ndarray, count: int) -> Adjacency:
    """Edges between the groups, both ways, from a sample of those between their nodes."""
    sources, targets = (group[ends] for ends in edges.some_edges(2 * _VOTERS * count))
    ends = torch.from_numpy(np.stack([sources, targets])[:, sources != targets])
    return Adjacency.from_edges(ends.flatten(), ends.flip(0).flatten(), None, count, count)


_groupings: weakref.WeakKeyDictionary[Adjacency, dict[int, Grouping]] = weakref.WeakKeyDictionary()


def is_grouped(edges: Adjacency, cap: int) -> bool:
    return cap in _groupings.get(edges, ())


def grouped(edges: Adjacency, cap: int) -> Grouping:
    """A whole graph's nodes in groups of at most `cap`, found once. It draws no random numbers."""
    if not is_grouped(edges, cap):
        _groupings.setdefault(edges, {})[cap] = _found(edges, cap)
    return _groupings[edges][cap]


def _found(edges: Adjacency, cap: int) -> Grouping:
    announce("Grouping", edges.num_targets, "nodes")
    sizes, levels = np.ones(edges.num_targets, np.int64), []
    while True:
        group, sizes = _one_level(edges, sizes, cap)
        levels.append(group)
        if len(levels) > 1 and len(sizes) >= (1 - _LEAST_MERGED) * len(group):
            break
        edges = _between(edges, group, len(sizes))
    order = np.arange(len(sizes))
    for group in reversed(levels):
        order = np.argsort(places_in(order)[group], kind="stable")
    return Grouping(torch.from_numpy(order), torch.from_numpy(sizes))


def places_in(order: np.ndarray) -> np.ndarray:
    """Where each node is in this order."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
