"""Labels as class numbers, and the numbering of named classes."""

import re
from unicodedata import normalize

import numpy as np

from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError

MAX_CLASSES = 100_000
_FEW_CLASSES, _MANY_CLASSES = 30, 1000


def numeric_labels(label: np.ndarray, where: str) -> np.ndarray:
    """Classes as integers, or rows of 0 and 1. Unknown labels, negative or NaN, become -1."""
    if label.ndim == 2 and label.shape[1] == 1:
        label = label[:, 0]
    if label.dtype.kind == "f":
        label = np.nan_to_num(label, nan=-1, posinf=0.5)
    is_whole = label.dtype.kind in "biu" or (label.dtype.kind == "f" and not (label % 1).any())
    if not is_whole or label.ndim not in (1, 2) or (label.ndim == 2 and (label > 1).any()):
        raise InputError(
            f"{where}: labels must be a class number for each node, from 0, or a row of 0 and 1. "
            "For text labels, use a node table, and for measurements --task regression."
        )
    if (highest := int(label.max(initial=0))) >= MAX_CLASSES:
        raise InputError(
            f"{where}: a label is {highest}. Number the classes from 0, below {MAX_CLASSES:,}, "
            "and write -1 for no label."
        )
    return np.maximum(label.astype(np.int64 if label.ndim == 1 else np.int8), -1)


def array_labels(
    values: np.ndarray, options: DataOptions, schema: Schema, where: str
) -> tuple[np.ndarray, list[str] | None]:
    """The labels in an array, and the classes' names if their numbers will not do."""
    if values.dtype.kind in "iuf" and options.unlabelled:
        is_mark = np.isin(
            values, [float(m) for m in options.unlabelled if re.fullmatch(r"-?\d+", m)]
        )
        values = np.where(is_mark, np.nan, values)
    if values.dtype.kind in "iuf" and values.shape[1:] in ((), (1,)):
        known = np.unique(values[~np.isnan(values)])
        signs = ["-1", "1"]
        if schema.classes == signs if schema.is_trained else known.tolist() == [-1, 1]:
            return np.select([values == -1, values == 1], [0, 1], -1).ravel(), signs
        if not schema.is_trained and not options.task and are_measurements(known[known >= 0]):
            raise measurements_refused(f"{where}: the labels", known)
    label = numeric_labels(values, where)
    is_single = not (schema.kind == "several labels" if schema.is_trained else options.multilabel)
    return single_labels(label) if is_single and is_one_hot(label) else label, None


def is_one_hot(label: np.ndarray) -> bool:
    """True for rows of 0 and 1 of which none marks two classes."""
    return label.ndim == 2 and bool(((label > 0).sum(1) <= 1).all())


def single_labels(one_hot: np.ndarray) -> np.ndarray:
    """The class that each row marks. A row of zeros has no label."""
    return np.where((one_hot > 0).any(1), one_hot.argmax(1), -1)


def are_measurements(values: np.ndarray) -> bool:
    """True for distinct labels that are fractions, or too many or too scattered to be classes."""
    is_scattered = len(values) > _FEW_CLASSES and np.abs(values).max() >= 2 * len(values)
    return bool((values % 1).any() or is_scattered or len(values) > _MANY_CLASSES)


def measurements_refused(subject: str, values: np.ndarray) -> InputError:
    return InputError(
        f"{subject} look like measurements: {len(values):,} values from {values.min():g} to "
        f"{values.max():g}. Use --task regression to predict such numbers or, if each "
        "value is a class, --task classification."
    )


def class_key(name: str) -> str:
    """One key for the spellings that programs give one value: 1 and 1.0, True and TRUE."""
    if name.lower() in ("true", "false"):
        return name.lower()
    whole = name.removesuffix(".0")
    return whole if whole.removeprefix("-").isdigit() else normalize("NFC", name)


def used_classes(label: np.ndarray) -> np.ndarray:
    return np.unique(label[label >= 0]) if label.ndim == 1 else np.flatnonzero((label > 0).any(0))


def renumbered(
    label: np.ndarray, classes: list[str], first: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The labels and names in an order that begins with the classes in `first`."""
    number_of = {class_key(name): index for index, name in enumerate(first)}
    others = [name for name in classes if class_key(name) not in number_of]
    number_of |= {class_key(name): index for index, name in enumerate(others, len(first))}
    numbers = np.array([number_of[class_key(name)] for name in classes], int)
    if label.ndim == 1:
        return np.append(numbers, -1)[label], first + others
    wider = np.zeros((len(label), len(first) + len(others)), label.dtype)
    wider[:, numbers] = label
    wider[(label < 0).any(1)] = -1
    return wider, first + others
