"""What this package needs to know of a graph's labels. Each task has its own kind of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

if TYPE_CHECKING:
    from gcnii_dgl.data.meaning.schema import Schema


@dataclass(frozen=True, eq=False)
class Labels(ABC):
    """The target of each of a graph's nodes, and the names of the outputs that predict it."""

    values: np.ndarray
    names: list[str] | None = None
    numbering: int = 0  # The key of the names that they were loaded with, even if those are lost.

    @property
    @abstractmethod
    def kind(self) -> str:
        """The `Task.kind` that learns them."""

    @property
    @abstractmethod
    def known(self) -> np.ndarray:
        """A mask of the nodes that have a label."""

    @property
    @abstractmethod
    def reading(self) -> dict[str, Any]:
        """The options with which new data gives labels of this kind."""

    @property
    @abstractmethod
    def key(self) -> int:
        """What a node's stamp holds, to show later what its label stands for."""

    @abstractmethod
    def codes(self) -> np.ndarray:
        """One number for each node's label, by which a later edit shows. It is -1 for none."""

    @abstractmethod
    def hashes(self, nodes: np.ndarray) -> np.ndarray:
        """A 64-bit hash of these nodes' labels. Saved runs hold them, so they must never change."""

    @abstractmethod
    def tensor(self) -> Tensor:
        """The labels as `ndata["label"]` holds them."""

    @abstractmethod
    def are_restated_by(self, column: np.ndarray, columns: int) -> bool:
        """Whether one of so many columns, as numbers with NaN for gaps, only copies the labels."""

    @abstractmethod
    def facts(self, sources: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """What `describe` says of them, given the edges between labelled nodes."""

    def classes(self) -> np.ndarray | None:
        """Each node's one class, or -1. None for labels that do not put nodes into classes."""
        return None

    def placed(self, nodes: np.ndarray, count: int) -> "Labels":
        """These labels on some of `count` nodes, where the others have none."""
        is_numbers = self.values.dtype.kind == "f"
        values = np.full((count, *self.values.shape[1:]), np.nan if is_numbers else -1)
        values[nodes] = self.values
        return replace(self, values=values.astype(self.values.dtype))

    def arranged(self, is_learned: np.ndarray, schema: "Schema") -> "Labels":
        """The labels in the order of a model's outputs. Only `is_learned` nodes may shape it."""
        return self
