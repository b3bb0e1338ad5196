"""Accuracy in batches beside full-graph training. Finished runs are kept, so it can be resumed.

python benchmarks/batch_accuracy.py [CASE ...]
"""

import argparse
from pathlib import Path

import graphs
from measure import print_header, print_row

from gcnii_dgl import fit

DEEP = graphs.DEEP_MODEL | {"runs": 2}
CASES = {
    "cora-full": ("cora", {"runs": 5}),
    "cora-cluster": ("cora", {"runs": 3, "batching": "cluster", "batch_size": 340}),
    "cora-neighbor": ("cora", {"runs": 5, "batching": "neighbor", "fanouts": (10, 10, 10)}),
    "facebook-full": ("facebook", DEEP),
    "facebook-cluster": ("facebook", DEEP | {"batching": "cluster", "batch_size": 1405}),
    "coauthor-full": ("coauthor_cs", DEEP),
    "coauthor-cluster": ("coauthor_cs", DEEP | {"batching": "cluster", "batch_size": 1146}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--folder", type=Path, default="runs/batch_accuracy")
    arguments = parser.parse_args()
    print_header("case", "runs", "validation, %", "test, %", "epochs a run", "seconds a run")
    for case in arguments.cases:
        name, options = CASES[case]
        run = fit(graphs.by_name(name), **options, out=arguments.folder / case, resume=True)
        figures, runs = run.summary(), len(run.results)
        scores = (
            f"{100 * figures[key]:.2f} +- {100 * figures[f'{key}_std']:.2f}"
            for key in ("val_accuracy", "test_accuracy")
        )
        print_row(case, runs, *scores, figures["epochs"], round(figures["seconds"] / runs))


if __name__ == "__main__":
    main()
