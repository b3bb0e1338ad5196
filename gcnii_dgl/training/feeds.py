"""From options to the batches of an epoch, and to the outputs that it is validated on."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import Batch, Feed, LabelledGraph, call, in_random_order, whole_graph
from gcnii_dgl.batching.clusters import cluster_feed, cluster_steps
from gcnii_dgl.batching.inference import infer
from gcnii_dgl.batching.neighbors import neighbor_feed, neighbor_steps
from gcnii_dgl.batching.reach import within_reach
from gcnii_dgl.config.plan import Shape
from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.consistency import Consistency


def feed_for(
    data: TrainingData, options: Settings, shape: Shape | None, team: Team
) -> tuple[Feed, int]:
    """The feed, and its steps in an epoch. `shape` is None for someone else's model."""
    by_graph = (_feed(one, options, shape, team) for one in data.having("train"))
    feeds, steps = zip(*by_graph, strict=True)
    return in_random_order(feeds), sum(steps)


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
    graphs, readout = data.having(split), data.task.readout
    share = slice(None) if graphs[0].is_part else slice(team.rank, None, team.size)
    label, batches = (
        data.labels(split)[share],
        [_held(one, split, options, shape) for one in graphs],
    )

    @torch.no_grad()
    def outputs(model: nn.Module) -> tuple[Tensor, Tensor]:
        parts = [
            readout(call(model, *batch[:3], batch.known), batch.rows)
            if batch
            else readout(_inferred(model, one), one.nodes[split])
            for one, batch in zip(graphs, batches, strict=True)
        ]
        return torch.cat(parts)[share], label

    return outputs


def _held(one: LabelledGraph, split: str, options: Settings, shape: Shape | None) -> Batch | None:
    """Input that is worth keeping ready from one validation to the next."""
    if options.batching != "full":
        return None
    is_on_cpu = options.device.type == "cpu"
    return (_reach if is_on_cpu else _full_batch)(one, split, options, shape)
