"""Results as text for a terminal."""

import json
import os
from typing import Any

import typer

_MAX_LISTED = 20


def show(value: Any, as_json: bool = False, err: bool = False) -> None:
    """Under torchrun, the first process speaks for all."""
    if os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ:
        typer.echo(json.dumps(value) if as_json else printable(value), err=err)


def printable(text: Any) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def facts(values: dict[str, Any]) -> str:
    shown = {name: value for name, value in values.items() if value not in ({}, [], None)}
    width = max(map(len, shown), default=0)
    return "\n".join(f"{name:<{width}}  {_value(value)}" for name, value in shown.items())


def _value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key} ({_value(each)})" for key, each in value.items()]
    if isinstance(value, list):
        more = f", and {len(value) - _MAX_LISTED:,} more" * (len(value) > _MAX_LISTED)
        return ", ".join(map(str, value[:_MAX_LISTED])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.1 or not value else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def scores(figures: dict[str, Any]) -> str:
    """What `evaluate` returned: the overall scores, and then each of its tables."""
    from gcnii_dgl.tasks.metrics import TITLES

    titles = TITLES | {"accuracy": figures["metric"], "threshold": "threshold"}
    overall = {title: figures[name] for name, title in titles.items() if name in figures}
    tables = [
        [{title: name, **row} for name, row in figures[key].items()]
        for key, title in (("classes", "class"), ("targets", "target"))
        if key in figures
    ] + [value for value in figures.values() if isinstance(value, list)]
    about = {"scored": f"{figures.get('links') or figures['nodes']:,} {figures['subset']}"}
    return "\n\n".join([facts(about | overall), *map(table, tables)])


def table(records: list[dict[str, Any]]) -> str:
    import pandas as pd

    return pd.DataFrame(records).to_string(index=False, float_format="{:.4g}".format)
