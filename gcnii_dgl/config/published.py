"""The papers' settings, for each model and named data set."""

from gcnii_dgl.config.models import MODELS, Values

_DIGITS = {"layers": 32, "dropout": 0.1, "epochs": 300}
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


def published(model: str, name: str | None, fully_supervised: bool) -> Values | None:
    """The settings listed for this model on this named data, or None if there are none."""
    settings, is_gcnii = MODELS[model].settings, MODELS[model].family == "gcnii"
    if is_gcnii and name == "digits":
        return settings | _DIGITS
    if fully_supervised and is_gcnii and name in _GCNII_FULLY_SUPERVISED:
        layers, alpha, lambda_, decay = _GCNII_FULLY_SUPERVISED[name]
        row = {"layers": layers, "alpha": alpha, "lambda_": lambda_, "dropout": 0.5}
        return settings | row | {"layer_decay": decay, "weight_decay": decay}
    if fully_supervised or name not in _GCNII_PUBLIC or MODELS[model].family not in (None, "gcnii"):
        return None
    if is_gcnii:
        return settings | dict(zip(_PUBLIC_COLUMNS, _GCNII_PUBLIC[name], strict=True))
    return settings
