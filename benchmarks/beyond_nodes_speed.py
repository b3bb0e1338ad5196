"""Links, several node types and whole graphs, beside DGL's and PyG's ways to do them.

python benchmarks/beyond_nodes_speed.py [links | movies | nci1 | recommend ...]
"""

import statistics
import sys
import time

import beyond_nodes_rivals as rivals
import numpy as np
import torch
from beyond_nodes import SEEDS, graph_of
from measure import print_header, print_row, status_mb
from time_to_score import beside, ours

from gcnii_dgl import fit, load_graph, recommend
from gcnii_dgl.config.options import Options
from gcnii_dgl.training.fit import data_for

import dgl  # isort: skip


def links():
    print_header("graph", "SAGE's best Hits@100", "seconds", "ours: seconds", "ratio")
    fit(graph_of("links/cora", 1), epochs=2, progress=False)
    for name in "cora", "citeseer", "pubmed":
        graph = graph_of(f"links/{name}", 0)
        best, theirs = rivals.sage_links(data_for(graph, None, None, None, Options()))
        seconds, _ = ours(graph, "hits_at_100", best)
        print_row(name, f"{100 * best:.1f}", f"{theirs:.1f}", *beside(seconds, theirs))


def movies():
    print_header("seed", "HeteroGraphConv: test", "seconds", "ours: test", "seconds")
    fit(graph_of("movies", 0), epochs=2, progress=False)
    for seed in SEEDS:
        graph = graph_of("movies", seed)
        (_, test, theirs), start = rivals.hetero_gcn(graph, seed), time.perf_counter()
        run = fit(graph, seed=seed, progress=False)
        own = f"{100 * run.test_accuracy:.1f}", f"{time.perf_counter() - start:.1f}"
        print_row(seed, f"{100 * test:.1f}", f"{theirs:.1f}", *own)


def nci1():
    """The two take turns, epoch by epoch."""
    graph, theirs = graph_of("nci1", 0), []
    epochs = rivals.pyg_epochs(graph, 8, 12)
    run = fit(graph, epochs=12, callbacks=[lambda _: theirs.append(next(epochs))], progress=False)
    own, other = statistics.median(run.history.seconds[1:]), statistics.median(theirs[1:])
    print_header("PyG: an epoch's seconds", "ours", "ratio")
    print_row(f"{other:.2f}", f"{own:.2f}", f"{other / own:.1f}x")


def recommending(nodes=200_000):
    """Run it alone: the peak is the whole process's."""
    sources = torch.arange(nodes).repeat(5)
    graph = dgl.graph((sources, (sources + torch.randint(1, 200, sources.shape)) % nodes))
    feat = np.random.default_rng(0).standard_normal((nodes, 32), np.float32)
    graph = load_graph(graph, features=feat, task="links")
    model, start = fit(graph, epochs=2, progress=False).model, time.perf_counter()
    rows = len(recommend(model, graph))
    print_header("rows", "seconds", "peak MB, with training")
    print_row(rows, f"{time.perf_counter() - start:.0f}", f"{status_mb('VmHWM'):.0f}")


if __name__ == "__main__":
    parts = {"recommend": recommending, "links": links, "movies": movies, "nci1": nci1}
    for name in sys.argv[1:] or parts:
        parts[name]()
