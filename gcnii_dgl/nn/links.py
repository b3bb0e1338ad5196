"""A model whose outputs score links: GCNII's initial residual, with no weights between the hops."""

import math

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.kernels.layer_norm import layer_norm
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.linear import check_layer, dropout_product
from gcnii_dgl.propagation import Propagation, propagation_of

_FIRST_SHARPNESS = 6.0
_PACE = 10.0  # A few weights have far to go in a short run, so their steps count this many times.
_DEGREE_SCALE = 0.1  # Keeps those columns small beside a vector of length 1.


class LinkGCNII(LayeredModel):
    """Gives each node a vector v, a rank r and a bias b. A link scores v.v' - r r' + b + b'.

        Z0 = dropout(X) W
        Z' = (1 - alpha) P Z + alpha Z0       `num_layers` times

    A node's embedding is its Z, centred and at length 1, and then three small measures of its own
    and its neighbours' degrees. v is that Z times a learned factor, and r and b are learned from
    the embedding. The term in r lets hubs link to leaves, and not to each other.

    `out_feats` is `hidden_feats + 2`. For directed links it is twice that: a node's outputs as a
    source, and then as a target.

    Example:
        >>> LinkGCNII(10, 16, 18)(dgl.rand_graph(50, 200), torch.rand(50, 10)).shape
        torch.Size([50, 18])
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
        if out_feats not in (width := hidden_feats + 2, 2 * width):
            raise InputError(f"out_feats must be {width}, or {2 * width} for directed links.")
        self.alpha, self.dropout = alpha, dropout
        self.weight = nn.Parameter(torch.empty(in_feats, hidden_feats))
        self.log_sharpness = nn.Parameter(torch.empty(()))
        self.degree_weight = nn.Parameter(torch.empty(6, 2))
        self.bias_weight = nn.Parameter(torch.empty(hidden_feats, 1))
        # What a node's outputs gain in each role.
        turn = nn.Parameter(torch.empty(width, out_feats)) if out_feats > width else None
        self.register_parameter("turn", turn)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.weight, -(bound := len(self.weight) ** -0.5), bound)
        for weight in self.log_sharpness, self.degree_weight, self.bias_weight, self.turn:
            if weight is not None:
                nn.init.zeros_(weight)
        nn.init.normal_(self.degree_weight[:, 0], std=0.1 / _PACE)  # At 0, r has no gradient.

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
        # Z is small at first, and the factor keeps it well above LayerNorm's epsilon.
        unit = layer_norm(out * len(self.weight) ** 0.5) * self.hidden_feats**-0.5
        return torch.cat([unit, _DEGREE_SCALE * _degree_measures(propagate, out)], 1)

    def decode(self, hidden: Tensor) -> Tensor:
        unit, measures = hidden.tensor_split([self.hidden_feats], 1)
        own = (measures := measures / _DEGREE_SCALE)[:, :1]
        terms = torch.cat([measures, own.square() / 4, own == 0, torch.ones_like(own)], 1)
        rank, bias = (terms @ (_PACE * self.degree_weight)).split(1, 1)
        factor = (_PACE * self.log_sharpness + math.log(_FIRST_SHARPNESS)).div(2).exp()
        out = torch.cat([unit * factor, rank, bias + unit @ (_PACE * self.bias_weight)], 1)
        return out if self.turn is None else out.repeat(1, 2) + out @ self.turn


def _degree_measures(propagate: Propagation, like: Tensor) -> Tensor:
    """Each target's ln degree, the mean of its neighbours', and the ln of its row's sum in P."""
    scale = propagate.scale_on(like.device)[:, None].to(like)
    logs, rows = -2 * scale.log(), slice(len(like))
    weighed, sums = propagate(torch.cat([logs / scale, torch.ones_like(scale)], 1)).split(1, 1)
    return torch.cat([logs[rows], weighed * scale[rows], sums.clamp(min=1e-3).log()], 1)
