"""A rare class's F1 at the chosen threshold, beside the best threshold's.

OMP_NUM_THREADS=1 python benchmarks/rare_class.py
"""

import numpy as np
import torch
from measure import print_header, print_row
from sklearn import metrics

from gcnii_dgl import fit, load_graph, predict

import dgl  # isort: skip

SEEDS = range(3)


def with_rare_class(seed, nodes=40_000):
    """1% of the nodes are positive. Two features say so weakly, and they link to each other."""
    rng = np.random.default_rng(seed)
    label = (rng.random(nodes) < 0.01).astype(int)
    sources, targets = rng.integers(nodes, size=(2, 4 * nodes))
    is_inside = (label[sources] == 1) & (rng.random(len(sources)) < 0.4)
    targets[is_inside] = rng.choice(np.flatnonzero(label), is_inside.sum())
    feat = rng.normal(size=(nodes, 8)) + 1.4 * label[:, None] * (np.arange(8) < 2)
    graph = dgl.graph((sources, targets), num_nodes=nodes)
    graph.ndata.update(feat=torch.tensor(feat).float(), label=torch.tensor(label))
    return load_graph(graph, seed=seed)


def main():
    print_header("seed", "ROC AUC", "F1", "at the best threshold", "at 0.5", "mean probability")
    for seed in SEEDS:
        run = fit(graph := with_rare_class(seed))
        test = graph.ndata["test_mask"]
        true, chances = graph.ndata["label"][test], predict(run.model, graph)[test].softmax(1)[:, 1]
        precision, recall, _ = metrics.precision_recall_curve(true, chances)
        best = (2 * precision * recall / (precision + recall).clip(1e-9)).max()
        ours, half = (metrics.f1_score(true, chances > cut) for cut in (run.threshold, 0.5))
        print_row(seed, *(f"{x:.3f}" for x in (run.test_roc_auc, ours, best, half, chances.mean())))


if __name__ == "__main__":
    main()
