"""Consecutive GCNII layers on the CPU: for each, one `update_all` and one kernel, each way.

A layer's kernel also applies the next layer's dropout and D^-1/2, so the features between layers
are never stored. The backward pass keeps each layer's support and one bit for each element.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels import gcnii_layer
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import RowFactors
from gcnii_dgl.kernels.launch import NOTHING, as_array
from gcnii_dgl.kernels.matmul import BLOCK, PANEL_BITS
from gcnii_dgl.nn.fused import Chain, LayerSpec
from gcnii_dgl.progress import reported

_UNSCALED = RowFactors()


def _inputs(
    layer: LayerSpec, target_scale: np.ndarray, feat_0: np.ndarray, weights: Sequence[np.ndarray]
) -> gcnii_layer.Layer:
    return gcnii_layer.Layer(target_scale, feat_0, weights[0], weights[1], layer.alpha, layer.beta)


class GCNIIChain(Chain):
    def __init__(self, layers: Sequence[LayerSpec], width: int) -> None:
        super().__init__(layers, width)
        self.maps = [layer.propagate.fused(width, layer.dropout, 1.0) for layer in layers]
        self.onward = [linear.before for linear in self.maps[1:]] + [_UNSCALED]

    def weight_shapes(self) -> list[tuple[int, ...]]:
        return [(self.width, self.width)] * 2

    def forward(
        self, feat: Tensor, feat_0: Tensor, weights: Sequence[Any], kept: list[Tensor] | None
    ) -> Tensor:
        initial, width = as_array(feat_0), self.width
        self.shares_input = feat is feat_0  # Then one gradient serves, which spares a large sum.
        hidden = self.maps[0].before.apply(feat)
        for index, (layer, linear) in enumerate(
            zip(reported(self.layers, "layers"), self.maps, strict=True)
        ):
            rows, is_last = linear.adjacency.num_targets, index + 1 == len(self.maps)
            out = (
                new_matrix(rows, width)
                if is_last
                else self.maps[index + 1].adjacency.new_input(width)
            )
            support = NOTHING if kept is None else new_matrix(rows, width)
            active = np.empty((rows, -(-width // BLOCK) * layer.relu), np.int64)
            for_backward = gcnii_layer.Kept(support, active.view(PANEL_BITS))
            pair = as_array(weights[2 * index]), as_array(weights[2 * index + 1])
            inputs = _inputs(layer, linear.after.rows, initial, pair)
            finish = partial(gcnii_layer.forward, out, for_backward, inputs, self.onward[index])
            linear.adjacency.sum_by_tiles(hidden, finish)
            hidden = torch.from_numpy(out)
            if kept is not None:
                kept += torch.from_numpy(support), torch.from_numpy(active)
        return hidden

    def backward(
        self, grad: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needs_feat: bool
    ) -> list[Tensor | None]:
        _, feat_0, *matrices = inputs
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
            finish = partial(
                gcnii_layer.backward,
                outputs,
                gcnii_layer.Kept(support, active),
                _inputs(layer, linear.after.rows, initial, weights),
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
