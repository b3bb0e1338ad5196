"""Plots, one call each. Each draws on `ax`, or else on a new figure, and returns the axes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import pandas as pd
from torch import nn

from gcnii_dgl.data.files import replacing
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.whole_graphs import graph_starts, holds_whole_graphs
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError, needs_extra
from gcnii_dgl.inference.evaluation import compare
from gcnii_dgl.inference.prediction import predict
from gcnii_dgl.inference.smoothing import energy_by_layer
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.nn.response import frequency_response
from gcnii_dgl.runs.run import Run
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.metrics import Curve
from gcnii_dgl.tasks.table import task_in

with needs_extra("matplotlib"):
    from matplotlib import colormaps, ticker
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Models = nn.Module | Run | Mapping[str, nn.Module | Run]
_MAX_NAME, _MAX_NAMED_CLASSES, _MAX_NUMBERED_CLASSES = 28, 40, 15
_FIGURE: dict[str, Any] = {"figsize": (6.4, 4.2), "layout": "constrained"}
_START = 0.1  # Of a run's epochs.
# Okabe and Ito's, which colour-blind readers can tell apart. Markers differ too.
_LINE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^Dv"
_EMBEDDED_NODES, _COLOURS, _MAX_CURVES, _MAX_POINTS = 1500, 20, 10, 5000


def plot_history(run: Run, metric: str = "loss", ax: Axes | None = None) -> Axes:
    """The learning curves of the loss or of any of `run.metrics`, with the kept epoch marked."""
    if not isinstance(run, Run):
        raise InputError(f"Expected what fit or load_run returns, not a {type(run).__name__}.")
    _check_choice("metric", metric, ("loss", *run.metrics))
    history, ax = run.history.set_index("epoch"), _axes(ax)
    if metric == "loss":
        ax.plot(history.train_loss, color="C0", label="training (with dropout)")
    else:
        _format_scores(ax, run.task)
    ax.plot(history[f"val_{metric}"].dropna(), color="C1", label="validation")
    _leave_out_the_start(ax, run.kept.best_epoch)
    ax.axvline(run.kept.best_epoch, color="0.5", linestyle=":", label="kept epoch")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return _labelled(ax, "epoch", "loss" if metric == "loss" else run.task.title(metric))


def _leave_out_the_start(ax: Axes, kept_epoch: int) -> None:
    """Fit the vertical axis to the later epochs, which the first few would flatten."""
    points = np.vstack([line.get_xydata() for line in ax.lines])
    later = points[points[:, 0] >= min(kept_epoch, _START * points[:, 0].max()), 1]
    if len(later) and (room := np.ptp(later) / 2):
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, later.min() - room / 10), min(high, later.max() + room))


def plot_depth(
    runs: Iterable[Run] | Mapping[str, Iterable[Run]] | pd.DataFrame, ax: Axes | None = None
) -> Axes:
    """The runs' metric against depth, with a line for each model or name, and a band for repeats.

    It shows test scores if every run has them. A table has the columns model, layers and accuracy.
    """
    title, task = "accuracy", None
    if not isinstance(runs, pd.DataFrame):
        groups = runs.items() if isinstance(runs, Mapping) else [(None, runs)]
        named = [
            (name, run)
            for name, group in groups
            for run in (group if isinstance(group, Iterable) else [group])
        ]
        if not named or not all(
            isinstance(run, Run) and hasattr(run.model, "num_layers") for _, run in named
        ):
            raise InputError("Give what fit or load_run returns, for models that have num_layers.")
        named = [(name or run.options.model, run) for name, run in named]
        split = "val" if any(not run.scores("test") for _, run in named) else "test"
        task = named[0][1].task
        title = f"{split.replace('val', 'validation')} {task.title(task.metric)}"
        rows = [
            (n, r.model.num_layers, score)
            for n, r in named
            for score in r.scores(split, task.metric)
        ]
        runs = pd.DataFrame(rows, columns=["model", "layers", "accuracy"])
    ax = _axes(ax)
    styles = zip(cycle(_LINE_COLOURS), cycle(_MARKERS), strict=True)
    for name, group in runs.groupby("model", sort=False):
        colour, marker = next(styles)
        scores = group.groupby("layers").accuracy.agg(["mean", "min", "max"])
        ax.plot(scores["mean"], color=colour, marker=marker, label=_plain(name))
        ax.fill_between(
            scores.index,
            scores["min"],
            scores["max"],
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
    ax.set_xscale("log", base=2)
    ax.set_xticks(depths := sorted(set(runs.layers)), map(str, depths))
    ax.minorticks_off()
    _format_scores(ax, task)
    return _labelled(ax, "layers", title)


def plot_energy(models: Models, graph: dgl.DGLGraph, ax: Axes | None = None) -> Axes:
    """Relative Dirichlet energy by layer, for a model or a dictionary of them."""
    ax = _axes(ax)
    for name, model in _named(models):
        table = energy_by_layer(model, graph)
        ax.plot(table.layer, table.relative.where(table.relative > 0), marker=".", label=name)
    ax.set_yscale("log")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return _labelled(ax, "layer", "Dirichlet energy / sum of squares")


def plot_filter(models: Models, ax: Axes | None = None) -> Axes:
    """The `frequency_response` of a model or a dictionary of them."""
    ax = _axes(ax)
    for name, model in _named(models):
        style = "." if getattr(model, "has_discrete_spectrum", False) else "-"
        ax.plot(*frequency_response(model), style, markersize=4, label=name)
    ax.set(xlim=(-0.03, 2.03), ylim=(-0.03, 1.03))
    return _labelled(ax, "Laplacian eigenvalue (smooth to rough)", "gain, without ReLUs")


def plot_confusion(
    model: nn.Module | Run, graph: dgl.DGLGraph, ax: Axes | None = None, *, subset: str = "unseen"
) -> Axes:
    """Counts of true against predicted classes on `evaluate`'s subset, shaded by row."""
    compared = compare(_model_of(model), graph, None, subset)
    classes, places = np.unique(
        compared.task.confusion(compared.outputs, compared.label), return_inverse=True
    )
    counts = np.zeros((len(classes),) * 2, int)
    np.add.at(counts, tuple(places.reshape(2, -1)), 1)
    shares, ax = counts / counts.sum(1, keepdims=True).clip(1), _axes(ax)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, format=ticker.PercentFormatter(1), label="of the true class")
    if len(classes) <= _MAX_NAMED_CLASSES:
        names = [_plain((compared.labels.names or [])[index]) for index in classes]
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        size = min(10, 200 / len(names))
        ax.set_xticks(
            range(len(names)), names, size=size, **slanted if max(map(len, names)) > 2 else {}
        )
        ax.set_yticks(range(len(names)), names, size=size)
    if len(classes) <= _MAX_NUMBERED_CLASSES:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            size = min(10, 80 / len(classes))
            ax.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=size)
    ax.set(xlabel="predicted", ylabel="true", title=f"{len(compared.nodes):,} {compared.which}")
    return ax


