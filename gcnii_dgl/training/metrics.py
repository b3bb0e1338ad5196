"""The loss and the score, for one label per node or several."""

import torch
from torch import Tensor
from torch.nn import functional


def loss_of(logits: Tensor, label: Tensor) -> Tensor:
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if label.ndim == 2:
        return functional.binary_cross_entropy_with_logits(
            logits, label[:, : logits.shape[1]].to(logits.dtype)
        )
    return functional.cross_entropy(logits, label)


def score_of(logits: Tensor, label: Tensor) -> float:
    """Accuracy, or micro-F1 for several labels. Classes that the model lacks count as missed."""
    if label.ndim == 1:
        return (logits.argmax(1) == label).sum().item() / len(label)
    chosen, true = logits > 0, label.bool()
    hits = (chosen & true[:, : logits.shape[1]]).sum().item()
    return 2 * hits / max(chosen.sum().item() + true.sum().item(), 1)
