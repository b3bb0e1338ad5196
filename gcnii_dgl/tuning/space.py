"""The settings that `tune` tries."""

from typing import Any

import optuna

from gcnii_dgl.config.models import Values

_GRIDS: dict[str, tuple] = {
    "model": ("gcnii", "gcnii-star"),
    "hidden": (32, 64, 128, 256),
    "residual": (False, True),
    "order": (1, 2, 3, 4),
    "consistency": (0.0, 0.5, 1.0, 2.0),
}
_RANGES = {
    "alpha": (0.02, 0.9),
    "lambda_": (0.2, 3.0),
    "lr": (0.003, 0.03),
    "weight_decay": (1e-7, 0.02),
    "layer_decay": (1e-7, 0.05),
}
SEARCHED = (*_GRIDS, *_RANGES, "layers", "dropout")

# Good settings for unlike kinds of graph. Each changes the defaults, and they are tried first.
STARTS: tuple[Values, ...] = (
    # Narrow and barely regularised, for labels that follow from a few features in a deep way.
    # Each residual layer doubles the activations, so more of them train worse.
    {"model": "gcnii-star", "layers": 6, "alpha": 0.1, "lambda_": 1.5, "residual": True}
    | {"hidden": 32, "lr": 0.02, "dropout": 0.05, "weight_decay": 1e-7, "layer_decay": 1e-7},
    {"layers": 16, "alpha": 0.1, "lambda_": 0.5, "residual": False},
    {"layers": 2, "alpha": 0.05, "lambda_": 0.5, "residual": False},
    {"model": "gcnii-star", "layers": 2, "alpha": 0.5, "lambda_": 1.5, "residual": False},
)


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
