"""DGL's and PyG's own ways to do links, several node types and whole graphs."""

import time

import torch
from torch import nn
from torch.nn import functional

from gcnii_dgl.data.meaning.node_types import TYPE_FIELD

import dgl  # isort: skip
import dgl.nn  # isort: skip


def sage_links(data, epochs=200):
    """DGL's link tutorial: two SAGE layers, a dot product, and one random pair for each link.

    Gives the best validation Hits@100, and the seconds until then, without those of validating.
    """
    (one,) = data.graphs
    graph, feat, nodes = one.graph, one.features.whole.to_dense(), one.graph.num_nodes()
    torch.manual_seed(0)
    layers = nn.ModuleList(dgl.nn.SAGEConv(width, 64, "mean") for width in (feat.shape[1], 64))
    optimizer, links = torch.optim.Adam(layers.parameters(), 0.01), one.pairs[one.nodes["train"]]

    def scores(pairs):
        hidden = layers[1](graph, layers[0](graph, feat).relu())
        return (hidden[pairs[:, 0]] * hidden[pairs[:, 1]]).sum(1)

    spent, results = 0.0, []
    for _ in range(epochs):
        start = time.perf_counter()
        pairs = torch.cat([links, torch.randint(nodes, links.shape)])
        truth = (torch.arange(len(pairs)) < len(links)).float()
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(scores(pairs), truth).backward()
        optimizer.step()
        spent += time.perf_counter() - start
        with torch.no_grad():
            judged = data.task.judged(scores(one.pairs[one.nodes["val"]]), data.labels("val"))
        results.append((data.task.scores(judged)["hits_at_100"], -spent))
    best, seconds = max(results)
    return best, -seconds


def hetero_gcn(joint, seed, epochs=200):
    """Two layers of `HeteroGraphConv` with `GraphConv`, on the movies' features and people's
    learned embeddings. Gives the validation and test accuracy, and all epochs' seconds."""
    types, (sources, targets) = joint.ndata[TYPE_FIELD], joint.edges()
    names, counts = ["movie", "actor", "director"], types.bincount()
    places, relations = torch.arange(len(types)) - (counts.cumsum(0) - counts)[types], {}
    for first, second in (0, 1), (1, 0), (0, 2), (2, 0):
        own = (types[sources] == first) & (types[targets] == second)
        key = names[first], f"{names[first]}-{names[second]}", names[second]
        relations[key] = places[sources[own]], places[targets[own]]
    graph = dgl.heterograph(relations, dict(zip(names, counts.tolist(), strict=True)))
    feat, label = joint.ndata["feat"].to_dense()[types == 0], joint.ndata["label"][types == 0]
    train, val, test = (joint.ndata[f"{s}_mask"][types == 0] for s in ("train", "val", "test"))

    torch.manual_seed(seed)
    people = nn.ParameterDict({n: 0.1 * torch.randn(graph.num_nodes(n), 64) for n in names[1:]})
    first, last = nn.Linear(feat.shape[1], 64), nn.Linear(64, 3)
    layers = nn.ModuleList(
        dgl.nn.HeteroGraphConv(
            {name: dgl.nn.GraphConv(64, 64, allow_zero_in_degree=True) for name in graph.etypes}
        )
        for _ in range(2)
    )
    model = nn.ModuleList([people, first, layers, last])
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def logits(rate):
        hidden = {"movie": first(feat), **people}
        for layer in layers:
            hidden = layer(graph, {k: functional.dropout(v, rate) for k, v in hidden.items()})
            hidden = {name: rows.relu() for name, rows in hidden.items()}
        return last(hidden["movie"])

    start, results = time.perf_counter(), []
    for _ in range(epochs):
        optimizer.zero_grad()
        functional.cross_entropy(logits(0.5)[train], label[train]).backward()
        optimizer.step()
        with torch.no_grad():
            is_right = (logits(0).argmax(1) == label).float()
        results.append((is_right[val].mean().item(), is_right[test].mean().item()))
    return *max(results, key=lambda each: each[0]), time.perf_counter() - start


class PygPooled(nn.Module):
    """`PooledGCNII`'s arithmetic in PyG."""

    def __init__(self, features, width, layers):
        super().__init__()
        self.input = nn.Linear(features + 1, width)
        self.near = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.own = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(layers))
        self.head = nn.Sequential(
            nn.Linear(3 * width, width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, 2)
        )

    def forward(self, batch):
        from torch_geometric import nn as pyg
        from torch_geometric.nn.conv.gcn_conv import gcn_norm
        from torch_geometric.utils import degree, spmm, to_torch_csr_tensor

        def normalised(rows):
            return functional.layer_norm(rows, rows.shape[1:])

        edges, weights = gcn_norm(batch.edge_index, num_nodes=batch.num_nodes)
        operator = to_torch_csr_tensor(edges, weights, batch.num_nodes)
        inputs = torch.cat([batch.x, degree(edges[1]).log()[:, None]], 1)
        hidden = initial = normalised(self.input(inputs).relu())
        for near, own in zip(self.near, self.own, strict=True):
            rows = normalised(hidden)
            hidden = hidden + (near(spmm(operator, rows).lerp(initial, 0.1)) + own(rows)).relu()
        pools = pyg.global_mean_pool, pyg.global_add_pool, pyg.global_max_pool
        return self.head(torch.cat([pool(normalised(hidden), batch.batch) for pool in pools], 1))


def pyg_epochs(joint, layers, epochs, batch_size):
    """The seconds of each epoch: its batches, and then the validation graphs."""
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader

    splits = {"train": [], "val": []}
    for graph in dgl.unbatch(joint):
        fields = graph.ndata
        item = Data(fields["feat"], torch.stack(graph.edges()), y=fields["label"][:1])
        for split in (name for name in splits if fields[f"{name}_mask"][0]):
            splits[split].append(item)
    model = PygPooled(joint.ndata["feat"].shape[1], 64, layers)
    optimizer = torch.optim.Adam(model.parameters(), 0.004, fused=True)
    validation = list(DataLoader(splits["val"], 1024))
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in DataLoader(splits["train"], batch_size, shuffle=True):
            optimizer.zero_grad()
            functional.cross_entropy(model.train()(batch), batch.y).backward()
            optimizer.step()
        with torch.no_grad():
            for batch in validation:
                model.eval()(batch)
        yield time.perf_counter() - start
