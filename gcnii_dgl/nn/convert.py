"""In place of DGL's and PyG's `GCN2Conv`: their weights, and DGL's own arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.gcnii import GCNIIConv


class GCN2Conv(GCNIIConv):
    """`GCNIIConv` with the arguments, defaults, starting weights and `state_dict` of DGL's layer.

    Unlike that layer it gives a self-loop to each node that has none, so `allow_zero_in_degree`
    changes nothing. With edge weights it normalises by in-degree on both sides.

    Example:
        >>> list(GCN2Conv(16, layer=1, project_initial_features=False).state_dict())
        ['weight1', 'weight2', 'bias']
    """

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float = 0.1,
        lambda_: float = 1,
        project_initial_features: bool = True,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        variant = not project_initial_features
        super().__init__(in_feats, layer, alpha, lambda_, variant, bias=bias, activation=activation)

    _names = "weight1", "weight2"

    def _draw(self, weight: Tensor) -> None:
        nn.init.normal_(weight)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Nothing needs allowing, as every node has a self-loop."""


def from_gcn2conv(layer: Any) -> GCNIIConv:
    """A `GCNIIConv` with a copy of the layer's weights, and its outputs.

    DGL's layer adds no self-loops, so the two agree on graphs where each node has one.
    PyG's layer must normalise and add self-loops, or be given a matrix that had that done to it.

    Example:
        >>> import dgl.nn
        >>> from_gcn2conv(dgl.nn.GCN2Conv(16, layer=3, lambda_=0.5))
        GCNIIConv(16, layer=1, alpha=0.1, beta=0.1542, variant=False)
    """
    if not all(hasattr(layer, name) for name in ("weight1", "weight2", "alpha", "beta")):
        raise InputError(f"Expected DGL's or PyG's GCN2Conv, not {type(layer).__name__}.")
    if getattr(layer, "aggr", "add") not in ("add", "sum") or (
        getattr(layer, "normalize", False) and not layer.add_self_loops
    ):
        raise InputError(
            "Only a GCN2Conv that sums over neighbours and self-loops can be converted."
        )
    weight, bias = layer.weight1, getattr(layer, "bias", None)
    # Both keep beta but not what gave it. The linear schedule at layer 1 gives beta = lambda_.
    with torch.random.fork_rng(devices=[]):
        conv = GCNIIConv(
            len(weight),
            layer=1,
            alpha=layer.alpha,
            lambda_=layer.beta,
            variant=layer.weight2 is not None,
            beta_schedule="linear",
            bias=bias is not None,
            activation=getattr(layer, "_activation", getattr(layer, "activation", None)),
        )
    weights = {"weight": weight, "weight_0": layer.weight2, "bias": bias}
    conv.to(weight.device, weight.dtype).train(layer.training)
    conv.load_state_dict({k: v for k, v in weights.items() if v is not None}, strict=False)
    return conv