def plot_roc(
    model: nn.Module | Run, graph: dgl.DGLGraph, ax: Axes | None = None, *, subset: str = "unseen"
) -> Axes:
    """The ROC curve on `evaluate`'s subset: of the positive class of two, or else of each class."""
    curves, ax = _curves(model, graph, subset), _axes(ax)
    for name, curve in curves.items():
        ax.plot(*curve.roc(), label=f"{name}: ROC AUC {curve.scores()['roc_auc']:.3f}")
    ax.plot([0, 1], [0, 1], color="0.6", linestyle=":")
    return _labelled(ax, "false positive rate", "true positive rate")


def plot_precision_recall(
    model: nn.Module | Run, graph: dgl.DGLGraph, ax: Axes | None = None, *, subset: str = "unseen"
) -> Axes:
    """Precision against recall, for the same nodes and classes as `plot_roc`."""
    curves, ax = _curves(model, graph, subset), _axes(ax)
    for name, curve in curves.items():
        title = f"{name}: average precision {curve.scores()['average_precision']:.3f}"
        ax.step(*curve.recall_and_precision(), label=title)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _labelled(ax, "recall", "precision")


def _curves(model: nn.Module | Run, graph: dgl.DGLGraph, subset: str) -> dict[str, Curve]:
    """The curves of up to ten classes, the rarest ones."""
    compared = compare(_model_of(model), graph, None, subset)
    if not (rankings := compared.task.rankings(compared.outputs, compared.label)):
        raise InputError(f"The {compared.which} are all of one class, and a curve needs two.")
    rarest = sorted(rankings, key=lambda index: rankings[index][1].sum())[:_MAX_CURVES]
    return {
        _plain((compared.labels.names or [])[c]): Curve.of(*rankings[c]) for c in sorted(rarest)
    }


