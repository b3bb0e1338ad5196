"""The mean of a model's weights over an epoch's steps.

Each batch pulls the weights towards its own part of the graph, and the mean cancels that. It is
what is validated and kept. Training goes on from the last step's weights. A model with running
statistics is not averaged, as those would fit the last step's weights alone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from gcnii_dgl.nn.statistics import statistics_of


class WeightAverage:
    def __init__(self, model: nn.Module) -> None:
        self.model, self.count = model, 0
        self.is_off = bool(statistics_of(model))
        self.means: dict[nn.Parameter, Tensor] = {}

    @torch.no_grad()
    def add(self) -> None:
        if self.is_off:
            return
        self.count += 1
        if self.count == 1:
            self.means = {w: w.clone() for w in self.model.parameters() if w.requires_grad}
            return
        for weight, mean in self.means.items():
            mean.lerp_(weight, 1 / self.count)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Add the present weights, and lend the model the mean. An epoch of one step has none."""
        if self.count:
            self.add()
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for weight, mean in self.means.items():
            weight.data, self.means[weight] = mean, weight.data
