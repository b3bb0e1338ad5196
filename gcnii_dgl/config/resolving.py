"""The values of options that the user leaves open: published, or else chosen by the rules."""

import math
from dataclasses import asdict, replace

from torch import nn

from gcnii_dgl.config.building import name_of, shape_of
from gcnii_dgl.config.models import MODELS, Values
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, settings_text
from gcnii_dgl.config.plan import check_first_layer_fits, plan
from gcnii_dgl.config.published import published
from gcnii_dgl.config.resolved import Reasons, Settings
from gcnii_dgl.config.rules import by_rules, reach_of, wants_consistency
from gcnii_dgl.config.traits import Traits, traits_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.training_data import TrainingData

_PROBED = {"layers", "alpha", "lambda_", "weight_decay", "layer_decay"}  # The probe decides these.
_WHOSE = {"own": "a node's own", "near": "the nearest neighbours'", "far": "a wide neighbourhood's"}


def resolved(
    options: Options, own: nn.Module | None, data: TrainingData
) -> tuple[Settings, Reasons | None]:
    """The settings to train with and, where the rules chose them, the reasons."""
    model, traits = options.model if own is None else name_of(own), None
    if own is None:
        check_first_layer_fits(options, data)
    values = published(model, data.origin.name, data.origin.fully_supervised)
    if values is None:
        values, traits = _ruled(options, model, own is None, data)
    if options.metric:
        values = values | {"keep_best": options.metric}
    if options.identity_mapping is False:
        # Decay should pull the layers towards the identity. Towards zero, it stops all learning.
        values = values | {"layer_decay": 0.0}
    if values.get("eigenvectors"):
        asked = options.eigenvectors or values["eigenvectors"]
        options = replace(options, eigenvectors=min(asked, data.num_nodes))
    chosen = {
        name: value
        for name, value in values.items()
        if getattr(options, name) is None and (own is None or name not in MODEL_OPTIONS)
    }
    every: Values = {**vars(options), **chosen, "metric": data.task.metric}
    settings = Settings(**every)
    if chosen.get("consistency") and not consistency_fits(settings, data):
        settings = replace(settings, consistency=None)
        del chosen["consistency"]
    if traits is None:
        return settings, None
    seen = asdict(traits) | {"reach": traits.explained and reach_of(traits)}
    return settings, {"from": seen, "settings": chosen}


def _ruled(
    options: Options, model: str, is_built: bool, data: TrainingData
) -> tuple[Values, Traits]:
    """The rules' value for each of the model's options, and what they saw."""
    entry = MODELS[model]
    may_regularise = is_built and entry.is_gcnii and _is_one_batch(options, data)
    probed = [*entry.settings.keys() & _PROBED, *["consistency"] * may_regularise]
    traits = traits_of(data, is_built and any(getattr(options, name) is None for name in probed))
    ruled = by_rules(traits, model, options.layers) | {"keep_best": data.task.keep_best}
    values = {name: ruled.get(name, value) for name, value in entry.settings.items()}
    if is_built:
        values["scale_features"] = True
    if may_regularise and wants_consistency(traits):
        values["consistency"] = 1.0
    return values, traits


def consistency_fits(settings: Settings, data: TrainingData) -> bool:
    """Whether these settings leave the full batches that consistency needs, within memory."""
    shape = shape_of(None, settings, data.num_features, data.task.outputs)
    try:
        plan(replace(settings, consistency=1.0), data, shape, Team.current())
    except InputError:
        return False
    return True


def _is_one_batch(options: Options, data: TrainingData) -> bool:
    """Whether each step can predict one class for every node, as consistency needs."""
    may_batch = options.batch_size or options.fanouts
    is_full = options.batching == "full" or (options.batching is None and not may_batch)
    return is_full and len(data.graphs) == 1 and data.task.can_be_sharpened


def reasons_text(reasons: Reasons, task: Task) -> str:
    seen = reasons["from"]
    facts = (
        f"{task.labels_text.format(**seen)}, {seen['features']:,} features and "
        f"{seen['degree']:g} edges per node"
    )
    if seen["reach"]:
        facts += f", where {_WHOSE[seen['reach']]} features say most"
    switched_on = ("beta_schedule", "initial_residual", "identity_mapping")
    shown = {
        k: v for k, v in reasons["settings"].items() if k not in switched_on and v is not False
    }
    return f"For {facts}, chose {settings_text(shown)}."


def patience_for(steps: int) -> int:
    """The paper's 100 epochs of one step each, and fewer epochs where each takes many steps."""
    return max(10, round(100 / math.sqrt(steps)))
