"""Classes as labels: a number for each node, or a row of 0 and 1. Unknown ones are negative."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.stamps import key_of_json, row_checksums, text_hashes
from gcnii_dgl.tasks.classes.numbering import class_key, renumbered, used_classes

_CHANCE_BITS = 16  # A copy must be this unlikely by chance, over all columns together.


class ClassLabels(Labels):
    @property
    def are_several(self) -> bool:
        return self.values.ndim == 2

    @property
    def kind(self) -> str:
        return "several labels" if self.are_several else "one label"

    @property
    def known(self) -> np.ndarray:
        return np.asarray((self.values >= 0).all(1)) if self.are_several else self.values >= 0

    @property
    def reading(self) -> dict[str, Any]:
        return {"multilabel": self.are_several}

    @property
    def key(self) -> int:
        return key_of_json(self.names) if self.names else self.numbering

    def codes(self) -> np.ndarray:
        if not self.are_several:
            return self.values
        return np.where(self.known, row_checksums(torch.from_numpy(self.values)) & 0x7FFFFFFF, -1)

    def hashes(self, nodes: np.ndarray) -> np.ndarray:
        own = self.values[nodes]
        count = own.shape[1] if self.are_several else own.max(initial=0) + 1
        names = text_hashes(map(class_key, self.names or map(str, range(count))))
        return own @ names[:count] if self.are_several else names[own]

    def tensor(self) -> Tensor:
        return torch.from_numpy(self.values).to(torch.float32 if self.are_several else torch.int64)

    def classes(self) -> np.ndarray | None:
        return None if self.are_several else self.values

    def arranged(self, is_learned: np.ndarray, schema: Schema) -> Labels:
        """Classes of test nodes alone come last."""
        if not self.names:
            return self
        learned = [self.names[index] for index in used_classes(self.values[is_learned])]
        values, names = renumbered(self.values, self.names, schema.classes or learned)
        return replace(self, values=values, names=names)

    @cached_property
    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes, and a number for each one's class or set of classes."""
        nodes = np.flatnonzero(self.known)
        return nodes, np.unique(self.codes()[nodes], return_inverse=True)[1]

    def are_restated_by(self, column: np.ndarray, columns: int) -> bool:
        """True if the column has one value for each class, and another for every other class."""
        nodes, groups = self._groups
        is_given = ~np.isnan(values := column[nodes])
        values, groups = values[is_given], groups[is_given]
        of_group = np.zeros(groups.max(initial=0) + 1)
        of_group[groups] = values
        if not len(values) or (of_group[groups] != values).any():
            return False
        counts = np.bincount(groups)
        shares = counts[counts > 0] / len(groups)
        bits = (len(groups) - len(shares)) * -(shares * np.log2(shares)).sum()
        is_distinct = len(np.unique(of_group[counts > 0])) == len(shares)
        return is_distinct and bits >= _CHANCE_BITS + np.log2(columns)

    def facts(self, sources: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """The classes' sizes, and the share of the edges whose ends have a label in common."""
        label = self.values
        if self.are_several:
            present, counts = np.arange(label.shape[1]), label[self.known].sum(0)
            bits = np.packbits(label > 0, axis=1)
            alike = (bits[sources] & bits[targets]).any(1)
        else:
            present, counts = np.unique(label[self.known], return_counts=True)
            alike = label[sources] == label[targets]
        names = [self.names[index] if self.names else str(index) for index in present]
        return {
            "several labels per node": self.are_several,
            "classes": dict(zip(names, counts.tolist(), strict=True)),
            "homophily": float(alike.mean()) if len(alike) else None,
        }
