"""What neighbour and cluster batches share: a batch of a sample."""

from typing import Any

import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch, LabelledGraph


def batch_of(data: LabelledGraph, sample: Any, nodes: Tensor, rows: Tensor) -> Batch:
    """The batch of a sample with these input `nodes`, whose training nodes are at `rows`."""
    weights: Any = None
    if data.edge_weight is not None:
        is_blocks = isinstance(sample, list)
        weights = [b.edata["weight"] for b in sample] if is_blocks else sample.edata["weight"]
    nodes = nodes.to(torch.int64)
    feat = data.features.rows(nodes)
    return Batch(sample, feat, weights, rows, data.label[nodes[rows]], data.known_rows(nodes))
