"""`fit`: from graphs and options to a trained model."""

from dataclasses import replace
from typing import Any

from torch import nn

from gcnii_dgl.batching.batch import device_of
from gcnii_dgl.config.devices import device_named
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, check_applicable
from gcnii_dgl.config.settings import completed
from gcnii_dgl.data.files import is_path
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.declare import checked
from gcnii_dgl.distributed.part import Part, PartTask, check_runs_on_parts
from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.processes import Team
from gcnii_dgl.runs.run import Run
from gcnii_dgl.runs.saved import load_model
from gcnii_dgl.tasks.training_data import Task, task_of
from gcnii_dgl.training.job import Job


def fit(
    graph: Any,
    model: str | nn.Module = "gcnii",
    *,
    val_graphs: Any = None,
    test_graphs: Any = None,
    **options: Any,
) -> Run:
    """Train a node classifier, stop early by the validation nodes, and restore the best weights.

    Args:
        graph: A DGLGraph with ndata feat, label and masks, and optionally edata weight; or a list
            or a DGL data set of them; or what `load_part` returns. With `val_graphs`, all of their
            nodes are training nodes.
        model: A model's name, or a module to train in place as `model(graph, feat)`. One
            that was trained before keeps its classes and its encoding of the features, and is never
            tested on a node that it was trained or validated on.
        val_graphs: Graphs whose nodes are all validation nodes.
        test_graphs: Graphs whose nodes are all test nodes.
        options: Those of `Options`, as on the command line.

    Interrupting it returns the best model so far, with `run.interrupted` set. Under torchrun,
    every process must call it.

    Example:
        >>> from gcnii_dgl import load_graph
        >>> run = fit(load_graph(), layers=4, epochs=50)
        >>> run.val_accuracy > 0.8, len(run.history)
        (True, 50)
    """
    if (start := options.get("start_from")) is not None:
        if not isinstance(model, nn.Module):
            options["device"] = device_named(options.get("device"))
        model = _starting_model(start, model)
    own, team = model if isinstance(model, nn.Module) else None, Team.current()
    given = checked_options(model, options)
    if team.restarts and given.out is not None:
        given = replace(given, resume=True)
    with team.connected(given.device, given.peer_timeout):
        if isinstance(graph, Part):
            _check_fits_parts(given, own, val_graphs)
            task: Task = PartTask.of(graph, schema_of(own))
            if own is not None:
                check_runs_on_parts(own, graph, training=True)
        else:
            compress = own is None or is_plain(own)
            task = task_of(
                graph,
                val_graphs,
                test_graphs,
                given.seed,
                compress,
                given.featureless,
                schema_of(own),
            )
        team.check_same(lambda: task.fingerprint(repr(own)), "data or models")
        chosen, reasons = team.lead(lambda: completed(given, own, task))
        return Job(task, replace(chosen, device=given.device), own, reasons, team).run()


def _starting_model(folder: Any, model: str | nn.Module) -> nn.Module:
    if not is_path(folder):
        raise InputError("start_from is a saved run's folder. Pass a module as fit(graph, model).")
    if isinstance(model, nn.Module):
        return load_model(folder, model)
    if model != Options.model:
        raise InputError(f"The run in {folder} has its model already. Leave out --model.")
    return load_model(folder)


def checked_options(model: str | nn.Module, options: dict[str, Any]) -> Options:
    """With the device settled. A module of the user's own stays where it is, by default."""
    if not isinstance(model, nn.Module):
        given = checked(Options, options | {"model": model})
        check_applicable(given)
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
