"""Batches of METIS parts, grouped at random."""

from collections.abc import Iterator

import torch

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph
from gcnii_dgl.batching.partition import metis_parts
from gcnii_dgl.batching.samples import batch_of, structure_of

_PARTS_PER_BATCH = 4


def cluster_feed(data: LabelledGraph, batch_size: int) -> Feed:
    nodes = data.graph.num_nodes()
    batches = -(-nodes // batch_size)
    parts = metis_parts(data.graph, batches * _PARTS_PER_BATCH if batches > 1 else 1)
    graph = structure_of(data)
    is_train = torch.zeros(nodes, dtype=torch.bool).index_fill_(0, data.nodes["train"], True)

    def epoch() -> Iterator[Batch]:
        for group in torch.randperm(len(parts)).tensor_split(min(batches, len(parts))):
            members = torch.cat([parts[index] for index in group])
            if len(rows := is_train[members].nonzero().flatten()):
                yield batch_of(data, graph.subgraph(members.to(graph.idtype)), members, rows)

    return epoch
