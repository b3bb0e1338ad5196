"""Links, several node types and whole graphs, beside DGL's and PyG's ways to do them.

python benchmarks/beyond_nodes_speed.py [links | movies | nci1 | recommend ...]
"""

import sys
import time

import beyond_nodes_rivals as rivals
import numpy as np
import torch
from beyond_nodes import SEEDS, graph_of
from measure import Worker, print_header, print_row, status_mb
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


class Epochs:
    def __init__(self, batch_size):
        self.graph, self.size = graph_of("nci1", 0), batch_size

    def ours(self):
        return list(fit(self.graph, epochs=6, batch_size=self.size).history.seconds[1:])

    def pyg(self):
        return list(rivals.pyg_epochs(self.graph, 8, 6, self.size))[1:]


def nci1():
    """The two take three turns of six epochs, each in its own process."""
    print_header("graphs in a batch", "PyG: an epoch's seconds", "ours", "ratio")
    for size in 64, 256:
        workers = {name: Worker(Epochs, size) for name in ("pyg", "ours")}
        turns = [[each.call(name)[1] for name, each in workers.items()] for _ in range(3)]
        theirs, own = np.median(turns, (0, 2))
        print_row(size, f"{theirs:.2f}", f"{own:.2f}", f"{theirs / own:.1f}x")
        for each in workers.values():
            each.close()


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
