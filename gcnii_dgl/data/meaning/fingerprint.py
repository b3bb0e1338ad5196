"""Hashes by which data that was seen before is known again."""

import hashlib
import re
from collections.abc import Iterable

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.stamps import mixed

_SAMPLED_ELEMENTS = 1 << 26


def fingerprint(tensors: Iterable[Tensor | None], about: str = "") -> str:
    """A hash of the values and a repr. Of a huge matrix, evenly spaced rows stand for the rest."""
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", about).encode())
    for tensor in tensors:
        if tensor is None:
            continue
        if tensor.layout is not torch.strided:
            entries = tensor.to_sparse_coo().coalesce()
            digest.update(fingerprint([entries.indices(), entries.values()]).encode())
            continue
        rows = tensor[:: 1 + tensor.numel() // _SAMPLED_ELEMENTS] if tensor.ndim == 2 else tensor
        digest.update(str(tensor.shape).encode())
        digest.update(rows.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def edges_key(sources: Tensor, targets: Tensor) -> int:
    """A hash of the numbered edges between different nodes, in any order."""
    first, second = (ends[sources != targets].numpy(force=True) for ends in (sources, targets))
    pairs = (first.astype(np.uint64) << np.uint64(32)) + second.astype(np.uint64)
    return int(mixed(pairs).sum())


def narrowed(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """The graph with 32-bit ids, which still has its own fingerprint."""
    vars(narrow := graph.int())["gcnii_idtype"] = graph.idtype
    return narrow


def hashed_edges(graph: dgl.DGLGraph) -> list[Tensor]:
    return [ends.to(vars(graph).get("gcnii_idtype", graph.idtype)) for ends in graph.edges()]
