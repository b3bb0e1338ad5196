"""Every training option. This module imports nothing heavy: `gcnii --help` reads it."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from gcnii_dgl.config.published import MODEL_SETTINGS
from gcnii_dgl.declare import option
from gcnii_dgl.errors import InputError

MODELS = tuple(MODEL_SETTINGS)
SUBSETS = ("unseen", "all", "train", "val", "test")
BATCHINGS = ("full", "neighbor", "cluster")

_model = partial(option, of_model=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    """None stands for the data set's published setting, or else the default."""

    model: str = _model(" | ".join(MODELS), "gcnii", choices=MODELS)
    layers: int | None = _model("Number of graph layers.", low=1, high=10_000)
    hidden: int | None = _model("Width of the layers.", low=1, high=65_536)
    alpha: float | None = _model("Share of the initial representation.", low=0, high=1)
    lambda_: float | None = _model("How slowly the weights' share, beta, falls with depth.", low=0)
    dropout: float | None = _model("Dropout rate.", low=0, high=1)
    beta_schedule: str | None = _model(
        "log: ln(lambda / layer + 1). linear: lambda / layer.", choices=("log", "linear")
    )
    initial_residual: bool | None = _model("Mix the initial representation into every layer.")
    identity_mapping: bool | None = _model("Mix the identity into every weight matrix.")
    residual: bool | None = _model("Add each layer's input to its output.")
    bias: bool | None = _model("gcn, chebnet: give each layer a bias.")
    order: int | None = _model("chebnet: the polynomials' top degree, K.", low=1, high=1000)
    compute_lambda_max: bool | None = _model("chebnet: use the graph's lambda_max rather than 2.")
    eigenvectors: int | None = _model("spectral: how many to use, from the lowest.", low=1)

    featureless: bool = option("Ignore the features, and learn an embedding of each id.", False)
    scale_features: bool | None = option("Rescale the features. Default: on unnamed data.")
    consistency: float | None = option(
        "Weight of a loss that makes every node's prediction sharp and stable under dropout.", low=0
    )
    lr: float | None = option("Adam's learning rate.", low=0)
    weight_decay: float | None = option("Decay of all but those in --layer-decay.", low=0)
    layer_decay: float | None = option("Decay of the graph layers, except a GCN's first.", low=0)
    epochs: int | None = option("Most epochs to train for.", low=1)
    patience: int | None = option("Stop after this many epochs with no gain.", low=1)
    keep_best: str | None = option(
        "Keep the epoch with the best validation loss | accuracy.", choices=("loss", "accuracy")
    )
    seed: int = option("Seed of the first run.", 0, low=0, high=2**62)
    runs: int = option("Train this many times, with consecutive seeds.", 1, low=1)
    progress: bool | None = option("Show a progress bar. Default: in terminals and notebooks.")

    batching: str | None = option(
        "full | neighbor | cluster. Default: the fastest that fits, exact if any is.",
        choices=BATCHINGS,
    )
    batch_size: int | None = option("Training nodes (neighbor) or nodes (cluster) a step.", low=1)
    fanouts: tuple[int, ...] | None = option("Neighbours to sample for each hop; -1 for all.")
    recompute: bool | None = option("Keep few activations, and compute the rest again.")
    workers: int = option("Processes that sample neighbours.", 0, low=0, high=256)
    max_memory: float | None = option("GB that training may add. Default: what is free.", low=0)

    device: Any = option("cpu, cuda or cuda:N. Default: a GPU if there is one.")
    mixed_precision: bool = option("Train with bfloat16 products. It pays on GPUs.", False)
    peer_timeout: float = option("Seconds to wait for another process.", 600, low=1, high=1e7)

    start_from: Any = option("Folder of a saved run, whose model is then trained further.")
    out: Any = option("Folder for the trained model, and for checkpoints until then.")
    resume: bool = option("Go on from the checkpoint in that folder.", False)
    overwrite: bool = option("Replace a run that is already there.", False)

    def recorded(self) -> dict[str, Any]:
        """As JSON, without the options that say nothing about the result."""
        left_out = (
            "progress",
            "workers",
            "max_memory",
            "device",
            "peer_timeout",
            "out",
            "resume",
            "overwrite",
        )
        values = {name: value for name, value in vars(self).items() if name not in left_out}
        start = self.start_from and str(self.start_from)
        return values | {"fanouts": self.fanouts and list(self.fanouts), "start_from": start}


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    minutes: float | None = option("Time for the search. Default: 10, without --trials.", low=1e-3)
    trials: int | None = option("Most settings to try.", low=1)
    metric: str | None = option(
        "accuracy | roc-auc. Default: roc-auc for two classes.", choices=("accuracy", "roc-auc")
    )


NOT_TUNED = ("runs", "peer_timeout", "start_from")
MODEL_OPTIONS = tuple(each.name for each in fields(Options) if each.metadata["of_model"])


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def check_applicable(options: Options) -> None:
    for name in (*MODEL_OPTIONS[1:], "layer_decay"):
        if getattr(options, name) is not None and name not in MODEL_SETTINGS[options.model]:
            takers = [model for model, settings in MODEL_SETTINGS.items() if name in settings]
            raise InputError(
                f"--{name.rstrip('_').replace('_', '-')} applies to {', '.join(takers)}, not to "
                f"{options.model}. Leave it out."
            )
