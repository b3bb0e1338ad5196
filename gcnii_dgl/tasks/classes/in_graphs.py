"""A graph's labels as it holds them now: their names, and their numbers for a trained model."""

from dataclasses import replace
from typing import Any

import numpy as np

from gcnii_dgl.data.meaning.origin import origin_of, origins_of
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import masks_in
from gcnii_dgl.data.meaning.stamps import key_of_json, stamps_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.tasks.classes.labels import ClassLabels
from gcnii_dgl.tasks.classes.numbering import (
    class_key,
    numeric_labels,
    renumbered,
    used_classes,
)

_CORRECTED_SHARE = 0.1


def labels_of(graph: WholeOrPart) -> ClassLabels:
    """The labels, with the names that they were loaded with unless they were renumbered since.

    Where graphs that were loaded apart have been joined, their classes are matched by name.
    """
    if "label" not in graph.ndata:
        raise InputError(f"The graph has no ndata['label']. It has {list(graph.ndata)}.")
    label = numeric_labels(graph.ndata["label"].numpy(force=True), "ndata['label']")
    stamps, origins = stamps_of(graph), origins_of(graph)
    if origins and (added := stamps["origin"] == 0).any():
        # DGL fills an added node's label with 0. Outside any split, that is not the first class.
        for values in label, *masks_in(graph).values():
            added &= ~values.reshape(len(added), -1).any(1)
        label[added] = -1
    named = [(o.classes, nodes) for o, nodes in origins if stamps["classes"][nodes[0]] > 0]
    if not named or not _keep_their_numbers(label, stamps):
        return ClassLabels(label)
    if len(keys := {int(stamps["classes"][nodes[0]]) for _, nodes in named}) == 1:
        classes = next((classes for classes, _ in named if classes), None)
        fits = classes is None or (
            label.max() < len(classes) if label.ndim == 1 else label.shape[1] == len(classes)
        )
        return ClassLabels(label, classes, keys.pop()) if fits else ClassLabels(label)
    return _joined(label, named)


def _keep_their_numbers(label: np.ndarray, stamps: np.ndarray) -> bool:
    """Whether the class numbers still stand for the classes that they were loaded for.

    A number has a new meaning if most of its nodes left it, and most of its present ones came from
    others. Where that befell only a few nodes, their labels were corrected.
    """
    now = ClassLabels(label).codes()
    both = (now >= 0) & (stamps["label"] >= 0) & (stamps["classes"] > 0)
    now, before = now[both], stamps["label"][both]
    if label.ndim == 2:
        return bool(2 * (now == before).sum() >= len(now))
    count = max(now.max(initial=0), before.max(initial=0)) + 1
    has, had, kept = (np.bincount(x, minlength=count) for x in (now, before, now[now == before]))
    is_reused = (2 * kept < has) & (2 * kept <= had)
    return bool((is_reused[now] | is_reused[before]).sum() <= _CORRECTED_SHARE * len(now))


def _joined(label: np.ndarray, named: list[tuple[Any, np.ndarray]]) -> ClassLabels:
    names: list[str] = []
    for classes, nodes in named:
        if classes is None or used_classes(label[nodes]).max(initial=0) >= len(classes):
            raise InputError(
                "The graph joins graphs that number their classes in different ways. Load them "
                "with load_graph(..., like=model), or as one graph."
            )
        names = renumbered(label[:0], classes, names)[1]
    joined = np.full((len(label), len(names))[: label.ndim], -1, label.dtype)
    for classes, nodes in named:
        joined[nodes] = renumbered(label[nodes], classes, names)[0]
    return ClassLabels(joined, names, key_of_json(names))


def labels_for(schema: Schema, graph: WholeOrPart, outputs: int = 0) -> ClassLabels:
    """The graph's labels, numbered as the model's classes. Classes that it lacks come last.

    `outputs` is the model's width, where that is known.
    """
    labels = labels_of(graph)
    label, classes, numbering = labels.values, labels.names, labels.numbering
    where, names = origin_of(graph).where, class_names(schema, outputs)
    _check_labels_per_node(labels, schema, where)
    is_numbered_alike = numbering in (schema.numbering, key_of_json(schema.classes))
    if numbering and is_numbered_alike and not (classes and schema.classes):
        classes = _with_numbers(names, label)
    elif numbering and not classes:
        raise InputError(
            f"The classes in {where} were numbered for another model, and their names did not last "
            "through save_graphs or dgl.batch. Load the data with load_graph(..., like=model)."
        )
    present = used_classes(label)
    own = [classes[number] for number in present] if classes else _names_for(label, names, where)
    if label.ndim == 1:
        values, names = renumbered(np.where(label < 0, -1, present.searchsorted(label)), own, names)
    else:
        values, names = renumbered(label[:, present], own, names)
        values[(label < 0).any(1)] = -1
    return ClassLabels(values, names, schema.numbering)


def labels_to_train_on(schema: Schema, graph: WholeOrPart) -> ClassLabels:
    """The labels for a trained model. Where neither side names its classes, numbers stay."""
    labels = labels_of(graph)
    if schema.classes or labels.numbering not in (0, schema.numbering):
        return labels_for(schema, graph, schema.num_classes)
    _check_labels_per_node(labels, schema, origin_of(graph).where)
    return replace(labels, names=None)


def _check_labels_per_node(labels: ClassLabels, schema: Schema, where: str) -> None:
    if labels.kind != schema.kind and labels.known.any():
        raise InputError(
            f"The model gives {schema.kind} per node, and {where} does not. Load it with "
            "load_graph(..., like=model)."
        )


def check_some_are_known(label: np.ndarray, names: list[str], known: int, where: str) -> None:
    """Refuse labels of which none is among the first `known` classes, the model's."""
    if len(present := used_classes(label)) and present[0] >= known:
        raise InputError(
            f"The labels in {where}, such as {names[present[0]]!r}, are none of the model's "
            f"classes: {', '.join(names[: min(known, 10)])}. Check --label."
        )


def class_names(schema: Schema, count: int) -> list[str]:
    """The names of a model's classes, and numbers for any more of its `count` outputs."""
    names = schema.classes or []
    return names + [str(index) for index in range(len(names), count)]


def _with_numbers(names: list[str], label: np.ndarray) -> list[str]:
    count = label.shape[1] if label.ndim == 2 else label.max(initial=0) + 1
    return class_names(Schema(names), count)


def _names_for(label: np.ndarray, names: list[str], where: str) -> list[str]:
    """Names for numbered labels, among which 1 may be the model's class "1" or its second class."""
    numbers, known = used_classes(label).tolist(), set(map(class_key, names))
    by_name, padded = list(map(str, numbers)), _with_numbers(names, label)
    by_place = [padded[number] for number in numbers]
    if label.ndim == 2 or list(map(class_key, by_place)) == by_name or known.isdisjoint(by_name):
        return by_place
    fits_names, fits_places = known.issuperset(by_name), numbers[-1] < len(names)
    if fits_names == fits_places:
        raise InputError(
            f"The labels in {where} could name the model's classes ({', '.join(names[:10])}) or "
            "count them from 0. Give them in a node table, whose labels are names."
        )
    return by_name if fits_names else by_place
