"""Recognise data that was seen before: a whole training set, or single labelled nodes."""

import hashlib
import re
from collections.abc import Iterable

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.classes import class_key
from gcnii_dgl.data.origin import ids_of, origin_of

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


def node_hashes(graph: dgl.DGLGraph, label: Tensor, nodes: Tensor) -> np.ndarray:
    """Two rows: a hash of each node's id, and that plus the hashes of its labels' names."""

    def hashes(texts: Iterable) -> np.ndarray:
        digests = (hashlib.blake2b(str(text).encode(), digest_size=8).digest() for text in texts)
        return np.frombuffer(b"".join(digests), "<u8")

    own = label[nodes].numpy()
    count = own.shape[1] if own.ndim == 2 else own.max(initial=0) + 1
    classes = hashes(map(class_key, origin_of(graph).classes or map(str, range(count))))
    ids = hashes(ids_of(graph)[nodes.numpy()].tolist())
    labels = classes[own] if own.ndim == 1 else own.astype(np.uint64) @ classes
    return np.stack([ids, ids + labels]).view(np.int64)
