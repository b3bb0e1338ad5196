"""The graphs that the benchmarks run on."""

from functools import cache

import numpy as np
import pandas as pd
import torch

from gcnii_dgl import load_graph
from gcnii_dgl.data.named.download import data_folder

import dgl  # isort: skip

# Every setting is given, so that a measurement does not move with the rules for defaults.
DEEP_MODEL = {
    "layers": 32,
    "hidden": 64,
    "alpha": 0.1,
    "lambda_": 0.5,
    "dropout": 0.5,
    "residual": False,
    "layer_decay": 5e-4,
    "weight_decay": 1e-5,
    "consistency": 0,
    "scale_features": False,
    "keep_best": "loss",
    "epochs": 1500,
    "lr": 0.01,
    "schedule": "constant",
    "validate_every": 1,
}


def generated(nodes, edges, features=128, classes=40, seed=0, inside=0.7, shuffled=True):
    """Heavy-tailed degrees, communities of about 500 nodes, and learnable labels.

    `edges` counts undirected pairs. A share of them stay `inside` their community.
    """
    rng = np.random.default_rng(seed)
    size = 500
    popularity = np.cumsum(np.minimum(rng.pareto(1.5, nodes) + 1, 2000))
    sources = np.searchsorted(popularity, np.sort(rng.random(edges)) * popularity[-1])
    nearby = np.minimum(sources // size * size + rng.integers(size, size=edges), nodes - 1)
    targets = np.where(rng.random(edges) < inside, nearby, rng.integers(nodes, size=edges))
    number = (rng.permutation(nodes) if shuffled else np.arange(nodes)).astype(np.int32)
    pairs = torch.from_numpy(number[np.stack([sources, targets])[:, sources != targets]])
    graph = dgl.graph((pairs.flatten(), pairs.flip(0).flatten()), num_nodes=nodes)

    label = np.empty(nodes, np.int64)
    label[number] = np.arange(nodes) // size % classes
    feat = rng.standard_normal((nodes, features), np.float32)
    feat += (0.15 * rng.standard_normal((classes, features), np.float32))[label]
    return with_data(graph, feat, label)


def with_data(graph, feat, label):
    """Add features, labels and a random 60/20/20 split."""
    graph.ndata["feat"] = torch.as_tensor(feat, dtype=torch.float32)
    graph.ndata["label"] = torch.as_tensor(label, dtype=torch.int64)
    part = np.digitize(np.random.default_rng(0).random(graph.num_nodes()), [0.6, 0.8])
    for index, name in enumerate(["train", "val", "test"]):
        graph.ndata[f"{name}_mask"] = torch.from_numpy(part == index)
    return graph


def real_graphs():
    """`load_graph`'s arguments for the real graphs under GCNII_DATA."""
    folder = data_folder()
    facebook, twitch = folder / "musae_facebook", folder / "musae_twitch"
    heterophilous = ("actor", "chameleon_directed", "chameleon_filtered", "minesweeper")
    return {
        "amazon_cs": {"data": folder / "gnn_benchmark/amazon_cs.npz"},
        "coauthor_cs": {"data": folder / "gnn_benchmark/coauthor_cs.npz"},
        "facebook": {
            "edges": facebook / "facebook_edges.csv",
            "nodes": facebook / "facebook_target.csv",
            "features": facebook / "facebook.json",
            "label": "page_type",
        },
        "twitch": {
            "edges": next(twitch.glob("*edges.csv"), None),
            "nodes": next(twitch.glob("*target.csv"), None),
            "features": next(twitch.glob("*.json"), None),
            "id": "new_id",
            "label": "mature",
        },
        "cora_linqs": {
            "edges": folder / "cora_linqs/cora.cites",
            "nodes": folder / "cora_linqs/cora.content",
        },
        **{name: {"data": folder / f"heterophilous/{name}.npz"} for name in heterophilous},
        **{
            f"{name}_tables": {
                "edges": folder / f"geom_gcn/{name}/out1_graph_edges.txt",
                "nodes": folder / f"geom_gcn/{name}/out1_node_feature_label.txt",
            }
            for name in ("cornell", "texas", "wisconsin")
        },
    }


def table(name, split):
    """A graph with many labels, and the metric that it is scored by."""
    folder, twitch = data_folder(), data_folder() / "musae_twitch"
    if name == "minesweeper":
        return load_graph(folder / "heterophilous/minesweeper.npz", split=split), "roc_auc"
    if name in ("facebook", "coauthor_cs"):
        return unnamed(name, seed=split), "accuracy"
    if name == "counties":
        edges, nodes = folder / "us_counties/edges.csv", folder / "us_counties/nodes.csv"
        return load_graph(edges, nodes=nodes, label="margin", task="regression", seed=split), "r2"
    users, edges = pd.read_csv(twitch / "ENGB_target.csv"), twitch / "ENGB_edges.csv"
    if name == "twitch_mature":
        return load_graph(edges, nodes=users, id="new_id", label="mature", seed=split), "roc_auc"
    users["views"] = np.log1p(users.views)
    reading = {"id": "new_id", "label": "views", "task": "regression"}
    return load_graph(edges, nodes=users, **reading, seed=split), "r2"


def unnamed(name, **split):
    """As a user's own graph: with no name, and no split but the one that is made for it."""
    loaded = by_name(name)
    graph = dgl.graph(loaded.edges(), num_nodes=loaded.num_nodes())
    graph.ndata.update({key: loaded.ndata[key] for key in ("feat", "label")})
    graph.edata.update(loaded.edata)
    return load_graph(graph, **split)


@cache
def by_name(name):
    if name == "generated":
        return generated(169_000, 1_200_000)
    if name in ("shuffled", "ordered"):
        return generated(500_000, 3_500_000, 64, 10, shuffled=name == "shuffled")
    return load_graph(**real_graphs().get(name, {"data": name}))
