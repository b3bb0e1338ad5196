"""Depth and scale on generated graphs.

python benchmarks/large.py recompute   64 layers x 128, exact, on 169k nodes
python benchmarks/large.py sampled     a sampled epoch beside plain DGL and torch
python benchmarks/large.py few         five nodes of 500k beside the whole graph
python benchmarks/large.py outside     what fit does outside its epochs, on 500k nodes
"""

import argparse
import math
import statistics
import time

import graphs
import torch
import torch.nn.functional as F
from measure import Worker, median_seconds, print_header, print_row, status_mb
from peers import Peer

from gcnii_dgl import GCNII, fit, predict, prepare
from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.inference import Neighbourhood
from gcnii_dgl.batching.neighbors import neighbor_feed
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import training_data

import dgl  # isort: skip
import dgl.function as fn  # isort: skip


class Step:
    def __init__(self, recompute):
        self.graph = graphs.by_name("generated")
        self.model = GCNII(128, 128, 40, 64, dropout=0.5, recompute=recompute)

    def step(self):
        data = self.graph.ndata
        logits, mask = self.model(self.graph, data["feat"]), data["train_mask"]
        F.cross_entropy(logits[mask], data["label"][mask]).backward()

    def peak(self):
        return status_mb("VmHWM")


def recompute():
    workers = {name: Worker(Step, name == "recompute") for name in ("keep all", "recompute")}
    seconds = median_seconds(workers, "step", 0)
    print_header("activations", "seconds a step", "ratio", "peak RSS, MB")
    for name, worker in workers.items():
        ratio, peak = seconds[name] / seconds["keep all"], worker.call("peak")[1]
        print_row(name, f"{seconds[name]:.1f}", f"{ratio:.2f}", f"{peak:,.0f}")


class PlainBlocks(Peer):
    """The same model as ours on blocks, as one would write it with DGL and torch alone."""

    def __init__(self, in_feats, width, classes, num_layers, dropout):
        layers = [torch.nn.Linear(width, width, bias=False) for _ in range(num_layers)]
        super().__init__(in_feats, width, classes, layers, dropout)

    def forward(self, blocks, feat):
        hidden = initial = self.encode(feat)
        for number, (layer, block) in enumerate(zip(self.layers, blocks, strict=True), 1):
            count, beta = block.num_dst_nodes(), math.log(0.5 / number + 1)
            block.srcdata["h"] = scaled = self.drop(hidden) * block.srcdata["norm"]
            block.update_all(fn.copy_u("h", "m"), fn.mean("m", "h"))
            summed = scaled[:count].addcmul(block.dstdata["h"], block.dstdata["degree"])
            initial = initial[:count]
            support = (0.1 * initial).addcmul_(summed, 0.9 * block.dstdata["norm"])
            hidden = support.addmm(support, layer.weight, beta=1 - beta, alpha=beta).relu_()
        return self.output(self.drop(hidden))


class Sampled:
    """Ten batches of 1,024 nodes, with fan-outs 10,10,10 and width 128."""

    def __init__(self, name):
        self.name, self.graph = name, graphs.by_name("generated").long()
        self.train = self.graph.ndata["train_mask"].nonzero().flatten()[:10_240]
        shape = 128, 128, 40, 3
        self.model = (PlainBlocks if name == "plain" else GCNII)(*shape, dropout=0.5)
        self.optimizer = torch.optim.Adam(self.model.parameter_groups(), lr=0.01, fused=True)
        if name == "plain":
            self.graph.ndata["degree"] = self.graph.in_degrees().float().unsqueeze(1)
            self.graph.ndata["norm"] = (self.graph.ndata["degree"] + 1).rsqrt()
        else:
            self.graph = prepare(self.graph)
        sampler = dgl.dataloading.NeighborSampler([10, 10, 10])
        self.loader = dgl.dataloading.DataLoader(
            self.graph, self.train, sampler, batch_size=1024, shuffle=True
        )
        if name == "fit":
            self.graph.ndata["train_mask"][self.train[-1] + 1 :] = False
            self.feed = neighbor_feed(
                training_data(self.graph).graphs[0], [10] * 3, 3, 1024, 0, Team()
            )

    def batches(self):
        if self.name == "fit":
            return ((batch.graph, batch.feat, batch.label) for batch in self.feed())
        return ((b, b[0].srcdata["feat"], b[-1].dstdata["label"]) for *_, b in self.loader)

    def draw(self):
        for _ in self.batches():
            pass

    def epoch(self):
        for blocks, feat, label in self.batches():
            self.optimizer.zero_grad()
            F.cross_entropy(self.model(blocks, feat), label).backward()
            self.optimizer.step()


def sampled():
    titles = {
        "plain": "plain DGL and torch",
        "loader": "ours, DGL's DataLoader",
        "fit": "ours, fit's batches",
    }
    workers = {name: Worker(Sampled, name) for name in titles}
    seconds, floor = median_seconds(workers, "epoch", 20), median_seconds(workers, "draw", 5)
    print_header("model and loader", "seconds an epoch", "ratio", "floor")
    for name, title in titles.items():
        print_row(
            title,
            f"{seconds[name]:.2f}",
            f"{seconds['plain'] / seconds[name]:.1f}x",
            f"{floor[name]:.2f}",
        )


def few():
    graph, rng = graphs.by_name("shuffled"), torch.Generator().manual_seed(0)

    def seconds(model, count):
        nodes = count and torch.randint(graph.num_nodes(), (count,), generator=rng)
        start = time.perf_counter()
        predict(model, graph, nodes=nodes)
        return time.perf_counter() - start

    @torch.no_grad()
    def floor(model):
        """The model alone, on a neighbourhood that is already cut out."""
        nodes = torch.randint(graph.num_nodes(), (5,), generator=rng).numpy()
        near = Neighbourhood.of(model, graph, Features(graph.ndata["feat"], False), None, nodes)
        start = time.perf_counter()
        near.infer(model, False, None)
        return time.perf_counter() - start

    print_header("model", "whole graph, ms", "five nodes, ms", "ratio", "floor, ms")
    for name in "gcnii", "resgcnii":
        model = fit(graph, name, layers=3, epochs=1, progress=False).model
        counts = [None] * 3, [5] * 15
        whole, five = (statistics.median(seconds(model, n) for n in each) for each in counts)
        least = statistics.median(floor(model) for _ in range(15))
        print_row(
            name,
            f"{1000 * whole:,.0f}",
            f"{1000 * five:.0f}",
            f"{whole / five:.0f}x",
            f"{1000 * least:.0f}",
        )


def outside():
    print_header("model", "outside the epochs, s", "an epoch, s")
    for name in "gcnii", "resgcnii":
        fit(graphs.generated(20_000, 100_000, 64, 10), name, epochs=1, progress=False)
        graph, start = graphs.generated(500_000, 3_500_000, 64, 10), time.perf_counter()
        epochs = fit(graph, name, layers=8, epochs=2, progress=False).history.seconds
        rest = time.perf_counter() - start - epochs.sum()
        print_row(name, f"{rest:.1f}", f"{epochs.iloc[-1]:.1f}")


if __name__ == "__main__":
    parts = {"recompute": recompute, "sampled": sampled, "few": few, "outside": outside}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    parts[arguments.part]()
