"""The defaults' scores on links, label-free embeddings, several node types and whole graphs.

python benchmarks/beyond_nodes.py [CELL ...]

Finished runs are rows of beyond_nodes_runs.csv, and are not repeated.
"""

import sys
import tempfile
import time
from pathlib import Path

from ledger import Ledger
from sklearn.linear_model import LogisticRegression

from gcnii_dgl import fit, load_graph, predict
from gcnii_dgl.data.named.download import data_folder

SEEDS = range(3)
EDGES = {"blogcatalog": "blogcatalog/edges.csv", "twitch": "musae_twitch/ENGB_edges.csv"}
CELLS = [*(f"links/{name}" for name in ("cora", "citeseer", "pubmed", *EDGES)), "movies", "nci1"]


def graph_of(cell, seed):
    folder, name = data_folder(), cell.removeprefix("links/")
    if cell == "nci1":
        return load_graph(folder / "tu/NCI1", seed=seed)
    if cell == "movies":
        edges = [folder / "movies" / each for each in ("acted_in.csv", "directed.csv")]
        return load_graph(edges=edges, nodes=folder / "movies/movies.csv", label="genre", seed=seed)
    if name in EDGES:
        return load_graph(edges=folder / EDGES[name], task="links", seed=seed)
    return load_graph(name, task="links", seed=seed)


def probe(embeddings):
    """A linear classifier's accuracy on Cora's public split. Validation chooses its penalty."""
    fields = load_graph("cora").ndata
    train, val, test = (
        (embeddings[fields[f"{split}_mask"]], fields["label"][fields[f"{split}_mask"]])
        for split in ("train", "val", "test")
    )
    fitted = [LogisticRegression(C=c, max_iter=1000).fit(*train) for c in (0.1, 1, 10, 100)]
    best = max(fitted, key=lambda each: each.score(*val))
    return {"probe_val": best.score(*val), "probe_test": best.score(*test)}


def train(cell, seed, _):
    graph, start = graph_of(cell, seed), time.perf_counter()
    run = fit(graph, seed=seed, folds=10 if cell == "nci1" else None, progress=False)
    metric = run.task.metrics[0]
    row = {split: getattr(run, f"{split}_{metric}") for split in ("val", "test")}
    row["seconds"] = round(time.perf_counter() - start, 1)
    if cell.startswith("links/"):
        row |= {"mrr": run.test_mrr, "roc_auc": run.test_roc_auc}
        row["adamic_adar"] = run.test_adamic_adar_hits_at_100
    return row | (probe(predict(run.model, graph)) if cell == "links/cora" else {})


def main():
    rows = Path(__file__).with_name("beyond_nodes_runs.csv")
    ledger = Ledger(rows, Path(tempfile.gettempdir(), "gcnii-beyond-nodes"))
    for cell in sys.argv[1:] or CELLS:
        for seed in SEEDS:
            ledger.once(cell, seed, train)
    print(ledger.rows().drop(columns="run").groupby("cell").mean().round(4).to_string())


if __name__ == "__main__":
    main()
