"""Options from a file, a saved run or a mapping. This module imports nothing heavy."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from gcnii_dgl.config.models import MODELS, STEADY
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, TuneOptions
from gcnii_dgl.data.files import RUN_FILE, reading
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

_DECLARED = {
    each.name: each for kind in (DataOptions, Options, TuneOptions) for each in fields(kind)
}
_BATCHING = ("batching", "batch_size", "fanouts", "recompute")
_OF_A_MODEL = (*MODEL_OPTIONS, "layer_decay", "scale_features", "consistency")
# An option that is given, and is not as stored, also takes the place of these stored ones.
_REPLACES = {
    **dict.fromkeys(_BATCHING[:3], _BATCHING),
    **dict.fromkeys(["model", "start_from"], _OF_A_MODEL),
    **dict.fromkeys(["runs", "folds"], ("runs", "folds")),
    "metric": ("keep_best",),
    "data": ("edges", "nodes", "features", "graphs"),
}


def with_config(options: Mapping[str, Any], *declared: type) -> dict[str, Any]:
    """The options that are given, on top of those of their `config` that these classes declare."""
    given = {name: value for name, value in options.items() if value is not None}
    wanted = {each.name for kind in declared for each in fields(kind)}
    stored = read_config(given.pop("config", {}))
    for name in given.keys() & _REPLACES.keys():
        if given[name] != stored.get(name):
            wanted -= set(_REPLACES[name])
    return {name: value for name, value in stored.items() if name in wanted} | given


def read_config(config: Any) -> dict[str, Any]:
    """The options in a mapping, in `run.options`, in a YAML or JSON file, or in a run's folder."""
    where = "config"
    if isinstance(config, Options):
        config = _of_a_run(config.recorded())
    elif isinstance(config, str | os.PathLike):
        where, config = str(config), _read(Path(config))
    if not isinstance(config, Mapping):
        raise InputError(f"{where} must map options to their values, as in `layers: 8`.")
    options = {}
    for key, value in config.items():
        name = "lambda_" if key == "lambda" else str(key).replace("-", "_")
        if name not in _DECLARED and name != "data":
            raise InputError(f"{where} has no option {key!r}. {suggestion(name, _DECLARED)}")
        if value is not None:
            options[name] = _as_declared(name, value)
    return options


def _read(path: Path) -> Any:
    import yaml

    path = path / RUN_FILE if path.is_dir() else path
    with reading(path, yaml.YAMLError, KeyError, TypeError):
        if path.suffix.lower() != ".json":
            return yaml.safe_load(path.read_bytes())
        content = json.loads(path.read_bytes())
        if "format_version" not in content:
            return _of_a_run(content["options"]) if "runs" in content else content
        read_as = {name: value for name, value in content["reading"].items() if name in _DECLARED}
        read_as |= content["reading"].get("for_training", {})
        return read_as | _of_a_run(content["training"]["options"])


def _of_a_run(options: Mapping[str, Any]) -> dict[str, Any]:
    """A run's options, without the class that it names for a model that was given to it."""
    is_built = options["model"] in MODELS
    options = STEADY | dict(options)
    return {k: v for k, v in options.items() if v is not None and (k != "model" or is_built)}


def _as_declared(name: str, value: Any) -> Any:
    """YAML takes 5e-4 for text, and a column named 3 for a number."""
    kind = _DECLARED[name].type if name in _DECLARED else str
    if isinstance(value, str) and kind in (float, float | None):
        try:
            return float(value)
        except ValueError:
            return value
    return str(value) if kind == str | None and isinstance(value, int) else value
