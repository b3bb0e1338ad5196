"""The table of tasks, and which of them a graph or a model has."""

import inspect
from collections.abc import Callable
from typing import Any

import dgl
from torch import Tensor, nn

from gcnii_dgl.data.meaning.inputs import with_relations
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.stamps import stamps_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import label_feats_of
from gcnii_dgl.nn.units import sets_units, wants_raw_outputs
from gcnii_dgl.propagation.partitioned import GraphPart
from gcnii_dgl.tasks import links, number_labels
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.known import warn_of_no_labels, with_known_labels
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.one_label import OneLabel
from gcnii_dgl.tasks.regression import Regression
from gcnii_dgl.tasks.several_labels import SeveralLabels

TASKS: dict[str, type[Task]] = {
    each.kind: each for each in (OneLabel, SeveralLabels, Regression, Links)
}


def reader_for(name: str | None, data: Any, schema: Schema) -> type[Task]:
    """The task that reads labels: a trained model's, the one named, or that of a loaded graph."""
    if schema.is_trained:
        if name not in (None, (trained := TASKS[schema.kind]).name):
            raise InputError(f"The model was trained for {trained.name}. Leave out --task.")
        return trained
    is_one = isinstance(data, GraphPart) or (isinstance(data, dgl.DGLGraph) and data.is_homogeneous)
    if (
        name is None
        and is_one
        and "label" in data.ndata
        and data.ndata["label"].is_floating_point()
    ):
        keys = stamps_of(data)["classes"]
        if (keys == number_labels.STAMP_KEY).any():
            name = Regression.name
        elif (keys == links.STAMP_KEY).any() and data.ndata["label"].isnan().all():
            name = Links.name
    return next(each for each in TASKS.values() if name in (None, each.name))


def task_in(schema: Schema) -> Task:
    """The task that a model was trained for. One that `fit` did not train gives one label."""
    fields: dict[str, Any] = {"outputs": schema.num_classes, **schema.target}
    return TASKS[fields.pop("kind", schema.kind)](**fields)


def give_schema(model: nn.Module, schema: Schema) -> None:
    """Leave what it has learned on a model, so that calling it gives what `predict` does."""
    model.gcnii_schema = schema  # type: ignore[assignment]
    if TASKS[schema.kind].has_units and _decode not in model._forward_hooks.values():
        model.register_forward_hook(_decode)
    if "relation_weights" in schema.reading and _weigh not in model._forward_pre_hooks.values():
        model.register_forward_pre_hook(_weigh, with_kwargs=True)
    if label_feats_of(model):
        model.label_reader = _read_labels  # type: ignore[assignment]


def _read_labels(model: nn.Module, graph: Any, embed: Callable[[Tensor | None], Tensor]) -> Tensor:
    is_whole = isinstance(graph, dgl.DGLGraph | GraphPart) and not getattr(graph, "is_block", False)
    if model.training or wants_raw_outputs(model):
        return embed(None)
    if not is_whole:
        warn_of_no_labels("On blocks, pass them as known=")
        return embed(None)
    schema, width = schema_of(model), label_feats_of(model)
    return with_known_labels(
        lambda known: embed(known and known.rows()), graph, schema, task_in(schema), width
    )


@sets_units
def _decode(model: nn.Module, _: Any, outputs: Tensor) -> Tensor:
    return outputs if wants_raw_outputs(model) else task_in(schema_of(model)).decoded(outputs)


@sets_units
def _weigh(model: nn.Module, arguments: tuple, keywords: dict[str, Any]) -> tuple | None:
    if wants_raw_outputs(model):
        return None
    call = inspect.signature(model.forward).bind(*arguments, **keywords)
    graph, given = next(iter(call.arguments.values())), call.arguments.get("edge_weight")
    call.arguments["edge_weight"] = with_relations(schema_of(model), graph, given)
    return call.args, call.kwargs
