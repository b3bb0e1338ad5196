"""A full-graph epoch, inference and peak memory, beside the same layers in DGL and PyG.

python benchmarks/epoch.py [CASE ...]
"""

import argparse
from typing import NamedTuple

import graphs
import torch
from measure import Loop, Worker, median_seconds, print_header, print_row, reset_peak, status_mb
from peers import DGLPeer, DGLResidualPeer, PyGPeer, PyGResidualPeer

from gcnii_dgl import GCNII, ResGCNII
from gcnii_dgl.propagation import propagation_of
from gcnii_dgl.propagation.locality import arranged


class Case(NamedTuple):
    graph: str
    layers: int
    width: int
    dropout: float
    variant: bool = False
    weighted: bool = False
    residual: bool = False  # ResGCNII in place of GCNII.


CASES = {
    "cora": Case("cora", 64, 64, 0.6),
    "citeseer": Case("citeseer", 32, 256, 0.7),
    "pubmed": Case("pubmed", 16, 256, 0.5),
    "generated": Case("generated", 16, 128, 0.5),
    "cora-star": Case("cora", 64, 64, 0.6, variant=True),
    "cora-weighted": Case("cora", 64, 64, 0.6, weighted=True),
    "pubmed-weighted": Case("pubmed", 16, 128, 0.5, weighted=True),
    "amazon": Case("amazon_cs", 8, 128, 0.5),
    "coauthor": Case("coauthor_cs", 32, 48, 0.5),
    "shuffled": Case("shuffled", 8, 64, 0.5),
    "ordered": Case("ordered", 8, 64, 0.5),
    "minesweeper-res": Case("minesweeper", 20, 32, 0.15, residual=True),
    "minesweeper-res-wide": Case("minesweeper", 12, 64, 0.15, residual=True),
    "generated-res": Case("generated", 8, 64, 0.3, residual=True),
}
PEERS = {"DGL": DGLPeer, "PyG": PyGPeer}
RESIDUAL_PEERS = {"DGL": DGLResidualPeer, "PyG": PyGResidualPeer}


class Contender(Loop):
    def __init__(self, name, case):
        # An epoch of two layers first, so that loading libraries is not counted as memory.
        self.set_up(name, case._replace(layers=2, width=16), graphs.by_name("cora"))
        self.epoch()
        self.set_up(name, case, graphs.by_name(case.graph))
        self.memory_before = reset_peak()

    def set_up(self, name, case, graph):
        torch.manual_seed(0)
        feat = graph.ndata["feat"]
        if case.residual:
            feat = feat.to_dense()
        elif feat.is_sparse or feat.count_nonzero() < 0.2 * feat.numel():
            feat = feat.to_sparse_csr()
        weights = torch.rand(graph.num_edges()) + 0.5 if case.weighted else None
        kind = RESIDUAL_PEERS.get(name, ResGCNII) if case.residual else PEERS.get(name, GCNII)
        adapted = kind.adapt(graph, weights) if name in PEERS else (graph, weights)
        shape = feat.shape[1], case.width, int(graph.ndata["label"].max()) + 1, case.layers
        model = kind(
            *shape, dropout=case.dropout, **{} if case.residual else {"variant": case.variant}
        )
        super().__init__(model, model.parameter_groups(), (adapted[0], feat, adapted[1]), graph)

    def floor(self):
        """What no inference can skip: for each layer, the dense products and one `update_all`."""
        for layer in self.model.layers:
            self.edges.sum_by_tiles(self.hidden, lambda *_: None)
            for weight in (each for each in layer.parameters() if each.ndim == 2):
                torch.mm(self.hidden, weight.detach(), out=self.product)

    def set_up_floor(self):
        operator = propagation_of(self.inputs[0], self.inputs[2])
        shape = operator.num_targets, self.model.hidden_feats
        order = arranged(operator, shape[1], self.model.num_layers, is_training=True)
        self.edges = (order.propagate if order else operator).adjacency
        self.hidden, self.product = torch.rand(shape), torch.empty(shape)

    def memory(self):
        return status_mb("VmHWM") - self.memory_before


def report(values, unit):
    ours, best = values["ours"], min(values[name] for name in PEERS)
    return " / ".join(f"{value * unit:,.0f}" for value in values.values()), f"{best / ours:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=9, help="for each case's epochs")
    arguments = parser.parse_args()
    print(f"float32, {torch.get_num_threads()} threads. Each cell: ours / DGL / PyG.\n")
    print_header(
        "case", "epoch, ms", "ratio", "inference, ms", "ratio", "floor", "memory, MB", "ratio"
    )
    for label in arguments.cases:
        case = CASES[label]
        workers = {name: Worker(Contender, name, case) for name in ["ours", *PEERS]}
        epoch = median_seconds(workers, "epoch", arguments.seconds)
        memory = {name: worker.call("memory")[1] for name, worker in workers.items()}
        inference = median_seconds(workers, "inference", arguments.seconds / 3, False)
        workers["ours"].call("set_up_floor")
        floor = median_seconds({"ours": workers["ours"]}, "floor", 1)["ours"]
        for worker in workers.values():
            worker.close()
        title = f"{label}, {case.layers} x {case.width}"
        print_row(
            title,
            *report(epoch, 1000),
            *report(inference, 1000),
            f"{floor * 1000:,.0f}",
            *report(memory, 1),
        )


if __name__ == "__main__":
    main()
