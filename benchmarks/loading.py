"""`load_graph` on CSV files with text ids, beside `pandas.read_csv` on the same files.

python benchmarks/loading.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Worker, median_seconds, print_header, print_row

from gcnii_dgl import load_graph


def write_tables(folder, edges):
    """A node for every ten edges, with two numbers, a category and a label."""
    rng, count = np.random.default_rng(0), edges // 10
    ids = pd.Series(rng.permutation(count)).map("user_{:08x}".format)
    nodes = {
        "id": ids,
        "age": rng.integers(18, 90, count),
        "score": rng.normal(size=count).round(4),
        "town": rng.choice(["Oslo", "Rome", "Lima"], count),
        "label": rng.choice(["red", "green", "blue"], count),
    }
    pd.DataFrame(nodes).to_csv(folder / "nodes.csv", index=False)
    ends = {name: ids.array.take(rng.integers(count, size=edges)) for name in ("source", "target")}
    pd.DataFrame(ends).to_csv(folder / "edges.csv", index=False)


class Reader:
    def __init__(self, name, folder):
        self.name, self.files = name, {key: folder / f"{key}.csv" for key in ("edges", "nodes")}

    def read(self):
        if self.name == "ours":
            load_graph(**self.files)
        else:
            for path in self.files.values():
                pd.read_csv(path)


def time_wide_tables(folder):
    print_header("columns of 300 rows", "load_graph, s")
    (folder / "edges.csv").write_text("source,target\n0,1\n")
    for columns in 500, 5000, 20_000:
        values = np.random.default_rng(0).normal(size=(300, columns)).round(3)
        nodes = pd.DataFrame(values).add_prefix("x").assign(label=np.arange(300) % 3)
        nodes.rename_axis("id").to_csv(folder / "nodes.csv")
        worker = Worker(Reader, "ours", folder)
        print_row(f"{columns:,}", f"{median_seconds({'ours': worker}, 'read', 2)['ours']:.2f}")
        worker.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        time_wide_tables(Path(folder))
    print()
    print_header("edges", "load_graph, s", "pandas.read_csv, s", "ours / pandas")
    for edges in 1_000_000, 10_000_000:
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), edges)
            workers = {name: Worker(Reader, name, Path(folder)) for name in ("ours", "pandas")}
            ours, pandas = median_seconds(workers, "read", 3).values()
            print_row(f"{edges:,}", f"{ours:.2f}", f"{pandas:.2f}", f"{ours / pandas:.2f}")
            for worker in workers.values():
                worker.close()
