"""GCNII and ResGCNII built from DGL's and from PyG's layers, each as fast as we could make it."""

import torch
import torch.nn.functional as F
from torch import nn

import gcnii_dgl  # noqa: F401  Lets DGL import.

import dgl.nn  # isort: skip


def dropped(feat, rate, training):
    """Dropout. Sparse input drops only its non-zeros."""
    if feat.layout is torch.strided:
        return F.dropout(feat, rate, training)
    values = F.dropout(feat.values(), rate, training)
    return torch.sparse_csr_tensor(feat.crow_indices(), feat.col_indices(), values, feat.shape)


class Peer(nn.Module):
    """The paper's model around someone else's layers."""

    def __init__(self, in_feats, width, classes, layers, dropout):
        super().__init__()
        self.input, self.output = nn.Linear(in_feats, width), nn.Linear(width, classes)
        self.layers, self.dropout = nn.ModuleList(layers), dropout
        for weight in self.layers.parameters():
            nn.init.uniform_(weight, -(width**-0.5), width**-0.5)

    def drop(self, values):
        return dropped(values, self.dropout, self.training)

    def encode(self, feat):
        if feat.layout is torch.strided:
            return self.input(self.drop(feat)).relu_()
        product = torch.sparse.mm(self.drop(feat), self.input.weight.T.contiguous())
        return (product + self.input.bias).relu_()

    def forward(self, graph, feat, edge_weight=None):
        hidden = initial = self.encode(feat)
        for layer in self.layers:
            hidden = self.convolve(layer, graph, self.drop(hidden), initial, edge_weight).relu_()
        return self.output(self.drop(hidden))

    def parameter_groups(self):
        linear = [*self.input.parameters(), *self.output.parameters()]
        return [
            {"params": self.layers.parameters(), "weight_decay": 0.01},
            {"params": linear, "weight_decay": 5e-4},
        ]


class DGLPeer(Peer):
    def __init__(self, in_feats, width, classes, num_layers, dropout, variant):
        layers = [
            dgl.nn.GCN2Conv(width, layer, 0.1, 0.5, not variant, True, bias=False)
            for layer in range(1, num_layers + 1)
        ]
        super().__init__(in_feats, width, classes, layers, dropout)

    @staticmethod
    def adapt(graph, edge_weight):
        """Self-loops, 32-bit ids and every sparse format, made once."""
        graph = dgl.add_self_loop(dgl.graph(graph.edges(), num_nodes=graph.num_nodes())).int()
        graph.create_formats_()
        if edge_weight is not None:
            edge_weight = torch.cat([edge_weight, torch.ones(graph.num_nodes())])
        return graph, edge_weight

    def convolve(self, layer, graph, hidden, initial, edge_weight):
        return layer(graph, hidden, initial, edge_weight)


class PyGPeer(Peer):
    def __init__(self, in_feats, width, classes, num_layers, dropout, variant):
        from torch_geometric.nn import GCN2Conv

        layers = [
            GCN2Conv(width, 0.1, 0.5, layer, not variant, normalize=False)
            for layer in range(1, num_layers + 1)
        ]
        super().__init__(in_feats, width, classes, layers, dropout)

    @staticmethod
    def adapt(graph, edge_weight):
        """A CSR matrix, normalised once."""
        from torch_geometric.nn.conv.gcn_conv import gcn_norm
        from torch_geometric.utils import to_torch_csr_tensor

        count = graph.num_nodes()
        edges, weights = gcn_norm(torch.stack(graph.edges()).long(), edge_weight, count)
        return to_torch_csr_tensor(edges.flip(0), weights, size=count), None

    def convolve(self, layer, graph, hidden, initial, edge_weight):
        return layer(hidden, initial, graph)


class ResidualPeer(nn.Module):
    """ResGCNII's layers around someone else's sums."""

    def __init__(self, in_feats, width, classes, num_layers, dropout):
        super().__init__()
        self.input, self.output = nn.Linear(in_feats, width), nn.Linear(width, classes)
        self.weights = nn.ModuleList(nn.Linear(width, width) for _ in range(num_layers))
        self.own = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(num_layers))
        self.dropout, self.shape = dropout, (width,)

    def forward(self, graph, feat, edge_weight=None):
        hidden = initial = F.layer_norm(self.input(feat).relu_(), self.shape)
        for weight, own in zip(self.weights, self.own, strict=True):
            normalised = F.layer_norm(hidden, self.shape)
            support = self.propagate(graph, normalised).lerp(initial, 0.1)
            update = weight(support).addmm_(normalised, own.weight.T).relu_()
            hidden = hidden + F.dropout(update, self.dropout, self.training)
        return self.output(F.dropout(F.layer_norm(hidden, self.shape), self.dropout, self.training))

    def parameter_groups(self):
        return self.parameters()


class DGLResidualPeer(ResidualPeer):
    @staticmethod
    def adapt(graph, edge_weight):
        graph = DGLPeer.adapt(graph, None)[0]
        graph.ndata["scale"] = graph.in_degrees().float().rsqrt()[:, None]
        return graph, None

    def propagate(self, graph, feat):
        return dgl.ops.copy_u_sum(graph, feat * graph.ndata["scale"]) * graph.ndata["scale"]


class _Symmetric(torch.autograd.Function):
    """PyG's product, spared the transposition that torch makes in each backward pass."""

    @staticmethod
    def forward(ctx, matrix, feat):
        from torch_geometric.utils import spmm

        ctx.matrix = matrix
        return spmm(matrix, feat)

    @staticmethod
    def backward(ctx, grad):
        return None, _Symmetric.apply(ctx.matrix, grad)


class PyGResidualPeer(ResidualPeer):
    adapt = staticmethod(PyGPeer.adapt)

    def propagate(self, graph, feat):
        return _Symmetric.apply(graph, feat)
