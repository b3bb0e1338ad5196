"""Whether a module runs this package's code alone, which is what every fast path assumes."""

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.units import UNIT_HOOKS

# The methods that a fast path may skip, reorder, or call on some of the rows.
_METHODS = frozenset(
    (
        "forward",
        "embed",
        "scaled",
        "encode",
        "initial",
        "steps",
        "step",
        "decode",
        "project",
        "lower",
        "finish",
    )
)
_ACTIVATIONS = (None, nn.functional.relu, torch.relu)


def is_plain(module: nn.Module) -> bool:
    """False if any part is someone else's, is overridden, or has a hook or parametrisation."""
    return are_plain(list(module.modules()))


def are_plain(modules: list[nn.Module]) -> bool:
    """Whether all these modules are plain, and have no parts outside the list."""
    known = set(map(id, modules))
    return (
        not _has_global_hooks()
        and all(map(_is_our_class, set(map(type, modules))))
        and not any(map(_was_changed, modules))
        and all(known.issuperset(map(id, each._modules.values())) for each in modules)
    )


def overrides(module: nn.Module, *names: str) -> bool:
    """Whether any of these methods is not the one that this package wrote."""
    return any(name in vars(module) or not _is_ours(getattr(type(module), name)) for name in names)


def check_can_run_whole(model: nn.Module, *methods: str) -> None:
    """Refuse a model that must call a layer whole, but overrides a method that sees half of it."""
    if changed := [name for name in methods if overrides(model, name)]:
        raise InputError(
            f"This {type(model).__name__} overrides {changed[0]}, which sees half of a layer that "
            "has a hook or was replaced, and so cannot be halved. Override forward instead."
        )


def was_rewritten(module: nn.Module) -> bool:
    """Whether this module alone has a forward hook, or a method, that its class does not give."""
    hooks = _has_forward_hooks(module)
    return hooks or not vars(module).keys().isdisjoint(_METHODS)


def has_hooks(module: nn.Module) -> bool:
    return _has_global_hooks() or _has_own_hooks(module)


def _is_our_class(kind: type) -> bool:
    methods = (getattr(kind, name) for name in _METHODS if hasattr(kind, name))
    is_called_plainly = kind.__call__ is nn.Module.__call__
    return kind is nn.ModuleList or (is_called_plainly and all(map(_is_ours, methods)))


def _is_ours(function: object) -> bool:
    """Whether we wrote a function, by its globals: `functools.wraps` copies our `__module__`."""
    return getattr(function, "__globals__", {}).get("__name__", "").startswith("gcnii_dgl.")


def _was_changed(module: nn.Module) -> bool:
    own = vars(module)
    return (
        _has_own_hooks(module)
        or not own.keys().isdisjoint(_METHODS)
        or own.get("activation") not in _ACTIVATIONS
    )


def _has_forward_hooks(module: nn.Module) -> bool:
    before, after = module._forward_pre_hooks, module._forward_hooks
    return bool(before or after) and any(
        hook not in UNIT_HOOKS for hook in (*before.values(), *after.values())
    )


def _has_own_hooks(module: nn.Module) -> bool:
    return _has_forward_hooks(module) or bool(module._backward_hooks or module._backward_pre_hooks)


def _has_global_hooks() -> bool:
    return bool(
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )
