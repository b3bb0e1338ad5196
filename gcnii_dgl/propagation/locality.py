"""A large graph's operator with neighbours near each other in memory, where sums are faster.

Users' nodes are in no such order. Layers run in it, and give their result in the user's.
"""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.grouping import grouped, places_in
from gcnii_dgl.propagation.operator import Propagation

_LEAST_ELEMENTS = 1 << 23  # A smaller matrix stays in the cache, in any order.
_LEAST_MESSAGES = 24  # For each node, in all layers. Fewer do not pay for moving its row.
_NEAR, _PROBED_EDGES = 2048, 10_000
_LEAST_GAIN = 0.25  # In the share of the edges whose ends are near.
_LAYERS_TO_PAY = 128  # Layers of inference in which an order would have saved what it costs.


class Arranged(NamedTuple):
    """An operator on the nodes in another order."""

    propagate: Propagation
    order: Tensor
    places: Tensor

    def enter(self, feat: Tensor) -> Tensor:
        return _Permute.apply(feat, self.order, self.places)

    def leave(self, feat: Tensor) -> Tensor:
        return _Permute.apply(feat, self.places, self.order)


class _Permute(torch.autograd.Function):
    """feat[order]. Torch's own gradient would clear a matrix, and add to it row by row."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.back = inverse, order
        return torch.index_select(feat, 0, order, out=torch.from_numpy(new_matrix(*feat.shape)))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Permute.apply(grad, *ctx.back), None, None


@dataclass
class _Locality:
    edges: Adjacency
    scale: Tensor
    layers_run: int = 0

    @cached_property
    def arranged(self) -> Arranged | None:
        """None where the nodes' own order is about as good as any."""
        edges, ends = self.edges, np.stack(self.edges.some_edges(_PROBED_EDGES))
        ends = ends[:, ends[0] != ends[1]]
        if (needed := _share_near(ends) + _LEAST_GAIN) > 1:
            return None
        order = grouped(edges, _NEAR)
        places = torch.from_numpy(places_in(order.numpy()))
        if _share_near(places.numpy()[ends]) < needed:
            return None
        scale = self.scale[order]
        return Arranged(Propagation(_renumbered(edges, order, places), scale, scale), order, places)


def _share_near(ends: np.ndarray) -> float:
    return float(np.mean(abs(ends[0] - ends[1]) < _NEAR)) if ends.size else 1.0


def _renumbered(edges: Adjacency, order: Tensor, places: Tensor) -> Adjacency:
    starts = torch.cat([edges.starts[:1], edges.starts.diff()[order].cumsum(0)])
    numbers, arrays = places.to(edges.sources.dtype), (edges.starts.numpy(), order.numpy())

    def moved(values: Tensor) -> Tensor:
        _move_runs((out := torch.empty_like(values)).numpy(), values.numpy(), *arrays)
        return out

    sources = moved(numbers.index_select(0, edges.sources))
    weights = None if edges.weights is None else moved(edges.weights)
    return Adjacency(starts, sources, weights, len(order))


@compiled
def _move_runs(out: np.ndarray, values: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    slot = 0
    for node in order:
        for edge in range(starts[node], starts[node + 1]):
            out[slot] = values[edge]
            slot += 1


_localities: weakref.WeakKeyDictionary[Propagation, _Locality] = weakref.WeakKeyDictionary()


def arranged(propagate: Propagation, width: int, layers: int, is_training: bool) -> Arranged | None:
    """The order in which to run so many layers on the CPU, or None for the nodes' own.

    Training finds it at once, so that its dropout never depends on what ran before. Inference finds
    it only once it has run often enough, so that a single prediction never waits for it.
    """
    edges, nodes = propagate.adjacency, propagate.num_targets
    is_large = nodes * width >= _LEAST_ELEMENTS
    is_whole = propagate.whole is propagate
    if not (is_large and is_whole and layers * len(edges.sources) >= _LEAST_MESSAGES * nodes):
        return None
    locality = _localities.setdefault(propagate, _Locality(edges, propagate.source_scale))
    is_due = is_training or locality.layers_run >= _LAYERS_TO_PAY
    locality.layers_run += _LAYERS_TO_PAY if is_training else layers
    with torch.inference_mode(False), torch.no_grad():
        return locality.arranged if is_due else None
