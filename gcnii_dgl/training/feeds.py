"""From options to the batches of an epoch, and to the logits that it is validated on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph, call, in_random_order, whole_graph
from gcnii_dgl.batching.clusters import cluster_feed, cluster_steps
from gcnii_dgl.batching.inference import infer
from gcnii_dgl.batching.neighbors import neighbor_feed, neighbor_steps
from gcnii_dgl.batching.reach import within_reach
from gcnii_dgl.config.plan import Shape
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import Task
from gcnii_dgl.training.consistency import Consistency


def feed_for(task: Task, options: Any, shape: Shape | None, team: Team) -> tuple[Feed, int]:
    """The feed, and its steps in an epoch. `shape` is None for someone else's model."""
    by_graph = (_feed(data, options, shape, team) for data in task.having("train"))
    feeds, steps = zip(*by_graph, strict=True)
    return in_random_order(feeds), sum(steps)


def _feed(data: LabelledGraph, options: Any, shape: Shape | None, team: Team) -> tuple[Feed, int]:
    size, fanouts = options.batch_size, options.fanouts
    if options.batching == "cluster":
        return cluster_feed(data, size, team), cluster_steps(data, size, team)
    if options.batching == "neighbor":
        hops = shape.steps if shape else len(fanouts)
        feed = neighbor_feed(data, fanouts, hops, size, options.workers, team)
        return feed, neighbor_steps(data, size, team)
    batch = _full_batch(data, "train", options, shape)

    def epoch() -> Iterator[Batch]:
        team.deal([])  # Gives each part its own dropout masks.
        yield batch

    return epoch, 1


def _full_batch(data: LabelledGraph, split: str, options: Any, shape: Shape | None) -> Batch:
    batch = _reach(data, split, options, shape) or whole_graph(data, split, options.device)
    return batch.held_on(options.device, shape is not None and shape.is_plain)


def _reach(data: LabelledGraph, split: str, options: Any, shape: Shape | None) -> Batch | None:
    if shape is None or not shape.is_plain or options.consistency or data.is_part:
        return None
    return within_reach(data, data.nodes[split], shape.steps, shape.self_loops)


def consistency_for(task: Task, options: Any, team: Team) -> Consistency | None:
    if not options.consistency:
        return None
    (data,) = task.graphs
    every = partial(infer, graph=data.graph, features=data.features, edge_weight=data.edge_weight)
    labels, nodes = team.sum(len(data.nodes["train"]), data.graph.num_nodes())
    weight = options.consistency * labels / nodes
    return Consistency(weight, every, data.nodes["val"], task.labels("val"))


def logits_for(
    task: Task, split: str, options: Any, shape: Shape | None, team: Team
) -> Callable[[nn.Module], tuple[Tensor, Tensor]]:
    """A function from a model to the exact logits and labels of this process's share of a split."""
    graphs = task.having(split)
    share = slice(None) if graphs[0].is_part else slice(team.rank, None, team.size)
    label, batches = (
        task.labels(split)[share],
        [_held(data, split, options, shape) for data in graphs],
    )

    @torch.no_grad()
    def logits(model: nn.Module) -> tuple[Tensor, Tensor]:
        parts = [
            call(model, *batch[:3])[batch.rows]
            if batch
            else infer(model, data.graph, data.features, data.edge_weight)[data.nodes[split]]
            for data, batch in zip(graphs, batches, strict=True)
        ]
        return torch.cat(parts)[share], label

    return logits


def _held(data: LabelledGraph, split: str, options: Any, shape: Shape | None) -> Batch | None:
    """Input that is worth keeping ready from one validation to the next."""
    if options.batching != "full":
        return None
    is_on_cpu = options.device.type == "cpu"
    return (_reach if is_on_cpu else _full_batch)(data, split, options, shape)
