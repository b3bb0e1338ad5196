"""A model whose outputs score links: GCNII's initial residual, with no weights between the hops."""

import math

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.kernels.layer_norm import layer_norm
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.linear import check_layer, dropout_product
from gcnii_dgl.propagation import propagation_of

_FIRST_SHARPNESS = 6.0
_PACE = 10.0  # A few weights have far to go in a short run, so their steps count this many times.
_DEGREE_SCALE = 0.1  # Keeps that column small beside a vector of length 1.


class LinkGCNII(LayeredModel):
    """Gives each node a vector and a bias. A link scores their dot product plus both biases.

        Z0 = dropout(X) W
        Z' = (1 - alpha) P Z + alpha Z0       `num_layers` times

    A node's embedding is its Z, centred and at length 1, and then a tenth of its ln degree. The
    vector is that Z times a learned factor, and the bias is learned from the degree.

    `out_feats` is `hidden_feats + 1`. For directed links it is twice that: a node's vector and bias
    as a source, and then as a target.

    Example:
        >>> LinkGCNII(10, 16, 17)(dgl.rand_graph(50, 200), torch.rand(50, 10)).shape
        torch.Size([50, 17])
    """

    kept_per_step = 0.0
    has_weights_in_each_layer = False
    is_linear_without_relus = False
    turn: nn.Parameter | None

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        alpha: float = 0.15,
        dropout: float = 0.5,
        *,
        recompute: bool = False,
    ) -> None:
        super().__init__(num_layers, hidden_feats, recompute)
        self.remember(locals())
        check_layer(in_feats, out_feats, dropout)
        check_range("alpha", alpha, 0, 1)
        if out_feats not in (width := hidden_feats + 1, 2 * width):
            raise InputError(f"out_feats must be {width}, or {2 * width} for directed links.")
        self.alpha, self.dropout = alpha, dropout
        self.weight = nn.Parameter(torch.empty(in_feats, hidden_feats))
        self.log_sharpness = nn.Parameter(torch.empty(()))
        self.degree_weight = nn.Parameter(torch.empty(3))
        # What a node's vector and bias gain in each role.
        turn = nn.Parameter(torch.empty(width, out_feats)) if out_feats > width else None
        self.register_parameter("turn", turn)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.weight, -(bound := len(self.weight) ** -0.5), bound)
        for weight in self.log_sharpness, self.degree_weight, self.turn:
            if weight is not None:
                nn.init.zeros_(weight)

    def encode(self, feat: Tensor) -> Tensor:
        return dropout_product(feat, self.weight, self.dropout * self.training)

    def step(
        self,
        index: int,
        graph: dgl.DGLGraph,
        hidden: Tensor,
        initial: Tensor,
        weight: Tensor | None,
    ) -> Tensor:
        propagate = propagation_of(graph, weight)
        out = propagate(hidden, scale=1 - self.alpha, add=initial, add_scale=self.alpha)
        if index < self.num_layers - 1:
            return out
        log_degrees = -2 * propagate.scale_on(out.device)[: len(out), None].log().to(out)
        # Z is small at first, and the factor keeps it well above LayerNorm's epsilon.
        unit = layer_norm(out * len(self.weight) ** 0.5) * self.hidden_feats**-0.5
        return torch.cat([unit, _DEGREE_SCALE * log_degrees], 1)

    def decode(self, hidden: Tensor) -> Tensor:
        unit, log_degrees = hidden.split([self.hidden_feats, 1], 1)
        log_degrees = log_degrees / _DEGREE_SCALE
        terms = torch.cat([log_degrees, log_degrees.square() / 4, log_degrees == 0], 1)
        factor = (_PACE * self.log_sharpness + math.log(_FIRST_SHARPNESS)).div(2).exp()
        out = torch.cat([unit * factor, terms @ (_PACE * self.degree_weight[:, None])], 1)
        return out if self.turn is None else out.repeat(1, 2) + out @ self.turn
