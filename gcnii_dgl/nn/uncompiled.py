"""Keep `torch.compile` out of our layers. It can follow neither DGL's calls nor the kernels."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable)


def uncompiled(function: Function) -> Function:
    """The function as it is, also inside a compiled model, whose other parts are then compiled."""
    shielded = torch._disable_dynamo(function)  # Unlike the public one, it imports nothing yet.

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (shielded if "torch._dynamo" in sys.modules else function)(*arguments, **keywords)

    return cast(Function, call)
