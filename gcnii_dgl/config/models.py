"""The table of models. This module imports nothing heavy: `gcnii --help` reads it."""

from collections.abc import Callable
from typing import Any, NamedTuple

Values = dict[str, Any]
"""Options by name."""


class Entry(NamedTuple):
    """What `fit` needs to know of a model's name."""

    class_name: str  # As the package exports it.
    settings: Values  # Every option that it takes, with its value on Cora.
    arguments: Callable[[Values], Values] = dict  # From its options to its constructor's keywords.
    family: str | None = None  # The model whose published settings and rules apply to it.
    subject: str | None = None  # Links or graphs, if it is made for those alone.


def _star(options: Values) -> Values:
    return options | {"variant": True, "absorb_alpha": True}


def _chebnet(options: Values) -> Values:
    others = {name: value for name, value in options.items() if name != "compute_lambda_max"}
    return others | ({"lambda_max": None} if options["compute_lambda_max"] else {})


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
_RESIDUAL = {
    "layers": 4,
    "hidden": 64,
    "alpha": 0.1,
    "dropout": 0.5,
    "input_dropout": 0.5,
    "input_noise": 0.0,
    "bins": 0,
    "label_inputs": True,
    "layer_decay": 0.0,
    "weight_decay": 0.0,
    "schedule": "decay",
    "epochs": 200,
}
_KIPF = {
    "layers": 2,
    "hidden": 16,
    "dropout": 0.5,
    "bias": False,
    "layer_decay": 0.0,
    "epochs": 200,
}
STEADY = {"schedule": "constant", "validate_every": 1}  # As the papers train, and format 1 did.
_COMMON = {"lr": 0.01, "keep_best": "loss", "weight_decay": 5e-4} | STEADY

_APPNP = {"layers": 10, "hidden": 64, "alpha": 0.1, "dropout": 0.5, "epochs": 1500}
_SPECTRAL = {"layers": 2, "hidden": 32, "eigenvectors": 256, "dropout": 0.5, "epochs": 200}
_SHORT = {"weight_decay": 0.0, "schedule": "decay"}
_LINKS = {"layers": 2, "hidden": 128, "alpha": 0.15, "dropout": 0.5, "epochs": 100} | _SHORT
_POOLED = {"layers": 8, "hidden": 64, "alpha": 0.1, "dropout": 0.0, "epochs": 400} | _SHORT

# The settings of resgcnii, appnp, spectral, links and pooled are ours, not a paper's.
MODELS = {
    "gcnii": Entry("GCNII", _COMMON | _GCNII, family="gcnii"),
    "gcnii-star": Entry("GCNII", _COMMON | _GCNII, _star, family="gcnii"),
    "resgcnii": Entry("ResGCNII", _COMMON | _RESIDUAL, family="resgcnii"),
    "gcn": Entry("GCN", _COMMON | _KIPF | {"residual": False}),
    "chebnet": Entry(
        "ChebNet", _COMMON | _KIPF | {"order": 2, "compute_lambda_max": False}, _chebnet
    ),
    "appnp": Entry("APPNP", _COMMON | _APPNP),
    "spectral": Entry("SpectralCNN", _COMMON | _SPECTRAL | {"layer_decay": 5e-4}),
    "links": Entry("LinkGCNII", _COMMON | _LINKS, family="links", subject="links"),
    "pooled": Entry("PooledGCNII", _COMMON | _POOLED, family="pooled", subject="graphs"),
}
DEFAULT_MODELS = ("gcnii", "resgcnii")  # Those that the rules choose between.
