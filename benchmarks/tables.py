"""Default runs on tables with edges, beside boosted trees, and with one thing changed at a time.

OMP_NUM_THREADS=1 python benchmarks/tables.py [CELL ...]

A cell is GRAPH/VARIANT, and a part of one selects all that hold it. A finished run is a row of
tables_runs.csv and is not repeated. Several copies of the command share out the runs.
"""

import sys
import time
import warnings
from pathlib import Path

import graphs
import pandas as pd
import rivals
import torch
from ledger import Ledger
from measure import print_header, print_row

from gcnii_dgl import fit, plot_depth, predict
from gcnii_dgl.plots import saving

GRAPHS = ("minesweeper", "counties", "twitch_views", "twitch_mature")
VARIANTS = {
    "default": {},
    "GCNII by its rules": {"model": "gcnii"},
    "no labels as inputs": {"label_inputs": False},
    "no ramps": {"bins": 0},
    "clusters of 2,000": {"batch_size": 2000},
    "neighbours, 10 x 10 x 10": {"batching": "neighbor"},
}
ONLY_ON = {
    "no labels as inputs": GRAPHS[1:3],  # Minesweeper has these rows by depth, and no ramps.
    "no ramps": GRAPHS[1:3],
    "clusters of 2,000": GRAPHS[:3],
    "neighbours, 10 x 10 x 10": GRAPHS[:3],
}
# Rows of the default model, for a graph that has a share of its training labels, or all labels.
SHARES = {"no label at prediction": 0, "a tenth of them at prediction": 0.1}
DEPTHS = (2, 4, 12, 32, 64)
BY_DEPTH = {
    "ResGCNII": {},
    "without labels as inputs": {"label_inputs": False},
}
LONG = "minesweeper/no labels as inputs, long"
CELLS = {
    **{f"{name}/trees": None for name in GRAPHS},
    **{
        f"{name}/{title}": each
        for title, each in VARIANTS.items()
        for name in ONLY_ON.get(title, GRAPHS)
    },
    **{
        f"minesweeper/{title}/{layers}": each | {"layers": layers}
        for title, each in BY_DEPTH.items()
        for layers in DEPTHS
    },
    LONG: {"label_inputs": False, "layers": 16, "epochs": 800, "patience": 800, "consistency": 2}
    | {"dropout": 0.3, "input_dropout": 0.03},
}


def splits_of(cell):
    """Three, but one for the curve that only stands beside the default's."""
    _, title, *layers = cell.split("/")
    return range(1 if layers and title != "ResGCNII" else 3)


def with_fewer_labels(model, graph, metric, share):
    """The test score where only a share of the training nodes have a label."""
    label, train, test = (graph.ndata[key] for key in ("label", "train_mask", "test_mask"))
    kept = train & (torch.rand(len(train), generator=torch.Generator().manual_seed(0)) < share)
    graph = graph.local_var()
    graph.ndata["label"] = label.where(kept, torch.nan if metric == "r2" else -1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model takes known labels")
        outputs = predict(model, graph)[test]
    return rivals.SCORES[metric](label[test], outputs if metric == "r2" else outputs.diff())


def train(cell, split, _):
    graph, metric = graphs.table(cell.split("/")[0], split)
    start = time.process_time()
    if CELLS[cell] is None:
        val, test = rivals.trees(graph, metric)
        return {"val": val, "test": test, "cpu_seconds": round(time.process_time() - start)}
    run = fit(graph, seed=split, progress=False, **CELLS[cell])
    row = {name: getattr(run, f"{name}_{metric}") for name in ("val", "test")}
    row |= {"cpu_seconds": round(time.process_time() - start), "layers": run.options.layers}
    shares = SHARES if cell.endswith("/default") else {}
    return row | {k: with_fewer_labels(run.model, graph, metric, v) for k, v in shares.items()}


def report(rows):
    means = rows.groupby("cell").mean()

    def figures(cells, column="test", form="{:.1f}", factor=100):
        return [form.format(factor * means[column][c]) if c in means.index else "" for c in cells]

    defaults = [f"{name}/default" for name in GRAPHS]
    print_header("", *GRAPHS)
    for title in "trees", *VARIANTS:
        print_row(title, *figures(f"{name}/{title}" for name in GRAPHS))
    for title in SHARES:
        print_row(title, *figures(defaults, title))
    for column in "layers", "cpu_seconds":
        print_row(column, *figures(defaults, column, "{:.0f}", 1))
    print()
    print_header("layers", *DEPTHS)
    for title in BY_DEPTH:
        print_row(title, *figures(f"minesweeper/{title}/{layers}" for layers in DEPTHS))
    print(f"\n{LONG}: {figures([LONG])[0]}")


def draw(rows, path):
    table = pd.DataFrame(
        {"model": title, "layers": layers, "accuracy": score}
        for title in BY_DEPTH
        for layers in DEPTHS
        for score in rows.test[rows.cell == f"minesweeper/{title}/{layers}"]
    )
    with saving(path) as ax:
        ax.figure.set_size_inches(7.6, 3.6)
        plot_depth(table, ax).set(ylabel="test ROC AUC on Minesweeper")
        trees = rows.test[rows.cell == "minesweeper/trees"].mean()
        ax.axhline(trees, color="0.3", linestyle=":", label="boosted trees")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def main():
    folder = Path(__file__).parent
    ledger = Ledger(folder / "tables_runs.csv", Path("runs/tables"))
    for cell in CELLS:
        for split in splits_of(cell) if any(part in cell for part in sys.argv[1:] or [""]) else ():
            ledger.once(cell, split, train)
    report(ledger.rows())
    if not sys.argv[1:]:
        draw(ledger.rows(), folder.parent / "docs/depth_on_a_table.png")


if __name__ == "__main__":
    main()
