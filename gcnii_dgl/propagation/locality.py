"""A large graph's operator with neighbours near each other in memory, where sums are faster.

Users' nodes are in no such order. Layers run in it, and give their result in the user's.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.grouping import grouped, is_grouped, places_in
from gcnii_dgl.propagation.operator import Propagation

_LEAST_ELEMENTS = 1 << 23  # A smaller matrix stays in the cache, in any order.
_LEAST_MESSAGES = 24  # For each node, in all layers. Fewer do not pay for moving its row.
_NEAR, _PROBED_EDGES, _EDGES_AT_A_TIME = 2048, 10_000, 1 << 22
_LEAST_GAIN = 0.25  # In the share of the edges whose ends are near.
_LAYERS_TO_PAY = 32  # Layers of inference in which an order would have saved what it costs.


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


def _better_order(edges: Adjacency, scale: Tensor) -> Arranged | None:
    """None where the nodes' own order is about as good as any."""
    ends = np.stack(edges.some_edges(_PROBED_EDGES))
    ends = ends[:, ends[0] != ends[1]]
    if (needed := _share_near(ends) + _LEAST_GAIN) > 1:
        return None
    order = grouped(edges, _NEAR).order
    places = torch.from_numpy(places_in(order.numpy()))
    if _share_near(places.numpy()[ends]) < needed:
        return None
    moved, numbers, scale = edges.into(order), places.to(edges.sources.dtype), scale[order]
    for sources in moved.sources.split(_EDGES_AT_A_TIME):
        sources.copy_(numbers.index_select(0, sources))
    return Arranged(Propagation(moved, scale, scale), order, places)


def _share_near(ends: np.ndarray) -> float:
    return float(np.mean(abs(ends[0] - ends[1]) < _NEAR)) if ends.size else 1.0


_orders: weakref.WeakKeyDictionary[Propagation, Arranged | None] = weakref.WeakKeyDictionary()
_layers_run: weakref.WeakKeyDictionary[Propagation, int] = weakref.WeakKeyDictionary()


def arranged(propagate: Propagation, width: int, layers: int, is_training: bool) -> Arranged | None:
    """The order in which to run so many layers on the CPU, or None for the nodes' own.

    Training finds it at once, so that its dropout never depends on what ran before. Inference finds
    it only once it has run often enough, or has the groups, so that a first prediction never waits.
    """
    edges, nodes = propagate.adjacency, propagate.num_targets
    is_large = nodes * width >= _LEAST_ELEMENTS
    is_whole = propagate.whole is propagate
    if not (is_large and is_whole and layers * len(edges.sources) >= _LEAST_MESSAGES * nodes):
        return None
    if not (
        is_training or _layers_run.get(propagate, 0) >= _LAYERS_TO_PAY or is_grouped(edges, _NEAR)
    ):
        return None
    if propagate not in _orders:
        with torch.inference_mode(False), torch.no_grad():
            _orders[propagate] = _better_order(edges, propagate.source_scale)
    return _orders[propagate]


def note_layers_run(propagate: Propagation, layers: int) -> None:
    """Count layers that ran in the nodes' own order."""
    _layers_run[propagate] = _layers_run.get(propagate, 0) + layers
