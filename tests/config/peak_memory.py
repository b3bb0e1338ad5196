"""Prints the MB that `fit` planned and took, in a fresh process: peak_memory.py KIND OPTIONS"""

import gc
import json
import logging
import re
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

from gcnii_dgl import fit
from gcnii_dgl.kernels.buffers import shared_pool

from helpers import communities  # isort: skip


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(kind, options):
    options |= {"hidden": 64, "epochs": 2, "layers": 32 if kind == "many" else 16}
    fit(communities(3000, features=32), **options)  # Loads the libraries and the kernels.
    if kind == "many":
        graphs = [communities(1900 + 2 * size, features=32) for size in range(150)]
        data, options["val_graphs"], options["epochs"] = graphs[:140], graphs[140:], 1
    else:
        data = communities(50_000, features=32)
        data.ndata["train_mask"][6000:] &= "fanouts" not in options
    logging.getLogger("gcnii_dgl").addHandler(lines := BufferingHandler(99))
    logging.getLogger("gcnii_dgl").setLevel(logging.INFO)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    fit(data, **options)
    gc.collect()
    planned = re.search(r"about ([\d,]+) MB", " ".join(line.msg for line in lines.buffer))[1]
    figures = {"peak": status("VmHWM") - before, "kept": status("VmRSS") - before}
    print(
        json.dumps(
            figures | {"planned": int(planned.replace(",", "")), "spare": shared_pool().bytes}
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
