"""The values of options that the user leaves open: published where there are any."""

import math
from dataclasses import replace
from typing import Any

from gcnii_dgl.training.options import Options

_PAPER = {"alpha": 0.1, "lr": 0.01, "weight_decay": 5e-4, "epochs": 1500}
_COLUMNS = ("layers", "hidden", "lambda_", "dropout", "layer_decay")
_PUBLISHED = {
    "cora": (64, 64, 0.5, 0.6, 0.01),
    "citeseer": (32, 256, 0.6, 0.7, 0.01),
    "pubmed": (16, 256, 0.4, 0.5, 5e-4),
    "digits": (32, 64, 0.5, 0.1, 0.01),
}
_UNNAMED = (8, 64, 0.5, 0.5, 5e-4)


def completed(options: Options, name: str | None) -> Options:
    row = _PUBLISHED.get(name or "", _UNNAMED)
    values: dict[str, Any] = _PAPER | dict(zip(_COLUMNS, row, strict=True))
    if row is _UNNAMED:
        values["weight_decay"] = 1e-5
    if name == "digits":
        values["epochs"] = 300
    return replace(options, **{k: v for k, v in values.items() if getattr(options, k) is None})


def patience_for(steps: int) -> int:
    """The paper's 100 epochs of one step each, and fewer epochs where each takes many steps."""
    return max(10, round(100 / math.sqrt(steps)))
