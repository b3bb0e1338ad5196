"""Estimate a run's memory, and choose or check the way of batching."""

from dataclasses import replace
from typing import NamedTuple

import torch

from gcnii_dgl.batching.clusters import MAX_BORDER
from gcnii_dgl.batching.inference import BATCH_ELEMENTS
from gcnii_dgl.config.options import Options
from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.buffers import IDLE_BYTES
from gcnii_dgl.memory import GB, available_bytes, size_text
from gcnii_dgl.nn.layered import segment_lengths
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import TrainingData

_FLOAT = 4
_BATCH_SIZES = {"neighbor": (1024, 64), "cluster": (16_384, 64), "graphs": (64, 1)}  # And least.
_FANOUTS = (10, 10, 10)
# Matrices of (nodes, width) beside those that are kept for each layer, spares included.
_TRAINING_MATRICES, _INFERENCE_MATRICES, _UNFUSED_INFERENCE_MATRICES = 10, 4, 9
# Bytes for each edge: to build and hold the operator, or all of DGL's formats for sampling.
_EDGE_BYTES = {"full": 36, "cluster": 36, "neighbor": 128, "graphs": 36}
# A parameter has its gradient, Adam's two moments, the best value and a checkpoint.
_PARAMETER_COPIES = 8
_USUAL_WIDTH, _PROBED_WIDTH = 64, 16


class Shape(NamedTuple):
    """What planning and feeding need to know of a model."""

    steps: int  # Over the graph, one hop each.
    width: int
    parameters: int
    kept_per_step: float = 1.04
    needs_whole_graph: str | None = None
    is_layered: bool = True
    is_plain: bool = False  # It runs our code alone, which takes operators in place of graphs.
    self_loops: bool = True
    recomputes: bool = False  # As it was built.
    eigenvectors: int = 0
    label_feats: int = 0
    made_feats: int = 0  # Columns that it makes for each node before its first step.


