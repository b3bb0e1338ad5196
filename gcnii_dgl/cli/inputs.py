"""From a command's arguments to its graph and model."""

from pathlib import Path
from typing import Any

import typer

import gcnii_dgl
from gcnii_dgl.cli import text
from gcnii_dgl.cli.parameters import given
from gcnii_dgl.cli.text import show
from gcnii_dgl.config.files import read_config, with_config
from gcnii_dgl.config.options import Options, TuneOptions
from gcnii_dgl.data.files import PARTITION_FILE, RUN_FILE, named_tables
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.declare import checked
from gcnii_dgl.errors import InputError

DATA = typer.Argument(
    None,
    help="cora, citeseer, pubmed, chameleon, cornell, texas or wisconsin; a graph file; a "
    "folder of parts, of a CSVDataset or in the TU format. Default: the tables in --edges and "
    "--nodes, or else the built-in graph, digits.",
    show_default=False,
)
_MANY_EDGES = 1 << 24
_DECLARED = DataOptions, Options, TuneOptions


def _holds_parts(data: str | None) -> bool:
    return data is not None and Path(data, PARTITION_FILE).is_file()


def _part(data: str, options: dict[str, Any]) -> Any:
    if settled := given(DataOptions, options).keys() - {"seed", "task"}:
        flag = min(settled).replace("_", "-")
        raise InputError(f"{data} holds parts. Give --{flag} to `gcnii partition` instead.")
    return gcnii_dgl.load_part(data)


def _loaded(data: str | None, like: Any, options: dict[str, Any]) -> Any:
    """A large graph gets 32-bit ids. In Python, DGL would refuse a user's 64-bit ones with it."""
    from gcnii_dgl.data.meaning.fingerprint import narrowed

    graph = gcnii_dgl.load_graph(data, like=like, **given(DataOptions, options))
    return narrowed(graph) if _MANY_EDGES <= graph.num_edges() < 2**31 else graph


def configured(data: str | None, options: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """DATA and the command's options, on top of those in `--config`."""
    flags = {name: value for kind in _DECLARED for name, value in given(kind, options).items()}
    merged = with_config(flags | {"data": data}, *_DECLARED)
    if data is None and "edges" not in flags and (config := flags.get("config")):
        data = read_config(config).get("data")
        is_a_run = Path(config).is_dir() or Path(config).name == RUN_FILE
        if is_a_run:
            raise InputError(
                f"{config} holds no data. Name the graph: DATA, or --edges and --nodes."
            )
    return data, {name: merged.get(name) for name in options}


def training_graph(data: str | None, options: dict[str, Any]) -> Any:
    start = checked(Options, given(Options, options)).start_from  # Before the wait for the data.
    if data and _holds_parts(data):
        return _part(data, options)
    like = start and gcnii_dgl.load_model(start)
    graph = _loaded(data, like, options)
    if not (origin := graph.gcnii_origin).name or "caution" in origin.notes:
        show(text.facts(origin.notes), err=True)
    return graph


def model_and_graph(run: Path, data: str | None, options: dict[str, Any]) -> tuple[Any, Any]:
    if data is None and not options["edges"]:
        raise InputError("Name the graph: DATA, or --edges and --nodes.")
    from gcnii_dgl.config.devices import device_named

    model = gcnii_dgl.load_model(run).to(device_named(options.get("device")))
    if data and _holds_parts(data):
        return model, _part(data, options)
    return model, _loaded(data, model, options)


def listed_ids(only: str) -> list[str]:
    """The ids that `--only` gives, itself or in a file."""
    ids = only.split(",")
    if only.startswith("@"):
        try:
            ids = Path(only[1:]).read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"--only {only} is no file of ids in UTF-8: {error}") from None
    if not (ids := [each.strip() for each in ids if each.strip()]):
        raise InputError("--only names no node.")
    return ids


def check_not_an_input(
    out: Path, runs: list[Path], data: str | None, options: dict[str, Any]
) -> None:
    inputs = [data, options["features"], options["graphs"]]
    inputs += [
        table
        for name in ("edges", "nodes", "pairs")
        for _, table in named_tables(options.get(name))
    ]
    inputs += [only[1:]] if (only := options.get("only") or "").startswith("@") else []
    inputs += [path for run in runs for path in (run / RUN_FILE, *run.glob("*.safetensors"))]
    inputs += Path(data).rglob("*") if data else ()
    if out.exists() and any(each and Path(each).exists() and out.samefile(each) for each in inputs):
        raise InputError(f"--out {out} is one of the inputs. Choose another file.")
