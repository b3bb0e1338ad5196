"""`load_graph`: choose the reader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dgl
import scipy.sparse as sp
from torch import nn

from gcnii_dgl.data import archives, geom_gcn, objects, planetoid
from gcnii_dgl.data.assemble import Parts, assemble
from gcnii_dgl.data.files import PARTITION_FILE, is_path
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.schema import Schema, schema_of
from gcnii_dgl.data.splits import count_splits
from gcnii_dgl.declare import checked, suggestion
from gcnii_dgl.errors import InputError

NAMES = ("digits", *planetoid.NAMES, *geom_gcn.NAMES)
_TABLE_OPTIONS = (
    "nodes",
    "id",
    "source",
    "target",
    "split_column",
    "feature_columns",
    "ignore_columns",
    "categorical",
    "edge_header",
    "node_header",
)


def load_graph(data: Any = None, *, like: Any = None, **options: Any) -> dgl.DGLGraph:
    """A DGLGraph with ndata feat, label, train_mask, val_mask and test_mask.

    Args:
        data: A data set's name; the path of a .npz or .bin file or of a CSVDataset folder; or a
            DGL, SciPy or NetworkX graph. Leave it out to give `edges` and `nodes`, or for the
            built-in graph.
        like: A trained model. The data is then read as its training data was, and needs no labels.
        options: Those of `DataOptions`, as on the command line.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": ["ann", "bob"], "target": ["bob", "cy"]})
        >>> nodes = pd.DataFrame({"id": ["ann", "bob", "cy"], "label": ["a", "b", ""]})
        >>> graph = load_graph(edges=edges, nodes=nodes)
        >>> graph.num_edges(), graph.ndata["label"].tolist()
        (4, [0, 1, -1])
    """
    if not isinstance(like, nn.Module | None):
        raise InputError(f"like must be run.model or from load_model, not a {type(like).__name__}.")
    schema, given = schema_of(like), checked(DataOptions, options)
    if data is not None and given.edges is not None:
        raise InputError("Give DATA or --edges, not both.")
    remembered = {name: value for name, value in schema.reading.items() if hasattr(given, name)}
    if given.edges is None:  # Other data names its own ids and edges.
        remembered = {k: v for k, v in remembered.items() if k not in _TABLE_OPTIONS}
    explicit = {name: value for name, value in options.items() if value is not None}
    chosen, optional = checked(DataOptions, remembered | explicit), remembered.keys() - explicit
    found = _read(data, chosen, optional, schema)
    if isinstance(found, DataOptions):
        from gcnii_dgl.data.tables import read_tables

        parts = read_tables(found, optional, schema)
    elif unused := [name for name in _not_for(data) if getattr(given, name) is not None]:
        raise InputError(f"--{unused[0].replace('_', '-')} applies to tables. Give --edges too.")
    else:
        parts = found
    if "split" in optional and (
        given.labels_per_class or count_splits(parts.masks) <= remembered["split"]
    ):
        chosen = replace(chosen, split=None)  # The model's split is not among this data's.
    return assemble(parts, chosen, schema)


def _is_dgl_file(path: Path) -> bool:
    return path.suffix.lower() in (".bin", ".dgl")


def _not_for(data: Any) -> tuple[str, ...]:
    """The options that mean nothing for data that is not tables. A DGL graph has named fields."""
    has_fields = _is_dgl_file(Path(data)) if is_path(data) else data is not None
    return (
        _TABLE_OPTIONS
        if has_fields and not sp.issparse(data)
        else (*_TABLE_OPTIONS, "label", "weight")
    )


def _read(
    data: Any, options: DataOptions, optional: set[str], schema: Schema
) -> Parts | DataOptions:
    """The graph's parts, or the options with which to read it as two tables."""
    if options.edges is not None:
        return options
    if data is None or (isinstance(data, str) and data.lower() in NAMES):
        if data is None and options.features is not None:
            raise InputError("--features needs a graph. Give DATA or --edges too.")
        return _named((data or "digits").lower(), options.split)
    if is_path(data):
        return _from_path(Path(data), options, optional, schema)
    if sp.issparse(data):
        parts = objects.from_scipy(data)
        return parts if options.nodes is None else objects.with_edge_table(parts, options)
    if (
        hasattr(data, "adjacency")
        and hasattr(data, "is_multigraph")
        and not isinstance(data, dgl.DGLGraph)
    ):
        return objects.networkx_options(data, options)
    if isinstance(data, dgl.DGLGraph | dgl.data.DGLDataset | list | tuple):
        return objects.from_dgl(data, options, optional, schema)
    raise InputError(
        f"Cannot read a graph from a {type(data).__name__}. For tables, use edges= and nodes=."
    )


def _named(name: str, split: int | None) -> Parts:
    if name == "digits":
        from gcnii_dgl.data import digits

        return digits.load()
    if name in geom_gcn.NAMES:
        return geom_gcn.load(name)
    parts = planetoid.load(name)
    return parts if split is None else geom_gcn.with_splits(parts, name)


def _from_path(
    path: Path, options: DataOptions, optional: set[str], schema: Schema
) -> Parts | DataOptions:
    if not path.exists():
        raise InputError(f"{path} is neither a file nor a data set. {suggestion(str(path), NAMES)}")
    if (path / PARTITION_FILE).is_file():
        raise InputError(f"{path} holds parts, which only train, predict and load_part take.")
    if path.is_dir():
        return archives.csv_dataset_options(path, options)
    if path.suffix.lower() == ".npz":
        return archives.read_npz(path)
    if _is_dgl_file(path):
        return objects.from_dgl(archives.read_bin(path), options, optional, schema, str(path))
    raise InputError(f"{path} is not a .npz or .bin graph. Give tables with --edges and --nodes.")
