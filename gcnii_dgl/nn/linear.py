"""A linear layer with dropout on its input, which may be sparse."""

import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.kernels.dropout import dropout
from gcnii_dgl.kernels.sparse_input import is_mostly_zeros, sparse_product


class DropoutLinear(nn.Linear):
    """Linear(dropout(feat)). Input that is sparse, or mostly zeros, costs only its non-zeros."""

    def __init__(self, in_feats: int, out_feats: int, dropout: float, bias: bool = True) -> None:
        check_range("in_feats", in_feats, 1, whole=True)
        check_range("out_feats", out_feats, 1, whole=True)
        check_range("dropout", dropout, 0, 1)
        super().__init__(in_feats, out_feats, bias)
        self.dropout = dropout

    def forward(self, feat: Tensor) -> Tensor:
        if feat.ndim != 2 or feat.shape[1] != self.in_features:
            raise InputError(
                f"feat has shape {tuple(feat.shape)}, but the model takes one row of "
                f"{self.in_features} features for each node."
            )
        rate = self.dropout if self.training else 0.0
        if feat.dtype != self.weight.dtype:
            feat = feat.to(self.weight.dtype)
        # A narrow layer's dense product is cheaper than finding the zeros.
        is_wide = self.out_features >= 16
        if feat.layout is torch.strided and not (is_wide and is_mostly_zeros(feat)):
            return super().forward(dropout(feat, rate))
        out = sparse_product(feat, self.weight.T, rate)
        return out if self.bias is None else out + self.bias

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dropout={self.dropout}"
