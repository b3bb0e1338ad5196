"""Three minutes of `tune` beside the defaults.

OMP_NUM_THREADS=1 python benchmarks/tuning.py [GRAPH ...]
"""

import argparse

import graphs
from measure import print_header, print_row

from gcnii_dgl import evaluate, fit, tune

GRAPHS = ("minesweeper", "chameleon_filtered")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    print_header(
        "graph", "metric", "trials", "validation: default", "tuned", "test: default", "tuned"
    )
    for name in arguments.graphs:
        graph = graphs.unnamed(name)
        runs = fit(graph, progress=False), tune(graph, minutes=arguments.minutes)
        search = runs[1].tuning
        tests = (evaluate(run.model, graph)[search["metric"]] for run in runs)
        scores = (
            f"{100 * x:.1f}" for x in (search["default_val_score"], search["val_score"], *tests)
        )
        print_row(name, search["metric"], len(search["trials"]), *scores)


if __name__ == "__main__":
    main()
