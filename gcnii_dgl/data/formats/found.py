"""What a reader is asked for, and the two forms in which it hands over a graph."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import SPLITS, Masks
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart

UNMARKED = len(SPLITS)  # In `Arrays.edge_split`, an edge in no split, which is left out.


class LabelReader(Protocol):
    """How a task reads its labels. `Task` describes each method."""

    @property
    def name(self) -> str: ...

    def unlabelled(self, count: int) -> Labels: ...

    def from_columns(
        self,
        table: Table,
        positions: list[int],
        nodes: np.ndarray,
        is_test: np.ndarray,
        request: "Request",
    ) -> Labels: ...

    def from_array(self, values: np.ndarray, request: "Request", where: str) -> Labels: ...

    def in_graph(self, graph: WholeOrPart, schema: Schema) -> Labels: ...


class Request(NamedTuple):
    """One call to `load_graph`."""

    task: LabelReader
    options: DataOptions = DataOptions()
    remembered: frozenset[str] = frozenset()  # Options from a model, which new data may not need.
    schema: Schema = Schema()  # Of the model that the data is read for.

    @property
    def is_for_links(self) -> bool:
        """Whether the edges are what is split and predicted."""
        return self.task.name == "links"

    def of_nodes(self) -> "Request":
        """The request for a node table, which has no split where the edges have it."""
        unsplit = replace(self.options, split_by=None, split_column=None)
        return self._replace(options=unsplit) if self.is_for_links else self

    def given(self, name: str) -> Any:
        """An option's value if the caller gave it, and else None."""
        return None if name in self.remembered else getattr(self.options, name)

    def name_in(self, option: str, names: Any) -> str | None:
        """The column or field that an option names, unless only the training data had it."""
        name = getattr(self.options, option)
        return name if name is not None and name in names else self.given(option)


@dataclass
class Arrays:
    """A graph whose nodes are numbered from 0."""

    where: str  # For messages.
    count: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    feat: Any = None  # A matrix, or a table's columns.
    labels: Labels | None = None
    masks: Masks = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    directed: bool = False  # Unless the options say otherwise.
    ids: np.ndarray | None = None  # Text or numbers. Without them, the nodes' own numbers serve.
    is_drawn: bool = False  # The masks are from an earlier `load_graph`, not the data's own.
    edge_split: np.ndarray | None = None  # For links, each edge's position in `SPLITS`.
    edge_times: np.ndarray | None = None  # In place of that. Minus infinity is for training.
    relations: np.ndarray | None = (
        None  # Among several node types, each edge's number of one, from 1.
    )
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # More for `ndata`.


class Tables(NamedTuple):
    """A graph as a table of edges and, if the format has one, a table of nodes."""

    edges: Table
    nodes: Table | None = None
    graphs: Table | None = None  # With a label for each of many graphs.


def edge_split_of(masks: Masks) -> np.ndarray | None:
    """For each edge, the first split whose mask has it. Without training edges, the rest are."""
    if not masks:
        return None
    if any(mask.ndim != 1 for mask in masks.values()):
        raise InputError("The edges have several splits. Keep one column of each mask.")
    rest = UNMARKED if np.any(masks.get("train")) else 0
    return np.select([masks.get(split, np.False_) for split in SPLITS], range(UNMARKED), rest)
