"""Buffers that a forward pass may change, such as BatchNorm's running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dgl
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.propagation.partitioned import GraphPart

_PROBED_NODES = 8


def statistics_of(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Each such buffer's module and name. A module with `has_fixed_buffers` has none."""
    return [
        (module, name)
        for module in model.modules()
        if not getattr(module, "has_fixed_buffers", False)
        for name, buffer in module._buffers.items()
        if buffer is not None
    ]


class Snapshot:
    """A model's statistics as they are now. Inside `with`, the model works on copies of them."""

    def __init__(self, model: nn.Module) -> None:
        self._values = {
            place: place[0].get_buffer(place[1]).clone() for place in statistics_of(model)
        }

    def __enter__(self) -> None:
        self._own = {(module, name): module._buffers[name] for module, name in self._values}
        for (module, name), value in self._values.items():
            module._buffers[name] = value.clone()

    def __exit__(self, *_: Any) -> None:
        for (module, name), value in self._own.items():
            module._buffers[name] = value


def check_runs_on_parts(model: nn.Module, part: GraphPart, training: bool) -> None:
    """Refuse a model that would take statistics of one part for those of the whole graph."""
    width, weighted = part.ndata["feat"].shape[1], "weight" in part.edata
    if not is_plain(model) and _mixes_rows(model, width, weighted, training):
        raise InputError(
            f"This {type(model).__name__} combines nodes that no edge joins, as BatchNorm does, "
            "and each process sees only its own. Use LayerNorm, or run it on the whole graph."
        )


@torch.no_grad()
def _mixes_rows(model: nn.Module, width: int, weighted: bool, training: bool) -> bool:
    """Whether nodes with no edge between them affect each other, as they do under BatchNorm."""
    weight = next(model.parameters())
    graph = dgl.graph(([], []), num_nodes=_PROBED_NODES)
    feat = torch.rand(_PROBED_NODES, width, generator=torch.Generator().manual_seed(0)).to(weight)
    weights = [weight.new_empty(0)] * weighted

    def first_rows(feat: Tensor) -> Tensor:
        with torch.random.fork_rng([weight.device] * weight.is_cuda), Snapshot(model):
            return model(graph, feat, *weights)[:-1]

    with in_mode(model, training):
        before, after = first_rows(feat), first_rows(torch.cat([feat[:-1], 10 * feat[-1:] + 1]))
    return not torch.allclose(before, after, rtol=1e-4, atol=1e-6, equal_nan=True)


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Put the model in training or evaluation mode, and afterwards each module in its own again."""
    modes = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
