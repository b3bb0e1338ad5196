"""Settings for a graph that nobody tuned for, from what it and its training labels show."""

from gcnii_dgl.config.models import Values
from gcnii_dgl.config.options import Options
from gcnii_dgl.config.traits import Traits

_FEW_LABELS = 50  # For each class.
_MANY_LABELS = 5000  # In all.
_DENSE_DEGREE = 20
_WEAK_SIGNAL, _CLEAR_SIGNAL = 0.1, 0.2  # Shares of the labels' variance.
_UNRELATED = 0.005  # Likeness.
_QUICK_GRAPH, _SMALL_GRAPH, _LARGE_GRAPH = 5000, 10_000, 100_000  # Nodes.
_NARROW, _WIDE = 32, 256  # Features.
_LABELS_FOR_NARROW, _LABELS_FOR_WIDE = 500, 2000  # From which ResGCNII is ahead.
_LABELS_PER_LAYER, _LABELS_PER_BIN = 150, 500
_MANY_LINKS, _MANY_GRAPHS = 15_000, 500
_MOST_RESIDUAL_LAYERS = 8  # Each one doubles the activations.


def model_for(traits: Traits) -> str:
    """ResGCNII for tables with enough labels. GCNII's smoothing suits words and few labels."""
    needed = _LABELS_FOR_NARROW if traits.features < _WIDE else _LABELS_FOR_WIDE
    is_table = not traits.are_words and not _has_few_labels(traits) and traits.labels >= needed
    return "resgcnii" if is_table else "gcnii"


def reach_of(traits: Traits) -> str:
    """Whose features say most about a node's label: its "own", those "near" it, or "far" ones."""
    if traits.explained is None:
        return "far"
    if _edges_are_noise(traits):
        return "own"
    own, far = traits.explained["own"], traits.explained["far"]
    near = max(traits.explained["one_hop"], traits.explained["two_hops"])
    if far > 1.2 * own + 0.01 and far > 0.9 * near:
        return "far"
    return "own" if own >= 1.5 * near else "near"


def _edges_are_noise(traits: Traits) -> bool:
    """True if a few labels show nothing, and the features show that neighbours are unrelated."""
    is_unrelated = traits.likeness is not None and abs(traits.likeness) < _UNRELATED
    return is_unrelated and _has_weak_signal(traits) and _has_few_labels(traits)


def _has_weak_signal(traits: Traits) -> bool:
    return traits.explained is not None and max(traits.explained.values()) < _WEAK_SIGNAL


def _has_few_labels(traits: Traits) -> bool:
    return traits.labels_per_class < _FEW_LABELS


def for_any_model(traits: Traits, given: Options) -> Values:
    """A value for each option that most models have. A model takes those that apply to it."""
    # Decay is a prior, which counts for less with each label. Many neighbours also average out
    # noise, while features that say little leave the model much of it to learn.
    prior = min(0.5, max(0.05, 2 / max(traits.degree, 1)))
    if _has_weak_signal(traits):
        prior = 2.0 if _has_few_labels(traits) else 5.0
    decay = float(f"{prior / traits.labels:.2g}")
    return {
        "hidden": 64,
        # Dropping one of a few measurements loses what the others cannot make up for.
        "dropout": 0.1 if traits.features < _NARROW else 0.3 if traits.features < _WIDE else 0.5,
        "weight_decay": decay,
        "layer_decay": decay,
        "bias": True,
        "epochs": 500,
    }


