"""Every training option. This module imports nothing heavy: `gcnii --help` reads it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from gcnii_dgl.config.models import DEFAULT_MODELS, MODELS
from gcnii_dgl.data.options import TASKS
from gcnii_dgl.declare import option
from gcnii_dgl.errors import InputError

if TYPE_CHECKING:
    import torch

METRICS = (
    "accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
    "r2",
    "mae",
    "rmse",
    "hits_at_100",
    "mrr",
)
SUBSETS = ("unseen", "all", "train", "val", "test")
BATCHINGS = ("full", "neighbor", "cluster", "graphs")

_model = partial(option, group="Model")
_target = partial(option, group="Target")
_training = partial(option, group="Training")
_batch = partial(option, group="Batch")
_device = partial(option, group="Device")
_run = partial(option, group="Run")
_search = partial(option, group="Search")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for. None leaves an option to be resolved, which gives `Settings`."""

    model: str | None = _model(
        " | ".join(MODELS) + ". Default: by the task and the data.", choices=tuple(MODELS)
    )
    layers: int | None = _model("Number of graph layers.", low=1, high=10_000)
    hidden: int | None = _model("Width of the layers.", low=1, high=65_536)
    alpha: float | None = _model("Share of the initial representation.", low=0, high=1)
    lambda_: float | None = _model("How slowly the weights' share, beta, falls with depth.", low=0)
    dropout: float | None = _model("Dropout rate.", low=0, high=1)
    input_dropout: float | None = _model("resgcnii: dropout rate of the features.", low=0, high=1)
    input_noise: float | None = _model("resgcnii: noise on the features, in deviations.", low=0)
    bins: int | None = _model("resgcnii: also cut each number at its quantiles.", low=0, high=256)
    label_inputs: bool | None = _model("resgcnii: take other nodes' known labels as inputs.")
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

    task: str | None = _target(
        " | ".join(TASKS) + ". Default: as the graph was loaded.", choices=TASKS
    )
    metric: str | None = _target(
        f"Stop and tune by {' | '.join(METRICS)}. Default: by the labels.", choices=METRICS
    )
    class_weight: str | Mapping[Any, float] | None = _target(
        "balanced, or weights such as fraud=20."
    )
    threshold: float | None = _target(
        "The probability that makes a node positive. Default: chosen on validation.", low=0, high=1
    )

    featureless: bool = _training("Ignore the features, and learn an embedding of each id.", False)
    scale_features: bool | None = _training("Rescale the features. Default: on unnamed data.")
    consistency: float | None = _training(
        "Weight of a loss that makes every node's prediction sharp and stable under dropout.", low=0
    )
    lr: float | None = _training("Adam's learning rate.", low=0)
    schedule: str | None = _training(
        "constant, or decay: the rate warms up, and falls to 0 over the second half of --epochs.",
        choices=("constant", "decay"),
    )
    weight_decay: float | None = _training("Decay of all but those in --layer-decay.", low=0)
    layer_decay: float | None = _training("Decay of the graph layers, except a GCN's first.", low=0)
    epochs: int | None = _training("Most epochs to train for.", low=1)
    patience: int | None = _training("Stop after this many epochs with no gain.", low=1)
    validate_every: int | None = _training("Least epochs from one validation to the next.", low=1)
    keep_best: str | None = _training(
        "Keep the epoch with the best validation loss, or any --metric.", choices=("loss", *METRICS)
    )
    seed: int = _training("Seed of the first run.", 0, low=0, high=2**62)
    runs: int = _training("Train this many times, with consecutive seeds.", 1, low=1)
    folds: int | None = _training("Cross-validate, with this many folds.", low=2)
    progress: bool | None = _training(
        "Show a bar. Default: in terminals and notebooks, and elsewhere lines."
    )

    batching: str | None = _batch(
        "full | neighbor | cluster | graphs. Default: the fastest that fits, exact if any is.",
        choices=BATCHINGS,
    )
    batch_size: int | None = _batch(
        "Training nodes (neighbor), nodes (cluster) or whole graphs a step.", low=1
    )
    fanouts: tuple[int, ...] | None = _batch("Neighbours to sample for each hop; -1 for all.")
    recompute: bool | None = _batch("Keep few activations, and compute the rest again.")
    workers: int = _batch("Processes that sample neighbours.", 0, low=0, high=256)
    max_memory: float | None = _batch("GB that training may add. Default: what is free.", low=0)

    device: "str | torch.device | None" = _device(
        "cpu, cuda or cuda:N. Default: a GPU if there is one."
    )
    mixed_precision: bool = _device("Train with bfloat16 products. It pays on GPUs.", False)
    peer_timeout: float = _device("Seconds to wait for another process.", 600, low=1, high=1e7)

    start_from: str | os.PathLike | None = _run(
        "Folder of a saved run, whose model is then trained further."
    )
    config: Any = _run("Options in a YAML or JSON file, or those of a saved run.")
    out: str | os.PathLike | None = _run(
        "Folder for the trained model, and for checkpoints until then."
    )
    resume: bool = _run("Go on from the checkpoint in that folder.", False)
    overwrite: bool = _run("Replace a run that is already there.", False)

    def recorded(self) -> dict[str, Any]:
        """The options as JSON, without those that say nothing about the result."""
        left_out = (
            "progress",
            "workers",
            "max_memory",
            "device",
            "peer_timeout",
            "config",
            "out",
            "resume",
            "overwrite",
        )
        values = {name: value for name, value in vars(self).items() if name not in left_out}
        start = self.start_from and str(self.start_from)
        if isinstance(self.class_weight, Mapping):
            values["class_weight"] = {str(k): float(v) for k, v in self.class_weight.items()}
        return values | {"fanouts": self.fanouts and list(self.fanouts), "start_from": start}


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    minutes: float | None = _search("Time for the search. Default: 10, without --trials.", low=1e-3)
    trials: int | None = _search("Most settings to try.", low=1)


NOT_TUNED = ("runs", "folds", "peer_timeout", "start_from")
MODEL_OPTIONS = tuple(each.name for each in fields(Options) if each.metadata["group"] == "Model")


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def possible_models(options: Options, subject: str | None = None) -> list[str]:
    """The model that is named, or else those of the default ones that take the given options.

    `subject` is what the data asks to predict, once that is known.
    """
    own = [name for name, entry in MODELS.items() if subject and entry.subject == subject]
    is_open = options.model is None or (options.model, subject) == ("gcnii", "links")
    models = own or list(DEFAULT_MODELS) if is_open else [str(options.model)]
    # Models of nodes serve whole graphs by their mean, but their outputs make poor link scores.
    made_for = MODELS[models[0]].subject or ("nodes" if subject == "links" else subject)
    if subject and made_for != subject:
        raise InputError(
            f"The model {models[0]} predicts {made_for}, not {subject}. Leave out --model."
        )
    for name in (*MODEL_OPTIONS[1:], "layer_decay"):
        value = getattr(options, name)
        if value is None or (name == "label_inputs" and not value):  # Any model can go without.
            continue
        takers = [model for model, entry in MODELS.items() if name in entry.settings]
        if set(models).isdisjoint(takers):
            raise InputError(
                f"--{name.rstrip('_').replace('_', '-')} applies to {', '.join(takers)}, not to "
                f"{' or '.join(models)}. Leave it out."
            )
        models = [model for model in models if model in takers]
    return models
