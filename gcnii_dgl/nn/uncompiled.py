"""Keep `torch.compile` out of our layers. It can follow neither DGL's calls nor the kernels."""

import functools
import sys
from typing import Any, cast

import torch

from gcnii_dgl.declare import Function


def uncompiled(function: Function) -> Function:
    """The function as it is, also inside a compiled model, whose other parts are then compiled."""
    shielded = torch._disable_dynamo(function)  # Unlike the public one, it imports nothing yet.

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return (shielded if "torch._dynamo" in sys.modules else function)(*arguments, **keywords)

    return cast(Function, call)
