"""From options to a model."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import gcnii_dgl
from gcnii_dgl.config.models import MODELS
from gcnii_dgl.config.options import MODEL_OPTIONS
from gcnii_dgl.config.plan import Shape
from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain, was_rewritten
from gcnii_dgl.tasks.training_data import TrainingData

CLASSES: dict[str, type[Model]] = {
    entry.class_name: getattr(gcnii_dgl, entry.class_name) for entry in MODELS.values()
}
_LAYER_ATTRIBUTES = ("alpha", "beta", "residual", "activation", "lambda_max", "absorb_alpha")


def name_of(model: nn.Module) -> str:
    """The model whose training settings suit this module."""
    names = {CLASSES[entry.class_name]: name for name, entry in reversed(MODELS.items())}
    return next((names[kind] for kind in type(model).__mro__ if kind in names), "gcnii")


def build_model(options: Settings, data: TrainingData) -> nn.Module:
    entry = MODELS[options.model]
    taken = entry.settings.keys() & MODEL_OPTIONS
    arguments = entry.arguments({name: getattr(options, name) for name in taken})
    if arguments.pop("label_inputs", False):
        arguments["label_feats"] = data.task.label_feats
    bins = arguments.pop("bins", 0)
    ramps = data.ramps(bins, bool(options.scale_features)) if bins else None
    if ramps:
        arguments["ramp_feats"] = len(ramps)
    arguments |= data.model_arguments if entry.subject else {}
    hidden = arguments.pop("hidden")
    sizes = data.num_features, hidden, data.task.width(hidden), arguments.pop("layers")
    build: Callable[..., Model] = CLASSES[entry.class_name]
    model = build(*sizes, **arguments)
    if ramps:
        model.ramps = copy.deepcopy(ramps)
    return model


def shape_of(model: nn.Module | None, options: Settings, data: TrainingData) -> Shape | None:
    """The shape of the given model, or of the one that the options describe."""
    if model is None:
        with torch.device("meta"):
            model = build_model(options, data)
    if not isinstance(model, Model):
        return None
    return Shape(
        model.num_steps,
        model.widest,
        sum(weight.numel() for weight in model.parameters()),
        model.kept_per_step,
        model.needs_whole_graph,
        isinstance(model, LayeredModel),
        isinstance(model, LayeredModel) and is_plain(model),
        getattr(model, "self_loops", True),
        getattr(model, "recompute", False),
        model.settings.get("eigenvectors", 0) if hasattr(model, "settings") else 0,
        model.label_feats,
        model.made_feats,
    )


def is_built_by_its_settings(model: Any) -> bool:
    """Whether its class, given `model.settings` and its weights, makes the same model again."""
    if type(model) not in CLASSES.values() or any(map(was_rewritten, model.modules())):
        return False
    with torch.device("meta"):
        built = type(model)(**model.settings)
    return _outline(built) == _outline(model)


def _outline(model: nn.Module) -> dict[str, tuple]:
    """Each layer's class, tensors' shapes, and attributes that `forward` reads."""
    return {
        name: (
            type(module),
            {key: weight.shape for key, weight in module.named_parameters(recurse=False)},
            [getattr(module, key, None) for key in _LAYER_ATTRIBUTES],
        )
        for name, module in model.named_modules()
        if name != "scaling"
    }


def reset(model: nn.Module) -> None:
    """Draw new weights for a further run of the user's own model. Frozen layers keep theirs."""
    for module in model.modules():
        reset_parameters = getattr(module, "reset_parameters", None)
        if reset_parameters and all(weight.requires_grad for weight in module.parameters()):
            reset_parameters()
