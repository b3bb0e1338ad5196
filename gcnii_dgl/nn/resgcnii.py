"""ResGCNII: GCNII's initial residual on a normalised residual stream."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.kernels.dropout import dropout
from gcnii_dgl.kernels.layer_norm import layer_norm
from gcnii_dgl.nn import fused
from gcnii_dgl.nn.base import Graphs, Weights, layer_inputs
from gcnii_dgl.nn.fused import LayerSpec
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.linear import DropoutLinear
from gcnii_dgl.nn.plain import are_plain, is_plain, overrides
from gcnii_dgl.nn.ramps import Ramps
from gcnii_dgl.nn.resgcnii_fused import ResGCNIIChain
from gcnii_dgl.nn.uncompiled import uncompiled
from gcnii_dgl.propagation import Propagation, propagation_of, propagations_of
from gcnii_dgl.propagation.masked import masked

_USUAL_LOG_DEGREE = 1.5


def _equation(
    layer: LayerSpec, feat: Tensor, feat_0: Tensor, weight: Tensor, own: Tensor, bias: Tensor
) -> Tensor:
    """The layer in plain torch. `ResGCNIIChain` computes the same, faster, on the CPU."""
    targets, normalised = slice(layer.propagate.num_targets), layer_norm(feat)
    support = (1 - layer.alpha) * layer.propagate(normalised) + layer.alpha * feat_0
    update = torch.relu(support @ weight + normalised[targets] @ own + bias)
    return feat[targets] + dropout(update, layer.dropout)


class ResGCNIIConv(nn.Module):
    """One ResGCNII layer, which adds to its input what the node and its neighbours say.

        Z  = LayerNorm(H)
        S  = (1 - alpha) P Z + alpha H0
        H' = H + dropout(ReLU(S W + Z U + b))

    P is `GCNIIConv`'s matrix. The sum takes the place of GCNII's identity mapping. W is `weight`,
    and U, `own_weight`, lets a node differ from its neighbours. LayerNorm has no weights.

    Args:
        in_feats: The width of H, H0 and H'.
        alpha: The share of H0, from 0 to 1.
        dropout: The rate of dropout, in training.

    Example:
        >>> feat = torch.rand(50, 16)
        >>> ResGCNIIConv(16)(dgl.rand_graph(50, 200), feat, feat).shape
        torch.Size([50, 16])
    """

    def __init__(self, in_feats: int, alpha: float = 0.1, *, dropout: float = 0.0) -> None:
        super().__init__()
        check_range("in_feats", in_feats, 1, whole=True)
        check_range("alpha", alpha, 0, 1)
        check_range("dropout", dropout, 0, 1)
        self.in_feats, self.alpha, self.dropout = in_feats, alpha, dropout
        self.weight = nn.Parameter(torch.empty(in_feats, in_feats))
        self.own_weight = nn.Parameter(torch.empty(in_feats, in_feats))
        self.bias = nn.Parameter(torch.empty(in_feats))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (2 * self.in_feats) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.own_weight, -bound, bound)
        nn.init.zeros_(self.bias)

    @uncompiled
    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor | tuple[Tensor, Tensor],
        feat_0: Tensor,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """H' from H (`feat`) and H0 (`feat_0`), with the shapes that `GCNIIConv` takes."""
        propagate = propagation_of(graph, edge_weight)
        feat, feat_0 = layer_inputs(feat, feat_0, propagate, self.in_feats)
        spec, weights = self._spec(propagate), self._weights()
        if fused.covers(propagate, feat, feat_0, *weights):
            return ResGCNIIChain.run([spec], feat, feat_0, weights, _equation)
        return _equation(spec, feat, feat_0, *weights)

    def _weights(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.weight, self.own_weight, self.bias

    def _spec(self, propagate: Propagation) -> LayerSpec:
        return LayerSpec(propagate, float(self.alpha), self.dropout if self.training else 0.0)

    def extra_repr(self) -> str:
        return f"{self.in_feats}, alpha={self.alpha}, dropout={self.dropout}"


class ResGCNII(LayeredModel):
    """`num_layers` of `ResGCNIIConv` between two linear layers, with degrees and labels as inputs.

        H0     = LayerNorm(ReLU(Linear([X, ramps of X, ln degree, known labels])))
        logits = Linear(dropout(LayerNorm(H)))

    Args:
        input_dropout: The rate of dropout on X. `dropout` applies everywhere else.
        input_noise: In training, Gaussian noise on each column of X, as a share of its deviation.
        label_feats: The width of `known`, which has a row for each row of `feat`: zeros, or the
            node's label, such as one-hot. Never take a loss or a score on a node whose label is
            in it. Without `known` no label is, until `fit` has trained the model: in evaluation
            mode it then takes a graph's `ndata["label"]` as `predict` does.
        ramp_feats: How many ramps of X's columns are inputs too. It is for the models that `fit`
            builds, whose ramps it places by the option `bins`.
        recompute: As for `GCNII`.

    Example:
        >>> model = ResGCNII(in_feats=10, hidden_feats=16, out_feats=3, label_feats=3)
        >>> known = torch.zeros(50, 3)
        >>> known[:20, 1] = 1
        >>> model(dgl.rand_graph(50, 200), torch.rand(50, 10), known=known)[20:].shape
        torch.Size([30, 3])
    """

    kept_per_step = 2.04
    adam_betas = 0.8, 0.95  # Runs are short, and their first gradients are much the largest.
    is_linear_without_relus = False
    label_weight: nn.Parameter | None
    label_reader: Callable[..., Tensor] | None = None  # `fit` sets one.

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 16,
        alpha: float = 0.1,
        dropout: float = 0.2,
        *,
        input_dropout: float = 0.0,
        input_noise: float = 0.0,
        label_feats: int = 0,
        ramp_feats: int = 0,
        recompute: bool = False,
    ) -> None:
        super().__init__(num_layers, hidden_feats, recompute)
        self.remember(locals())
        check_range("label_feats", label_feats, 0, whole=True)
        check_range("ramp_feats", ramp_feats, 0, whole=True)
        check_range("input_noise", input_noise, 0)
        self.label_feats, self.input_noise = label_feats, input_noise
        self.made_feats = ramp_feats + 2 * hidden_feats + 2 * in_feats * bool(input_noise)
        self.input = DropoutLinear(in_feats, hidden_feats, input_dropout)
        self.ramps = Ramps(ramp_feats) if ramp_feats else None
        if ramp_feats:
            self.ramp_input = DropoutLinear(ramp_feats, hidden_feats, 0.0, bias=False)
        self.degree_weight = nn.Parameter(torch.empty(hidden_feats))
        label_weight = nn.Parameter(torch.empty(label_feats, hidden_feats)) if label_feats else None
        self.register_parameter("label_weight", label_weight)
        self.layers = nn.ModuleList(
            ResGCNIIConv(hidden_feats, alpha, dropout=dropout) for _ in range(num_layers)
        )
        self.output = DropoutLinear(hidden_feats, out_feats, dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights that belong to no layer."""
        nn.init.uniform_(self.degree_weight, -0.25, 0.25)
        if self.label_weight is not None:
            nn.init.uniform_(self.label_weight, -3, 3)

    @uncompiled
    def forward(
        self,
        graph: Graphs,
        feat: Tensor,
        edge_weight: Weights = None,
        known: Tensor | None = None,
        *,
        eweight: Tensor | None = None,
    ) -> Tensor:
        """Logits for each node of a graph, or for the last block's destination nodes."""
        labels = {} if known is None else {"known": known}  # An override may not take it.
        return self.decode(self.embed(masked(graph, eweight), feat, edge_weight, **labels))

    def embed(
        self, graph: Graphs, feat: Tensor, edge_weight: Weights = None, known: Tensor | None = None
    ) -> Tensor:
        embed = partial(self.through_steps, graph, feat, edge_weight, self.num_steps)
        if known is None and self.label_reader:
            return self.label_reader(self, graph, embed)
        return embed(known)

    def encode(self, feat: Tensor) -> Tensor:
        """The features' term in H0."""
        if self.training and self.input_noise:
            feat = feat.to_dense().to(self.degree_weight.dtype)
            deviations = feat.detach().std(0, correction=0)
            feat = feat.addcmul(torch.randn_like(feat), deviations, value=self.input_noise)
        out = self.input(feat)
        return out if self.ramps is None else out + self.ramp_input(self.ramps(feat))

    def initial(self, feat: Tensor, scale: Tensor, known: Tensor | None) -> Tensor:
        total = self.encode(self.scaled(feat))
        degrees = -2 * scale.log() - _USUAL_LOG_DEGREE
        inputs, weights = degrees.to(total)[:, None], self.degree_weight[None]
        if known is not None:
            if self.label_weight is None or known.shape != (len(feat), self.label_feats):
                raise InputError(
                    f"known has shape {tuple(known.shape)}, but needs "
                    f"{(len(feat), self.label_feats)}: a row for each row of feat, and the model's "
                    "label_feats columns."
                )
            inputs = torch.cat([inputs, known.to(inputs)], 1)
            weights = torch.cat([weights, self.label_weight])
        return self._normalised(torch.addmm(total, inputs, weights).relu_().to(weights.dtype))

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
            layers
            and not overrides(self, "step")
            and all(type(layer) is ResGCNIIConv for layer in layers)
            and are_plain(layers)
        ):
            operators = propagations_of(graphs, weights)
            tensors = [weight for layer in layers for weight in layer._weights()]
            if all(fused.covers(each, hidden, initial, *tensors) for each in set(operators)):
                specs = [layer._spec(each) for layer, each in zip(layers, operators, strict=True)]
                return ResGCNIIChain.run(specs, hidden, initial, tensors, _equation)
        return super().steps(first, graphs, hidden, initial, weights)

    def decode(self, hidden: Tensor) -> Tensor:
        return self.output(self._normalised(hidden))

    def _normalised(self, rows: Tensor) -> Tensor:
        """The gradient needs the result, which someone else's code might edit in place."""
        return layer_norm(rows) if is_plain(self) else layer_norm(rows).clone()

    def parameter_groups(
        self, layer_decay: float = 0.0, weight_decay: float = 0.0
    ) -> list[dict[str, Any]]:
        """Two weight-decay groups: the graph layers, then the rest."""
        return self.decay_groups(self.layers.parameters(), layer_decay, weight_decay)
