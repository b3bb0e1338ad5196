"""Consecutive ResGCNII layers on the CPU: for each, one `update_all` and its kernels, each way.

A layer's kernel also normalises its output for the next one. The backward pass keeps each layer's
input, its support, and one bit for each element.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels import residual_layer as kernels
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.dropout import RowFactors
from gcnii_dgl.kernels.launch import NOTHING, as_array
from gcnii_dgl.kernels.matmul import BLOCK, PANEL_BITS
from gcnii_dgl.nn.fused import Chain, LayerSpec


class ResGCNIIChain(Chain):
    def __init__(self, layers: Sequence[LayerSpec], width: int) -> None:
        super().__init__(layers, width)
        self.maps = [layer.propagate.fused(width, 0.0, 1.0) for layer in layers]
        self.masks = [RowFactors.draw(layer.dropout) for layer in layers]

    def weight_shapes(self) -> list[tuple[int, ...]]:
        return [(self.width, self.width), (self.width, self.width), (self.width,)]

    def _layer(
        self, index: int, feat: np.ndarray, feat_0: np.ndarray, weights: Sequence[Tensor]
    ) -> kernels.Layer:
        *matrices, bias = map(as_array, weights[3 * index : 3 * index + 3])
        scale, alpha = self.maps[index].after.rows, self.layers[index].alpha
        return kernels.Layer(
            feat, feat_0, scale, np.vstack(matrices), bias, alpha, self.masks[index]
        )

    def forward(
        self, feat: Tensor, feat_0: Tensor, weights: Sequence[Any], kept: list[Tensor] | None
    ) -> Tensor:
        hidden, initial, width = as_array(feat), as_array(feat_0), self.width
        scaled = self.maps[0].adjacency.new_input(width)
        kernels.normalise(scaled, hidden, self.maps[0].before.rows)
        for index, linear in enumerate(self.maps):
            rows, following = linear.adjacency.num_targets, self.maps[index + 1 : index + 2]
            out = hidden[:rows] if index and kept is None else new_matrix(rows, width)
            support = NOTHING if kept is None else new_matrix(rows, width)
            active = np.empty((rows, -(-width // BLOCK)), np.int64)
            onward = following[0].adjacency.new_input(width) if following else NOTHING
            finish = partial(
                kernels.forward,
                out,
                kernels.Kept(support, active.view(PANEL_BITS)),
                self._layer(index, hidden, initial, weights),
                onward,
                (following or [linear])[0].before.rows,
            )
            linear.adjacency.sum_by_tiles(torch.from_numpy(scaled), finish)
            if kept is not None:
                kept += map(torch.from_numpy, (hidden, support, active))
            hidden, scaled = out, onward
        return torch.from_numpy(hidden)

    def backward(
        self, grad: Tensor, inputs: Sequence[Any], kept: Sequence[Tensor], needs_feat: bool
    ) -> list[Tensor | None]:
        (feat, feat_0, *weights), width = inputs, self.width
        # On blocks each earlier layer has more rows, whose gradients start at zero.
        stream, own, initial = (_zeros(len(each), width) for each in (feat, feat, feat_0))
        torch.from_numpy(stream)[: len(grad)] = grad
        grad_weights: list[Tensor | None] = []
        for index, linear in reversed(list(enumerate(self.maps))):
            hidden, support, active = (each.numpy() for each in kept[3 * index : 3 * index + 3])
            transposed = linear.adjacency.transposed
            sums = transposed.new_input(width)
            matrices, bias = np.zeros((2 * width, width), np.float32), np.zeros(width, np.float32)
            kernels.backward(
                kernels.Gradients(stream, own, sums, initial, matrices, bias),
                kernels.Kept(support, active.view(np.uint64)),
                self._layer(index, hidden, NOTHING, weights),
            )
            grad_weights[:0] = map(torch.from_numpy, (matrices[:width], matrices[width:], bias))
            if index or needs_feat:
                finish = partial(kernels.through_norm, stream, own, hidden, linear.before.rows)
                transposed.sum_by_tiles(torch.from_numpy(sums), finish)
        grad_feat = torch.from_numpy(stream) if needs_feat else None
        return [grad_feat, torch.from_numpy(initial), *grad_weights]


def _zeros(rows: int, width: int) -> np.ndarray:
    torch.from_numpy(matrix := new_matrix(rows, width)).zero_()
    return matrix
