"""Training, validation and test nodes: the data's own, or made from a seed."""

from itertools import combinations

import numpy as np

from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart

SPLITS = ("train", "val", "test")
MASK_NAMES = {
    "train": ("train_mask",),
    "val": ("val_mask", "valid_mask", "validation_mask"),
    "test": ("test_mask",),
}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
Masks = dict[str, np.ndarray]
_VALIDATION_PER_CLASS = 30


def masks_in(graph: WholeOrPart, view: str = "ndata") -> Masks:
    """The masks in a graph's `ndata` or `edata`, under any of their usual names."""
    fields = getattr(graph, view)
    return {
        split: fields[key].bool().numpy(force=True)
        for split, keys in MASK_NAMES.items()
        for key in reversed(keys)
        if key in fields
    }


def count_splits(masks: Masks) -> int:
    return max((mask.size // len(mask) for mask in masks.values() if mask.size), default=0)


def strata_of(labels: Labels) -> np.ndarray:
    """The group that each node is split within: its class, or -1 if unlabelled."""
    classes = labels.classes()
    return np.where(labels.known, 0 if classes is None else classes, -1)


def choose_split(masks: Masks, labels: Labels, options: DataOptions, where: str) -> Masks:
    """The split to use. `masks` are the data's own, with a column for each of several splits."""
    labelled, strata = labels.known, strata_of(labels)
    if options.labels_per_class:
        if options.split is not None or labels.classes() is None:
            raise InputError("labels_per_class needs one class for each node, and no --split.")
        return _stratified(strata, options.seed, options.labels_per_class)
    masks = {name: m.astype(bool).reshape(len(strata), -1) for name, m in masks.items() if m.size}
    count = count_splits(masks)
    if options.split is not None and options.split >= count:
        choice = f"Choose from 0 to {count - 1}." if count else "Leave --split out to make one."
        raise InputError(f"{where} has no split number {options.split}. {choice}")
    if not masks:
        return _stratified(strata, options.seed)
    masks = {name: m[:, min(options.split or 0, m.shape[1] - 1)] for name, m in masks.items()}
    check_disjoint(masks, where)
    chosen = {name: masks.get(name, False) & labelled for name in SPLITS}
    if not chosen["val"].any():  # Early stopping needs some: a fifth of the training nodes.
        chosen["val"] = _stratified(np.where(chosen["train"], strata, -1), options.seed)["val"]
        chosen["train"] = chosen["train"] & ~chosen["val"]
    return chosen


def check_disjoint(masks: Masks, where: str, ids: np.ndarray | None = None) -> None:
    for first, second in combinations(masks, 2):
        if len(both := np.flatnonzero(masks[first] & masks[second])):
            raise InputError(
                f"{where}: the {first} and {second} splits overlap in {len(both)} nodes, such as "
                f"node {both[0] if ids is None else ids[both[0]]}. Put each node in one at most."
            )


def _stratified(strata: np.ndarray, seed: int, per_class: int | None = None) -> Masks:
    """60/20/20 in each class, or `per_class` for training. Negative strata are left out."""
    nodes = np.random.default_rng(seed).permutation(np.flatnonzero(strata >= 0))
    nodes = nodes[np.argsort(strata[nodes], kind="stable")]
    _, starts, sizes = np.unique(strata[nodes], return_index=True, return_counts=True)
    if per_class:
        train = np.minimum(per_class, sizes)
        val = np.minimum(_VALIDATION_PER_CLASS, (sizes - train + 1) // 2)
    else:
        train = np.ceil(0.6 * sizes - 0.5)
        val = np.ceil((sizes - train) / 2)
    rank = np.arange(len(nodes)) - starts.repeat(sizes)
    part = np.full(len(strata), -1)
    part[nodes] = (rank >= train.repeat(sizes)).astype(int) + (rank >= (train + val).repeat(sizes))
    return {name: part == index for index, name in enumerate(SPLITS)}
