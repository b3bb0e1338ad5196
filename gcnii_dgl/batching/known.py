"""Known labels as a model's inputs, and training that hides the ones it learns from."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# A step shows a share of the labels from this range or, now and then, none. So the model also
# learns to serve a graph that has few.
_LEAST_SHOWN, _MOST_SHOWN, _CHANCE_OF_NONE = 0.5, 0.95, 0.07


class KnownLabels(NamedTuple):
    """The labels of the nodes that are `shown`, as rows of `width` numbers."""

    label: Tensor
    shown: Tensor  # A mask of the nodes.
    encode: Callable[[Tensor], Tensor]
    width: int

    def rows(self, nodes: Tensor | slice = slice(None)) -> Tensor:
        """A row for each of these nodes, which is all zeros unless the node is shown."""
        shown = self.shown[nodes]
        encoded, rows = self.encode(self.label[nodes][shown]), torch.zeros(len(shown), self.width)
        rows[shown, : encoded.shape[1]] = encoded.to(rows.dtype)
        return rows


def hidden_at_random(known: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """`known` with some labels hidden, and a mask of the `rows` whose own label is.

    The first of the `rows` is hidden if no other is, so that each step has something to learn.
    """
    chance, place = torch.rand(2).tolist()
    share = (_LEAST_SHOWN + place * (_MOST_SHOWN - _LEAST_SHOWN)) * (chance >= _CHANCE_OF_NONE)
    shown = torch.rand(len(known), device=known.device) < share
    shown[rows[:1]] &= ~shown[rows].all()
    return known * shown[:, None], ~shown[rows]
