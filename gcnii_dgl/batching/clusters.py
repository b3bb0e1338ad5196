"""Batches of METIS parts, grouped at random, with the neighbours that border on them.

Without those neighbours a deep model never meets the edges between communities, and learns to
trust the graph too much.
"""

from collections.abc import Iterator

import dgl
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph
from gcnii_dgl.batching.partition import metis_parts
from gcnii_dgl.batching.samples import batch_of, structure_of

_PARTS_PER_BATCH = 8
MAX_BORDER = 2  # Times the batch size.
# Where labels are few, a cluster has a handful, mostly of one class: too noisy a step by itself.
_MIN_LABELS_PER_STEP = 128


def _most_steps(data: LabelledGraph) -> int:
    return max(1, len(data.nodes["train"]) // _MIN_LABELS_PER_STEP)


def cluster_steps(data: LabelledGraph, batch_size: int) -> int:
    batches = -(-data.graph.num_nodes() // batch_size)
    return min(batches, _most_steps(data))


def cluster_feed(data: LabelledGraph, batch_size: int) -> Feed:
    nodes = data.graph.num_nodes()
    batches = -(-nodes // batch_size)
    parts = metis_parts(data.graph, batches * _PARTS_PER_BATCH if batches > 1 else 1)
    graph = structure_of(data)
    is_train = torch.zeros(nodes, dtype=torch.bool).index_fill_(0, data.nodes["train"], True)
    labels = len(data.nodes["train"])
    most_steps = _most_steps(data)

    def epoch() -> Iterator[Batch]:
        done = 0
        for group in torch.randperm(len(parts)).tensor_split(min(batches, len(parts))):
            members = torch.cat([parts[index] for index in group]).to(graph.idtype)
            if len(rows := is_train[members].nonzero().flatten()):
                ids = torch.cat([members, _border(graph, members, MAX_BORDER * batch_size)])
                before, done = done, done + len(rows)
                ends_step = done * most_steps // labels > before * most_steps // labels
                yield batch_of(data, graph.subgraph(ids), ids, rows)._replace(ends_step=ends_step)

    return epoch


def _border(graph: dgl.DGLGraph, members: Tensor, limit: int) -> Tensor:
    """Outside nodes with edges into the batch. Past the limit, a draw by their number of edges."""
    neighbours, edges = graph.in_edges(members)[0].unique(return_counts=True)
    outside = ~torch.isin(neighbours, members, assume_unique=True)
    neighbours, edges = neighbours[outside], edges[outside]
    if len(neighbours) <= limit:
        return neighbours
    return neighbours[torch.multinomial(edges.float(), limit)]
