"""Train and predict through the command, from Parquet files and memory-mapped features.

python benchmarks/scale.py [NODES ...]

32 layers x 64 train for one epoch in clusters, on a generated graph with ten edges for each node.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphs
import numpy as np
import pandas as pd
from measure import Worker, print_header, print_row

DATA = "--edges", "edges.parquet", "--nodes", "nodes.parquet", "--features", "features.npy"


class Files:
    def __init__(self, nodes, folder):
        self.graph, self.folder = graphs.generated(nodes, 10 * nodes, 100, 10), folder

    def write(self):
        graph, folder = self.graph, self.folder
        source, target = (ends[: len(ends) // 2].numpy() for ends in graph.edges())
        pd.DataFrame({"source": source, "target": target}).to_parquet(folder / DATA[1])
        nodes = {"id": graph.nodes().numpy(), "label": graph.ndata["label"].numpy()}
        pd.DataFrame(nodes).to_parquet(folder / DATA[3])
        np.save(folder / DATA[5], graph.ndata["feat"].numpy())


def command(folder, *arguments):
    """Its output, its seconds, its peak RSS in GB, and the most seconds between two lines."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-m", "gcnii_dgl", *arguments], cwd=folder, **pipes)
    times = [time.perf_counter()]
    for line in process.stderr:
        times.append(time.perf_counter())
        print(f"{times[-1] - times[0]:5.0f} s  {line}", end="", file=sys.stderr)
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"gcnii {arguments[0]} failed.")
    times.append(time.perf_counter())
    return output, times[-1] - times[0], usage.ru_maxrss / 2**20, np.diff(times).max()


def measured(nodes, folder):
    worker = Worker(Files, nodes, folder)
    worker.call("write")
    worker.pool.shutdown()
    options = graphs.DEEP_MODEL | {"model": "gcnii", "batching": "cluster", "epochs": 1}
    (folder / "options.json").write_text(json.dumps(options))
    output, *train = command(folder, "train", *DATA, "--config=options.json", "--out=run", "--json")
    _, *predict = command(folder, "predict", "run", *DATA, "--out=predictions.parquet")
    assert len(pd.read_parquet(folder / "predictions.parquet", columns=["confidence"])) == nodes
    (first, second), peaks, silences = zip(train, predict, strict=True)
    return (
        f"{first:,.0f}",
        f"{second:,.0f}",
        f"{1e6 * (first + second) / (10 * nodes):.1f}",
        " / ".join(f"{peak:.1f}" for peak in peaks),
        f"{max(silences):.0f}",
        f"{json.loads(output)['test_accuracy']:.1%}",
    )


if __name__ == "__main__":
    columns = "train, s", "predict, s", "us for each edge", "peak RSS, GB", "longest silence, s"
    print_header("nodes", *columns, "test")
    for count in map(int, sys.argv[1:] or [1_000_000, 10_000_000]):
        with tempfile.TemporaryDirectory() as scratch:
            print_row(f"{count:,}", *measured(count, Path(scratch)))
