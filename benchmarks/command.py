"""Whole commands: start-up beside importing torch and DGL, and a full run on Cora.

python benchmarks/command.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from measure import print_header, print_row

GCNII = [sys.executable, "-m", "gcnii_dgl"]


def seconds(command, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"DGLBACKEND": "pytorch"}
        )
        times.append(time.perf_counter() - start)
    return f"{median(times):.2f}"


def main(folder):
    print_header("what", "seconds")
    print_row("import torch, dgl", seconds([sys.executable, "-c", "import gcnii_dgl, torch, dgl"]))
    for arguments in "--help", "train cora --epochs 1":
        print_row(f"gcnii {arguments}", seconds([*GCNII, *arguments.split()]))
    print_row("gcnii train", seconds([*GCNII, "train"], 1))
    print_row("gcnii train cora", seconds([*GCNII, "train", "cora", "--out", folder], 1))
    predict = [*GCNII, "predict", folder, "cora", "--out", folder / "out.csv"]
    print_row("gcnii predict RUN cora", seconds(predict))
    epochs = [
        row["seconds"]
        for row in json.loads((folder / "run.json").read_text())["training"]["history"]
    ]
    print_row("an epoch among the first 100 of that run", f"{median(epochs[:100]):.3f}")
    print_row(f"an epoch among the last 100 of its {len(epochs)}", f"{median(epochs[-100:]):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
