"""Every option for reading a graph. This module imports nothing heavy: `gcnii --help` reads it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from gcnii_dgl.declare import option

TASKS = ("classification", "regression", "links")

_file = partial(option, group="File")
_column = partial(option, group="Column")
_graph = partial(option, group="Edge and split")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read a graph. From Python, a table may be a DataFrame, and `features` a matrix."""

    edges: Any = _file(
        "Edges: a table, a matrix or a graph file. - is standard input. One for each relation.",
        repeats=True,
    )
    nodes: Any = _file(
        "Table of nodes, with their labels and features. Repeat it for each type.", repeats=True
    )
    graphs: Any = _file("Table of whole graphs, with their labels.")
    features: Any = _file("Features in .npy, sparse .npz or JSON. Add --feature-columns for both.")
    config: Any = _file("Options in a YAML or JSON file, or those of a saved run.")
    encoding: str | None = _file("Of text files, such as cp1252 or utf-16. Default: UTF-8.")
    edge_format: str | None = _file(
        "list | matrix | adjlist, where unclear.", choices=("list", "matrix", "adjlist")
    )
    edge_header: bool | None = _file("Whether the edges have a header. Default: detected.")
    node_header: bool | None = _file("Whether the nodes have a header. Default: detected.")
    decimal: str | None = _file("The decimal mark, . or , where unclear.", choices=(".", ","))
    day_first: bool | None = _file("Whether 01/02/2024 starts with the day, where unclear.")

    id: str | None = _column("Node ids. Default: id, or else the first column.")
    source: str | None = _column("Edge sources. Default: source, src, from, or the first column.")
    target: str | None = _column("Edge targets. Default: target, dst, to, or the second column.")
    graph_column: str | None = _column("Says which graph a node is in, to label whole graphs.")
    weight: str | None = _column("Edge weights. Default: weight, if there is one.")
    label: str | None = _column("Labels, or a,b for several numbers. Default: label, class or y.")
    unlabelled: tuple[str, ...] | None = _column(
        "Labels that mean no label, such as -1. Add '' if all the others are classes."
    )
    task: str | None = _column(" | ".join(TASKS) + ". Default: classification.", choices=TASKS)
    split_column: str | None = _column("Holds train, val or test. Default: split.")
    feature_columns: tuple[str, ...] | None = _column("The features. Default: all usable columns.")
    ignore_columns: tuple[str, ...] | None = _column("Columns that are not features.")
    categorical: tuple[str, ...] | None = _column("Columns of categories that look like numbers.")
    multilabel: bool | None = _column("Nodes have several labels: a;b, or a row for each.")

    one_node_type: bool | None = _graph("Ends like user_id and item_id number the same nodes.")
    directed: bool | None = _graph("Keep the edges as they are: directed, and not merged.")
    split: int | None = _graph("Which of ten or so splits, from 0. On cora: a Geom-GCN one.", low=0)
    split_by: str | None = _graph("Dates or numbers, of the edges for links: test on the latest.")
    labels_per_class: int | None = _graph("Make a split with this many training labels.", low=1)
    seed: int = _graph("Seed of a split that is made here.", 0, low=0, high=2**62)