def for_gcnii(traits: Traits, given: Options) -> Values:
    reach, is_few, explained = reach_of(traits), _has_few_labels(traits), traits.explained or {}
    settings: Values = for_any_model(traits, given)
    settings |= {"schedule": "decay", "epochs": 300}
    settings["lr"] = 0.01 if traits.labels < _MANY_LABELS else 0.04
    # Validation costs a third of a step. On a small graph the best epoch is early and brief.
    settings["validate_every"] = 1 if traits.nodes < _SMALL_GRAPH else 2
    if reach == "own":
        alpha = 0.9 if explained["own"] >= _CLEAR_SIGNAL or _edges_are_noise(traits) else 0.3
        settings |= {"layers": 2, "alpha": alpha, "lambda_": 1.5}
    elif reach == "near":
        layers = 1 if explained["one_hop"] > explained["two_hops"] else 2
        # Many labels can learn from a node's own features, which a small alpha would average away.
        is_close = explained["own"] >= max(_CLEAR_SIGNAL, 0.9 * explained["two_hops"])
        alpha = 0.5 if is_close and not is_few else 0.05
        settings |= {"layers": layers, "alpha": alpha, "lambda_": 0.5}
    else:
        layers = 4 if traits.degree > _DENSE_DEGREE else 8
        settings |= {"layers": layers, "alpha": 0.1, "lambda_": 0.5}
    # A few measurements combine in ways that need more layers.
    if traits.features < _NARROW and not is_few:
        settings |= {"layers": max(4, settings["layers"]), "lambda_": 1.5}
        settings["residual"] = (given.layers or 0) <= _MOST_RESIDUAL_LAYERS
    return settings


def for_resgcnii(traits: Traits, given: Options, is_regression: bool) -> Values:
    """Deep where further hops still reach new nodes, and there are labels to learn that from."""
    useful = min(3 * (traits.distance or 0), traits.labels / _LABELS_PER_LAYER)
    # Exact measurements let a model recall each node's number. Noise stops that, but slows it.
    is_blurred = is_regression and traits.features < _NARROW
    layers = given.layers or min(24, max(4, 2 * round(useful / (4 if is_blurred else 2))))
    is_narrow, classes = traits.features < _NARROW, traits.labels / max(traits.labels_per_class, 1)
    saves_time = is_narrow and classes <= 8 and traits.nodes > _QUICK_GRAPH
    hidden = given.hidden or (32 if saves_time else 64)
    bins = traits.labels // _LABELS_PER_BIN  # Few labels overfit to ramps.
    decay = float(f"{1 / traits.labels:.2g}")
    return {
        "layers": layers,
        "hidden": hidden,
        "dropout": 0.25 if hidden <= 32 else 0.3,
        "input_dropout": 0.0 if is_narrow else 0.1 if traits.features < _WIDE else 0.3,
        "input_noise": 0.2 * is_blurred,
        "bins": bins and min(6, max(3, bins)),
        "epochs": 400 if is_blurred else 200 if layers < 12 else 300,
        "validate_every": 5,
        "lr": float(f"{0.02 * min(1, 32 / hidden) ** 0.8:.2g}"),
        "weight_decay": decay,
        "layer_decay": decay,
    }


def for_links(traits: Traits) -> Values:
    """Where links are few, the features matter more, and so does dropout."""
    is_small = traits.labels < _MANY_LINKS
    return {
        "layers": 3 if is_small else 2,
        "alpha": 0.3 if is_small else 0.15,
        "hidden": 256 if is_small else 128,
        "dropout": 0.0 if traits.features < _NARROW else 0.6 if is_small else 0.3,
        "lr": 0.004,
        "validate_every": 5,
    }


def for_graphs(traits: Traits) -> Values:
    """A few hundred graphs cannot teach many layers."""
    is_few = traits.labels < _MANY_GRAPHS
    return {"layers": 4 if is_few else 8, "epochs": 150 if is_few else 400, "lr": 0.004}


def wants_consistency(traits: Traits) -> bool:
    """Few labels, on a graph whose neighbours clearly agree."""
    is_clear = traits.explained is not None and traits.explained["far"] >= _CLEAR_SIGNAL
    is_small = traits.nodes <= _LARGE_GRAPH
    return _has_few_labels(traits) and reach_of(traits) == "far" and is_clear and is_small