def plot_predictions(
    model: nn.Module | Run, graph: dgl.DGLGraph, ax: Axes | None = None, *, subset: str = "unseen"
) -> Axes:
    """Predicted against true numbers, for up to 5,000 nodes of `evaluate`'s subset."""
    compared = compare(_model_of(model), graph, None, subset)
    true, predicted, is_skewed = compared.task.numbers(compared.outputs, compared.label)
    shown, ax = np.random.default_rng(0).permutation(len(true))[:_MAX_POINTS], _axes(ax)
    for index, name in enumerate(compared.labels.names or range(true.shape[1])):
        ax.scatter(
            true[shown, index], predicted[shown, index], 9, alpha=0.5, lw=0, label=_plain(name)
        )
    ends = np.nanmin(true), np.nanmax(true)
    ax.plot(ends, ends, color="0.5", linestyle=":")
    if is_skewed:
        scale = "log" if min(ends[0], predicted.min()) > 0 else "symlog"
        ax.set(xscale=scale, yscale=scale)
    ax.set_title(f"{len(compared.nodes):,} {compared.which}")
    return _labelled(ax, "true", "predicted")


def plot_embeddings(
    model: nn.Module | Run, graph: dgl.DGLGraph, ax: Axes | None = None, *, method: str = "tsne"
) -> Axes:
    """Up to 1,500 nodes' embeddings in two dimensions, by "tsne" or "pca", coloured by label."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    _check_choice("method", method, ("tsne", "pca"))
    graph = as_one_graph(graph, schema_of(_model_of(model)))
    hidden = predict(_model_of(model), graph, embeddings=True).float().numpy(force=True)
    if min(hidden.shape) < 2 or not np.ptp(hidden, axis=0).any():
        raise InputError("The embeddings need two nodes that differ, and two dimensions.")
    nodes = np.random.default_rng(0).permutation(len(hidden))[:_EMBEDDED_NODES]
    # So few points have settled by half of the usual steps.
    tsne = TSNE(perplexity=min(30, len(nodes) / 3), max_iter=500, angle=0.8, random_state=0)
    points = (tsne if method == "tsne" else PCA(2, random_state=0)).fit_transform(hidden[nodes])
    label, names = np.full(len(nodes), -1), None
    if "label" in graph.ndata:
        labels = task_in(schema_of(_model_of(model))).in_graph(graph, Schema())
        if (own := labels.classes()) is not None:
            own = own[graph_starts(graph)[:-1]] if holds_whole_graphs(graph) else own
            label, names = own[nodes], labels.names
    classes, counts = np.unique(label[label >= 0], return_counts=True)
    shown, ax = np.sort(classes[np.argsort(-counts)[:_COLOURS]]), _axes(ax)
    palette = colormaps["tab10" if len(shown) <= 10 else "tab20"]
    if (rest := ~np.isin(label, shown)).any():
        name = "unlabelled" if len(shown) == len(classes) else "other or unlabelled"
        ax.scatter(points[rest, 0], points[rest, 1], s=9, color="0.8", linewidths=0, label=name)
    for index, each in enumerate(shown):
        name = _plain(names[each] if names else each)
        x, y = points[label == each].T
        ax.scatter(x, y, s=9, color=palette(index), linewidths=0, label=name)
    ax.set(
        xticks=[],
        yticks=[],
        title=f"{method.upper().replace('TSNE', 't-SNE')} of {len(nodes):,} nodes",
    )
    if len(shown):
        ax.legend(
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            markerscale=2,
            fontsize="small",
        )
    return ax


@contextmanager
def saving(path: Path) -> Iterator[Axes]:
    """Axes that need no display, written to this file at the end."""
    _check_choice("image format", path.suffix.lower(), (".png", ".svg", ".pdf", ".jpg"))
    figure = Figure(**_FIGURE)
    yield figure.add_subplot()
    with replacing(path, named_by_user=True) as partial:
        figure.savefig(partial, dpi=130)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(**_FIGURE)[1]


def _format_scores(ax: Axes, task: Task | None) -> None:
    if task is None or task.formatted(1).endswith("%"):
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def _labelled(ax: Axes, x: str, y: str) -> Axes:
    ax.set(xlabel=x, ylabel=y)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    if len(ax.get_legend_handles_labels()[1]) > 3:  # Inside, so many names would cover the lines.
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    else:
        ax.legend()
    return ax


def _plain(name: Any) -> str:
    """Users' text, which matplotlib must not read as maths, or hide for its leading underscore."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= _MAX_NAME else text[: _MAX_NAME - 1] + "…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def _model_of(model: nn.Module | Run) -> nn.Module:
    return model.model if isinstance(model, Run) else model


def _named(models: Models) -> list[tuple[str, nn.Module]]:
    if not isinstance(models, Mapping):
        models = {type(_model_of(models)).__name__: models}
    return [(_plain(name), _model_of(model)) for name, model in models.items()]


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), choices)}")
