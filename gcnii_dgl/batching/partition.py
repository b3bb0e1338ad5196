"""METIS parts, around the traps of DGL's binding."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator

import dgl
import torch
from torch import Tensor

from gcnii_dgl.propagation.edges import checked_edges


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """METIS reports from Python and from C, to both streams."""
    sys.stdout.flush()
    sys.stderr.flush()
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w"))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        for stream in 1, 2:
            saved = os.dup(stream)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, stream)
            os.dup2(nowhere.fileno(), stream)
        yield


def metis_parts(graph: dgl.DGLGraph, count: int) -> list[Tensor]:
    """The nodes of at most `count` parts, none empty. Nothing is kept for another graph."""
    nodes = graph.num_nodes()
    sources, targets = checked_edges(graph)
    others = sources != targets
    if count < 2 or 2 * count > nodes or not others.any():  # METIS crashes on these.
        return list(torch.arange(nodes).tensor_split(min(count, nodes)))
    simple = dgl.graph((sources[others].long(), targets[others].long()), num_nodes=nodes)
    with _silenced():
        part = dgl.metis_partition_assignment(simple, count)
    members = part.argsort(stable=True).split(torch.bincount(part).tolist())
    return [ids for ids in members if len(ids)]
