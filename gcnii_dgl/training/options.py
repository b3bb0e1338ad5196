"""Every training option. This module imports nothing heavy: `gcnii --help` reads it."""

from dataclasses import dataclass
from functools import partial

from gcnii_dgl.declare import option

MODELS = ("gcnii", "gcnii-star")

_model = partial(option, group="Model")
_training = partial(option, group="Training")


@dataclass(frozen=True, kw_only=True)
class Options:
    """None stands for the data set's published setting, or else the default."""

    model: str = _model(" | ".join(MODELS), "gcnii", choices=MODELS)
    layers: int | None = _model("Number of graph layers.", low=1, high=10_000)
    hidden: int | None = _model("Width of the layers.", low=1, high=65_536)
    alpha: float | None = _model("Share of the initial representation.", low=0, high=1)
    lambda_: float | None = _model("How slowly the weights' share, beta, falls with depth.", low=0)
    dropout: float | None = _model("Dropout rate.", low=0, high=1)
    beta_schedule: str = _model(
        "log: ln(lambda / layer + 1). linear: lambda / layer.", "log", choices=("log", "linear")
    )
    initial_residual: bool = _model("Mix the initial representation into every layer.", True)
    identity_mapping: bool = _model("Mix the identity into every weight matrix.", True)
    residual: bool = _model("Add each layer's input to its output.", False)

    lr: float | None = _training("Adam's learning rate.", low=0)
    weight_decay: float | None = _training("Decay of the input and output layers.", low=0)
    layer_decay: float | None = _training("Decay of the graph layers.", low=0)
    epochs: int | None = _training("Most epochs to train for.", low=1)
    patience: int | None = _training("Stop after this many epochs with no better loss.", low=1)
    seed: int = _training("Seed of the first run.", 0, low=0, high=2**62)
    runs: int = _training("Train this many times, with consecutive seeds.", 1, low=1)
    progress: bool | None = _training("Show a progress bar. Default: in terminals and notebooks.")
