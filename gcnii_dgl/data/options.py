"""Every option for reading a graph. This module imports nothing heavy: `gcnii --help` reads it."""

from dataclasses import dataclass
from typing import Any

from gcnii_dgl.declare import option


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """From Python, a table may be a DataFrame, and `features` an array or a sparse matrix."""

    edges: Any = option("Edges: a table, a matrix or a graph file. - is standard input.")
    nodes: Any = option("Table of nodes, with their labels and features.")
    features: Any = option("Features in .npy, sparse .npz or JSON. Add --feature-columns for both.")
    encoding: str | None = option("Of text files, such as cp1252 or utf-16. Default: UTF-8.")
    edge_format: str | None = option(
        "list | matrix | adjlist, where unclear.", choices=("list", "matrix", "adjlist")
    )
    edge_header: bool | None = option("Whether the edges have a header. Default: detected.")
    node_header: bool | None = option("Whether the nodes have a header. Default: detected.")
    decimal: str | None = option("The decimal mark, . or , where unclear.", choices=(".", ","))
    day_first: bool | None = option("Whether 01/02/2024 starts with the day, where unclear.")

    id: str | None = option("Node ids. Default: id, or else the first column.")
    source: str | None = option("Edge sources. Default: source, src, from, or the first column.")
    target: str | None = option("Edge targets. Default: target, dst, to, or the second column.")
    weight: str | None = option("Edge weights. Default: weight, if there is one.")
    label: str | None = option("Labels. Default: label, class or y; with no header, the last.")
    unlabelled: tuple[str, ...] | None = option(
        "Labels that mean no label, such as -1. Add '' if all the others are classes."
    )
    task: str | None = option("What the labels are, where unclear.", choices=("classification",))
    split_column: str | None = option("Holds train, val or test. Default: split.")
    feature_columns: tuple[str, ...] | None = option("The features. Default: all usable columns.")
    ignore_columns: tuple[str, ...] | None = option("Columns that are not features.")
    categorical: tuple[str, ...] | None = option("Columns of categories that look like numbers.")
    multilabel: bool | None = option("Nodes have several labels: a;b, or a row for each.")

    one_node_type: bool = option("Ends like user_id and item_id number the same nodes.", False)
    directed: bool | None = option("Keep the edges as they are: directed, and not merged.")
    split: int | None = option("Which of ten or so splits, from 0. On cora: a Geom-GCN one.", low=0)
    split_by: str | None = option("Dates or numbers: train on the earliest, test on the latest.")
    labels_per_class: int | None = option("Make a split with this many training labels.", low=1)
    seed: int = option("Seed of a split that is made here.", 0, low=0, high=2**62)
