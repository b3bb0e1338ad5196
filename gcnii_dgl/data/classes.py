"""Labels as class numbers, and the numbering of named classes."""

from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from gcnii_dgl.errors import InputError

MAX_CLASSES = 100_000


class Labels(NamedTuple):
    """A class number for each node, or a row of 0 and 1. Unknown labels are negative."""

    values: np.ndarray
    classes: list[str] | None = None
    numbering: int = 0  # The key of the names that they were loaded with, even if those are lost.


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
            "For text labels, use a node table."
        )
    if (highest := int(label.max(initial=0))) >= MAX_CLASSES:
        raise InputError(
            f"{where}: a label is {highest}. Number the classes from 0, below {MAX_CLASSES:,}, "
            "and write -1 for no label."
        )
    return np.maximum(label.astype(np.int64 if label.ndim == 1 else np.int8), -1)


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
