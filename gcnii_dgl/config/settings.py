"""The values of options that the user leaves open: published, or else chosen by the rules."""

import math
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from gcnii_dgl.config.building import name_of, shape_of
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, settings_text
from gcnii_dgl.config.plan import check_first_layer_fits, plan
from gcnii_dgl.config.published import MODEL_SETTINGS, published
from gcnii_dgl.config.rules import by_rules, reach_of, wants_consistency
from gcnii_dgl.errors import InputError
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import Task

_DIGITS = {"layers": 32, "dropout": 0.1, "epochs": 300}
_PROBED = {"layers", "alpha", "lambda_", "weight_decay", "layer_decay"}  # The probe decides these.
_WHOSE = {"own": "a node's own", "near": "the nearest neighbours'", "far": "a wide neighbourhood's"}


def completed(
    options: Options, own: nn.Module | None, task: Task
) -> tuple[Options, dict[str, Any] | None]:
    """And, where the rules chose, what they saw and what they chose."""
    model, origin, traits = options.model if own is None else name_of(own), task.origin, None
    if own is None:
        check_first_layer_fits(options, task)
    values = published(model, origin.name, origin.fully_supervised)
    if origin.name == "digits" and model.startswith("gcnii"):
        values = MODEL_SETTINGS[model] | _DIGITS
    if values is None:
        may_regularise = model.startswith("gcnii") and _is_one_batch(options, task)
        probed = [*MODEL_SETTINGS[model].keys() & _PROBED, *["consistency"] * may_regularise]
        traits = task.traits(own is None and any(getattr(options, name) is None for name in probed))
        ruled = by_rules(traits, model, options.layers)
        values = {name: ruled.get(name, value) for name, value in MODEL_SETTINGS[model].items()}
        if own is None:
            values["scale_features"] = True
            if may_regularise and wants_consistency(traits):
                values["consistency"] = 1.0
    if options.identity_mapping is False:
        # Decay should pull the layers towards the identity. Towards zero, it stops all learning.
        values = values | {"layer_decay": 0.0}
    if values.get("eigenvectors"):
        asked = options.eigenvectors or values["eigenvectors"]
        options = replace(options, eigenvectors=min(asked, task.num_nodes))
    chosen = {
        name: value
        for name, value in values.items()
        if getattr(options, name) is None and (own is None or name not in MODEL_OPTIONS)
    }
    if chosen.get("consistency") and not consistency_fits(replace(options, **chosen), task):
        del chosen["consistency"]
    if traits is None:
        return replace(options, **chosen), None
    seen = asdict(traits) | {"reach": traits.explained and reach_of(traits)}
    return replace(options, **chosen), {"from": seen, "settings": chosen}


def consistency_fits(options: Options, task: Task) -> bool:
    """For settled options: whether they leave the full batches that it needs, within memory."""
    shape = shape_of(None, options, task.num_features, task.num_classes)
    try:
        plan(replace(options, consistency=1.0), task, shape, Team.current())
    except InputError:
        return False
    return True


def _is_one_batch(options: Options, task: Task) -> bool:
    """Whether each step can predict one label for every node, as consistency needs."""
    may_batch = options.batch_size or options.fanouts
    is_full = options.batching == "full" or (options.batching is None and not may_batch)
    return is_full and len(task.graphs) == 1 and not task.is_multilabel


def reasons_text(reasons: dict[str, Any]) -> str:
    seen = reasons["from"]
    facts = (
        f"{seen['labels_per_class']:g} labels per class, {seen['features']:,} features and "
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
