"""Known labels as a model's inputs, and training that hides the ones it learns from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# The share of the labels that a step shows, by the quantiles of its distribution. Most steps show
# most, as prediction does. The others teach the model to serve a graph that has few or none.
_QUANTILES, _SHARES = (0, 0.2, 0.33, 1), (0, 0, 0.5, 0.95)
_CHECKED_ROWS = 4096


class KnownLabels(NamedTuple):
    """The labels of the nodes that are `shown`, as rows of `width` numbers."""

    label: Tensor
    shown: Tensor  # A mask of the nodes.
    encode: Callable[[Tensor], Tensor]
    width: int

    def has_any(self) -> bool:
        """Whether any label that is shown means something to the model."""
        nodes = self.shown.nonzero()[:, 0]
        return any(self.rows(some).any() for some in nodes.split(_CHECKED_ROWS))

    def rows(self, nodes: Tensor | slice = slice(None)) -> Tensor:
        """A row for each of these nodes, which is all zeros unless the node is shown."""
        shown = self.shown[nodes]
        rows = torch.zeros(len(shown), self.width)
        if shown.any():  # A graph without labels has a placeholder, of any shape.
            encoded = self.encode(self.label[nodes][shown])
            rows[shown, : encoded.shape[1]] = encoded.to(rows.dtype)
        return rows


def hidden_at_random(known: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """`known` with some labels hidden, and a mask of the `rows` whose own label is.

    The first of the `rows` is hidden if no other is, so that each step has something to learn.
    """
    share = float(np.interp(torch.rand(1).item(), _QUANTILES, _SHARES))
    shown = torch.rand(len(known), device=known.device) < share
    shown[rows[:1]] &= ~shown[rows].all()
    return known * shown[:, None], ~shown[rows]
