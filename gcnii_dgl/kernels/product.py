"""A layer's matrix product, with the identity mapping, an addend and the ReLU in one pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels import matmul
from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import NOTHING, as_array, covers


def product(
    x: Tensor,
    weight: Tensor,
    *,
    scale: float = 1.0,
    identity: float = 0.0,
    add: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """x @ (identity * I + scale * weight) + add, then a ReLU if asked for.

    The caller checks shapes: the kernels do not.
    """
    if covers(x, weight, add) and x.numel() and not torch.is_autocast_cpu_enabled():
        inputs = (x, weight, add, float(scale), float(identity), relu)
        return _Product.apply(*inputs) if torch.is_grad_enabled() else _multiply(*inputs)[0]
    out = _plain_product(x, weight, scale, identity)
    if add is not None:
        out = out + add
    return out.relu() if relu else out


def _plain_product(x: Tensor, weight: Tensor, scale: float, identity: float) -> Tensor:
    # Folding I into the weight would round a small weight away in half precision.
    return torch.addmm(x, x, weight, beta=identity, alpha=scale) if identity else x @ weight * scale


def _multiply(
    x: Tensor, weight: Tensor, add: Tensor | None, scale: float, identity: float, relu: bool
) -> tuple[Tensor, np.ndarray]:
    """The result, and a bit for each element that passed the ReLU."""
    rows, width = x.shape[0], weight.shape[1]
    out = new_matrix(rows, width)
    active = np.empty((rows if relu else 0, -(-width // matmul.BLOCK)), np.uint64)
    panel_bits = active.view(matmul.PANEL_BITS)
    matmul.forward(out, panel_bits, as_array(x), as_array(weight), scale, identity, as_array(add))
    return torch.from_numpy(out), active.view(np.int64)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        add: Tensor | None,
        scale: float,
        identity: float,
        relu: bool,
    ) -> Tensor:
        out, active = _multiply(x, weight, add, scale, identity, relu)
        ctx.save_for_backward(x, weight, torch.from_numpy(active))
        ctx.fold = scale, identity
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, active = ctx.saved_tensors
        gradients = _differentiable_gradients if torch.is_grad_enabled() else _fused_gradients
        grad_x, grad_weight, grad_add = gradients(ctx, grad, x, weight, active.numpy())
        return grad_x, grad_weight, grad_add if ctx.needs_input_grad[2] else None, None, None, None


def _fused_gradients(
    ctx: Any, grad: Tensor, x: Tensor, weight: Tensor, active: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    masks_addend = ctx.needs_input_grad[2] and active.size
    grad_x, grad_weight = new_matrix(*x.shape), torch.empty(weight.shape, dtype=weight.dtype)
    grad_add = new_matrix(*grad.shape) if masks_addend else NOTHING
    inputs = as_array(grad), active.view(np.uint64), as_array(x), as_array(weight.T)
    matmul.backward(grad_x, grad_weight.numpy(), grad_add, *inputs, *ctx.fold)
    return torch.from_numpy(grad_x), grad_weight, torch.from_numpy(grad_add) if masks_addend else grad


def _differentiable_gradients(
    ctx: Any, grad: Tensor, x: Tensor, weight: Tensor, active: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """For `create_graph=True`."""
    scale, identity = ctx.fold
    if active.size:
        passed = np.unpackbits(active.view(np.uint8), 1, grad.shape[1], bitorder="little")
        grad = grad * torch.from_numpy(passed)
    return _plain_product(grad, weight.T, scale, identity), x.T @ grad * scale, grad
