"""Which labels a model may see when it predicts which nodes. No node ever sees its own."""

import warnings
import weakref
from collections.abc import Callable
from typing import NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.known import KnownLabels
from gcnii_dgl.data.meaning.origin import has_drawn_split, possible_ids
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import SPLITS, masks_in
from gcnii_dgl.data.meaning.stamps import ID_FIELD, STAMP_FIELD, text_hashes
from gcnii_dgl.errors import InputWarning
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.partitioned import GraphPart, WholeOrPart
from gcnii_dgl.tasks.base import Task

_DECIDING_FIELDS = "label", ID_FIELD, STAMP_FIELD, dgl.NID, *(f"{split}_mask" for split in SPLITS)
_ADD_THEM = "The data has no labels of the model's classes or targets. Add those that you know"
_MARK_THEM = (
    "A labelled node sees only training labels, and the data has none. Mark some in a split column"
)


def warn_of_no_labels(reason: str) -> None:
    message = "The model takes known labels as inputs and got none, so it is less accurate."
    warnings.warn(f"{message} {reason}.", InputWarning, stacklevel=2)


class _Pass(NamedTuple):
    """One run of a model over the graph, which gives the outputs of the nodes in `rows`."""

    rows: np.ndarray  # A mask.
    known: KnownLabels


def with_known_labels(
    compute: Callable[[KnownLabels | None], Tensor],
    graph: WholeOrPart,
    schema: Schema,
    task: Task,
    width: int,
    wanted: np.ndarray | slice = slice(None),
) -> Tensor:
    """The `wanted` nodes' rows, each from a call of `compute` with the labels that it may see.

    Training labels are those that `fit` showed the model, and those in the graph's own training
    split that it has never met. They are all that any labelled node sees, so a score on validation
    or test nodes is the one that `fit` reports. Each half of the training nodes sees the other
    half's. Nodes without a label see every label.
    """
    if not width:
        return compute(None)
    if not schema.is_trained:
        warn_of_no_labels("Only a model from fit or load_model knows which ones it may see")
        return compute(None)
    if "label" not in graph.ndata:
        warn_of_no_labels(_ADD_THEM)
        return compute(None)
    team = Team.current() if isinstance(graph, GraphPart) else Team()
    passes: list[_Pass] = []
    team.each(lambda: passes.extend(_remembered_passes(graph, schema, task, width)))
    first, *others = [each for each in passes if team.sum(each.rows[wanted].sum())[0]] or passes[:1]
    if not team.sum(any(each.known.has_any() for each in (first, *others)))[0]:
        has_labels = passes[-1].known.has_any()
        warn_of_no_labels(_MARK_THEM if has_labels else _ADD_THEM)
    outputs = compute(first.known)
    for each in others:
        is_own = torch.from_numpy(each.rows[wanted, None]).to(outputs.device)
        outputs = compute(each.known).where(is_own, outputs)
    return outputs


class _Remembered(NamedTuple):
    schema: Schema
    fields: dict[str, Tensor]
    passes: list[_Pass]


_remembered: weakref.WeakKeyDictionary[WholeOrPart, _Remembered] = weakref.WeakKeyDictionary()


def _remembered_passes(graph: WholeOrPart, schema: Schema, task: Task, width: int) -> list[_Pass]:
    """Hashing every id takes far longer than predicting a few nodes, or comparing the fields."""
    fields = {
        name: graph.ndata[name].to_dense() for name in _DECIDING_FIELDS if name in graph.ndata
    }
    last = _remembered.get(graph)
    is_alike = last and last.schema is schema and last.fields.keys() == fields.keys()
    if last and is_alike and all(_is_same(last.fields[name], fields[name]) for name in fields):
        return last.passes
    passes = _passes(graph, schema, task, width)
    _remembered[graph] = _Remembered(schema, {k: v.clone() for k, v in fields.items()}, passes)
    return passes


def _is_same(first: Tensor, second: Tensor) -> bool:
    if first.dtype != second.dtype or first.device != second.device:
        return False
    if first.is_floating_point():  # Byte for byte, so that NaN equals itself.
        first, second = (each.contiguous().view(torch.uint8) for each in (first, second))
    return torch.equal(first, second)


def _passes(graph: WholeOrPart, schema: Schema, task: Task, width: int) -> list[_Pass]:
    labels = task.in_graph(graph, schema)
    ids, masks = schema.seen.likeliest(possible_ids(graph), labels), masks_in(graph)
    was_shown, was_met = schema.seen.shown_and_met(ids, labels)
    own = None if has_drawn_split(graph, masks) else masks.get("train")
    is_offered = own is not None and own.ndim == 1 and own
    training = labels.known & (was_shown | (is_offered & ~was_met))
    half = training.copy()
    half[training] = text_hashes(ids[training].tolist()) % 2 == 0

    values = torch.tensor(labels.values)

    def seeing(shown: np.ndarray) -> KnownLabels:
        return task.known(values, torch.from_numpy(shown), width)

    return [
        _Pass(labels.known & ~training, seeing(training)),
        _Pass(half, seeing(training & ~half)),
        _Pass(training & ~half, seeing(half)),
        _Pass(~labels.known, seeing(labels.known)),
    ]
