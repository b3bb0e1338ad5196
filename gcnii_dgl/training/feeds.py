"""From options to the batches of an epoch."""

from typing import Any

from gcnii_dgl.batching.batch import Feed, LabelledGraph, in_random_order, whole_graph
from gcnii_dgl.batching.clusters import cluster_feed, cluster_steps
from gcnii_dgl.batching.neighbors import neighbor_feed
from gcnii_dgl.training.task import Task


def feed_for(task: Task, options: Any, layers: int | None) -> tuple[Feed, int]:
    """The feed, and its steps in an epoch. `layers` is None for someone else's model."""
    feeds, steps = zip(
        *(_feed(data, options, layers) for data in task.having("train")), strict=True
    )
    return in_random_order(feeds), sum(steps)


def _feed(data: LabelledGraph, options: Any, layers: int | None) -> tuple[Feed, int]:
    size, fanouts = options.batch_size, options.fanouts
    if options.batching == "cluster":
        return cluster_feed(data, size), cluster_steps(data, size)
    if options.batching == "neighbor":
        feed = neighbor_feed(data, fanouts, layers or len(fanouts), size, options.workers)
        return feed, -(-len(data.nodes["train"]) // size)
    return whole_graph(data), 1
