"""Options that are declared once, as dataclass fields, and serve Python and the command alike."""

import difflib
import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, field, fields
from typing import Any, TypeVar

from gcnii_dgl.errors import InputError, check_range

Declared = TypeVar("Declared")
Function = TypeVar("Function", bound=Callable)
_LIST_ITEMS: dict[Any, type] = {tuple[int, ...] | None: int, tuple[str, ...] | None: str}


def option(
    help: str,
    default: Any = None,
    *,
    group: str = "",
    low: float | None = None,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    repeats: bool = False,
) -> Any:
    metadata = {"help": help, "group": group, "low": low, "high": high, "choices": choices}
    return field(default=default, metadata=metadata | {"repeats": repeats})


def help_of(declared: Field) -> str:
    """An option's help, with its default where that is a value."""
    default = declared.default
    is_shown = default is not None and not isinstance(default, bool)
    return declared.metadata["help"] + f" Default: {default}." * is_shown


def documented(*declared: type, without: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """List these options, by group, at the end of a function's docstring."""
    groups: dict[str, list[str]] = {}
    for each in (each for options in declared for each in fields(options)):
        if each.name not in without:
            line = textwrap.fill(f"{each.name}: {help_of(each)}", 92, subsequent_indent=" " * 4)
            groups.setdefault(each.metadata["group"], []).append(textwrap.indent(line, " " * 4))

    def decorate(function: Function) -> Function:
        parts = (f"{group} options:\n" + "\n".join(lines) for group, lines in groups.items())
        function.__doc__ = "\n\n".join([inspect.cleandoc(function.__doc__ or ""), *parts])
        return function

    return decorate


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or with the first few of them."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, 1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."


def _as_tuple(name: str, value: Any, item: type) -> tuple:
    """A list, or text with commas as on the command line."""
    values = value.split(",") if isinstance(value, str) else value
    try:
        return tuple(
            item(str(each).strip())
            for each in (values if isinstance(values, Iterable) else [values])
        )
    except ValueError:
        raise InputError(f"{name} must be whole numbers, such as 10,10, not {value!r}.") from None


def checked(declared: type[Declared], values: Mapping[str, Any]) -> Declared:
    """Build the options, refusing unknown names and values outside their declared range."""
    known = {each.name: each for each in fields(declared)}  # type: ignore[arg-type]
    given = {}
    for name, value in values.items():
        if name not in known:
            raise InputError(f"Unknown option {name!r}. {suggestion(name, known)}")
        if value is None:
            continue
        rules, kind = known[name].metadata, known[name].type
        if rules["low"] is not None:
            whole = kind in (int, int | None)
            check_range(name, value, rules["low"], rules["high"], whole=whole)
            value = int(value) if whole else float(value)
        if rules["choices"] and str(value).replace("-", "_") in rules["choices"]:
            value = str(value).replace("-", "_")
        if rules["choices"] and value not in rules["choices"]:
            raise InputError(
                f"Unknown {name} {value!r}. {suggestion(str(value), rules['choices'])}"
            )
        if kind in (bool, bool | None) and not isinstance(value, bool):
            raise InputError(f"{name} must be True or False, not {value!r}.")
        if (item := _LIST_ITEMS.get(kind)) is not None:
            value = _as_tuple(name, value, item)
        given[name] = value
    return declared(**given)
