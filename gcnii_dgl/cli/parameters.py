"""Turn declared options into a command's parameters."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from gcnii_dgl.declare import help_of

_PLAIN_TYPES = (bool, int, float)


class GroupedCommand(TyperCommand):
    """A command whose plain help lists its options under their groups."""

    def format_options(self, context: Any, formatter: Any) -> None:
        groups: dict[str, list] = {}
        for parameter in self.get_params(context):
            if record := parameter.get_help_record(context):
                title = f"{getattr(parameter, 'rich_help_panel', None) or 'General'} options"
                is_option = isinstance(parameter, TyperOption)
                groups.setdefault(title if is_option else "Arguments", []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def with_options(
    *declared: Any, without: tuple[str, ...] = (), also: Sequence[Field] = ()
) -> Callable:
    """Give a command's `**options` a flag for each field. A shared name appears once."""

    def decorate(command: Any) -> Any:
        own = list(inspect.signature(command).parameters.values())[:-1]
        known = {each.name: each for options in declared for each in fields(options)}
        known |= {each.name: each for each in also}
        added = [_parameter(each) for name, each in known.items() if name not in without]
        command.__signature__ = inspect.Signature([*own, *added])
        command.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
        return command

    return decorate


def _parameter(option: Field) -> inspect.Parameter:
    kind: Any = next((t for t in _PLAIN_TYPES if option.type in (t, t | None)), str)
    if option.type == tuple[str, ...] | None or option.metadata["repeats"]:
        kind = list[str]  # A repeated flag adds to the list.
    flag = option.name.rstrip("_").replace("_", "-")
    is_switch = kind is bool and option.default is not False
    default = typer.Option(
        None,
        f"--{flag}/--no-{flag}" if is_switch else f"--{flag}",
        help=help_of(option),
        rich_help_panel=option.metadata["group"],
        show_default=False,
    )
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, keyword, default=default, annotation=kind | None)


def given(declared: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The values on the command line that belong to these options."""
    own = (each for each in fields(declared) if options.get(each.name) not in (None, []))
    return {each.name: _value(each, options[each.name]) for each in own}


def _value(option: Field, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if option.metadata["repeats"]:
        return value if len(value) > 1 else value[0]
    return ",".join(map(str, value))
