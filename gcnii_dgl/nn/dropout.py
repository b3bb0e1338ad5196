"""Our dropout, for someone's own model."""

from torch import Tensor

from gcnii_dgl.errors import check_range
from gcnii_dgl.kernels import dropout as masks
from gcnii_dgl.nn.uncompiled import uncompiled


@uncompiled
def dropout(feat: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`torch.nn.functional.dropout` for a dense tensor, but faster on the CPU, and storing no mask.

    Example:
        >>> import torch
        >>> dropout(torch.ones(100, 8), 0.5).unique().tolist()
        [0.0, 2.0]
    """
    check_range("p", p, 0, 1)
    if not (training and feat.numel()):
        return feat
    return masks.dropout(feat.reshape(len(feat) if feat.ndim else 1, -1), p).view(feat.shape)
