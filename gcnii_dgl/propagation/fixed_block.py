"""A DGL block whose `update_all` skips bookkeeping. It leans on DGL's internals."""

import functools
from typing import Any

from dgl.heterograph import DGLBlock
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor


class _FixedIndex(HeteroGraphIndex):
    """A structure that answers from memory what `update_all` asks of DGL's C library each time."""

    dtype = functools.cached_property(HeteroGraphIndex.dtype.fget)
    metagraph = functools.cached_property(HeteroGraphIndex.metagraph.fget)

    num_nodes: Any
    num_edges: Any

    def __repr__(self) -> str:
        return "edges"  # `torch.jit.trace` compares two traces as text, which has no address then.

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


def fix(block: Any) -> None:
    """Turn a new block, which has no fields yet, into a `_FixedBlock`."""
    block.__class__ = _FixedBlock
    block.srcdata, block.dstdata, block.edata = {}, {}, {}
    block._graph.__class__ = _FixedIndex
    block._graph.remember()
