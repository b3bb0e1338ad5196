"""The commands. Each imports torch only when it runs, through the package's lazy names."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

import gcnii_dgl
from gcnii_dgl.cli import text
from gcnii_dgl.cli.inputs import (
    DATA,
    check_not_an_input,
    configured,
    listed_ids,
    model_and_graph,
    training_graph,
)
from gcnii_dgl.cli.parameters import GroupedCommand, given, with_options
from gcnii_dgl.cli.text import show
from gcnii_dgl.config.options import NOT_TUNED, SUBSETS, Options, TuneOptions
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

app = typer.Typer(
    help="Predict a graph's labels or links with GCNII.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_RUN = typer.Argument(help="The folder that `train --out` wrote.", metavar="RUN_DIR")
_JSON = typer.Option(False, "--json", help="Print one JSON object.")
_BATCH_SIZE = typer.Option(None, help="Nodes at a time, in each layer.", show_default=False)
_SUBSET = typer.Option("unseen", help=f"The nodes to score: {' | '.join(SUBSETS)}.")
# A trained model has settled these.
_SETTLED = (
    *(
        "feature_columns",
        "categorical",
        "labels_per_class",
        "seed",
        "task",
        "config",
        "one_node_type",
    ),
)
_OF_FIT = [each for each in fields(Options) if each.name in ("device", "threshold")]
_SCORED_PLOTS = ("confusion", "roc", "precision-recall", "predictions")
_PLOTS = ("history", "depth", "energy", "filter", "embeddings", *_SCORED_PLOTS)
_INTERRUPTED = 130


def _report(run: Any, as_json: bool, out: str | None) -> None:
    show(run.summary() if as_json else run, as_json)
    if out:
        show(f"Saved in {out}." + " Go on with --resume." * run.interrupted, err=True)
    if run.interrupted:
        raise typer.Exit(_INTERRUPTED)


@app.command(cls=GroupedCommand)
@with_options(DataOptions, Options)
def train(data: str | None = DATA, as_json: bool = _JSON, **options: Any) -> None:
    """Train a model, and report its validation and test scores."""
    data, options = configured(data, options)
    _report(
        gcnii_dgl.fit(training_graph(data, options), **given(Options, options)),
        as_json,
        options["out"],
    )


@app.command(cls=GroupedCommand)
@with_options(TuneOptions, DataOptions, Options, without=NOT_TUNED)
def tune(data: str | None = DATA, as_json: bool = _JSON, **options: Any) -> None:
    """Search for the best settings on the validation nodes. Those that you give stay fixed."""
    data, options = configured(data, options)
    chosen = given(TuneOptions, options) | given(Options, options)
    _report(gcnii_dgl.tune(training_graph(data, options), **chosen), as_json, options["out"])


@app.command(cls=GroupedCommand)
@with_options(DataOptions)
def partition(
    data: str | None = DATA,
    parts: int = typer.Option(help="How many: one for each process."),
    out: Path = typer.Option(help="Folder for the parts."),
    like: Path | None = typer.Option(None, help="A saved run that will predict on the parts."),
    overwrite: bool = typer.Option(False, "--overwrite", help="Replace parts that are there."),
    as_json: bool = _JSON,
    **options: Any,
) -> None:
    """Cut a graph into parts, for `torchrun -m gcnii_dgl train` or `predict`."""
    data, options = configured(data, options)
    model = like and gcnii_dgl.load_model(like)
    graph = gcnii_dgl.load_graph(data, like=model, **given(DataOptions, options))
    sizes = gcnii_dgl.partition(graph, parts, out, overwrite)
    show(sizes if as_json else text.facts(sizes), as_json)
    show(f"Saved in {out}.", err=True)


@app.command(cls=GroupedCommand)
@with_options(DataOptions, without=(*_SETTLED, "split", "split_by"), also=_OF_FIT)
def predict(
    run: Path = _RUN,
    data: str | None = DATA,
    out: Path = typer.Option("predictions.csv", help="CSV, TSV or Parquet, by its name."),
    probabilities: bool = typer.Option(False, "--probabilities", help="Add each class's."),
    embeddings: bool = typer.Option(False, "--embeddings", help="Add the last layer's output."),
    only: str | None = typer.Option(
        None, help="Just these nodes: ids joined by commas, or @FILE with one in each line."
    ),
    top: int | None = typer.Option(None, help="Links: how many for each node. Default: 10."),
    pairs: str | None = typer.Option(None, help="Links: score this table's pairs of ids instead."),
    batch_size: int | None = _BATCH_SIZE,
    **options: Any,
) -> None:
    """Write each node's or graph's label, or the likeliest new links, or given ones' scores."""
    check_not_an_input(out, [run], data, options | {"only": only, "pairs": pairs})
    if pairs is not None and (top is not None or only is not None):
        raise InputError("--pairs names all that is scored. Leave out --top and --only.")
    ids = None if only is None else listed_ids(only)
    model, graph = model_and_graph(run, data, options)
    from gcnii_dgl.data.export import write_table
    from gcnii_dgl.processes import Team

    extras = {
        "probabilities": probabilities,
        "embeddings": embeddings,
        "threshold": options["threshold"],
        "nodes": None if ids is None else gcnii_dgl.node_numbers(graph, ids),
    }
    if top is None and pairs is None and (embeddings or model.gcnii_schema.kind != "links"):
        table = gcnii_dgl.predict_table(model, graph, batch_size, **extras)
    elif embeddings or probabilities or options["threshold"] is not None:
        raise InputError("Links come without --embeddings, --probabilities and --threshold.")
    elif pairs is not None:
        from gcnii_dgl.inference.links import scored_pairs

        table = scored_pairs(model, graph, pairs, options["encoding"])
    else:
        table = gcnii_dgl.recommend(model, graph, 10 if top is None else top, nodes=extras["nodes"])
    guarded = write_table(table, out) if Team.current().is_lead else 0
    show(f"Wrote {len(table):,} predictions to {out}.", err=True)
    if guarded:
        show(
            f"{guarded:,} ids or labels got a ' in front, so that no spreadsheet runs them as "
            "formulas. Parquet keeps them exact: end --out in .parquet.",
            err=True,
        )


