"""Torch's fused Adam, without `torch.optim.Adam`, whose first use imports the compiler (1.4 s)."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_FLUSH_EVERY = 20
_NEGLIGIBLE = 1e-15
_FUSED_ON_CPU = torch.__version__ >= "2.4"


class Adam:
    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        self.groups, self.lr = groups, lr
        self.state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), _zero(weight))
            for group in groups
            for weight in group["params"]
        }

    def tensors(self) -> list[Tensor]:
        """All that a checkpoint must hold, in a fixed order."""
        return [tensor for state in self.state.values() for tensor in state]

    @torch.no_grad()
    def step(self, gradient_scale: float = 1.0) -> None:
        """Apply the gradients and clear them."""
        for group in self.groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            means, squares, steps = map(list, zip(*map(self.state.get, weights), strict=True))
            grads = [weight.grad.to_dense().contiguous() for weight in weights]
            # The fused kernel reads each tensor's memory in order, whatever its strides.
            fused = (_FUSED_ON_CPU or weights[0].is_cuda) and all(
                map(Tensor.is_contiguous, weights)
            )
            adam(
                weights,
                grads if gradient_scale == 1 else [grad * gradient_scale for grad in grads],
                means,
                squares,
                [],
                steps,
                fused=fused,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.lr,
                weight_decay=group["weight_decay"],
                eps=1e-8,
                maximize=False,
            )
            for weight in weights:
                weight.grad = None
            # Decay takes unused weights into the subnormal range, where arithmetic is slow.
            if steps[0] % _FLUSH_EVERY == 0:
                for tensor in weights + means:
                    tensor.masked_fill_(tensor.abs() < _NEGLIGIBLE, 0)


def _zero(weight: Tensor) -> Tensor:
    return torch.zeros((), dtype=torch.float32, device=weight.device)
