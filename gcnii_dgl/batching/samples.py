"""What neighbour and cluster batches share: the graph to sample from, and a batch of a sample."""

from typing import Any

import dgl
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch, LabelledGraph
from gcnii_dgl.propagation.edges import checked_edges
from gcnii_dgl.propagation.prepare import prepare


def structure_of(data: LabelledGraph) -> dgl.DGLGraph:
    """The prepared graph without node data, so that samples never copy the features."""
    bare = dgl.graph(checked_edges(data.graph), num_nodes=data.graph.num_nodes())
    return prepare(bare, data.edge_weight)


def batch_of(data: LabelledGraph, sample: Any, nodes: Tensor, rows: Tensor) -> Batch:
    """The batch of a sample with these input `nodes`, whose training nodes are at `rows`."""
    weights: Any = None
    if data.edge_weight is not None:
        is_blocks = isinstance(sample, list)
        weights = [b.edata["weight"] for b in sample] if is_blocks else sample.edata["weight"]
    nodes = nodes.to(torch.int64)
    feat = data.features.rows(nodes)
    return Batch(sample, feat, weights, rows, data.label[nodes[rows]], data.known_rows(nodes))
