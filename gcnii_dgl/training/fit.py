"""`fit`: from graphs and options to a trained model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import dgl
from torch import nn

from gcnii_dgl.batching.batch import device_of
from gcnii_dgl.config.devices import device_named
from gcnii_dgl.config.files import with_config
from gcnii_dgl.config.models import MODELS
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, possible_models
from gcnii_dgl.config.relations import with_relation_weights
from gcnii_dgl.config.resolving import resolved
from gcnii_dgl.data.files import is_path
from gcnii_dgl.data.graph.many import Split, are_labelled_graphs
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.data.meaning.whole_graphs import holds_whole_graphs
from gcnii_dgl.declare import checked, documented
from gcnii_dgl.distributed.part import Part, PartData
from gcnii_dgl.errors import InputError
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import check_runs_on_parts
from gcnii_dgl.processes import Team
from gcnii_dgl.progress import saying_with
from gcnii_dgl.runs.run import Run
from gcnii_dgl.runs.saved import load_model
from gcnii_dgl.tasks.base import TaskOptions
from gcnii_dgl.tasks.link_data import LinkData
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.table import reader_for
from gcnii_dgl.tasks.training_data import TrainingData, training_data
from gcnii_dgl.tasks.whole_graphs import GraphsData
from gcnii_dgl.training.callbacks import Callback, Progress
from gcnii_dgl.training.folds import cross_validated
from gcnii_dgl.training.job import Job


@documented(Options, without=("model",))
def fit(
    graph: Any,
    model: str | nn.Module | None = None,
    *,
    val_graphs: Any = None,
    test_graphs: Any = None,
    callbacks: Sequence[Callback] = (),
    **options: Any,
) -> Run:
    """Learn the labels of nodes or graphs, or the links, and keep the weights that validate best.

    Args:
        graph: A DGLGraph with ndata feat, label and masks, and optionally edata weight; or a list
            or a DGL data set of them; or what `load_part` returns. With `val_graphs`, all of their
            nodes are training nodes. Or a heterograph, or a data set of (graph, label).
        model: gcnii, resgcnii, gcnii-star, gcn, chebnet, spectral or appnp. By default the data
            decides between the first two, and links and whole graphs have models of their own. Or a
            module to train in place as `model(graph, feat)`. One that was trained before keeps its
            classes and its encoding of the features, and is never tested on what it has seen.
        val_graphs: Graphs whose nodes are all validation nodes.
        test_graphs: Graphs whose nodes are all test nodes.
        callbacks: Functions that get a dictionary of each epoch's figures. One that returns True
            stops the run.
        options: Those below, as on the command line.

    Interrupting it returns the best model so far, with `run.interrupted` set. Under torchrun,
    every process must call it.

    Example:
        >>> from gcnii_dgl import load_graph
        >>> run = fit(load_graph(), layers=4, epochs=50)
        >>> run.val_accuracy > 0.8, len(run.history)
        (True, 50)
    """
    options = with_config(options | {"model": model}, Options)
    model = options.pop("model", None)
    if (start := options.get("start_from")) is not None:
        if not isinstance(model, nn.Module):
            options["device"] = device_named(options.get("device"))
        model = _starting_model(start, model)
    callbacks = (
        list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] * bool(callbacks)
    )
    if not all(map(callable, callbacks)):
        raise InputError("callbacks must be functions, which each get one epoch's figures.")
    own, team = model if isinstance(model, nn.Module) else None, Team.current()
    given = checked_options(model, options)
    if team.restarts and given.out is not None:
        given = replace(given, resume=True)

    graph, val_graphs, test_graphs = joined(graph, val_graphs, test_graphs, own, given)

    def train(graph: Any, own: nn.Module | None, given: Options, fold: int | None = None) -> Run:
        data = data_for(graph, val_graphs, test_graphs, own, given)
        team.check_same(lambda: data.fingerprint(repr(own)), "data or models")
        settings, reasons = team.lead(lambda: resolved(given, own, data))
        return Job(
            data, replace(settings, device=device), own, reasons, team, callbacks, fold
        ).run()

    device, progress = device_named(given.device), Progress(given.progress, not team.is_lead)
    with team.connected(device, given.peer_timeout), saying_with(progress.say_meanwhile):
        if given.folds:
            return cross_validated(graph if val_graphs is None else None, own, given, train)
        return train(graph, own, given)


def joined(
    graph: Any, val: Any, test: Any, own: nn.Module | None, given: Options
) -> tuple[Any, Any, Any]:
    """The three arguments, with a heterograph, or graphs that have labels, as one graph."""
    if val is not None and are_labelled_graphs(graph):
        graph, val, test = Split(graph, val, test), None, None
    return as_one_graph(graph, schema_of(own), given.task, given.seed), val, test


def data_for(
    graph: Any, val: Any, test: Any, own: nn.Module | None, given: Options
) -> TrainingData:
    """The training data in a graph, in graphs for each split, or in this process's part."""
    asked = TaskOptions(*(getattr(given, name) for name in TaskOptions._fields))
    if isinstance(graph, Part):
        _check_fits_parts(given, own, val)
        data = PartData.of(graph, schema_of(own), asked)
        if own is not None:
            check_runs_on_parts(own, graph, training=True)
        return data
    trained, compress = schema_of(own), own is None or is_plain(own)
    if reader_for(given.task, graph, trained) is Links:
        if not isinstance(graph, dgl.DGLGraph) or val is not None or holds_whole_graphs(graph):
            raise InputError("Links are predicted in one DGLGraph, whose edges are split.")
        return LinkData.of(graph, given.seed, compress, given.featureless, trained, asked)
    whole = training_data(
        graph,
        val,
        test,
        seed=given.seed,
        compress=compress,
        featureless=given.featureless,
        trained=trained,
        asked=asked,
    )
    if not holds_whole_graphs(whole.graphs[0].graph):
        return with_relation_weights(whole) if compress else whole
    if given.featureless:
        raise InputError(
            "An embedding of each node says nothing of a new graph. Leave out featureless."
        )
    return GraphsData.of(whole)


