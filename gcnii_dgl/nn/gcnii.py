"""GCNII (Chen, Wei, Huang, Ding and Li, ICML 2020)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.nn import fused
from gcnii_dgl.nn.base import check_source_rows, layer_inputs, own_rows
from gcnii_dgl.nn.fused import LayerSpec
from gcnii_dgl.nn.gcnii_fused import GCNIIChain
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.linear import DropoutLinear
from gcnii_dgl.nn.plain import are_plain, is_plain, overrides
from gcnii_dgl.nn.uncompiled import uncompiled
from gcnii_dgl.propagation import Propagation, propagation_of, propagations_of

_RELUS = (torch.relu, nn.functional.relu)


def _equation(
    layer: LayerSpec, feat: Tensor, feat_0: Tensor, weight: Tensor, weight_0: Tensor | None
) -> Tensor:
    """The layer in plain torch. `GCNIIChain` computes the same, faster, in float32 on the CPU."""
    alpha, beta = layer.alpha, layer.beta
    smoothed = (1 - alpha) * layer.propagate(feat, dropout=layer.dropout)
    initial = alpha * feat_0
    support = smoothed + initial
    mapped = support @ weight if weight_0 is None else smoothed @ weight + initial @ weight_0
    out = (1 - beta) * support + beta * mapped
    return out.relu() if layer.relu else out


class GCNIIConv(nn.Module):
    """One GCNII layer: a graph convolution with an initial residual and an identity mapping.

        S  = (1 - alpha) P H + alpha H0
        H' = S ((1 - beta) I + beta W)

    P is the symmetrically normalised adjacency matrix, with a self-loop added to each node that
    has none, and beta = ln(lambda_ / layer + 1).

    Args:
        in_feats: The width of H, H0 and H'.
        layer: This layer's position, counted from 1.
        alpha: The share of H0, from 0 to 1.
        lambda_: How slowly beta falls with depth.
        variant: GCNII*, in which the term in H0 has its own matrix, `weight_0`.
        absorb_alpha: GCNII* as its authors train it: `weight` holds (1 - alpha) W, and `weight_0`
            alpha W0. The functions are the same, but start, step and decay differently.
        beta_schedule: "log", or "linear" for beta = lambda_ / layer.
        initial_residual: False sets alpha to 0.
        identity_mapping: False sets beta to 1.
        residual: Add H to H' before the activation, as the authors do on PPI.
        bias: Add a bias to H', as DGL's layer does. The paper has none.
        dropout: The rate of dropout on H, in training.
        activation: Applied to H'. `torch.relu` is fused into the product.

    Example:
        >>> path = dgl.graph(([0, 1, 1, 2], [1, 0, 2, 1]))
        >>> ones = torch.ones(3, 1)
        >>> GCNIIConv(1, layer=1, alpha=0, lambda_=0)(path, ones, ones).detach().flatten()
        tensor([0.9082, 1.1498, 0.9082])
    """

    weight: nn.Parameter
    weight_0: nn.Parameter | None
    bias: nn.Parameter | None
    _names = "weight", "weight_0"

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float = 0.1,
        lambda_: float = 0.5,
        variant: bool = False,
        *,
        absorb_alpha: bool = False,
        beta_schedule: str = "log",
        initial_residual: bool = True,
        identity_mapping: bool = True,
        residual: bool = False,
        bias: bool = False,
        dropout: float = 0.0,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_range("in_feats", in_feats, 1, whole=True)
        check_range("layer", layer, 1, whole=True)
        check_range("alpha", alpha, 0, 1)
        check_range("lambda_", lambda_, 0)
        check_range("dropout", dropout, 0, 1)
        if beta_schedule not in ("log", "linear"):
            raise InputError(f"beta_schedule must be 'log' or 'linear', not {beta_schedule!r}.")
        if absorb_alpha and not variant:
            raise InputError("absorb_alpha is a form of GCNII*. Pass variant=True too.")
        beta = math.log1p(lambda_ / layer) if beta_schedule == "log" else lambda_ / layer
        self.in_feats, self.layer, self.absorb_alpha = in_feats, layer, absorb_alpha
        self.alpha = alpha if initial_residual else 0.0
        self.beta = beta if identity_mapping else 1.0
        self.residual, self.dropout, self.activation = residual, dropout, activation
        for name, is_used in zip(self._names, (True, variant), strict=True):
            weight = nn.Parameter(torch.empty(in_feats, in_feats)) if is_used else None
            self.register_parameter(name, weight)
        self.register_parameter("bias", nn.Parameter(torch.empty(in_feats)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in self._names:
            if (weight := getattr(self, name)) is not None:
                self._draw(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _draw(self, weight: Tensor) -> None:
        nn.init.uniform_(weight, -(self.in_feats**-0.5), self.in_feats**-0.5)

    @uncompiled
    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor | tuple[Tensor, Tensor],
        feat_0: Tensor,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """H' from H (`feat`) and H0 (`feat_0`), each of shape (nodes, in_feats).

        On a block, or a relation between two node types, H has a row for each source node, and H0
        and H' one for each destination node.
        """
        propagate = propagation_of(graph, edge_weight, two_types=True)
        inputs = layer_inputs(feat, feat_0, propagate, self.in_feats)
        operands = propagate, *inputs, *self._matrices()
        if not fused.covers(*operands):
            out = _equation(self._spec(propagate, relu=False), *operands[1:])
        else:
            spec = self._spec(propagate, relu=self._ends_in_relu)
            out = GCNIIChain.run([spec], *inputs, operands[3:], _equation)
            if spec.relu:
                return out
        if self.bias is not None:
            out = out + self.bias
        if self.residual:
            out = out + own_rows(feat, propagate)
        return out if self.activation is None else self.activation(out)

    def _matrices(self) -> tuple[Tensor, Tensor | None]:
        """W and W0. A term whose share is zero is off, whatever its matrix."""
        weight, weight_0 = getattr(self, self._names[0]), getattr(self, self._names[1])
        if not self.absorb_alpha or weight_0 is None:
            return weight, weight_0
        return weight / (1 - self.alpha or 1), weight_0 / (self.alpha or 1)

    @property
    def _ends_in_relu(self) -> bool:
        return self.activation in _RELUS and not self.residual and self.bias is None

    def _spec(self, propagate: Propagation, relu: bool) -> LayerSpec:
        rate = self.dropout if self.training else 0.0
        return LayerSpec(propagate, float(self.alpha), rate, relu, float(self.beta))

    def extra_repr(self) -> str:
        return (
            f"{self.in_feats}, layer={self.layer}, alpha={self.alpha}, beta={self.beta:.4g}, "
            f"variant={self._matrices()[1] is not None}"
        )


class GCNII(LayeredModel):
    """`num_layers` GCNII layers with ReLU and dropout, between two linear layers.

    The arguments are those of `GCNIIConv`; `dropout` applies to the input of every layer.
    With `recompute`, training keeps the activations of about 2 * sqrt(num_layers) layers at a
    time, and computes the others again in the backward pass.

    Example:
        >>> model = GCNII(in_feats=10, hidden_feats=16, out_feats=3, num_layers=8)
        >>> optimizer = torch.optim.Adam(model.parameter_groups(), lr=0.01)
        >>> model(dgl.rand_graph(50, 200), torch.rand(50, 10)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 64,
        alpha: float = 0.1,
        lambda_: float = 0.5,
        dropout: float = 0.6,
        variant: bool = False,
        *,
        absorb_alpha: bool = False,
        beta_schedule: str = "log",
        initial_residual: bool = True,
        identity_mapping: bool = True,
        residual: bool = False,
        recompute: bool = False,
    ) -> None:
        super().__init__(num_layers, hidden_feats, recompute)
        self.remember(locals())
        self.kept_per_step += residual
        self.input = DropoutLinear(in_feats, hidden_feats, dropout)
        self.layers = nn.ModuleList(
            GCNIIConv(
                hidden_feats,
                layer,
                alpha,
                lambda_,
                variant,
                absorb_alpha=absorb_alpha,
                beta_schedule=beta_schedule,
                initial_residual=initial_residual,
                identity_mapping=identity_mapping,
                residual=residual,
                dropout=dropout,
                activation=torch.relu,
            )
            for layer in range(1, num_layers + 1)
        )
        self.output = DropoutLinear(hidden_feats, out_feats, dropout)

    def encode(self, feat: Tensor) -> Tensor:
        out = self.input(feat)
        return out.relu_() if is_plain(self.input) else out.relu()

    def step(
        self,
        index: int,
        graph: dgl.DGLGraph,
        hidden: Tensor,
        initial: Tensor,
        weight: Tensor | None,
    ) -> Tensor:
        return self.layers[index](graph, hidden, initial, weight)

    def steps(
        self,
        first: int,
        graphs: Sequence[dgl.DGLGraph],
        hidden: Tensor,
        initial: Tensor,
        weights: Sequence[Tensor | None],
    ) -> Tensor:
        """Plain layers run as one fused chain, with the same masks and result."""
        layers: list[Any] = list(self.layers)[first : first + len(graphs)]
        if (
            not overrides(self, "step")
            and all(type(layer) is GCNIIConv and layer._ends_in_relu for layer in layers)
            and are_plain(layers)
        ):
            operators = propagations_of(graphs, weights)
            matrices = [matrix for layer in layers for matrix in layer._matrices()]
            if all(fused.covers(each, hidden, initial, *matrices) for each in set(operators)):
                check_source_rows(hidden, operators[0], layers[0].in_feats)
                specs = [
                    layer._spec(each, True) for layer, each in zip(layers, operators, strict=True)
                ]
                return GCNIIChain.run(specs, hidden, initial, matrices, _equation)
        return super().steps(first, graphs, hidden, initial, weights)

    def decode(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)

    def parameter_groups(
        self, layer_decay: float = 0.01, weight_decay: float = 5e-4
    ) -> list[dict[str, Any]]:
        """The paper's two weight-decay groups: the GCNII layers, then the two linear layers."""
        return self.decay_groups(self.layers.parameters(), layer_decay, weight_decay)
