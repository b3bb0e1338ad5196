"""The call to DGL's `update_all`, on a block of our own so that no caller's graph is written to."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import dgl
import dgl.function as fn
import torch
from torch import Tensor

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


@functools.cache
def _quickener() -> Callable[[Any], None] | None:
    """`fixed_block.fix` if it gives right sums with this version of DGL."""
    try:
        from gcnii_dgl.propagation.fixed_block import fix

        with torch.device("cpu"), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            fix(block := dgl.create_block(([0, 1], [0, 0])))
            block.srcdata["h"], block.edata["w"] = torch.tensor([[[1.0], [2.0]], [[3.0], [4.0]]])
            block.update_all(fn.u_mul_e("h", "w", "m"), _SUM)
            return fix if block.dstdata.pop("h").tolist() == [[11.0]] else None
    except Exception:  # A changed internal can fail in any way, and a plain block serves then.
        return None


_quickener(), dgl_runs_on(torch.device("cpu"))  # Now, or a trace would record their trials.


class _Lent(threading.local):
    """A matrix that DGL gets when it next asks for such zeros to sum into, in this thread.

    Left to itself, glibc seldom reuses torch's aligned blocks for the same size, and a deep model
    leaves a hole in the heap for each layer: more memory than its activations.
    """

    out: Tensor | None = None


def _zeros(shape: tuple[int, ...], *others: Any, **named: Any) -> Tensor:
    if (out := _lent.out) is None or shape != out.shape:
        return _dgl_zeros(shape, *others, **named)
    _lent.out = None
    return out.zero_()


_lent, _dgl_zeros = _Lent(), dgl.backend.zeros
dgl.backend.zeros = _zeros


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
        if quicken := _quickener():
            quicken(block)
        self._block, self._lock = block, threading.Lock()

    def sum(self, feat: Tensor, weights: Tensor | None, out: Tensor | None = None) -> Tensor:
        block = self._block
        with self._lock:
            block.srcdata["h"], _lent.out = feat, out
            try:
                if weights is None:
                    block.update_all(_COPY, _SUM)
                else:
                    block.edata["w"] = weights
                    block.update_all(_WEIGH, _SUM)
                    del block.edata["w"]
            finally:
                _lent.out = None
            del block.srcdata["h"]
            if "h" not in block.dstdata:  # DGL writes nothing where there are no edges.
                return feat.new_zeros(block.num_dst_nodes(), feat.shape[1])
            return block.dstdata.pop("h")
