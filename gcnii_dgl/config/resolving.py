"""The values of options that the user leaves open: published, or else chosen by the rules."""

import math
from collections.abc import Collection
from dataclasses import asdict, replace

from torch import nn

from gcnii_dgl.config import rules
from gcnii_dgl.config.building import name_of, shape_of
from gcnii_dgl.config.models import MODELS, Values
from gcnii_dgl.config.options import MODEL_OPTIONS, Options, possible_models, settings_text
from gcnii_dgl.config.plan import check_first_layer_fits, plan
from gcnii_dgl.config.published import published
from gcnii_dgl.config.resolved import Reasons, Settings
from gcnii_dgl.config.traits import Traits, traits_of, with_distance, with_probe
from gcnii_dgl.errors import InputError
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.training_data import TrainingData

_PROBED = {"layers", "alpha", "lambda_", "weight_decay", "layer_decay"}  # The probe decides these.
_LEAST_EPOCHS, _LEAST_VALIDATIONS = 20, 20
_WHOSE = {"own": "a node's own", "near": "the nearest neighbours'", "far": "a wide neighbourhood's"}


def resolved(
    options: Options, own: nn.Module | None, data: TrainingData
) -> tuple[Settings, Reasons | None]:
    """The settings to train with and, where the rules chose them, the reasons."""
    models, traits = possible_models(options, data.subject) if own is None else [name_of(own)], None
    if own is None:
        check_first_layer_fits(options, data)
    options = replace(options, model=models[0]) if own is None and options.model else options
    values = published(models[0], data.origin.name, data.origin.fully_supervised)
    if values is None:
        values, traits = _ruled(options, models, own is None, data)
    values = {"model": models[0]} | values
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
    seen = asdict(traits) | {"reach": traits.explained and rules.reach_of(traits)}
    return settings, {"from": seen, "settings": chosen}


def _ruled(
    options: Options, models: list[str], is_built: bool, data: TrainingData
) -> tuple[Values, Traits]:
    """The rules' choice among these models, their value for its options, and what they saw."""
    traits = traits_of(data)
    model = rules.model_for(traits) if models[1:] and not options.consistency else models[0]
    entry = MODELS[model]
    extra: Values = {"scale_features": True} if is_built else {}
    if entry.subject:
        ruled = rules.for_links(traits) if entry.subject == "links" else rules.for_graphs(traits)
    elif entry.family == "resgcnii":
        traits = with_distance(traits, data) if is_built and not options.layers else traits
        ruled = rules.for_resgcnii(traits, options, data.task.has_units)
    else:
        is_gcnii = is_built and entry.family == "gcnii"
        may_regularise = is_gcnii and _is_one_batch(options, data)
        probed = [*entry.settings.keys() & _PROBED, *["consistency"] * may_regularise]
        if is_built and any(getattr(options, name) is None for name in probed):
            traits = with_probe(traits, data)
        ruled = (rules.for_gcnii if is_gcnii else rules.for_any_model)(traits, options)
        if may_regularise and rules.wants_consistency(traits):
            extra["consistency"] = 1.0
    is_one = len(data.graphs) == 1 and data.subject == "nodes"
    ruled["label_inputs"] = is_one and not options.consistency
    ruled["keep_best"] = data.keep_best
    values = {name: ruled.get(name, value) for name, value in entry.settings.items()}
    return {"model": model} | values | extra, traits


def consistency_fits(settings: Settings, data: TrainingData) -> bool:
    """Whether these settings leave the full batches that consistency needs, within memory."""
    shape = shape_of(None, settings, data)
    try:
        plan(replace(settings, consistency=1.0), data, shape, Team.current())
    except InputError:
        return False
    return True


def _is_one_batch(options: Options, data: TrainingData) -> bool:
    """Whether each step can predict one class for every node, as consistency needs."""
    may_batch = options.batch_size or options.fanouts
    is_full = options.batching == "full" or (options.batching is None and not may_batch)
    return is_full and data.suits_consistency


def reasons_text(reasons: Reasons, task: Task) -> str:
    seen = reasons["from"]
    facts = (
        f"{task.labels_text.format(**seen)}, {seen['features']:,} features and "
        f"{seen['degree']:g} edges per node"
    )
    if seen["reach"]:
        facts += f", where {_WHOSE[seen['reach']]} features say most"
    if seen["distance"]:
        facts += f", {seen['distance']:g} hops across"
    unsaid = ("beta_schedule", "initial_residual", "identity_mapping", "validate_every")
    shown = {
        k: v
        for k, v in reasons["settings"].items()
        if k not in unsaid and v not in (None, "constant") and v is not False
    }
    return f"For {facts}, chose {settings_text(shown) or 'nothing beyond your options'}."


def paced(settings: Settings, steps: int, ruled: Collection[str], runs_out: bool) -> Settings:
    """The settings with their lengths fitted to epochs of so many steps.

    The paper waits for 100 epochs of one step each, and fewer serve where each takes many. The
    same holds for the length of a decay, if it is among the options that were `ruled`. A run that
    `runs_out` has no patience unless it was given one.
    """
    epochs, every = settings.epochs, settings.validate_every
    if settings.schedule == "decay" and "epochs" in ruled:
        epochs = max(_LEAST_EPOCHS, round(epochs / math.sqrt(steps)))
    if "validate_every" in ruled:  # Consistency takes its targets from validation.
        every = 1 if settings.consistency else max(1, min(every, epochs // _LEAST_VALIDATIONS))
    patience = settings.patience or (epochs if runs_out else max(10, round(100 / math.sqrt(steps))))
    return replace(settings, epochs=epochs, patience=patience, validate_every=every)
