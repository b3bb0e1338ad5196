"""From options to a model and its optimiser."""

from typing import Any

from torch import nn

from gcnii_dgl.nn.gcnii import GCNII
from gcnii_dgl.training.adam import Adam


def build_model(options: Any, in_feats: int, out_feats: int) -> nn.Module:
    return GCNII(
        in_feats,
        options.hidden,
        out_feats,
        options.layers,
        options.alpha,
        options.lambda_,
        options.dropout,
        variant=options.model == "gcnii-star",
        beta_schedule=options.beta_schedule,
        initial_residual=options.initial_residual,
        identity_mapping=options.identity_mapping,
        residual=options.residual,
    )


def build_optimizer(model: nn.Module, options: Any) -> Adam:
    if isinstance(model, GCNII):
        groups = model.parameter_groups(options.layer_decay, options.weight_decay)
    else:
        groups = [{"params": list(model.parameters()), "weight_decay": options.weight_decay}]
    model.zero_grad()
    return Adam(groups, options.lr)
