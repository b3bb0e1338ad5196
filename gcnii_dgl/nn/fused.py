"""Consecutive layers as one step of autograd, which the CPU kernels compute both ways."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation import Propagation
from gcnii_dgl.propagation.locality import arranged, note_layers_run

_is_autocasting: Callable[[], bool] = (
    partial(torch.is_autocast_enabled, "cpu")
    if torch.__version__ >= "2.4"
    else torch.is_autocast_cpu_enabled
)


class LayerSpec(NamedTuple):
    """A layer's operator and its constants."""

    propagate: Propagation
    alpha: float
    dropout: float
    relu: bool = True
    beta: float = 1.0


def covers(propagate: Propagation, *tensors: Any) -> bool:
    """Whether the kernels can serve this operator and these tensors."""
    return propagate.covers(*tensors) and not _is_autocasting()


class Chain(ABC):
    """The layers of one forward pass. Making it draws their dropout masks."""

    def __init__(self, layers: Sequence[LayerSpec], width: int) -> None:
        self.layers, self.width = layers, width

    @abstractmethod
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of one layer's weights. `weights` below has all layers' in a row."""

    @abstractmethod
    def forward(
        self, feat: Tensor, feat_0: Tensor, weights: Sequence[Any], kept: list[Tensor] | None
    ) -> Tensor:
        """The output. What `backward` needs is appended to `kept`."""

    @abstractmethod
    def backward(
        self, grad: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needs_feat: bool
    ) -> list[Tensor | None]:
        """The gradients of the `inputs`: feat, feat_0 and the weights."""

    @classmethod
    def run(
        cls,
        layers: Sequence[LayerSpec],
        feat: Tensor,
        feat_0: Tensor,
        weights: Sequence[Tensor | None],
        equation: Callable[..., Tensor],
    ) -> Tensor:
        """The layers' output. `equation` is one layer in plain torch, for second derivatives."""
        operator, *others = {layer.propagate for layer in layers}
        is_training = torch.is_grad_enabled() or any(layer.dropout for layer in layers)
        fits = not others and len(feat) == len(feat_0) == operator.num_sources
        if fits and (order := arranged(operator, feat.shape[1], len(layers), is_training)):
            layers = [layer._replace(propagate=order.propagate) for layer in layers]
            inner = order.enter(feat)
            inner_0 = inner if feat_0 is feat else order.enter(feat_0)
            out = cls.run(layers, inner, inner_0, weights, equation)
            del inner, inner_0  # Their memory then serves for the result.
            return order.leave(out)
        note_layers_run(operator, len(layers))
        random_state = torch.get_rng_state() if torch.is_grad_enabled() else None
        chain = cls(layers, feat.shape[1])
        chain._check_shapes(feat, feat_0, weights)
        if random_state is None:
            return chain.forward(feat, feat_0, weights, kept=None)
        return _Layers.apply((chain, equation, random_state), feat, feat_0, *weights)

    def _check_shapes(self, feat: Tensor, feat_0: Tensor, weights: Sequence[Tensor | None]) -> None:
        """The kernels check no bounds."""
        rows, width = feat.shape
        for layer in self.layers:
            given, sources = rows, layer.propagate.num_sources
            rows = layer.propagate.num_targets
            if sources != given or len(feat_0) < rows or feat_0.shape[1] != width:
                raise InputError(
                    f"A layer from {sources} nodes to {rows} got feat of shape {(given, width)} "
                    f"and feat_0 of shape {tuple(feat_0.shape)}."
                )
        for weight, shape in zip(weights, self.weight_shapes() * len(self.layers), strict=True):
            if weight is not None and weight.shape != shape:
                raise InputError(f"A weight has shape {tuple(weight.shape)}, not {shape}.")


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, setting: tuple, *inputs: Any) -> Tensor:
        ctx.chain, ctx.equation, ctx.random_state = setting
        kept: list[Tensor] = []
        out = ctx.chain.forward(*inputs[:2], inputs[2:], kept)
        ctx.save_for_backward(*inputs, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs, kept = saved[: len(needed)], saved[len(needed) :]
        if torch.is_grad_enabled():
            return None, *_differentiable_gradients(ctx, grad, inputs, needed)
        return None, *ctx.chain.backward(grad, inputs, kept, needed[0])


def _differentiable_gradients(
    ctx: Any, grad: Tensor, inputs: Sequence[Any], needed: Sequence[bool]
) -> list[Tensor | None]:
    """Gradients for `create_graph=True`, from the plain equation with the same masks."""
    # Views tell apart the uses of a tensor that is passed twice, as H0 is to the first layer.
    inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    (hidden, feat_0, *weights), each = inputs, len(ctx.chain.weight_shapes())
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(ctx.random_state)
        for index, layer in enumerate(ctx.chain.layers):
            initial = feat_0[: layer.propagate.num_targets]
            hidden = ctx.equation(layer, hidden, initial, *weights[each * index :][:each])
    wanted = [tensor for tensor, is_needed in zip(inputs, needed, strict=True) if is_needed]
    grads = iter(torch.autograd.grad(hidden, wanted, grad, create_graph=True))
    return [next(grads) if is_needed else None for is_needed in needed]
