"""The numbering of named classes."""

from unicodedata import normalize

import numpy as np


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
