"""The settings that `tune` tries."""

from collections.abc import Collection
from typing import Any

import optuna

from gcnii_dgl.config.models import MODELS, Values
from gcnii_dgl.config.options import Options
from gcnii_dgl.config.resolved import Settings

_GRIDS: dict[str, tuple] = {
    "family": ("gcnii", "resgcnii"),
    "model": ("gcnii", "gcnii-star"),
    "hidden": (32, 64, 128, 256),
    "residual": (False, True),
    "order": (1, 2, 3, 4),
    "consistency": (0.0, 0.5, 1.0, 2.0),
    "input_noise": (0.0, 0.1, 0.2, 0.3),
    "bins": (0, 3, 6, 12),
    "label_inputs": (False, True),
    "epochs": (200, 100, 300, 400, 800),
}
_RANGES = {
    "alpha": (0.02, 0.9),
    "lambda_": (0.2, 3.0),
    "lr": (0.003, 0.05),
    "weight_decay": (1e-7, 0.02),
    "layer_decay": (1e-7, 0.05),
}
_SEARCHED = (*list(_GRIDS)[2:], *_RANGES, "layers", "dropout", "input_dropout")

# Good settings for unlike kinds of graph. Each changes its family's defaults, and they come first.
_STARTS: tuple[Values, ...] = (
    {"family": "resgcnii"},
    {"family": "gcnii"},
    {"family": "resgcnii", "layers": 16, "hidden": 32, "epochs": 400},
    {"family": "gcnii", "layers": 16, "alpha": 0.1, "lambda_": 0.5, "residual": False},
    {"family": "gcnii", "layers": 2, "alpha": 0.05, "lambda_": 0.5, "residual": False},
    {"family": "gcnii", "model": "gcnii-star", "layers": 2, "alpha": 0.5, "lambda_": 1.5}
    | {"residual": False},
)


def starts_after(default: str, families: Collection[str]) -> list[Values]:
    """The first trials: the `default` family's own settings, and then the `_STARTS` that apply."""
    papers = next((n for n in families if n != "resgcnii" and not MODELS[n].subject), None)
    starts = [each | {"family": papers} if each["family"] == "gcnii" else each for each in _STARTS]
    first = {"family": default}
    return [first, *(each for each in starts if each != first and each["family"] in families)]


def open_names(given: Options, defaults: Settings) -> list[str]:
    """The options to search, for the model that has these defaults."""
    return [
        name
        for name in _SEARCHED
        if getattr(given, name) is None
        and getattr(defaults, name) is not None
        and (name != "label_inputs" or defaults.label_inputs)
        and (
            name != "epochs" or defaults.model in ("resgcnii", "links")
        )  # Patience ends the others' trials.
    ]


def suggested(trial: optuna.Trial, name: str) -> Any:
    if name in _GRIDS:
        return trial.suggest_categorical(name, _GRIDS[name])
    if name in _RANGES:
        return float(f"{trial.suggest_float(name, *_RANGES[name], log=True):.2g}")
    if name == "layers":
        return trial.suggest_int(name, 1, 32, log=True)
    return round(trial.suggest_float(name, 0, 0.8), 2)


def nearest(name: str, value: Any) -> Any:
    """The value in the space that is closest to this one."""
    if name in _GRIDS:
        return value if value in _GRIDS[name] else _GRIDS[name][0]
    low, high = _RANGES.get(name, (1, 32) if name == "layers" else (0, 0.8))
    return min(max(value, low), high)
