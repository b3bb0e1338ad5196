"""A model for regression computes standardised numbers, and a hook gives them the user's units.

Another weighs a graph's relations. Training and inference leave both out, and do their work.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import nn

_raw: ContextVar[nn.Module | None] = ContextVar("raw", default=None)
UNIT_HOOKS: list[Callable] = []


def sets_units(hook: Callable) -> Callable:
    """Mark a forward hook as one of those, which no fast path need honour."""
    UNIT_HOOKS.append(hook)
    return hook


def wants_raw_outputs(model: nn.Module) -> bool:
    return _raw.get() is model


@contextmanager
def raw_outputs(model: nn.Module) -> Iterator[None]:
    token = _raw.set(model)
    try:
        yield
    finally:
        _raw.reset(token)
