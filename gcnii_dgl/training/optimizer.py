"""Torch's Adam, with the weights kept out of the subnormal range, where arithmetic is slow."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcnii_dgl.config.resolved import Settings
from gcnii_dgl.nn.base import Model

_FLUSH_EVERY = 20
_NEGLIGIBLE = 1e-15
_STATE = ("exp_avg", "exp_avg_sq", "step")
_WARM_UP = 0.05  # Of the run.


class Schedule(NamedTuple):
    """The learning rate at each step. It has no state, so a run can resume at any epoch."""

    kind: str | None = None
    epochs: int = 1
    steps: int = 1  # In an epoch, at most.

    def apply(self, optimizer: torch.optim.Optimizer, epoch: int, step: int) -> None:
        """Set the rate for a step, counted from 0, of an epoch, counted from 1."""
        if self.kind == "decay":
            done, total = (epoch - 1) * self.steps + step, self.epochs * self.steps
            share = min((done + 1) / (_WARM_UP * total), 1, 2 * max(total - done, 1) / total)
            for group in optimizer.param_groups:
                group["lr"] = share * optimizer.defaults["lr"]


def optimizer_for(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    if isinstance(model, Model):
        groups = model.parameter_groups(settings.layer_decay or 0.0, settings.weight_decay)
        groups = [{"betas": model.adam_betas} | group for group in groups]
    else:
        groups = [{"params": list(model.parameters()), "weight_decay": settings.weight_decay}]
    model.zero_grad()
    weights = [weight for group in groups for weight in group["params"]]
    # The fused kernel reads each tensor's memory in order, whatever its strides.
    is_fused = all(
        each.is_contiguous()
        and each.is_floating_point()
        and (each.is_cuda or torch.__version__ >= "2.4")
        for each in weights
    )
    optimizer = torch.optim.Adam(groups, settings.lr, fused=is_fused or None)
    for weight in weights:  # Now, so that a checkpoint has the same tensors from the start.
        steps = torch.zeros((), dtype=torch.float32, device=weight.device if is_fused else "cpu")
        moments = torch.zeros_like(weight), torch.zeros_like(weight)
        optimizer.state[weight] = dict(zip(_STATE, (*moments, steps), strict=True))
    return optimizer


def state_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """All that a checkpoint must hold, in a fixed order."""
    return [state[name] for state in optimizer.state.values() for name in _STATE]


@torch.no_grad()
def take_step(optimizer: torch.optim.Optimizer, gradient_scale: float) -> None:
    """Apply the gradients and clear them."""
    for weight in optimizer.state:
        if weight.grad is not None:
            dense = weight.grad.to_dense().contiguous()
            weight.grad = dense if gradient_scale == 1 else dense * gradient_scale
    optimizer.step()
    _flush(optimizer)  # Not as a hook: in torch 2.1, any `torch.compile` switches those off.
    optimizer.zero_grad()


@torch.no_grad()
def _flush(optimizer: torch.optim.Optimizer) -> None:
    """Decay takes unused weights towards zero, through that range."""
    for group in optimizer.param_groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if weights and optimizer.state[weights[0]]["step"] % _FLUSH_EVERY == 0:
            for tensor in weights + [optimizer.state[weight]["exp_avg"] for weight in weights]:
                tensor.masked_fill_(tensor.abs() < _NEGLIGIBLE, 0)
