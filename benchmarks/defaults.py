"""The defaults on graphs that they do not know by name, beside an MLP and a 2-layer GCN.

OMP_NUM_THREADS=1 python benchmarks/defaults.py [GRAPH ...]

A finished run is a row of defaults_runs.csv and is not repeated. Several copies of the command
share out the runs.
"""

import argparse
import time
from pathlib import Path

import graphs
from ledger import Ledger
from measure import print_header, print_row

from gcnii_dgl import fit

# Each with its number of splits at 60/20/20, and at 20 labels per class.
HALVES = {
    "The rules were settled on these": {
        "cora_linqs": (3, 5),
        "chameleon_directed": (3, 5),
        "amazon_cs": (1, 2),
        "twitch": (2, 5),
        "actor": (2, 5),
        "minesweeper": (1, 5),
        "texas_tables": (3, 3),
    },
    "Held out": {
        "citeseer": (3, 5),
        "chameleon_filtered": (5, 5),
        "pubmed": (1, 3),
        "coauthor_cs": (1, 2),
        "facebook": (1, 2),
        "cornell_tables": (3, 3),
        "wisconsin_tables": (3, 3),
    },
}
SPLITS = {"60-20-20": {}, "20 per class": {"labels_per_class": 20}}
# Both take the features as they are. With alpha = 1, APPNP is its two-layer MLP.
_BASELINE = {"hidden": 64, "dropout": 0.5, "scale_features": False, "patience": 50}
BASELINES = {
    "MLP": _BASELINE | {"model": "appnp", "layers": 1, "alpha": 1},
    "GCN": _BASELINE | {"model": "gcn", "layers": 2, "bias": True, "layer_decay": 0},
}
DECAYS = (1e-5, 5e-4, 5e-3)


def train(cell, seed, _):
    name, split, model = cell.split("/")
    graph = graphs.unnamed(name, seed=seed, **SPLITS[split])
    start, common = time.process_time(), {"seed": seed, "metric": "accuracy"}
    if model == "default":
        run = fit(graph, **common)
    else:
        runs = (fit(graph, **BASELINES[model], weight_decay=decay, **common) for decay in DECAYS)
        run = max(runs, key=lambda each: each.val_accuracy)
    scores = {"val_accuracy": run.val_accuracy, "test_accuracy": run.test_accuracy}
    return scores | {"nodes": graph.num_nodes(), "cpu_seconds": round(time.process_time() - start)}


def report(rows):
    means = rows.groupby("cell").mean()
    for title, half in HALVES.items():
        print(f"\n{title}:\n")
        print_header("graph", "split", "runs", "MLP", "GCN", "default", "lead", "seconds")
        leads = []
        for name, split in ((name, split) for name in half for split in SPLITS):
            cells = [f"{name}/{split}/{model}" for model in (*BASELINES, "default")]
            if set(cells) <= set(means.index):
                *others, ours = scores = 100 * means.test_accuracy[cells]
                own, lead = rows[rows.cell == cells[-1]], ours - max(others)
                leads += [lead] * int(own.nodes.max() >= 300)
                figures = *(f"{score:.1f}" for score in scores), f"{lead:+.1f}"
                print_row(name, split, len(own), *figures, own.cpu_seconds.max())
        if leads:
            print(f"\nMean lead on graphs of 300 nodes or more: {sum(leads) / len(leads):+.1f}")


def main():
    counts = {name: runs for half in HALVES.values() for name, runs in half.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=counts, help=", ".join(counts))
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).with_name("defaults_runs.csv")
    )
    arguments = parser.parse_args()
    ledger = Ledger(arguments.results, Path("runs/defaults"))
    for name in arguments.graphs:
        for split, runs in zip(SPLITS, counts[name], strict=True):
            for seed in range(runs):
                for model in *BASELINES, "default":
                    ledger.once(f"{name}/{split}/{model}", seed, train)
    report(ledger.rows())


if __name__ == "__main__":
    main()
