"""Batches of groups of nodes, joined at random, with the neighbours that border on them.

Without those neighbours a deep model never meets the edges between communities, and learns to
trust the graph too much.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph
from gcnii_dgl.batching.samples import batch_of
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.propagation.grouping import grouped
from gcnii_dgl.propagation.subgraphs import Subgraphs

_GROUPS_PER_BATCH = 8  # At least.
MAX_BORDER = 2  # Times the batch size.
# Where labels are few, a cluster has a handful, mostly of one class: too noisy a step by itself.
_MIN_LABELS_PER_STEP = 128


def _most_steps(data: LabelledGraph) -> int:
    return max(1, len(data.nodes["train"]) // _MIN_LABELS_PER_STEP)


def cluster_steps(data: LabelledGraph, batch_size: int, team: Team) -> int:
    batches = -(-data.graph.num_nodes() // (batch_size * team.size))
    return min(batches, _most_steps(data))


def cluster_feed(data: LabelledGraph, batch_size: int, team: Team) -> Feed:
    nodes = data.graph.num_nodes()
    batches = -(-nodes // batch_size)
    batches += -batches % team.size
    subgraphs = Subgraphs(data.graph, data.edge_weight)
    groups = grouped(subgraphs.edges, max(1, min(batch_size, nodes) // _GROUPS_PER_BATCH))
    is_train = torch.zeros(nodes, dtype=torch.bool).index_fill_(0, data.nodes["train"], True)
    labels = len(data.nodes["train"])
    most_steps = _most_steps(data)

    def epoch() -> Iterator[Batch]:
        clusters = [
            each for each in groups.shuffled().tensor_split(batches) if is_train[each].any()
        ]
        counts, done = [int(is_train[members].sum()) for members in clusters], 0
        for turn, members in enumerate(team.deal(clusters)):
            before, done = done, done + sum(counts[turn * team.size : (turn + 1) * team.size])
            ends_step = done * most_steps // labels > before * most_steps // labels
            if members is None:  # This process still takes the step, on a node that does not count.
                ids, rows = torch.arange(1), torch.arange(0)
            else:
                rows = is_train[members].nonzero().flatten()
                ids = torch.cat(
                    [members, _border(subgraphs.edges, members, MAX_BORDER * batch_size)]
                )
            yield batch_of(data, subgraphs.of(ids), ids, rows)._replace(ends_step=ends_step)

    return epoch


def _border(edges: Adjacency, members: Tensor, limit: int) -> Tensor:
    """Outside nodes with edges into the batch. Past the limit, a draw by their number of edges."""
    neighbours, counts = edges.into(members).sources.unique(return_counts=True)
    outside = ~torch.isin(neighbours := neighbours.long(), members, assume_unique=True)
    neighbours, counts = neighbours[outside], counts[outside]
    if len(neighbours) <= limit:
        return neighbours
    return neighbours[torch.multinomial(counts.float(), limit)]
