"""Columns that must not be features, by their values: keys, and copies of the labels."""

from functools import cached_property

import numpy as np

_LEAST_KEYS = 20  # Fewer distinct numbers than this may well be measurements.
_CHANCE_BITS = 16  # A match must be this unlikely by chance, over all columns together.


def is_key(values: np.ndarray, is_named_like_one: bool) -> bool:
    """True for distinct whole numbers that count the rows, or that are named like a key."""
    if len(values) < _LEAST_KEYS or (values % 1).any():  # NaN fails too.
        return False
    could_be = is_named_like_one or np.ptp(values) == len(values) - 1
    return could_be and len(np.unique(values)) == len(values)


class LabelCopies:
    """Finds a column that has one value for each class, and another for every other class."""

    def __init__(self, label: np.ndarray, columns: int) -> None:
        self.label, self.least_bits = label, _CHANCE_BITS + np.log2(max(columns, 1))

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes, and a number for each one's class or set of classes."""
        if self.label.ndim == 1:
            nodes = np.flatnonzero(self.label >= 0)
            return nodes, self.label[nodes]
        nodes = np.flatnonzero((self.label >= 0).all(1))
        rows = np.packbits(self.label[nodes] > 0, axis=1)
        return nodes, np.unique(rows, axis=0, return_inverse=True)[1].ravel()

    def includes(self, values: np.ndarray) -> bool:
        """`values` has a number for each node, or NaN where the cell is empty."""
        nodes, classes = self._labelled
        is_given = ~np.isnan(values := values[nodes])
        values, classes = values[is_given], classes[is_given]
        of_class = np.zeros(classes.max(initial=0) + 1)
        of_class[classes] = values
        if not len(values) or (of_class[classes] != values).any():
            return False
        counts = np.bincount(classes)
        present, shares = counts > 0, counts[counts > 0] / len(classes)
        bits = (len(classes) - len(shares)) * -(shares * np.log2(shares)).sum()
        return len(np.unique(of_class[present])) == len(shares) and bits >= self.least_bits