def _starting_model(folder: str | os.PathLike, model: str | nn.Module | None) -> nn.Module:
    if not is_path(folder):
        raise InputError("start_from is a saved run's folder. Pass a module as fit(graph, model).")
    if isinstance(model, nn.Module):
        return load_model(folder, model)
    if model in MODELS:
        raise InputError(f"The run in {folder} has its model already. Leave out --model.")
    return load_model(folder)


def checked_options(model: str | nn.Module | None, options: dict[str, Any]) -> Options:
    """The options with their device settled. By default, a given module stays where it is."""
    if not isinstance(model, nn.Module):
        given = checked(Options, options | {"model": model})
        possible_models(given)
        return replace(given, device=device_named(given.device))
    for name in (*MODEL_OPTIONS, "scale_features"):
        if options.get(name) is not None:
            raise InputError(
                f"{name} describes a model to build, and this one is built. Leave it out, or "
                "set it in your own model."
            )
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("The model has lazy layers. Call it once first, so that they get weights.")
    given = checked(Options, options)
    has_layer_group = isinstance(model, Model) and model.parameter_groups()[0]["params"]
    if given.layer_decay is not None and not has_layer_group:
        raise InputError(
            f"No layer of this {type(model).__name__} has a decay of its own. Leave out "
            "layer_decay: weight_decay applies to all its parameters."
        )
    device = device_named(given.device or device_of(model))
    return replace(given, model=type(model).__name__, device=device)


def _check_fits_parts(options: Options, own: nn.Module | None, val_graphs: Any) -> None:
    if own is not None and not isinstance(own, LayeredModel):
        raise InputError("Training on parts needs a model that states its layers: a LayeredModel.")
    if options.featureless or val_graphs is not None:
        raise InputError("Parts keep the features and the split that they were written with.")
