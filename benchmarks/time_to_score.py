"""How soon a default run reaches the best validation score of a tuned GCN in PyG.

python benchmarks/time_to_score.py [GRAPH ...]
"""

import sys
import time

import graphs
import rivals
from measure import print_header, print_row

from gcnii_dgl import fit

# The GCN's depths, of which the best on validation counts, and its epochs.
GRAPHS = {
    "minesweeper": ((12,), 900),
    "counties": ((4, 12), 500),
    "twitch_views": ((4, 12), 500),
    "twitch_mature": ((4, 12), 200),
    "facebook": ((3,), 200),
    "coauthor_cs": ((3,), 200),
}


def ours(graph, metric, goal, callbacks=(), **options):
    """The seconds from calling `fit` until validation reaches the goal, and the finished run."""
    reached, start = [], time.perf_counter()

    def watch(figures):
        if figures.get(f"val_{metric}", goal - 1) >= goal:
            reached.append(time.perf_counter() - start)

    run = fit(graph, callbacks=[watch, *callbacks], progress=False, **options)
    return min(reached, default=None), run


def beside(seconds, theirs):
    return (f"{seconds:.1f}", f"{theirs / seconds:.1f}x") if seconds else ("not reached", "")


def main():
    warm, metric = graphs.table("counties", 1)  # So that neither side is timed while it imports.
    fit(warm, epochs=5, progress=False)
    rivals.gcn(warm, metric, 1, 5)
    print_header(
        "graph",
        "GCN: layers",
        "validation",
        "test",
        "seconds",
        "ours: seconds",
        "ratio",
        "test in the end",
    )
    for name in sys.argv[1:] or GRAPHS:
        (graph, metric), (depths, epochs) = graphs.table(name, 0), GRAPHS[name]
        results = {layers: rivals.gcn(graph, metric, layers, epochs) for layers in depths}
        layers = max(results, key=lambda each: results[each][0])
        val, test, theirs = results[layers]
        seconds, run = ours(graph, metric, val)
        figures = [f"{each:.1f}" for each in (100 * val, 100 * test, theirs)]
        end = 100 * getattr(run, f"test_{metric}")
        print_row(name, layers, *figures, *beside(seconds, theirs), f"{end:.1f}")


if __name__ == "__main__":
    main()
