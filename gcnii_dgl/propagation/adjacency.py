"""Weighted sums over incoming edges, by DGL's `update_all`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.kernels.sparse_input import csr_tensor
from gcnii_dgl.propagation import messages
from gcnii_dgl.propagation.messages import Messenger, index_type
from gcnii_dgl.propagation.tiles import Tiles


@compiled
def _group_edges(
    starts: np.ndarray, order: np.ndarray, grouped: np.ndarray, keys: np.ndarray, ends: np.ndarray
) -> None:
    """A stable counting sort of `ends` by `keys`. `order` may be empty."""
    for key in keys:
        starts[key + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    slots = starts[:-1].copy()
    for edge, key in enumerate(keys):
        grouped[slots[key]] = ends[edge]
        if order.size:
            order[slots[key]] = edge
        slots[key] += 1


@compiled
def _move_runs(out: np.ndarray, values: np.ndarray, starts: np.ndarray, order: np.ndarray) -> None:
    slot = 0
    for node in order:
        for edge in range(starts[node], starts[node + 1]):
            out[slot] = values[edge]
            slot += 1


def placed_like(feat: Tensor, values: Tensor, name: str, copies: dict[tuple, Any]) -> Tensor:
    """The values on the features' device and in their type. Constants are copied only once."""
    if values.requires_grad:
        return values.to(feat.device, feat.dtype)
    if (key := (name, feat.device, feat.dtype)) not in copies:
        with torch.inference_mode(False):
            copies[key] = values.to(feat.device, feat.dtype)
    return copies[key]


def _without_autocast(feat: Tensor) -> torch.autocast:
    return torch.autocast("cuda" if feat.is_cuda else "cpu", enabled=False)


class FixedSum(torch.autograd.Function):
    """`adjacency.fixed_sum(feat)`, whose gradient is the sum over the transposed edges."""

    @staticmethod
    def forward(ctx: Any, feat: Tensor, adjacency: Any) -> Tensor:
        ctx.adjacency = adjacency
        with _without_autocast(feat):
            return adjacency.fixed_sum(feat)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return FixedSum.apply(grad, ctx.adjacency.transposed), None


