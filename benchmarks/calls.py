"""What a user calls, in Python and through the command, each beside its floor.

python benchmarks/calls.py [small] [large]
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import graphs
import numpy as np
import torch
from measure import print_header, print_row

import gcnii_dgl
from gcnii_dgl.plots import saving

GRAPHS = {
    "small": lambda: graphs.by_name("chameleon_filtered"),
    "large": lambda: graphs.generated(100_000, 700_000, 50, 12, seed=5),
}
EPOCHS = 5
TRAINING = {
    **{model: {"model": model} for model in ("gcnii", "gcnii-star", "gcn", "chebnet", "appnp")},
    "spectral": {"model": "spectral", "eigenvectors": 16},
    "recompute": {"recompute": True},
    "cluster": {"batching": "cluster"},
    "neighbor": {"batching": "neighbor", "epochs": 1},
}


def timed(call):
    """Seconds and result. A quick call is timed again, without its one-off imports."""
    for _ in range(2):
        start = time.perf_counter()
        result = call()
        if (seconds := time.perf_counter() - start) > 5:
            break
    return seconds, result


def python(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def row(title, seconds, floor, *command):
    by_command = f"{python('-m', 'gcnii_dgl', *command):.1f}" if command else ""
    print_row(title, f"{seconds:.3f}", f"{floor:.3f}", by_command)


def flags(options):
    return [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()
    ]


def draw(path, plot, *arguments):
    with saving(path) as ax:
        plot(*arguments, ax=ax)


def measure(source, folder):
    data, saved, image = folder / "graph.npz", folder / "run", folder / "plot.png"
    feat, label = source.ndata["feat"].to_dense(), source.ndata["label"]
    np.savez(data, edges=torch.stack(source.edges(), 1), node_features=feat, node_labels=label)
    seconds, graph = timed(partial(gcnii_dgl.load_graph, data))
    row("load, beside `numpy.load`", seconds, timed(lambda: dict(np.load(data)))[0], "info", data)

    for title, options in TRAINING.items():
        options = {"epochs": EPOCHS} | options
        seconds, run = timed(partial(gcnii_dgl.fit, graph, **options, progress=False))
        floor = run.history.seconds.sum()
        row(f"fit, {title}, beside its epochs", seconds, floor, "train", data, *flags(options))

    model, weights = run.model, folder / "weights.pt"
    with torch.no_grad():
        forward = timed(partial(model, graph, graph.ndata["feat"]))[0]
    seconds = timed(partial(run.save, saved, overwrite=True))[0]
    row("save, beside `torch.save`", seconds, timed(partial(torch.save, model, weights))[0])
    seconds = timed(partial(gcnii_dgl.load_model, saved))[0]
    floor = timed(partial(torch.load, weights, weights_only=False))[0]
    row("load_model, beside `torch.load`", seconds, floor)
    for name, command in (
        ("predict_table", ("predict", saved, data, "--out", folder / "out.csv")),
        ("evaluate", ("evaluate", saved, data)),
    ):
        seconds = timed(partial(getattr(gcnii_dgl, name), model, graph))[0]
        row(f"{name}, beside a forward pass", seconds, forward, *command)

    seconds = timed(partial(gcnii_dgl.explain, model, graph, 7))[0]
    row(
        "explain, beside 32 forward passes",
        seconds,
        32 * forward,
        "explain",
        saved,
        data,
        "--node=7",
    )

    empty = timed(partial(draw, image, lambda ax: None))[0]
    for kind in "history", "depth", "filter", "energy", "confusion", "embeddings":
        if kind == "filter" and not model.is_linear_without_relus:
            continue
        needs_graph = kind in ("energy", "confusion", "embeddings")
        plot = partial(draw, image, getattr(gcnii_dgl, f"plot_{kind}"), run, *[graph] * needs_graph)
        title = f"plot {kind}, beside an empty figure" + " and a forward pass" * needs_graph
        command = "plot", kind, saved, *[data] * needs_graph, "--out", image
        row(title, timed(plot)[0], empty + forward * needs_graph, *command)


def measure_links(folder):
    data, saved, out = folder / "graph.npz", folder / "links", folder / "out.csv"
    graph, options = gcnii_dgl.load_graph(data, task="links"), {"task": "links", "epochs": EPOCHS}
    seconds, run = timed(partial(gcnii_dgl.fit, graph, **options, progress=False))
    row(
        "fit, links, beside its epochs",
        seconds,
        run.history.seconds.sum(),
        "train",
        data,
        *flags(options),
    )
    run.save(saved)
    with torch.no_grad():
        forward, outputs = timed(partial(run.model, graph, graph.ndata["feat"]))
    pairs = np.random.default_rng(0).integers(graph.num_nodes(), size=(10_000, 2))
    np.savetxt(asked := folder / "pairs.csv", pairs, "%d", ",", header="source,target", comments="")
    seconds, command = (
        timed(partial(gcnii_dgl.score_links, run.model, graph, pairs))[0],
        ("predict", saved, data, "--out", out),
    )
    row("score 10,000 pairs, beside a forward pass", seconds, forward, *command, "--pairs", asked)
    product = timed(lambda: outputs[:256] @ outputs.T)[0] * len(outputs) / 256
    seconds = timed(partial(gcnii_dgl.recommend, run.model, graph))[0]
    row("recommend, beside that and the scores' product", seconds, forward + product, *command)


if __name__ == "__main__":
    print(f"gcnii --help: {python('-m', 'gcnii_dgl', '--help'):.2f} s")
    print(
        f"A command's floor, importing torch and DGL: {python('-c', 'import gcnii_dgl, dgl'):.1f} s"
    )
    gcnii_dgl.fit(GRAPHS["small"](), epochs=1, progress=False)  # Compiles the kernels.
    for size in sys.argv[1:] or GRAPHS:
        print_header(size, "Python, s", "floor, s", "command, s")
        with tempfile.TemporaryDirectory() as temporary:
            measure(GRAPHS[size](), Path(temporary))
            measure_links(Path(temporary))
