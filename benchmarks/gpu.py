"""The first minutes with a GPU: its tests, Cora's accuracy, and an epoch beside PyG's.

python benchmarks/gpu.py [--device cuda:1]

Each stage has a time limit, and together they take under eight minutes. A stage that fails does
not stop the others, and makes the exit status 1. `--device cpu` rehearses all three without a GPU.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import graphs
import torch
from epoch import CASES
from measure import Loop, Worker, median_seconds, print_header, print_row
from peers import PyGPeer

from gcnii_dgl import GCNII, InputError, fit
from gcnii_dgl.config.devices import device_named
from gcnii_dgl.propagation.messages import dgl_runs_on

SECONDS = {"tests": 140, "cora": 140, "epochs": 170}
TIMED_CASES = ("cora", "pubmed", "generated")


class Contender(Loop):
    def __init__(self, name, case, device):
        torch.manual_seed(0)
        graph, self.device = graphs.by_name(case.graph), device
        feat = graph.ndata["feat"].to_dense().to(device)
        # Our layers take the graph where it is, and keep their operator on the features' device.
        structure = graph if name == "ours" else PyGPeer.adapt(graph, None)[0].to(device)
        shape = feat.shape[1], case.width, int(graph.ndata["label"].max()) + 1, case.layers
        kind = GCNII if name == "ours" else PyGPeer
        model = kind(*shape, dropout=case.dropout, variant=False).to(device)
        super().__init__(model, model.parameter_groups(), (structure, feat), graph)
        self.label, self.mask = self.label.to(device), self.mask.nonzero()[:, 0].to(device)

    def inference(self):
        super().inference()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def peak_mb(self):
        is_gpu = self.device.type == "cuda"
        return f"{torch.cuda.max_memory_allocated(self.device) / 2**20:,.0f}" if is_gpu else "-"


def tests(device):
    import pytest

    path = Path(__file__).parents[1] / "tests/nn/test_devices.py"
    return pytest.main(["-q", "-p", "no:cacheprovider", str(path)])


def cora(device):
    run = fit(graphs.by_name("cora"), device=device, progress=False)
    print(run)
    return run.test_accuracy < 0.84


def epochs(device):
    print("float32, dense features. Each cell: ours / PyG.\n")
    print_header("case", "epoch, ms", "ratio", "inference, ms", "ratio", "GPU memory, MB")
    for label in TIMED_CASES:
        case, cells = CASES[label], []
        workers = {name: Worker(Contender, name, case, device) for name in ("ours", "PyG")}
        for method, seconds in ("epoch", 4), ("inference", 2):
            ours, peer = median_seconds(workers, method, seconds).values()
            cells += f"{ours * 1000:,.1f} / {peer * 1000:,.1f}", f"{peer / ours:.1f}x"
        peaks = " / ".join(worker.call("peak_mb")[1] for worker in workers.values())
        for worker in workers.values():
            worker.close()
        print_row(f"{label}, {case.layers} x {case.width}", *cells, peaks)
    return 0


def passes(stage, device):
    """Whether the stage succeeds in time, in a process of its own."""
    print(f"\n## {stage}\n", flush=True)
    # Unlike subprocess's own limit, coreutils' also ends the stage's workers.
    limited = ["timeout", "--verbose", str(SECONDS[stage]), sys.executable, __file__]
    return not subprocess.run([*limited, "--device", str(device), "--stage", stage]).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--stage", choices=SECONDS, help="run this one alone, with no time limit")
    arguments = parser.parse_args()
    try:
        device = device_named(arguments.device)
    except InputError as error:
        parser.error(str(error))
    if arguments.stage:
        return int({"tests": tests, "cora": cora, "epochs": epochs}[arguments.stage](device))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    sums = "DGL's update_all" if dgl_runs_on(device) else "torch's sparse product"
    print(f"On {name}, with torch {torch.__version__} and {sums}.")
    failed = [stage for stage in SECONDS if not passes(stage, device)]
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll stages passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
