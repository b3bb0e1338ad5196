"""What a run's options resolve to."""

from dataclasses import dataclass
from typing import Any, TypedDict

import torch

from gcnii_dgl.config.models import Values
from gcnii_dgl.config.options import Options


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The options of a run, with a value for each that applies to its model.

    The way of batching and the patience are filled in last, by the memory plan.
    """

    model: str = "gcnii"
    lr: float
    weight_decay: float
    epochs: int
    keep_best: str
    schedule: str = "constant"
    validate_every: int = 1
    metric: str = "accuracy"
    device: torch.device = torch.device("cpu")  # noqa: RUF009


Reasons = TypedDict("Reasons", {"from": dict[str, Any], "settings": Values})
"""What the rules for unnamed data saw, and the settings that they chose."""
