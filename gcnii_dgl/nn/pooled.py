"""ResGCNII for whole graphs."""

from typing import Any

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import Graphs, Weights
from gcnii_dgl.nn.linear import DropoutLinear
from gcnii_dgl.nn.resgcnii import ResGCNII

_HEAD_DROPOUT = 0.2
_DEGREE_GAIN = 5  # A graph's label often follows its shape, which the features would drown.


def sums_by_graph(rows: Tensor, sizes: Tensor) -> Tensor:
    """The sum of each graph's rows, in a batch whose graphs have these numbers of nodes."""
    owners = torch.repeat_interleave(sizes, output_size=len(rows))
    return rows.new_zeros(len(sizes), *rows.shape[1:]).index_add(0, owners, rows)


class PooledGCNII(ResGCNII):
    """`ResGCNII`'s layers, and then a row of outputs for each graph in a `dgl.batch`.

    A graph's embedding is the mean, the sum and the maximum of its nodes' LayerNorm(H). Two linear
    layers with a ReLU decode it. The sum is divided by `usual_nodes`, which `fit` sets to the
    training graphs' mean size.

    Example:
        >>> graphs = dgl.batch([dgl.rand_graph(5, 9), dgl.rand_graph(7, 9)])
        >>> PooledGCNII(10, 16, 3)(graphs, torch.rand(12, 10)).shape
        torch.Size([2, 3])
    """

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 8,
        alpha: float = 0.1,
        dropout: float = 0.0,
        *,
        usual_nodes: float = 30.0,
        recompute: bool = False,
    ) -> None:
        arguments = dict(locals())
        super().__init__(in_feats, hidden_feats, out_feats, num_layers, alpha, dropout)
        self.remember(arguments)
        self.usual_nodes, self.recompute = usual_nodes, recompute
        self.pooled = DropoutLinear(3 * hidden_feats, hidden_feats, 0.0)
        self.output.dropout = _HEAD_DROPOUT

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.degree_weight.data *= _DEGREE_GAIN

    def embed(
        self, graph: Graphs, feat: Tensor, edge_weight: Weights = None, known: Any = None
    ) -> Tensor:
        """A row for each graph."""
        if not isinstance(graph, dgl.DGLGraph) or graph.is_block:
            raise InputError("This model reads whole graphs. Pass one, or a dgl.batch of them.")
        rows = self._normalised(super().embed(graph, feat, edge_weight))
        sizes = graph.batch_num_nodes().to(rows.device, torch.int64)
        sums = sums_by_graph(rows, sizes)
        largest = torch.segment_reduce(rows, "max", lengths=sizes)
        return torch.cat([sums / sizes[:, None], sums / self.usual_nodes, largest / 2], 1)

    def decode(self, hidden: Tensor) -> Tensor:
        return self.output(nn.functional.relu(self.pooled(hidden)))