@app.command(cls=GroupedCommand)
@with_options(DataOptions, without=_SETTLED, also=_OF_FIT)
def evaluate(
    run: Path = _RUN,
    data: str | None = DATA,
    subset: str = _SUBSET,
    smoothing: bool = typer.Option(
        False, "--smoothing", help="Add accuracy by degree, and Dirichlet energy by layer."
    ),
    batch_size: int | None = _BATCH_SIZE,
    as_json: bool = _JSON,
    **options: Any,
) -> None:
    """Score a saved model against a graph's labels."""
    model, graph = model_and_graph(run, data, options)
    figures = gcnii_dgl.evaluate(
        model, graph, batch_size, subset=subset, threshold=options["threshold"]
    )
    if smoothing:
        by_degree = gcnii_dgl.accuracy_by_degree(model, graph, subset=subset)
        figures["accuracy_by_degree"] = by_degree.to_dict("records")
        figures["energy_by_layer"] = gcnii_dgl.energy_by_layer(model, graph).to_dict("records")
    show(figures if as_json else text.scores(figures), as_json)


@app.command(cls=GroupedCommand)
@with_options(DataOptions, without=(*_SETTLED, "split", "split_by"))
def explain(
    run: Path = _RUN,
    data: str | None = DATA,
    node: str = typer.Option(help="The node's id."),
    top: int = typer.Option(10, help="How many neighbours and columns."),
    as_json: bool = _JSON,
    **options: Any,
) -> None:
    """Show the neighbours and columns that moved one node's prediction most."""
    found = gcnii_dgl.explain(*model_and_graph(run, data, options), node, top)
    tables = {name: getattr(found, name).to_dict("records") for name in ("neighbours", "columns")}
    parts = [text.facts(found.prediction), *map(text.table, tables.values())]
    show(found.prediction | tables if as_json else "\n\n".join(parts), as_json)


@app.command(cls=GroupedCommand)
@with_options(DataOptions)
def info(data: str | None = DATA, as_json: bool = _JSON, **options: Any) -> None:
    """Show what was understood of a graph."""
    data, options = configured(data, options)
    facts = gcnii_dgl.describe(gcnii_dgl.load_graph(data, **given(DataOptions, options)))
    show(facts if as_json else text.facts(facts), as_json)


@app.command(cls=GroupedCommand)
@with_options(DataOptions, without=_SETTLED)
def plot(
    kind: str = typer.Argument(help=" | ".join(_PLOTS)),
    paths: list[str] = typer.Argument(
        metavar="RUN_DIR... [DATA]",
        help="depth, energy and filter take several runs. All but history, depth and filter need "
        "the graph: DATA, or --edges and --nodes.",
    ),
    out: Path | None = typer.Option(None, help="PNG, SVG or PDF, by its name. Default: KIND.png."),
    subset: str = _SUBSET,
    **options: Any,
) -> None:
    """Draw saved runs to an image file."""
    if kind not in _PLOTS:
        raise InputError(f"Unknown plot {kind!r}. {suggestion(kind, _PLOTS)}")
    needs_graph = kind in ("energy", "embeddings", *_SCORED_PLOTS)
    data = paths.pop() if needs_graph and not options["edges"] and len(paths) > 1 else None
    if len(paths) > 1 and kind not in ("depth", "energy", "filter"):
        raise InputError(f"The {kind} plot takes one run, not {len(paths)}.")
    if subset != "unseen" and kind not in _SCORED_PLOTS:
        raise InputError(f"--subset does not apply to the {kind} plot. Leave it out.")
    check_not_an_input(out := out or Path(f"{kind}.png"), list(map(Path, paths)), data, options)
    from gcnii_dgl import plots

    runs = {path: gcnii_dgl.load_run(path) for path in paths}
    subject = {"depth": runs.values(), "energy": runs, "filter": runs}.get(kind, runs[paths[0]])
    graphs = model_and_graph(Path(paths[0]), data, options)[1:] if needs_graph else ()
    keywords = {"subset": subset} if kind in _SCORED_PLOTS else {}
    with plots.saving(out) as ax:
        getattr(plots, f"plot_{kind.replace('-', '_')}")(subject, *graphs, ax=ax, **keywords)
    show(f"Wrote {out}.", err=True)
