"""Settings for a graph that nobody tuned for, from what it and its training labels show."""

from gcnii_dgl.config.models import MODELS, Values
from gcnii_dgl.config.traits import Traits

_FEW_LABELS = 50  # For each class.
_DENSE_DEGREE = 20
_WEAK_SIGNAL, _CLEAR_SIGNAL = 0.1, 0.2  # Shares of the labels' variance.
_UNRELATED = 0.005  # Likeness.
_LARGE_GRAPH = 100_000  # Nodes.
_MOST_RESIDUAL_LAYERS = 8  # Each one doubles the activations.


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


def by_rules(traits: Traits, model: str, given_layers: int | None = None) -> Values:
    """A value for each option. A model takes those that apply to it."""
    reach, is_few = reach_of(traits), _has_few_labels(traits)
    is_narrow = traits.features < 32
    explained = traits.explained or {}
    # Decay is a prior, which counts for less with each label. Many neighbours also average out
    # noise, while features that say little leave the model much of it to learn.
    prior = min(0.5, max(0.05, 2 / max(traits.degree, 1)))
    if _has_weak_signal(traits):
        prior = 2.0 if is_few else 5.0
    decay = float(f"{prior / traits.labels:.2g}")
    settings: Values = {
        "hidden": 64,
        # Dropping one of a few measurements loses what the others cannot make up for.
        "dropout": 0.1 if is_narrow else 0.3 if traits.features < 256 else 0.5,
        "weight_decay": decay,
        "layer_decay": decay,
        "bias": True,
        "epochs": 500,
    }
    if not MODELS[model].is_gcnii:
        return settings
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
    if is_narrow and not is_few:  # A few measurements combine in ways that need more layers.
        settings |= {"layers": max(4, settings["layers"]), "lambda_": 1.5}
        settings["residual"] = (given_layers or 0) <= _MOST_RESIDUAL_LAYERS
    return settings


def wants_consistency(traits: Traits) -> bool:
    """Few labels, on a graph whose neighbours clearly agree."""
    is_clear = traits.explained is not None and traits.explained["far"] >= _CLEAR_SIGNAL
    is_small = traits.nodes <= _LARGE_GRAPH
    return _has_few_labels(traits) and reach_of(traits) == "far" and is_clear and is_small
