"""From options to the batches of an epoch, and to the outputs that it is validated on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, singledispatch

import torch
from torch import Tensor, nn

from gcnii_dgl.batching import links
from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph, call, in_random_order, whole_graph
from gcnii_dgl.batching.clusters import cluster_feed, cluster_steps
from gcnii_dgl.batching.graphs import WholeGraphs, graphs_feed, packed
from gcnii_dgl.batching.inference import infer
from gcnii_dgl.batching.links import LinkGraph
from gcnii_dgl.batching.neighbors import neighbor_feed, neighbor_steps
from gcnii_dgl.batching.reach import within_reach
from gcnii_dgl.config.plan import Shape
from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.consistency import Consistency

Answerer = Callable[[nn.Module], Tensor]
"""From a model to its row for each labelled thing in a split."""


def feed_for(
    data: TrainingData, options: Settings, shape: Shape | None, team: Team
) -> tuple[Feed, int]:
    """The feed, and its steps in an epoch. `shape` is None for someone else's model."""
    by_graph = (_feed(one, options, shape, team) for one in _having(data, "train", options, shape))
    feeds, steps = zip(*by_graph, strict=True)
    return in_random_order(feeds), sum(steps)


def _having(
    data: TrainingData, split: str, options: Settings, shape: Shape | None
) -> list[LabelledGraph]:
    """Small graphs are joined for a model that is known to treat them as it would apart."""
    may_join = (
        options.batching == "full" and shape and shape.is_plain and not shape.needs_whole_graph
    )
    return packed(data.having(split)) if may_join else data.having(split)


@singledispatch
def _feed(
    one: LabelledGraph, options: Settings, shape: Shape | None, team: Team
) -> tuple[Feed, int]:
    size, fanouts = options.batch_size or 0, options.fanouts or ()
    if options.batching == "cluster":
        return cluster_feed(one, size, team), cluster_steps(one, size, team)
    if options.batching == "neighbor":
        hops = shape.steps if shape else len(fanouts)
        feed = neighbor_feed(one, fanouts, hops, size, options.workers, team)
        return feed, neighbor_steps(one, size, team)
    batch = _full_batch(one, "train", options, shape)

    def epoch() -> Iterator[Batch]:
        team.deal([])  # Gives each part its own dropout masks.
        yield batch

    return epoch, 1


@_feed.register
def _graphs_feed(
    one: WholeGraphs, options: Settings, shape: Shape | None, team: Team
) -> tuple[Feed, int]:
    return graphs_feed(one, options.batch_size or 1)


@_feed.register
def _links_feed(
    one: LinkGraph, options: Settings, shape: Shape | None, team: Team
) -> tuple[Feed, int]:
    size, fanouts = options.batch_size or 0, options.fanouts or ()
    if options.batching == "cluster":
        return links.clusters_feed(one, size)
    if options.batching == "neighbor":
        return links.neighbor_feed(one, fanouts, shape.steps if shape else len(fanouts), size)
    return links.whole_feed(one, options.device), 1


def _full_batch(one: LabelledGraph, split: str, options: Settings, shape: Shape | None) -> Batch:
    batch = _reach(one, split, options, shape) or whole_graph(one, split, options.device)
    return batch.held_on(options.device, shape is not None and shape.is_plain)


def _reach(one: LabelledGraph, split: str, options: Settings, shape: Shape | None) -> Batch | None:
    if shape is None or not shape.is_plain or options.consistency or one.is_part:
        return None
    return within_reach(one, one.nodes[split], shape.steps, shape.self_loops)


def _inferred(model: nn.Module, one: LabelledGraph) -> Tensor:
    return infer(model, one.graph, one.features, one.edge_weight, known=one.known)


def consistency_for(data: TrainingData, options: Settings, team: Team) -> Consistency | None:
    if not options.consistency:
        return None
    (one,) = data.graphs
    labels, nodes = team.sum(len(one.nodes["train"]), one.graph.num_nodes())
    weight = options.consistency * labels / nodes
    return Consistency(weight, partial(_inferred, one=one), one.nodes["val"], data.labels("val"))


def outputs_for(
    data: TrainingData, split: str, options: Settings, shape: Shape | None, team: Team
) -> Callable[[nn.Module], tuple[Tensor, Tensor]]:
    """A function from a model to the exact outputs and labels of this process's share."""
    graphs = _having(data, split, options, shape)
    share = slice(None) if graphs[0].is_part else slice(team.rank, None, team.size)
    label = data.labels(split)[share]
    answerers = [_answerer(one, split, options, shape, data.task) for one in graphs]

    @torch.no_grad()
    def outputs(model: nn.Module) -> tuple[Tensor, Tensor]:
        return torch.cat([answer(model) for answer in answerers])[share], label

    return outputs


@singledispatch
def _answerer(
    one: LabelledGraph, split: str, options: Settings, shape: Shape | None, task: Task
) -> Answerer:
    """Input that is worth it is kept ready from one validation to the next."""
    hold = _reach if options.device.type == "cpu" else _full_batch
    if batch := options.batching == "full" and hold(one, split, options, shape):
        return lambda model: task.readout(call(model, *batch[:3], batch.known), batch.rows)
    return lambda model: task.readout(_inferred(model, one), one.nodes[split])


@_answerer.register
def _graphs_answerer(
    one: WholeGraphs, split: str, options: Settings, shape: Shape | None, task: Task
) -> Answerer:
    return partial(one.cutter.outputs, graphs=one.cutter.graph_of(one.nodes[split].numpy()))


@_answerer.register
def _links_answerer(
    one: LinkGraph, split: str, options: Settings, shape: Shape | None, task: Task
) -> Answerer:
    if split == "test":
        graph, weights = one.known_at_test.messages()
        one = replace(one, graph=graph, edge_weight=weights)
    return lambda model: task.readout(_inferred(model, one), one.pairs[one.nodes[split]])
