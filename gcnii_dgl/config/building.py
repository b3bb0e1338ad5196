"""From options to a model and its optimiser."""

from typing import Any

import torch
from torch import nn

from gcnii_dgl.config.options import MODEL_OPTIONS
from gcnii_dgl.config.plan import Shape
from gcnii_dgl.config.published import MODEL_SETTINGS
from gcnii_dgl.nn.appnp import APPNP
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.chebnet import ChebNet
from gcnii_dgl.nn.gcn import GCN
from gcnii_dgl.nn.gcnii import GCNII
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain, was_rewritten
from gcnii_dgl.nn.spectral import SpectralCNN
from gcnii_dgl.training.optimizer import Adam

_BY_NAME: dict[str, Any] = {
    "gcnii": GCNII,
    "gcnii-star": GCNII,
    "gcn": GCN,
    "chebnet": ChebNet,
    "spectral": SpectralCNN,
    "appnp": APPNP,
}
CLASSES: dict[str, type[Model]] = {kind.__name__: kind for kind in _BY_NAME.values()}
_LAYER_ATTRIBUTES = ("alpha", "beta", "residual", "activation", "lambda_max", "absorb_alpha")


def name_of(model: nn.Module) -> str:
    """The model whose training settings suit this module."""
    return next((name for name, kind in _BY_NAME.items() if isinstance(model, kind)), "gcnii")


def build_model(options: Any, in_feats: int, out_feats: int) -> nn.Module:
    taken = MODEL_SETTINGS[options.model].keys() & MODEL_OPTIONS
    arguments = {name: getattr(options, name) for name in taken}
    if options.model == "gcnii-star":
        arguments |= {"variant": True, "absorb_alpha": True}
    if arguments.pop("compute_lambda_max", False):
        arguments["lambda_max"] = None
    sizes = in_feats, arguments.pop("hidden"), out_feats, arguments.pop("layers")
    return _BY_NAME[options.model](*sizes, **arguments)


def shape_of(model: nn.Module | None, options: Any, in_feats: int, out_feats: int) -> Shape | None:
    """Of the given model, or of the one that the options describe, without allocating it."""
    if model is None:
        with torch.device("meta"):
            model = build_model(options, in_feats, out_feats)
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
        model.basis.eigenvectors if isinstance(model, SpectralCNN) else 0,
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


def build_optimizer(model: nn.Module, options: Any) -> Adam:
    if isinstance(model, Model):
        groups = model.parameter_groups(options.layer_decay or 0.0, options.weight_decay)
    else:
        groups = [{"params": list(model.parameters()), "weight_decay": options.weight_decay}]
    model.zero_grad()
    return Adam(groups, options.lr)