def estimate(options: Settings, data: TrainingData, shape: Shape) -> float:
    """The bytes that training adds to those of the loaded graphs."""
    nodes = data.nodes_at_once(options.batch_size)
    edges = sum(each.graph.num_edges() + each.graph.num_nodes() for each in data.graphs)
    weighted = any(each.edge_weight is not None for each in data.graphs)
    rows = _rows_by_layer(options, data, shape.steps, nodes, edges)
    # The fused kernels keep less than plain torch does.
    is_on_cpu = options.device.type == "cpu"
    per_step = shape.kept_per_step + 2 * (not is_on_cpu or options.mixed_precision)
    kept = sum(rows) * per_step
    if options.recompute:
        lengths = segment_lengths(shape.steps)
        kept = min(kept, rows[0] * (len(lengths) + lengths[-1] * per_step))
    features = data.graphs[0].features
    # Dropout and scaling copy dense input, and a batch's rows are first gathered.
    inputs = (
        0
        if features.is_sparse
        else features.width * (1 + (options.batching != "full") + bool(options.scale_features))
    )
    inputs += 2 * shape.label_feats + shape.made_feats
    training = (kept + _TRAINING_MATRICES * rows[0]) * shape.width + rows[0] * inputs
    if options.batch_size is not None:
        # Batches differ in size, so some recycled matrices lie idle beside those in use.
        training += min(training, IDLE_BYTES / _FLOAT)
    matrices = _INFERENCE_MATRICES if is_on_cpu else _UNFUSED_INFERENCE_MATRICES
    rows_read = min(nodes, BATCH_ELEMENTS // max(features.width, shape.width, shape.made_feats))
    inference = matrices * nodes * shape.width + rows_read * inputs
    floats = max(training, inference) + 4 * nodes * data.task.outputs
    floats += _PARAMETER_COPIES * shape.parameters
    if options.batching == "full" and not features.is_sparse:
        # Every graph's features are uploaded once, and the others' scaled copies are kept too.
        every = sum(each.features.whole.numel() for each in data.graphs)
        floats += every * (not is_on_cpu)
        floats += (every - nodes * features.width) * bool(options.scale_features)
    per_edge: float = _EDGE_BYTES[options.batching or "full"]
    per_edge += (48 + shape.width / 2) * weighted
    return (
        _FLOAT * floats
        + edges * per_edge
        + data.step_bytes
        + _basis_bytes(nodes, shape.eigenvectors)
    )


def check_first_layer_fits(options: Options, data: TrainingData) -> None:
    """Refuse features that are too wide at once, before the defaults spend memory on them."""
    width = max(options.hidden or _USUAL_WIDTH, _PROBED_WIDTH)
    needed = _FLOAT * _PARAMETER_COPIES * data.num_features * width
    if data.num_features > 1 << 16 and needed > (limit := _free_bytes(options, Team.current())):
        raise InputError(
            f"A first layer for {data.num_features:,} features needs about {size_text(needed)}, "
            f"and {size_text(limit)} is free. Use a smaller --hidden, or fewer features."
        )


def _basis_bytes(nodes: int, eigenvectors: int) -> int:
    if not eigenvectors:
        return 0
    from gcnii_dgl.propagation.spectrum import decomposition_bytes

    return decomposition_bytes(nodes, nodes, min(eigenvectors, nodes))


def _rows_by_layer(
    options: Settings, data: TrainingData, layers: int, nodes: int, edges: int
) -> list[float]:
    if options.batch_size is None or options.batching == "graphs":
        return [nodes] * layers
    fanouts = options.fanouts or ()
    reached: list[float] = [min(options.batch_size, nodes)]
    if options.batching == "cluster":
        return [min(nodes, options.batch_size * (1 + MAX_BORDER))] * layers
    reached[0] = min(reached[0], len(data.labels("train")))
    degree = edges / sum(each.graph.num_nodes() for each in data.graphs)
    for fanout in reversed(fanouts):
        reached.insert(
            0, min(nodes, reached[0] * (1 + (degree if fanout < 0 else min(fanout, degree))))
        )
    return reached[:-1] if len(fanouts) == layers else [reached[0]] * layers


def plan(
    options: Settings, data: TrainingData, shape: Shape | None, team: Team
) -> tuple[Settings, str]:
    """The options with their batching settled, and a line that says how the run will go.

    `shape` is None for someone else's model, whose memory is unknown.
    """
    options = _for_subject(options, data, team)
    asked, is_part = _with_implied_batching(options, shape), data.graphs[0].is_part
    _check_data(asked, data, team)
    if shape and shape.label_feats and options.consistency:
        raise InputError(
            "--consistency would show each node its own label. Leave it out, or train a new model "
            "with --no-label-inputs."
        )
    if shape is None:
        asked = asked if asked.batching else replace(asked, batching="full")
        if obstacle := _obstacle(asked, Shape(0, 0, 0, is_layered=False), is_part):
            raise InputError(obstacle)
        return asked, f"Training {_describe(asked)}."
    limit = _free_bytes(options, team)
    unset = replace(asked, batching=None, batch_size=None, fanouts=None, recompute=None)
    unset = _for_subject(unset, data, team)
    open_ways, candidates = (
        [way for way in _ways(each) if not _obstacle(way, shape, is_part)]
        for each in (unset, asked)
    )
    if not candidates:
        raise InputError(str(_obstacle(_ways(asked)[0], shape, is_part)))
    if shape.recomputes and asked.recompute is None:
        candidates = [replace(way, recompute=True) for way in candidates]
    for way in candidates:
        if (needed := estimate(way, data, shape)) <= limit:
            share = f"{size_text(needed)} of {size_text(limit)}"
            return way, f"Training {_describe(way)}: about {share} free."
    smaller = _ways(replace(asked, batch_size=None)) if asked.batch_size else []
    fitting = [way for way in smaller + open_ways if estimate(way, data, shape) <= limit]
    fewer = "--eigenvectors; ChebNet needs none" if shape.eigenvectors else "features"
    remedy = (
        f"Use {_flags(fitting[0])}." if fitting else f"Use a smaller --hidden, or fewer {fewer}."
    )
    raise InputError(
        f"Training {_describe(candidates[-1])} needs about {size_text(needed)}, and "
        f"{size_text(limit)} is free. {remedy}"
    )


def _free_bytes(options: Options, team: Team) -> float:
    if options.max_memory is not None:
        return options.max_memory * GB
    if (device := torch.device(options.device or "cpu")).type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return available_bytes() / team.on_this_machine


def _for_subject(options: Settings, data: TrainingData, team: Team) -> Settings:
    """The options with the batching that whole graphs need."""
    if data.subject != "nodes" and (team.size > 1 or options.workers):
        raise InputError(f"Training on {data.subject} runs in one process, without --workers.")
    if data.subject != "graphs":
        if options.batching == "graphs":
            raise InputError("--batching graphs needs a label for each of many graphs.")
        return options
    if options.fanouts or options.batching not in (None, "graphs"):
        raise InputError("Whole graphs are taken --batch-size at a time. Leave out --batching.")
    return replace(options, batching="graphs")


def _check_data(options: Settings, data: TrainingData, team: Team) -> None:
    if options.consistency and not data.suits_consistency:
        raise InputError("--consistency needs one graph, with one class for each node.")
    if team.size == 1 or data.graphs[0].is_part:
        return
    if len(data.graphs) > 1:
        raise InputError("Several processes train on one graph. Join the graphs with dgl.batch.")
    if options.batching in (None, "full"):
        raise InputError(
            f"{team.size} processes would each train on the whole graph. Use --batching neighbor "
            f"or cluster, or train on the folder from `gcnii partition --parts {team.size}`."
        )


def _obstacle(options: Settings, shape: Shape, is_part: bool) -> str | None:
    if is_part and (shape.needs_whole_graph or options.batching != "full"):
        reason = shape.needs_whole_graph or "Batches are drawn from the whole graph"
        return f"{reason}. Train on the graph itself, not on its parts."
    if options.consistency and options.batching != "full":
        return "--consistency predicts every node in each step, so it needs --batching full."
    if shape.needs_whole_graph and options.batching != "full":
        return f"{shape.needs_whole_graph}, so this model needs --batching full."
    if options.recompute and not shape.is_layered:
        return "recompute needs a model that states its layers: a LayeredModel."
    return None


def _with_implied_batching(options: Settings, shape: Shape | None) -> Settings:
    implied = "neighbor" if options.fanouts else "cluster" if options.batch_size else None
    batching = options.batching or implied or ("full" if options.recompute else None)
    if any(not (1 <= fanout < 2**31 or fanout == -1) for fanout in options.fanouts or ()):
        raise InputError(
            f"fanouts must be at least 1 and under 2**31, or -1 for all, not {options.fanouts}."
        )
    if options.fanouts and batching != "neighbor":
        raise InputError(f"--fanouts needs --batching neighbor, not {batching}.")
    if options.batch_size and batching == "full":
        raise InputError("--batch-size needs --batching neighbor or cluster, not full.")
    if options.workers and batching != "neighbor":
        raise InputError("--workers needs --batching neighbor.")
    options = replace(options, batching=batching)
    if batching == "neighbor":
        if shape is None and not options.fanouts:
            raise InputError("Give fanouts, one for each layer of your model.")
        fanouts = options.fanouts or _FANOUTS[: shape.steps if shape else None]
        if shape and len(fanouts) > shape.steps:
            raise InputError(
                f"There are {len(fanouts)} fan-outs for {shape.steps} layers or hops. Give at most "
                "one for each."
            )
        options = replace(options, fanouts=fanouts)
    if shape is None and batching not in (None, "full"):
        return _ways(options)[0]
    return options


def _ways(options: Settings) -> list[Settings]:
    """The ways that the options leave open, fastest first."""
    if options.batching is None:
        exact = [False] if options.recompute is False else [False, True]
        return [replace(options, batching="full", recompute=each) for each in exact] + _ways(
            replace(options, batching="cluster")
        )
    if options.batching == "full" or options.batch_size:
        return [options]
    size, least = _BATCH_SIZES[options.batching]
    halvings = range((size // least).bit_length())
    return [replace(options, batch_size=size >> halving) for halving in halvings]


def _describe(options: Settings) -> str:
    how = {
        "full": "on the full graph",
        "graphs": f"on {options.batch_size} graphs at a time",
        "cluster": f"on clusters of {options.batch_size} nodes",
        "neighbor": f"on {options.batch_size} nodes at a time with fan-outs {options.fanouts}",
    }
    return how[options.batching or "full"] + ", recomputing activations" * bool(options.recompute)


def _flags(options: Settings) -> str:
    flags = f"--batching {options.batching}"
    if options.batch_size:
        flags += f" --batch-size {options.batch_size}"
    return flags + " --recompute" * bool(options.recompute)
