"""Apply a normalised adjacency matrix, fused with the element-wise steps around it."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels import dropout as masks
from gcnii_dgl.kernels.buffers import new_matrix, shared_pool
from gcnii_dgl.kernels.dropout import RowFactors
from gcnii_dgl.kernels.launch import as_array, covers
from gcnii_dgl.propagation.adjacency import Adjacency, placed_like


class Propagation:
    """The matrix diag(target_scale) A diag(source_scale). Its targets lead its sources."""

    def __init__(
        self,
        adjacency: Adjacency,
        source_scale: Tensor,
        target_scale: Tensor,
        whole: "Propagation | None" = None,
    ) -> None:
        self.adjacency, self.source_scale, self.target_scale = adjacency, source_scale, target_scale
        self.num_sources, self.num_targets = adjacency.num_sources, adjacency.num_targets
        self._whole = whole
        self._learned = adjacency.weights is not None and adjacency.weights.requires_grad
        self._pool = shared_pool()  # Keeps spare matrices from one step to the next.
        self._placed: dict[tuple, Any] = {}

    @property
    def whole(self) -> "Propagation | None":
        """The operator of the whole graph that this is, or is cut from. A sample has none."""
        return self._whole

    def __call__(
        self,
        feat: Tensor,
        *,
        dropout: float = 0.0,
        scale: float = 1.0,
        add: Tensor | None = None,
        add_scale: float = 1.0,
    ) -> Tensor:
        """scale * P @ dropout(feat) + add_scale * add. The caller checks shapes."""
        dtype = feat.dtype
        if dtype.itemsize < 4:  # Sums in half precision stall after a few hundred terms.
            feat, add = feat.float(), None if add is None else add.float()
        if not self.covers(feat, add):
            feat = masks.dropout(feat, dropout)
            sources, targets = (
                placed_like(feat, getattr(self, name), name, self._placed).unsqueeze(1)
                for name in ("source_scale", "target_scale")
            )
            out = self.adjacency.sum(feat * sources) * (targets if scale == 1 else scale * targets)
            return (out if add is None else out.add(add, alpha=add_scale)).to(dtype)
        return self.fused(feat.shape[1], dropout, scale).apply(feat, add, add_scale).to(dtype)

    def scale_on(self, device: torch.device) -> Tensor:
        """The sources' degrees^-1/2, on a device that a constant is copied to only once."""
        like = torch.empty(0, dtype=self.source_scale.dtype, device=device)
        return placed_like(like, self.source_scale, "source_scale", self._placed)

    def covers(self, feat: Tensor, *others: Tensor | None) -> bool:
        """Whether `fused` can serve these tensors."""
        return (
            not self._learned
            and self.source_scale.is_cpu
            and self.num_targets > 0
            and covers(feat, *others)
            and feat.numel() > 0
        )

    def fused(self, width: int, dropout: float, scale: float) -> "FusedMap":
        """scale * P @ dropout(x) for the kernels, with a fresh mask."""
        sources, targets = self._scales
        before, after = RowFactors.draw(dropout, sources), RowFactors(float(scale), targets)
        return FusedMap(before, self.adjacency, after)

    @cached_property
    def _scales(self) -> tuple[np.ndarray, np.ndarray]:
        return as_array(self.source_scale.float()), as_array(self.target_scale.float())

    def block(self, targets: Tensor) -> tuple[Tensor, "Propagation"]:
        """These rows of a whole graph's operator, and their source nodes: the targets, then the
        others in rising order."""
        nodes, part = self.adjacency.block(targets)
        scales = self.source_scale[nodes], self.target_scale[targets]
        return nodes, Propagation(part, *scales, self.whole)

    def leading(self, targets: int, sources: int) -> "Propagation":
        """The first rows, whose edges all come from the first `sources` nodes."""
        whole = self.adjacency
        edges = slice(int(whole.starts[targets]))
        weights = None if whole.weights is None else whole.weights[edges]
        part = Adjacency(whole.starts[: targets + 1], whole.sources[edges], weights, sources)
        scales = self.source_scale[:sources], self.target_scale[:targets]
        return Propagation(part, *scales, self.whole)


class WholePropagation(Propagation):
    @property
    def whole(self) -> Propagation:
        return self


class Bipartite(Propagation):
    """The operator from one node type to another, whose targets are not among its sources."""


class FusedMap(NamedTuple):
    """after(A @ before(x)). Its gradient is the same map, read from the other end."""

    before: RowFactors
    adjacency: Adjacency
    after: RowFactors

    def transposed(self) -> "FusedMap":
        return FusedMap(self.after, self.adjacency.transposed, self.before)

    def apply(self, feat: Tensor, add: Tensor | None = None, add_scale: float = 1.0) -> Tensor:
        if torch.is_grad_enabled():
            return _Propagate.apply(feat, add, add_scale, self)
        return self.finish(self.before.apply(feat).detach(), add, add_scale)

    def finish(self, scaled: Tensor, add: Tensor | None = None, add_scale: float = 1.0) -> Tensor:
        """The rest of the map, for features that have been through `before`."""
        out, addend = new_matrix(self.adjacency.num_targets, scaled.shape[1]), as_array(add)
        write = partial(self.after.write, out, addend=addend, addend_factor=add_scale)
        self.adjacency.sum_by_tiles(scaled, write)
        return torch.from_numpy(out)


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, feat: Tensor, add: Tensor | None, add_scale: float, linear: FusedMap
    ) -> Tensor:
        ctx.linear, ctx.add_scale = linear, add_scale
        return linear.apply(feat, add, add_scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs_feat, needs_add = ctx.needs_input_grad[:2]
        grad_add = RowFactors(float(ctx.add_scale)).apply(grad) if needs_add else None
        grad_feat = ctx.linear.transposed().apply(grad) if needs_feat else None
        return grad_feat, grad_add, None, None
