"""The loss and the score, for one label per node or several."""

import torch
from torch import Tensor
from torch.nn import functional

from gcnii_dgl.processes import Team


def loss_of(logits: Tensor, label: Tensor) -> Tensor:
    """The mean. With no rows it is a zero that still reaches every weight, as other processes'."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not len(logits):
        return logits.sum()
    if label.ndim == 2:
        target = label[:, : logits.shape[1]].to(logits)
        return functional.binary_cross_entropy_with_logits(logits, target)
    return functional.cross_entropy(logits, label.to(logits.device))


def measured(logits: Tensor, label: Tensor, team: Team) -> tuple[float, float]:
    """The loss, and accuracy or micro-F1, over all processes' nodes.

    Classes that the model lacks count as missed, and leave the loss undefined.
    """
    logits = logits.cpu()
    if label.ndim == 1:
        hits, claims = (logits.argmax(1) == label).sum().item(), len(label)
    else:
        chosen, true = logits > 0, label.bool()
        hits = 2 * (chosen & true[:, : logits.shape[1]]).sum().item()
        claims = int(chosen.sum() + true.sum())
    is_defined = label.ndim == 2 or bool((label < logits.shape[1]).all())
    loss = loss_of(logits, label).item() if is_defined else float("nan")
    total, nodes, all_hits, all_claims = team.sum(loss * len(label), len(label), hits, claims)
    return total / nodes, all_hits / max(all_claims, 1)


def roc_auc(logits: Tensor, label: Tensor) -> float | None:
    """For two classes. None unless the labels hold just those."""
    from sklearn.metrics import roc_auc_score

    margin = (logits[:, 1] - logits[:, 0]).float().nan_to_num().cpu()
    return float(roc_auc_score(label, margin)) if label.unique().tolist() == [0, 1] else None


def largest_class_share(label: Tensor, classes: int, team: Team) -> float | None:
    """The accuracy of always giving one answer. None for several labels per node."""
    if label.ndim == 2:
        return None
    counts = team.sum(*label.bincount(minlength=classes).tolist())
    return max(counts) / sum(counts)
