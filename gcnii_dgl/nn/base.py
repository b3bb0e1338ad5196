"""What every model shares: its settings, its feature scaling and its optimiser groups."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import dgl
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.nn.uncompiled import uncompiled
from gcnii_dgl.propagation import Propagation
from gcnii_dgl.propagation.masked import masked
from gcnii_dgl.propagation.operator import Bipartite

Graphs: TypeAlias = dgl.DGLGraph | Sequence[dgl.DGLGraph]
Weights = Tensor | Sequence[Tensor | None] | None


class Model(nn.Module):
    """Embeds each node with `num_layers` layers, and decodes its embedding to logits."""

    settings: dict[str, Any]  # The constructor's arguments, for a saved run.
    needs_whole_graph: str | None = None  # Why it cannot train in batches.
    has_weights_in_each_layer = True
    is_linear_without_relus = True  # And so has a frequency response.
    has_discrete_spectrum = False  # Its filter has a value for each eigenvalue of one graph.
    label_feats = 0  # The width of `known`, in a model that takes known labels as inputs.
    made_feats = 0  # Columns that it holds for each node while it makes H0, beside H0's own.
    adam_betas = 0.9, 0.999  # For `fit`.
    kept_per_step = 1.04  # Matrices of (nodes, `widest`) that the backward pass keeps.

    def __init__(self, num_layers: int, hidden_feats: int, steps_per_layer: int = 1) -> None:
        super().__init__()
        check_range("num_layers", num_layers, 1, whole=True)
        check_range("hidden_feats", hidden_feats, 1, whole=True)
        self.num_layers, self.hidden_feats, self.widest = num_layers, hidden_feats, hidden_feats
        self.steps_per_layer, self.num_steps = steps_per_layer, num_layers * steps_per_layer
        self.scaling: FeatureScaling | None = None  # `fit` may set one.

    def scaled(self, feat: Tensor) -> Tensor:
        return feat if self.scaling is None else self.scaling(feat)

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        if self.scaling is None and (unit := state.get(f"{prefix}scaling.unit")) is not None:
            weight = next(self.parameters())  # On the meta device, it is about to be replaced.
            self.scaling = FeatureScaling(len(unit)).to(unit if weight.is_meta else weight)
        super()._load_from_state_dict(state, prefix, *arguments)

    def remember(self, arguments: dict[str, Any]) -> None:
        """Take `settings` from the constructor's `locals()`."""
        left_out = ("self", "__class__", "recompute")
        self.settings = {name: value for name, value in arguments.items() if name not in left_out}

    def embed(self, graph: Graphs, feat: Tensor, edge_weight: Weights = None) -> Tensor:
        """Node embeddings: what the output layer reads."""
        raise NotImplementedError

    def decode(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def linear_response(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        """Eigenvalues, and the logits of these features at each, for a model without steps."""
        raise NotImplementedError

    def layer_outputs(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Iterator[Tensor]:
        """The representation that the first graph layer propagates, and then each layer's."""
        raise NotImplementedError

    @uncompiled
    def forward(
        self,
        graph: Graphs,
        feat: Tensor,
        edge_weight: Weights = None,
        *,
        eweight: Tensor | None = None,
    ) -> Tensor:
        """Logits for each node of a graph, or for the last block's destination nodes.

        Blocks come one for each step over the graph, and so do their edge weights. `eweight`, which
        DGL's explainers pass, scales each edge's message and leaves the degrees as they are.
        """
        return self.decode(self.embed(masked(graph, eweight), feat, edge_weight))

    def parameter_groups(
        self, layer_decay: float = 0.0, weight_decay: float = 5e-4
    ) -> list[dict[str, Any]]:
        """Optimiser groups. Here no layer has a decay of its own."""
        return self.decay_groups([], layer_decay, weight_decay)

    def decay_groups(
        self, layers: Iterable[nn.Parameter], layer_decay: float, weight_decay: float
    ) -> list[dict[str, Any]]:
        """Optimiser groups: `layers` with their own decay, then every other parameter."""
        layers = list(layers)
        taken = set(layers)
        others = [parameter for parameter in self.parameters() if parameter not in taken]
        return [
            {"params": layers, "weight_decay": layer_decay},
            {"params": others, "weight_decay": weight_decay},
        ]

    def __repr__(self) -> str:
        """One line, where torch would print one for each layer."""
        if not hasattr(self, "settings"):
            return super().__repr__()
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({settings})"


def label_feats_of(model: nn.Module) -> int:
    """How many columns of known labels the model takes. Someone else's takes none."""
    return model.label_feats if isinstance(model, Model) else 0


def layer_widths(settings: dict[str, Any]) -> list[tuple[int, int]]:
    """Each layer's input and output width, in a model that has graph layers alone."""
    hidden = [settings["hidden_feats"]] * (settings["num_layers"] - 1)
    return list(pairwise([settings["in_feats"], *hidden, settings["out_feats"]]))


def check_is_tensor(feat: Any) -> None:
    if not isinstance(feat, Tensor):
        raise InputError(f"feat must be a tensor, not {type(feat).__name__}.")


def check_source_rows(feat: Tensor, propagation: Propagation, width: int) -> None:
    check_is_tensor(feat)
    if feat.shape != (propagation.num_sources, width):
        raise InputError(
            f"feat has shape {tuple(feat.shape)}, but needs {(propagation.num_sources, width)}: "
            "one row for each source node of the graph, as wide as the layer."
        )
    if not feat.is_floating_point():
        raise InputError(f"feat must hold floating-point numbers, not {feat.dtype}.")


def layer_inputs(
    feat: Tensor | tuple[Tensor, Tensor], feat_0: Tensor, propagation: Propagation, width: int
) -> tuple[Tensor, Tensor]:
    """A layer's H for the source nodes and its H0 for the destination nodes, checked and dense."""
    if isinstance(feat, tuple):  # DGL's (source, destination) pair.
        feat = feat[0]
    check_source_rows(feat, propagation, width)
    targets = propagation.num_targets
    may_be_of_sources = not isinstance(propagation, Bipartite) and feat_0.shape == feat.shape
    if not may_be_of_sources and feat_0.shape != (targets, width):
        raise InputError(
            f"feat_0 has shape {tuple(feat_0.shape)}, but feat has shape {tuple(feat.shape)}. Pass "
            f"H0 for the graph's {targets} destination nodes, shape {(targets, width)}."
        )
    feat_0 = feat_0.to_dense()
    # A block's destination nodes lead its source nodes.
    return feat.to_dense(), feat_0 if len(feat_0) == targets else feat_0[:targets]


def own_rows(feat: Tensor | tuple[Tensor, Tensor], propagation: Propagation) -> Tensor:
    """The destination nodes' rows of a layer's input, for a residual connection."""
    if isinstance(propagation, Bipartite):
        if not isinstance(feat, tuple) or len(feat[1]) != propagation.num_targets:
            raise InputError("Between two node types, residual needs feat=(source, destination).")
        return feat[1].to_dense()
    return (feat[0] if isinstance(feat, tuple) else feat).to_dense()[: propagation.num_targets]
