"""How soon our clusters reach the best validation score of DGL's ClusterGCNSampler and GCN2Conv.

python benchmarks/clusters_race.py [--nodes N] [--epochs N]

Both have 16 layers x 64 and batches of about 16,000 nodes, and their times include finding the
clusters. Ours includes its exact validation passes. DGL's leaves them out.
"""

import argparse
import tempfile
import time

import graphs
import torch
from measure import print_header, print_row
from peers import DGLPeer
from time_to_score import beside, ours

import dgl  # isort: skip

LAYERS, PARTS_PER_BATCH, PART = 16, 16, 1024


def theirs(graph, epochs):
    """The best validation accuracy, and the seconds of training until then."""
    torch.manual_seed(0)
    model, start = DGLPeer(64, 64, 10, LAYERS, 0.5, False), time.perf_counter()
    looped = dgl.add_self_loop(graph.long())
    with tempfile.TemporaryDirectory() as folder:
        count = graph.num_nodes() // PART
        sampler = dgl.dataloading.ClusterGCNSampler(looped, count, f"{folder}/parts.pkl")
    loader = dgl.dataloading.DataLoader(
        looped, torch.arange(count), sampler, batch_size=PARTS_PER_BATCH, shuffle=True
    )
    groups = model.parameter_groups()
    for group, name in zip(groups, ("layer_decay", "weight_decay"), strict=True):
        group["weight_decay"] = graphs.DEEP_MODEL[name]
    optimizer, seconds, results = torch.optim.Adam(groups, lr=0.01, fused=True), 0.0, []
    for _ in range(epochs):
        for sample in loader:
            feat, label, train = (sample.ndata[key] for key in ("feat", "label", "train_mask"))
            optimizer.zero_grad()
            logits = model.train()(sample, feat)
            torch.nn.functional.cross_entropy(logits[train], label[train]).backward()
            optimizer.step()
        seconds += time.perf_counter() - start
        with torch.no_grad():
            right = model.eval()(looped, graph.ndata["feat"]).argmax(1) == graph.ndata["label"]
        results.append((right[graph.ndata["val_mask"]].float().mean().item(), -seconds))
        start = time.perf_counter()
    score, negated = max(results)
    return score, -negated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    graph = graphs.generated(arguments.nodes, 7 * arguments.nodes, 64, 10)
    score, peer = theirs(graph, arguments.epochs)
    options = {
        "model": "gcnii",
        "layers": LAYERS,
        "batching": "cluster",
        "epochs": arguments.epochs,
    }
    stop = [lambda figures: figures.get("val_accuracy", 0) >= score]
    seconds, _ = ours(graph, "accuracy", score, stop, **graphs.DEEP_MODEL | options)
    print_header("DGL: validation", "seconds", "ours: seconds", "ratio")
    print_row(f"{score:.2%}", f"{peer:.0f}", *beside(seconds, peer))


if __name__ == "__main__":
    main()
