"""What a hand-written GCNII on Cora gains from our layer, and then from our dropout.

python benchmarks/own_model.py
"""

import torch
from measure import Loop, Worker, median_seconds, print_header, print_row
from torch import nn

import gcnii_dgl

import dgl  # isort: skip
import dgl.nn  # isort: skip

WAYS = {
    "DGL's GCN2Conv and F.dropout": ("dgl", "torch"),
    "our GCN2Conv": ("ours", "torch"),
    "our GCN2Conv and dropout": ("ours", "ours"),
}


class Model(nn.Module):
    def __init__(self, layer, dropout):
        super().__init__()
        kind = gcnii_dgl.GCN2Conv if layer == "ours" else dgl.nn.GCN2Conv
        self.dropout = gcnii_dgl.dropout if dropout == "ours" else nn.functional.dropout
        self.first, self.last = nn.Linear(1433, 64), nn.Linear(64, 7)
        self.layers = nn.ModuleList(kind(64, n + 1, activation=torch.relu) for n in range(64))

    def forward(self, graph, feat):
        hidden = initial = self.first(self.dropout(feat, 0.6, self.training)).relu()
        for layer in self.layers:
            hidden = layer(graph, self.dropout(hidden, 0.6, self.training), initial)
        return self.last(self.dropout(hidden, 0.6, self.training))


def loop(*way):
    graph, model = gcnii_dgl.load_graph("cora"), Model(*way)
    inputs = dgl.add_self_loop(dgl.graph(graph.edges())), graph.ndata["feat"].to_dense()
    return Loop(model, model.parameters(), inputs, graph)


if __name__ == "__main__":
    workers = {name: Worker(loop, *way) for name, way in WAYS.items()}
    seconds = median_seconds(workers, "epoch", 15)
    print_header("with", "epoch, ms", "ratio")
    for name, own in seconds.items():
        print_row(name, f"{1000 * own:.0f}", f"{max(seconds.values()) / own:.1f}x")
        workers[name].close()
