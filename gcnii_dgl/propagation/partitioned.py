"""The operator on one process's part of a graph. Each sum first fetches the rows that border on it.

To a layer the part is a whole graph. The gradient is the same sum over the outgoing edges.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import dgl
import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.propagation.adjacency import Adjacency, FixedSum
from gcnii_dgl.propagation.edges import in_sums, inverse_root, with_loops, without_loops
from gcnii_dgl.propagation.operator import Propagation


class Edges(NamedTuple):
    """Edges between this part's nodes, numbered from 0, and any nodes, numbered part by part."""

    own: Tensor
    other: Tensor
    weights: Tensor | None


class _Border:
    """Which rows this process needs from each other one, and which they need from it."""

    def __init__(self, needed: Tensor, bounds: list[int], rank: int) -> None:
        receive_counts = torch.searchsorted(needed.long(), torch.tensor(bounds)).diff()
        send_counts = _swapped(receive_counts, None, None)
        self.receive_counts, self.send_counts = receive_counts.tolist(), send_counts.tolist()
        sent = _swapped(needed.long(), self.receive_counts, self.send_counts) - bounds[rank]
        self.sent, self.received = {sent.device: sent}, len(needed)
        self._with_room: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

    def with_room(self, rows: int, width: int) -> np.ndarray:
        """A matrix that `extended` need not copy, as the border's rows fit behind it."""
        whole = new_matrix(rows + self.received, width)
        self._with_room[whole.ctypes.data] = whole
        return whole[:rows]

    def extended(self, feat: Tensor) -> Tensor:
        """The part's own rows, and then those of its border."""
        if len(self.send_counts) == 1:
            return feat
        if feat.device not in self.sent:
            self.sent[feat.device] = self.sent[torch.device("cpu")].to(feat.device)
        sent, width = self.sent[feat.device], feat.shape[1]
        shapes = (len(feat) + self.received, width), (len(sent), width)
        if feat.is_cpu and feat.dtype is torch.float32:
            whole = self._with_room.pop(feat.data_ptr(), None)
            rows = torch.from_numpy(new_matrix(*shapes[0]) if whole is None else whole)
            outgoing = torch.from_numpy(new_matrix(*shapes[1]))
        else:
            rows, outgoing = (feat.new_empty(shape) for shape in shapes)
        if rows.data_ptr() != feat.data_ptr():
            rows[: len(feat)] = feat
        torch.index_select(feat, 0, sent, out=outgoing)
        dist.all_to_all_single(rows[len(feat) :], outgoing, self.receive_counts, self.send_counts)
        return rows


def _swapped(values: Tensor, counts: list[int] | None, expected: list[int] | None) -> Tensor:
    """Send each process its run of values, and return those that arrive."""
    if len(values if counts is None else counts) == 1:
        return values
    if not dist.is_initialized():
        raise InputError("A part needs the other processes. Call init_process_group first.")
    values = values.to("cuda" if dist.get_backend() == "nccl" else "cpu")
    arrived = values.new_empty(len(values) if expected is None else sum(expected))
    dist.all_to_all_single(arrived, values, expected, counts)
    return arrived.cpu()


class _PartAdjacency(Adjacency):
    """The edges into a part's nodes. Each sum first puts the border's rows behind its own."""

    def __init__(self, part: "GraphPart", edges: Edges, weighted: bool, self_loops: bool) -> None:
        first, count = part.bounds[part.rank], part.num_nodes()
        outside = (edges.other < first) | (edges.other >= first + count)
        needed, places = edges.other[outside].unique(return_inverse=True)
        other = (edges.other - first).masked_scatter_(outside, (places + count).to(needed.dtype))
        ends = (
            other,
            edges.own,
            edges.weights.double() if weighted and edges.weights is not None else None,
        )
        other, own, weights = with_loops(*ends, count) if self_loops else without_loops(*ends)
        self.degrees = in_sums(own, weights, count)
        self.local = Adjacency.from_edges(other, own, weights, count + len(needed), count)
        super().__init__(self.local.starts, self.local.sources, self.local.weights, count)
        self.border = _Border(needed, part.bounds, part.rank)
        self._reversed = part.outgoing, weighted, self_loops
        self._part = part

    @cached_property
    def transposed(self) -> "_PartAdjacency":
        edges, *kind = self._reversed
        if edges is None:
            return self
        transposed = _PartAdjacency(self._part, edges, *kind)
        transposed.transposed = self
        return transposed

    def sum(self, feat: Tensor) -> Tensor:
        return FixedSum.apply(feat, self)

    def fixed_sum(self, feat: Tensor) -> Tensor:
        return self.local.sum(self.border.extended(feat.detach()))

    def new_input(self, width: int) -> np.ndarray:
        return self.border.with_room(self.num_sources, width)

    def sum_by_tiles(self, feat: Tensor, consume: Callable[[np.ndarray, int], None]) -> None:
        self.local.sum_by_tiles(self.border.extended(feat.detach()), consume)


class GraphPart:
    """The nodes from `bounds[rank]` up to `bounds[rank + 1]`, with their data and edges.

    Our layers take it in place of a DGLGraph, in every process at once. `outgoing` is None where
    the graph is undirected.
    """

    identity = ""  # The same for all parts of one cut.

    def __init__(
        self, bounds: list[int], rank: int, incoming: Edges, outgoing: Edges | None
    ) -> None:
        self.bounds, self.rank, self.incoming, self.outgoing = bounds, rank, incoming, outgoing
        self.ndata: dict[str, Tensor] = {}
        self.edata = {} if incoming.weights is None else {"weight": incoming.weights}
        self._operators: dict[tuple[bool, bool], Propagation] = {}

    def num_nodes(self) -> int:
        return self.bounds[self.rank + 1] - self.bounds[self.rank]

    def num_edges(self) -> int:
        return len(self.incoming.own)

    def operator(self, edge_weight: Tensor | None, self_loops: bool) -> Propagation:
        if edge_weight is not None and edge_weight is not self.incoming.weights:
            raise InputError("A part takes its own edata['weight'] as edge_weight, or none.")
        if (kind := (edge_weight is not None, self_loops)) not in self._operators:
            adjacency = _PartAdjacency(self, self.incoming, *kind)
            scale = inverse_root(adjacency.degrees)
            self._operators[kind] = Propagation(adjacency, scale, scale)
        return self._operators[kind]

    def __repr__(self) -> str:
        return f"Part {self.rank} of {len(self.bounds) - 1}, with {self.num_nodes():,} nodes"


WholeOrPart: TypeAlias = dgl.DGLGraph | GraphPart
"""A graph with `ndata` and `edata`, or one process's part of one."""
