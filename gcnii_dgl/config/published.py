"""The papers' settings, for each model and named data set."""

from typing import Any

Settings = dict[str, Any]

_GCNII = {
    "layers": 64,
    "hidden": 64,
    "alpha": 0.1,
    "lambda_": 0.5,
    "dropout": 0.6,
    "beta_schedule": "log",
    "initial_residual": True,
    "identity_mapping": True,
    "residual": False,
    "layer_decay": 0.01,
    "epochs": 1500,
}
_KIPF = {
    "layers": 2,
    "hidden": 16,
    "dropout": 0.5,
    "bias": False,
    "layer_decay": 0.0,
    "epochs": 200,
}
_COMMON = {"lr": 0.01, "keep_best": "loss", "weight_decay": 5e-4}

# Every setting that a model takes, with its value on Cora. The last two are ours, not a paper's.
MODEL_SETTINGS: dict[str, Settings] = {
    "gcnii": _COMMON | _GCNII,
    "gcnii-star": _COMMON | _GCNII,
    "gcn": _COMMON | _KIPF | {"residual": False},
    "chebnet": _COMMON | _KIPF | {"order": 2, "compute_lambda_max": False},
    "appnp": _COMMON | {"layers": 10, "hidden": 64, "alpha": 0.1, "dropout": 0.5, "epochs": 1500},
    "spectral": _COMMON
    | {"layers": 2, "hidden": 32, "eigenvectors": 256, "dropout": 0.5}
    | {"layer_decay": 5e-4, "epochs": 200},
}

_PUBLIC_COLUMNS = ("layers", "hidden", "lambda_", "dropout", "layer_decay")
_GCNII_PUBLIC = {
    "cora": (64, 64, 0.5, 0.6, 0.01),
    "citeseer": (32, 256, 0.6, 0.7, 0.01),
    "pubmed": (16, 256, 0.4, 0.5, 5e-4),
}
# Layers, alpha, lambda, and one decay for all parameters. The width is 64 and dropout 0.5.
_GCNII_FULLY_SUPERVISED = {
    "cora": (64, 0.2, 0.5, 1e-4),
    "citeseer": (64, 0.5, 0.5, 5e-6),
    "pubmed": (64, 0.1, 0.5, 5e-6),
    "chameleon": (8, 0.2, 1.5, 5e-4),
    "cornell": (16, 0.5, 1.0, 1e-3),
    "texas": (32, 0.5, 1.5, 1e-4),
    "wisconsin": (16, 0.5, 1.0, 5e-4),
}


def published(model: str, name: str | None, fully_supervised: bool) -> Settings | None:
    """None where no paper has trained this model on this data."""
    settings, is_gcnii = MODEL_SETTINGS[model], model.startswith("gcnii")
    if fully_supervised and is_gcnii and name in _GCNII_FULLY_SUPERVISED:
        layers, alpha, lambda_, decay = _GCNII_FULLY_SUPERVISED[name]
        row = {"layers": layers, "alpha": alpha, "lambda_": lambda_, "dropout": 0.5}
        return settings | row | {"layer_decay": decay, "weight_decay": decay}
    if fully_supervised or name not in _GCNII_PUBLIC:
        return None
    if is_gcnii:
        return settings | dict(zip(_PUBLIC_COLUMNS, _GCNII_PUBLIC[name], strict=True))
    return settings
