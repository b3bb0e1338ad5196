"""Consecutive ResGCNII layers on the CPU: for each, one `update_all` and its kernels, each way.

A layer's kernel also normalises its output for the next one. The backward pass keeps each layer's
normalised input, its support, and one bit for each element.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels import layer_norm
from gcnii_dgl.kernels import residual_layer as kernels
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import RowFactors
from gcnii_dgl.kernels.launch import NOTHING, as_array
from gcnii_dgl.kernels.layer_norm import NO_ROWS, Normalised
from gcnii_dgl.kernels.matmul import BLOCK, PANEL_BITS
from gcnii_dgl.nn.fused import Chain, LayerSpec
from gcnii_dgl.progress import reported


class ResGCNIIChain(Chain):
    def __init__(self, layers: Sequence[LayerSpec], width: int) -> None:
        super().__init__(layers, width)
        self.maps = [layer.propagate.fused(width, 0.0, 1.0) for layer in layers]
        self.masks = [RowFactors.draw(layer.dropout) for layer in layers]

    def weight_shapes(self) -> list[tuple[int, ...]]:
        return [(self.width, self.width), (self.width, self.width), (self.width,)]

    def _layer(self, index: int, weights: Sequence[Tensor]) -> kernels.Layer:
        weight, own, bias = map(as_array, weights[3 * index : 3 * index + 3])
        scale, alpha = self.maps[index].after.rows, self.layers[index].alpha
        return kernels.Layer(scale, weight, own, bias, alpha, self.masks[index])

    def _room_for_input(self, index: int) -> Normalised:
        if index == len(self.maps):
            return NO_ROWS
        linear = self.maps[index]
        return Normalised.into(linear.adjacency.new_input(self.width), linear.before.rows)

    def forward(
        self, feat: Tensor, feat_0: Tensor, weights: Sequence[Any], kept: list[Tensor] | None
    ) -> Tensor:
        hidden, initial, width = as_array(feat), as_array(feat_0), self.width
        self.shares_input = feat is feat_0  # Then the two gradients are added in place.
        stream = new_matrix(self.maps[0].adjacency.num_targets, width)
        layer_norm.normalise(z := self._room_for_input(0), hidden)
        for index, linear in enumerate(reported(self.maps, "layers")):
            rows, onward = linear.adjacency.num_targets, self._room_for_input(index + 1)
            support = NOTHING if kept is None else new_matrix(rows, width)
            active = np.empty((rows, -(-width // BLOCK)), np.int64)
            outputs = stream, kernels.Kept(support, active.view(PANEL_BITS)), onward
            inputs = hidden, initial, z, self._layer(index, weights)
            finish = partial(kernels.forward, *outputs, *inputs)
            linear.adjacency.sum_by_tiles(torch.from_numpy(z.values), finish)
            if kept is not None:
                kept += map(torch.from_numpy, (z.values, z.inverses, support, active))
            hidden, z = stream[:rows], onward
        return torch.from_numpy(hidden)

    def backward(
        self, grad: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needs_feat: bool
    ) -> list[Tensor | None]:
        (feat, feat_0, *weights), width = inputs, self.width
        # On blocks each earlier layer has more rows, whose gradients start at zero.
        stream, own, initial = (_zeros(len(each), width) for each in (feat, feat, feat_0))
        torch.from_numpy(stream)[: len(grad)] = grad
        grad_weights: list[Tensor | None] = []
        onward, later = NO_ROWS, torch.from_numpy(NOTHING)
        for index, linear in reversed(list(enumerate(self.maps))):
            values, inverses, support, active = (each.numpy() for each in kept[4 * index :][:4])
            z = Normalised(values, linear.before.rows, inverses)
            sums = linear.adjacency.transposed.new_input(width)
            matrices, bias = np.zeros((2 * width, width), np.float32), np.zeros(width, np.float32)
            finish = partial(
                kernels.backward,
                kernels.Gradients(stream, own, sums, initial, matrices, bias),
                kernels.Kept(support, active.view(np.uint64)),
                z,
                self._layer(index, weights),
                onward,
            )
            if onward is NO_ROWS:
                finish(support, 0)
            else:
                self.maps[index + 1].adjacency.transposed.sum_by_tiles(later, finish)
            grad_weights[:0] = map(torch.from_numpy, (matrices[:width], matrices[width:], bias))
            onward, later = z, torch.from_numpy(sums)
        if needs_feat:
            finish = partial(layer_norm.gradient, stream, stream, onward, own)
            self.maps[0].adjacency.transposed.sum_by_tiles(later, finish)
        grad_feat, grad_feat_0 = torch.from_numpy(stream), torch.from_numpy(initial)
        if self.shares_input:
            return [grad_feat.add_(grad_feat_0), None, *grad_weights]
        return [grad_feat if needs_feat else None, grad_feat_0, *grad_weights]


def _zeros(rows: int, width: int) -> np.ndarray:
    torch.from_numpy(matrix := new_matrix(rows, width)).zero_()
    return matrix
