"""Consecutive GCNII layers on the CPU: for each, one `update_all` and one kernel, each way.

A layer's kernel also applies the next layer's dropout and D^-1/2, so the features between layers
are never stored. The backward pass keeps each layer's support and one bit for each element.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels import gcnii_layer
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import RowFactors
from gcnii_dgl.kernels.launch import NOTHING, as_array
from gcnii_dgl.kernels.matmul import BLOCK, PANEL_BITS
from gcnii_dgl.propagation import Propagation

_UNSCALED = RowFactors()
_is_autocasting: Callable[[], bool] = (
    partial(torch.is_autocast_enabled, "cpu")
    if torch.__version__ >= "2.4"
    else torch.is_autocast_cpu_enabled
)


class LayerSpec(NamedTuple):
    propagate: Propagation
    alpha: float
    beta: float
    dropout: float
    relu: bool


Equation = Callable[[LayerSpec, Tensor, Tensor, Tensor, Tensor | None], Tensor]


def covers(propagate: Propagation, *tensors: Any) -> bool:
    return propagate.covers(*tensors) and not _is_autocasting()


def run(
    layers: Sequence[LayerSpec],
    feat: Tensor,
    feat_0: Tensor,
    matrices: Sequence[Tensor | None],
    equation: Equation,
) -> Tensor:
    """The layers' output. `matrices` has each one's two weights. `equation` gives Hessians."""
    _check_shapes(layers, feat, feat_0, matrices)
    if torch.is_grad_enabled():
        return _Layers.apply(layers, equation, feat, feat_0, *matrices)
    return _Chain(layers, feat.shape[1]).forward(feat, feat_0, matrices, kept=None)


def _check_shapes(
    layers: Sequence[LayerSpec], feat: Tensor, feat_0: Tensor, matrices: Sequence[Tensor | None]
) -> None:
    """The kernels check no bounds."""
    rows, width = feat.shape
    for layer in layers:
        given = rows
        rows = layer.propagate.num_targets
        if layer.propagate.num_sources != given or len(feat_0) < rows or feat_0.shape[1] != width:
            raise InputError(
                f"A layer from {layer.propagate.num_sources} nodes to {rows} got feat of shape "
                f"{(given, width)} and feat_0 of shape {tuple(feat_0.shape)}."
            )
    for matrix in matrices:
        if matrix is not None and matrix.shape != (width, width):
            raise InputError(f"A weight has shape {tuple(matrix.shape)}, not {(width, width)}.")


def _inputs(
    layer: LayerSpec, target_scale: np.ndarray, feat_0: np.ndarray, weights: Sequence[np.ndarray]
) -> gcnii_layer.Layer:
    return gcnii_layer.Layer(target_scale, feat_0, weights[0], weights[1], layer.alpha, layer.beta)


class _Chain:
    """The layers of one forward pass, with their dropout masks."""

    def __init__(self, layers: Sequence[LayerSpec], width: int) -> None:
        self.layers, self.width = layers, width
        self.maps = [layer.propagate.fused(width, layer.dropout, 1.0) for layer in layers]
        self.onward = [linear.before for linear in self.maps[1:]] + [_UNSCALED]

    def forward(
        self,
        feat: Tensor,
        feat_0: Tensor,
        matrices: Sequence[Tensor | None],
        kept: list[Tensor] | None,
    ) -> Tensor:
        """Appends each layer's support and ReLU bits to `kept`."""
        initial, width = as_array(feat_0), self.width
        self.shares_input = feat is feat_0  # Then one gradient serves, which spares a large sum.
        hidden = self.maps[0].before.apply(feat)
        for index, (layer, linear) in enumerate(zip(self.layers, self.maps, strict=True)):
            rows, is_last = linear.adjacency.num_targets, index + 1 == len(self.maps)
            out = (
                new_matrix(rows, width)
                if is_last
                else self.maps[index + 1].adjacency.new_input(width)
            )
            support = NOTHING if kept is None else new_matrix(rows, width)
            active = np.empty((rows, -(-width // BLOCK) * layer.relu), np.int64)
            for_backward = gcnii_layer.Kept(support, active.view(PANEL_BITS))
            weights = as_array(matrices[2 * index]), as_array(matrices[2 * index + 1])
            inputs = _inputs(layer, linear.after.rows, initial, weights)
            finish = partial(gcnii_layer.forward, out, for_backward, inputs, self.onward[index])
            linear.adjacency.sum_by_tiles(hidden, finish)
            hidden = torch.from_numpy(out)
            if kept is not None:
                kept += torch.from_numpy(support), torch.from_numpy(active)
        return hidden

    def backward(
        self,
        grad: Tensor,
        feat_0: Tensor,
        matrices: Sequence[Tensor | None],
        kept: Sequence[Tensor],
        needs_feat: bool,
    ) -> list[Tensor | None]:
        """The gradients of feat, feat_0 and the matrices."""
        rows = self.maps[0].adjacency.num_targets if self.shares_input else len(feat_0)
        initial, grad_initial = as_array(feat_0), new_matrix(rows, self.width)
        torch.from_numpy(grad_initial).zero_()
        grad_matrices: list[Tensor | None] = []
        for index in reversed(range(len(self.layers))):
            layer, linear = self.layers[index], self.maps[index]
            pair = matrices[2 * index : 2 * index + 2]
            weights = [as_array(matrix) for matrix in pair]
            grads = [np.zeros(weight.shape, np.float32) for weight in weights]
            support, active = kept[2 * index].numpy(), kept[2 * index + 1].numpy().view(np.uint64)
            grad_sums = (
                linear.adjacency.transposed.new_input(self.width)
                if index
                else new_matrix(*support.shape)
            )
            outputs = gcnii_layer.Gradients(grad_sums, grad_initial, *grads)
            inputs = _inputs(layer, linear.after.rows, initial, weights)
            finish = partial(
                gcnii_layer.backward,
                outputs,
                gcnii_layer.Kept(support, active),
                inputs,
                self.onward[index],
            )
            if index + 1 < len(self.maps):
                self.maps[index + 1].adjacency.transposed.sum_by_tiles(grad, finish)
            else:
                finish(as_array(grad), 0)
            grad_matrices[:0] = (torch.from_numpy(g) if g.size else None for g in grads)
            grad = torch.from_numpy(grad_sums)
        grad_feat = self.maps[0].transposed().finish(grad) if needs_feat else None
        if grad_feat is not None and self.shares_input:
            grad_feat[:rows] += torch.from_numpy(grad_initial)
        grad_feat_0 = None if self.shares_input else torch.from_numpy(grad_initial)
        return [grad_feat, grad_feat_0, *grad_matrices]


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Sequence[LayerSpec], equation: Equation, *inputs: Any) -> Tensor:
        feat, feat_0, *matrices = inputs
        ctx.random_state, ctx.equation = torch.get_rng_state(), equation
        ctx.chain = _Chain(layers, feat.shape[1])
        kept: list[Tensor] = []
        out = ctx.chain.forward(feat, feat_0, matrices, kept)
        ctx.save_for_backward(*inputs, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[2:]
        inputs, kept = saved[: len(needed)], saved[len(needed) :]
        if torch.is_grad_enabled():
            return None, None, *_differentiable_gradients(ctx, grad, inputs, needed)
        return None, None, *ctx.chain.backward(grad, inputs[1], inputs[2:], kept, needed[0])


def _differentiable_gradients(
    ctx: Any, grad: Tensor, inputs: Sequence[Any], needed: Sequence[bool]
) -> list[Tensor | None]:
    """Gradients for `create_graph=True`, from the plain equation with the same masks."""
    # Views tell apart the uses of a tensor that is passed twice, as H0 is to the first layer.
    inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    hidden, feat_0, *matrices = inputs
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(ctx.random_state)
        for index, layer in enumerate(ctx.chain.layers):
            initial = feat_0[: layer.propagate.num_targets]
            hidden = ctx.equation(layer, hidden, initial, *matrices[2 * index : 2 * index + 2])
            hidden = hidden.relu() if layer.relu else hidden
    wanted = [tensor for tensor, is_needed in zip(inputs, needed, strict=True) if is_needed]
    grads = iter(torch.autograd.grad(hidden, wanted, grad, create_graph=True))
    return [next(grads) if is_needed else None for is_needed in needed]
