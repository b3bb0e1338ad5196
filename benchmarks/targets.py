"""Default regression beside boosted trees, and a rare class's F1 beside the best threshold's.

OMP_NUM_THREADS=1 python benchmarks/targets.py [regression] [rare]
"""

import sys

import numpy as np
import pandas as pd
import torch
from measure import print_header, print_row
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor

from gcnii_dgl import fit, load_graph, predict
from gcnii_dgl.data.named.download import data_folder

import dgl  # isort: skip

SEEDS = range(3)


def regression():
    counties, twitch = data_folder() / "us_counties", data_folder() / "musae_twitch"
    users = pd.read_csv(twitch / "ENGB_target.csv")
    sources = {
        "us_counties, `margin`": (counties / "edges.csv", counties / "nodes.csv", "id", "margin"),
        "Twitch, log(1 + `views`)": (
            *(twitch / "ENGB_edges.csv", users.assign(views=np.log1p(users.views))),
            *("new_id", "views"),
        ),
    }
    print_header("test R2", "boosted trees on a node's own columns", "default run")
    for name, (edges, nodes, ids, label) in sources.items():
        scores = []
        for seed in SEEDS:
            graph = load_graph(
                edges, nodes=nodes, id=ids, label=label, task="regression", seed=seed
            )
            feat, y, train, test = (
                graph.ndata[k] for k in ("feat", "label", "train_mask", "test_mask")
            )
            trees = HistGradientBoostingRegressor(random_state=0).fit(feat[train], y[train])
            scores.append([trees.score(feat[test], y[test]), fit(graph).test_r2])
        print_row(name, *(f"{score:.2f}" for score in np.mean(scores, 0)))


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


def rare():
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
    for name in sys.argv[1:] or ["regression", "rare"]:
        {"regression": regression, "rare": rare}[name]()