class Adjacency:
    """Edges grouped by target: target t's come from `sources[starts[t] : starts[t + 1]]`.

    A `diagonal` weighs further edges from the leading sources to the leading targets. Kept apart,
    it lets the other edges of a sampled block go without weights, which is faster.
    """

    def __init__(
        self, starts: Tensor, sources: Tensor, weights: Tensor | None, num_sources: int
    ) -> None:
        self.starts, self.sources, self.weights = starts, sources, weights
        self.num_sources, self.num_targets = num_sources, len(starts) - 1
        self.diagonal: Tensor | None = None
        self.is_symmetric = False  # Whoever knows that it is spares the gradient its own edges.
        self._tiles: dict[int, Tiles] = {}
        self._placed: dict[tuple, Any] = {}

    @classmethod
    def from_edges(
        cls,
        sources: Tensor,
        targets: Tensor,
        weights: Tensor | None,
        num_sources: int,
        num_targets: int,
    ) -> "Adjacency":
        device, ids = sources.device, index_type(len(sources), num_sources, num_targets)
        starts = torch.zeros(num_targets + 1, dtype=torch.int64)
        # From NumPy, so that a trace takes it for a constant, and does not allocate it again.
        order = np.empty(0 if weights is None else len(sources), np.int64)
        grouped = torch.empty(len(sources), dtype=ids)
        ends = (each.to("cpu", ids).numpy() for each in (targets, sources))
        _group_edges(starts.numpy(), order, grouped.numpy(), *ends)
        weights = None if weights is None else weights[torch.from_numpy(order).to(weights.device)]
        return cls(starts.to(device), grouped.to(device), weights, num_sources)

    def targets(self) -> Tensor:
        nodes = torch.arange(self.num_targets, dtype=self.sources.dtype, device=self.sources.device)
        return nodes.repeat_interleave(self.starts.diff().to(nodes.dtype))

    def some_edges(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The sources and targets of at most so many edges, which are evenly spread."""
        edges = np.arange(0, len(self.sources), 1 + len(self.sources) // max(most, 1))
        return self.sources.numpy()[edges], np.searchsorted(self.starts.numpy(), edges, "right") - 1

    def into(self, targets: Tensor) -> "Adjacency":
        """The edges into these nodes, in this order. Their sources keep their numbers."""
        starts, order = self.starts.cpu(), targets.to("cpu", torch.int64)
        ends = torch.cat([starts[:1], (starts[order + 1] - starts[order]).cumsum(0)])

        def moved(values: Tensor) -> Tensor:
            out = torch.empty(int(ends[-1]), dtype=values.dtype)
            _move_runs(out.numpy(), values.numpy(force=True), starts.numpy(), order.numpy())
            return out.to(values.device)

        weights = None if self.weights is None else moved(self.weights)
        return Adjacency(
            ends.to(self.starts.device), moved(self.sources), weights, self.num_sources
        )

    def block(self, targets: Tensor) -> tuple[Tensor, "Adjacency"]:
        """The edges into these nodes, and the nodes that its source numbers stand for."""
        targets, edges = targets.to(self.starts.device), self.into(targets)
        ends = torch.cat([targets.to(self.sources.dtype), edges.sources])
        distinct, places = ends.unique(return_inverse=True)
        outside = torch.ones_like(distinct, dtype=torch.bool)
        outside[places[: len(targets)]] = False
        numbers = (outside.cumsum(0) + (len(targets) - 1)).to(ends.dtype)
        numbers[places[: len(targets)]] = torch.arange(len(targets)).to(numbers)
        nodes = torch.cat([targets, distinct[outside]])
        return nodes, Adjacency(
            edges.starts, numbers[places[len(targets) :]], edges.weights, len(nodes)
        )

    @property
    def transposed(self) -> "Adjacency":
        return self if self.is_symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "Adjacency":
        transposed = self.from_edges(
            self.targets(), self.sources, self.weights, self.num_targets, self.num_sources
        )
        transposed.diagonal = self.diagonal
        return transposed

    def sum(self, feat: Tensor) -> Tensor:
        """Each target's sum, with gradients to the features and the weights."""
        weights = None if self.weights is None else self._like("weights", feat).unsqueeze(1)
        if messages.dgl_runs_on(feat.device):
            if (key := ("messenger", feat.device)) not in self._placed:
                starts, sources = self.starts.to(feat.device), self.sources.to(feat.device)
                rows = None if weights is None else torch.arange(len(sources)).to(sources)
                self._placed[key] = Messenger(starts, sources, self.num_sources, rows)
            with _without_autocast(feat):  # DGL would cast the messages to half precision.
                sums = self._placed[key].sum(feat, weights)
        elif weights is not None and weights.requires_grad:
            terms = feat.index_select(0, self.sources.to(feat.device)) * weights
            sums = feat.new_zeros(self.num_targets, feat.shape[1])
            sums = sums.index_add(0, self.targets().to(feat.device), terms)
        else:
            sums = FixedSum.apply(feat, self)
        return sums if self.diagonal is None else self._add_diagonal(sums.clone(), 0, feat)

    def fixed_sum(self, feat: Tensor) -> Tensor:
        """The edges' sums as a torch sparse product, for a device that DGL does not support."""
        if (key := ("matrix", feat.device, feat.dtype)) not in self._placed:
            values = torch.ones(len(self.sources)) if self.weights is None else self.weights
            arrays = (each.numpy(force=True) for each in (values, self.sources, self.starts))
            matrix = sp.csr_matrix(tuple(arrays), (self.num_targets, self.num_sources), copy=True)
            matrix.sum_duplicates()  # Torch needs each row's columns sorted and distinct.
            parts = matrix.indptr, matrix.indices, matrix.data
            self._placed[key] = csr_tensor(*parts, matrix.shape).to(feat.device, feat.dtype)
        return self._placed[key] @ feat.contiguous()

    def _like(self, name: str, feat: Tensor) -> Tensor:
        return placed_like(feat, getattr(self, name), name, self._placed)

    def _add_diagonal(self, sums: Tensor, first: int, feat: Tensor) -> Tensor:
        if self.diagonal is not None:
            own = self._like("diagonal", feat)[first : first + len(sums), None]
            sums[: len(own)].addcmul_(own, feat[first : first + len(own)])
        return sums

    def new_input(self, width: int) -> np.ndarray:
        """A matrix for features that are yet to be computed, and will be summed."""
        return new_matrix(self.num_sources, width)

    def sum_by_tiles(self, feat: Tensor, consume: Callable[[np.ndarray, int], None]) -> None:
        """The same sums without gradients, a few targets at a time: `consume(sums, first_target)`.

        Each tile overwrites the last.
        """
        if (width := feat.shape[1]) not in self._tiles:
            edges = self.starts, self.sources, self.weights
            self._tiles[width] = Tiles(*edges, self.num_sources, width)
        for first, sums in self._tiles[width].sums(feat):
            consume(self._add_diagonal(sums, first, feat).numpy(), first)
