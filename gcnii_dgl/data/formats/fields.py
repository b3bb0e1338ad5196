"""Which named fields of a graph or an archive are its features, labels, split and weights.

A field that looks like one of those is used or refused, and never passed over.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import key_of, words_of
from gcnii_dgl.data.meaning.splits import MASK_NAMES, SPLIT_WORDS, SPLITS, Masks
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

# The first of each is ours, and wins. Among the others, only one may be present.
_LABELS = ("label", "labels", "node_label", "node_labels", "y", "class", "gnd", "group")
_WEIGHTS = ("weight", "weights", "edge_weight", "edge_weights", "w", "value")
_FEATURES = (
    *("feat", "feats", "feature", "features", "node_feat", "node_feats", "node_features", "x", "h"),
    *("attr", "attr_matrix", "attributes"),
)
_MASK_WORDS = {"mask", "masks", "is", "idx", "index", "indices", "id", "ids", "nodes", "set"}
_LIKE_WEIGHTS = {"weight", "weights", "wt"}
_LIKE_FEATURES = {"feat", "feats", "feature", "features", "emb", "embedding", "embeddings"}
_LIKE_A_SPLIT = {*SPLIT_WORDS, "split", "splits"}


def _open_fields(names: Iterable[str], request: Request) -> list[str]:
    """The fields that are neither DGL's, nor ours, nor left out by the caller."""
    ignored = set(map(key_of, request.options.ignore_columns or ()))
    return [n for n in names if not n.startswith(("_", "gcnii_")) and key_of(n) not in ignored]


def _chosen(
    names: list[str], usual: tuple[str, ...], given: str | None, flag: str, where: str
) -> str | None:
    if given is not None and given not in names:
        raise InputError(f"{where} has no field {given!r}. {suggestion(given, names)}")
    if given is not None or usual[0] in names:
        return given or usual[0]
    found = [name for name in names if key_of(name) in usual]
    if len(found) > 1:
        raise InputError(
            f"{where} has the fields {found[0]!r} and {found[1]!r}. Choose one, as in {flag} "
            f"{found[0]!r}."
        )
    return next(iter(found), None)


def _passed_over(where: str, name: str, what: str, use: str) -> InputError:
    return InputError(
        f"{where}: the field {name!r} looks like {what}. {use}, or leave it out with "
        f"--ignore-columns {name!r}."
    )


def weight_field(names: Iterable[str], request: Request, where: str) -> str | None:
    """The name of the edge weights. A model that was trained without any takes only `weight`."""
    names = _open_fields(names, request)
    usual = _WEIGHTS[:1] if request.schema.weighted is False else _WEIGHTS
    chosen = _chosen(names, usual, request.name_in("weight", names), "--weight", where)
    for name in () if chosen or request.schema.is_trained else names:
        if _LIKE_WEIGHTS.intersection(words_of(name)):
            raise _passed_over(where, name, "edge weights", f"Use it with --weight {name!r}")
    return chosen


def label_field(names: Iterable[str], request: Request, where: str) -> str | None:
    names = _open_fields(names, request)
    return _chosen(names, _LABELS, request.name_in("label", names), "--label", where)


def feature_fields(
    fields: Mapping[str, Any], count: int, request: Request, where: str
) -> list[str]:
    """The names of the features, among the `fields` that are not used for anything else."""
    names, flag = _open_fields(fields, request), "--feature-columns"
    remembered = request.schema.reading.get("feature_fields", ())
    if asked := request.options.feature_columns or (set(remembered) <= set(names) and remembered):
        return [_chosen(names, _FEATURES, name, flag, where) or name for name in asked]
    if request.options.features is not None:
        return [name for name in names if name in ("feat", "node_features", "attr", "attr_matrix")]
    if chosen := _chosen(names, _FEATURES, None, flag, where):
        return [chosen]
    for name in () if request.schema.is_trained else names:
        shape = fields[name].shape
        is_matrix = len(shape) == 2 and shape[0] == count and shape[1] > 1
        if is_matrix or _LIKE_FEATURES.intersection(words_of(name)):
            raise _passed_over(where, name, "features", f"Use it with {flag} {name!r}")
    return []


def side_by_side(matrices: list[Any]) -> Any:
    """One matrix of features from several fields, or None from none."""
    if len(matrices) < 2:
        return next(iter(matrices), None)
    return np.column_stack(list(map(dense, matrices)))


def dense(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return values.to_dense().numpy(force=True)
    return values.toarray() if sp.issparse(values) else np.asarray(values)


def split_fields(names: Iterable[str], request: Request, where: str) -> dict[str, str]:
    """The name of each split's field, such as train_mask or idx_train."""
    names = _open_fields(names, request)
    chosen: dict[str, str] = {}
    for split in SPLITS:
        found = [name for name in MASK_NAMES[split] if name in names][:1] or [
            name
            for name in names
            if [SPLIT_WORDS.get(w) for w in words_of(name) if w not in _MASK_WORDS] == [split]
        ]
        if len(found) > 1:
            raise _passed_over(where, found[1], f"another {split} split", "Remove it")
        if found:
            chosen[split] = found[0]
    for name in () if "train" in chosen or request.options.labels_per_class else names:
        is_open = name not in chosen.values() and not request.schema.is_trained
        if is_open and _LIKE_A_SPLIT.intersection(words_of(name)):
            use = "Write it as train_mask, val_mask and test_mask"
            raise _passed_over(where, name, "a split", use)
    return chosen


def masks_from(
    fields: Mapping[str, Any], names: dict[str, str], count: int, where: str, from_zero: bool = True
) -> Masks:
    """Masks, with a column for each of several splits, from masks or from lists of nodes."""
    masks = {}
    for split, name in names.items():
        values = dense(fields[name])
        if values.ndim == 2 and (name.endswith("masks") or len(values) != count):
            values = values.T
        if len(values) == count and np.isin(values, (0, 1)).all():
            masks[split] = values.astype(bool)
        elif (
            (from_zero or 0 in values)
            and values.ndim == 1
            and np.isin(values, np.arange(count)).all()
        ):
            masks[split] = np.isin(np.arange(count), values)
        else:
            use = f"Write it as true or false for each of the {count} nodes"
            raise _passed_over(where, name, "a split", use)
    return masks
