"""What a reader is asked for, and the two forms in which it hands over a graph."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import Masks
from gcnii_dgl.data.options import DataOptions


class Request(NamedTuple):
    """One call to `load_graph`."""

    options: DataOptions = DataOptions()
    remembered: frozenset[str] = frozenset()  # Options from a model, which new data may not need.
    schema: Schema = Schema()  # Of the model that the data is read for.

    def given(self, name: str) -> Any:
        """An option's value if the caller gave it, and else None."""
        return None if name in self.remembered else getattr(self.options, name)

    def name_in(self, option: str, names: Any) -> str | None:
        """The column or field that an option names, unless only the training data had it."""
        name = getattr(self.options, option)
        return name if name is not None and name in names else self.given(option)


@dataclass
class Arrays:
    """A graph whose nodes are numbered from 0. Unknown labels are negative."""

    where: str  # For messages.
    count: int
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    feat: Any = None  # A matrix, or a table's columns.
    label: np.ndarray | None = None
    masks: Masks = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)
    directed: bool = False  # Unless the options say otherwise.
    ids: np.ndarray | None = None  # Text or numbers. Without them, the nodes' own numbers serve.
    is_drawn: bool = False  # The masks are from an earlier `load_graph`, not the data's own.
    numbering: int = 0  # The key of class names that were lost.


class Tables(NamedTuple):
    """A graph as a table of edges and, if the format has one, a table of nodes."""

    edges: Table
    nodes: Table | None = None
