"""The call to DGL's `update_all`, on a block of our own so that no caller's graph is written to."""

import functools
import threading
from contextlib import nullcontext
from typing import Any

import dgl
import dgl.function as fn
import torch
from dgl.heterograph import DGLBlock
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor
from torch.overrides import TorchFunctionMode

_COPY, _WEIGH, _SUM = fn.copy_u("h", "m"), fn.u_mul_e("h", "w", "m"), fn.sum("m", "h")


@functools.cache
def dgl_runs_on(device: torch.device) -> bool:
    """PyPI's builds of DGL support the CPU alone."""
    try:
        dgl.graph(([0], [0])).to(device)
    except (dgl.DGLError, ValueError, KeyError, AssertionError):
        return False
    return True


def index_type(*counts: int) -> torch.dtype:
    return torch.int32 if max(counts) < 2**31 else torch.int64


class _FixedIndex(HeteroGraphIndex):
    """A structure that answers from memory what `update_all` asks of DGL's C library each time."""

    dtype = functools.cached_property(HeteroGraphIndex.dtype.fget)
    metagraph = functools.cached_property(HeteroGraphIndex.metagraph.fget)

    num_nodes: Any
    num_edges: Any

    def remember(self) -> None:
        self.metagraph.find_edge = {0: self.metagraph.find_edge(0)}.get
        self.num_nodes = {side: self.num_nodes(side) for side in (0, 1)}.get
        self.num_edges = {0: self.num_edges(0)}.get

    def number_of_etypes(self) -> int:
        return 1


class _FixedBlock(DGLBlock):
    """A block that is never edited or sliced, and holds a field for one call at a time.

    On a graph of Cora's size, DGL's bookkeeping for those things takes twice as long as its
    kernel. Here the fields are plain dictionaries.
    """

    srcdata: dict[str, Tensor] = None  # type: ignore[assignment]
    dstdata: dict[str, Tensor] = None  # type: ignore[assignment]
    edata: dict[str, Tensor | None] = None  # type: ignore[assignment]

    def __getitem__(self, edge_type: Any) -> "_FixedBlock":
        return self

    def _set_n_repr(self, node_type: int, nodes: Any, fields: dict[str, Tensor]) -> None:
        self.dstdata.update(fields)


class _SumInto(TorchFunctionMode):
    """Hands DGL this matrix when it asks torch for zeros to sum into.

    Left to itself, glibc seldom reuses torch's aligned blocks for the same size, and a deep model
    leaves a hole in the heap for each layer: more memory than its activations.
    """

    def __init__(self, out: Tensor) -> None:
        self.out: Tensor | None = out

    def __torch_function__(
        self, function: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function is torch.zeros and self.out is not None and args == (self.out.shape,):
            out, self.out = self.out, None
            return out.zero_()
        return function(*args, **(kwargs or {}))


class Messenger:
    """Sums features along fixed edges: target t's come from `sources[starts[t]:starts[t + 1]]`.

    For weighted sums, `weight_rows` gives each edge's row of the weights.
    """

    def __init__(
        self, starts: Tensor, sources: Tensor, num_sources: int, weight_rows: Tensor | None = None
    ) -> None:
        edges = sources.new_empty(0) if weight_rows is None else weight_rows
        block = dgl.create_block(
            ("csc", (starts.to(sources.dtype), sources, edges)),
            num_src_nodes=num_sources,
            num_dst_nodes=len(starts) - 1,
        )
        block.__class__ = _FixedBlock
        block.srcdata, block.dstdata, block.edata = {}, {}, {}
        block._graph.__class__ = _FixedIndex
        block._graph.remember()
        self._block, self._lock = block, threading.Lock()

    def sum(self, feat: Tensor, weights: Tensor | None, out: Tensor | None = None) -> Tensor:
        block = self._block
        with self._lock, nullcontext() if out is None else _SumInto(out):
            block.srcdata["h"], block.edata["w"] = feat, weights
            block.update_all(_COPY if weights is None else _WEIGH, _SUM)
            del block.srcdata["h"], block.edata["w"]
            return block.dstdata.pop("h")
