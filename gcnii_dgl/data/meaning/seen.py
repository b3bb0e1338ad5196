"""The nodes that a model was trained, validated and tested on, known by hashes of their ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.splits import SPLITS, Masks
from gcnii_dgl.data.meaning.stamps import text_hashes
from gcnii_dgl.progress import announce

_NO_NODES = partial(np.empty, 0, np.int64)
_COMPARED_LABELS, _COMPARED_NODES = 100, 1000


def _hashes(ids: np.ndarray, labels: Labels, nodes: np.ndarray) -> np.ndarray:
    """Two rows: a hash of each node's id, and that plus the hash of its label."""
    announce("Noting the ids of", len(nodes), "nodes")
    hashed = text_hashes(ids[nodes].tolist())
    return np.stack([hashed, hashed + labels.hashes(nodes)])


def _distinct(hashes: np.ndarray) -> np.ndarray:
    """Sorted. NumPy's `unique` takes several times as long on a large graph's."""
    ordered = np.sort(hashes)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]


def is_in(hashes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """As `np.isin`, which calls that `unique`."""
    found = pc.is_in(pa.array(hashes.ravel()), pa.array(among))
    return found.to_numpy(zero_copy_only=False).reshape(hashes.shape)


@dataclass(frozen=True)
class Seen:
    """The nodes that a model has seen. `used` has the sorted `_hashes` of those it learned from.

    The others hold hashes of ids, and are empty in runs of format 1. `shown` has the nodes whose
    labels were inputs in the last training.
    """

    used: np.ndarray = field(default_factory=partial(np.empty, (2, 0), np.int64))
    trained: np.ndarray = field(default_factory=_NO_NODES)
    tested: np.ndarray = field(default_factory=_NO_NODES)
    shown: np.ndarray = field(default_factory=_NO_NODES)

    @classmethod
    def of(cls, ids: np.ndarray, labels: Labels, nodes: dict[str, np.ndarray]) -> "Seen":
        """The record of a training with these nodes in each split."""
        train, val, test = (nodes.get(split, _NO_NODES()) for split in SPLITS)
        used = _hashes(ids, labels, np.concatenate([train, val]))
        return cls(used, used[0, : len(train)], text_hashes(ids[test].tolist()))

    @classmethod
    def joined(cls, several: Sequence["Seen"]) -> "Seen":
        used = np.hstack([each.used for each in several])
        rows = [_distinct(row) for row in used]
        # A node that was relabelled has two entries in the second row, so the first is padded.
        used = np.stack([np.sort(np.resize(row, max(map(len, rows)))) for row in rows])
        trained = _distinct(np.concatenate([each.trained for each in several]))
        tested = _distinct(np.concatenate([each.tested for each in several]))
        return cls(used, trained, tested[~is_in(tested, used[0])])

    def among(self, ids: np.ndarray, labels: Labels) -> np.ndarray:
        """A mask of the labelled nodes that the model was trained or validated on."""
        nodes = np.flatnonzero(labels.known)
        hashes, mask = _hashes(ids, labels, nodes), np.zeros(len(ids), bool)
        if self._are_its_nodes(hashes):
            mask[nodes] = is_in(hashes[0], self.used[0])
        return mask

    def shown_and_met(self, ids: np.ndarray, labels: Labels) -> np.ndarray:
        """Two masks of labelled nodes: those in `shown`, and those that were in any split."""
        nodes = np.flatnonzero(labels.known)
        hashes, masks = _hashes(ids, labels, nodes), np.zeros((2, len(ids)), bool)
        if self._are_its_nodes(hashes):
            masks[0, nodes] = is_in(hashes[0], self.shown)
            masks[1, nodes] = is_in(hashes[0], np.concatenate([self.used[0], self.tested]))
        return masks

    def _are_its_nodes(self, hashes: np.ndarray) -> bool:
        """Ids may match by chance, as 0, 1, 2 do. They count if labels agree far beyond chance."""
        same_id, same_label = map(is_in, hashes, self.used)
        if not same_id.any():
            return False
        labels, counts = np.unique((hashes[1] - hashes[0])[same_id], return_counts=True)
        commonest = counts.argsort()[-_COMPARED_LABELS:]
        # How often each of these labels occurs among the model's own nodes.
        some = self.used[0, :: 1 + self.used.shape[1] // _COMPARED_NODES]
        shares = is_in(labels[commonest, None] + some, self.used[1]).mean(1)
        chance = shares @ counts[commonest] / counts.sum()
        return bool(same_label[same_id].mean() >= (1 + chance) / 2)

    def likeliest(self, choices: list[np.ndarray], labels: Labels) -> np.ndarray:
        """The first of these ids for a graph under which it has seen nodes, or else the first."""
        if len(choices) == 1:
            return choices[0]
        return next((ids for ids in choices if self.among(ids, labels).any()), choices[0])

    def resplit(self, masks: Masks, ids: np.ndarray, labels: Labels, is_drawn: bool) -> Masks:
        """The split for further training: no seen node is tested, and no trained one validated.

        In a split that `is_drawn` from a seed, nodes keep their places from the earlier training,
        and only the new ones are placed by the draw.
        """
        if not self.used.size:
            return masks
        nodes = np.flatnonzero(labels.known)
        hashes = _hashes(ids, labels, nodes)
        if ids.dtype.kind == "i" and not self._are_its_nodes(hashes):
            return masks  # Another graph, whose nodes are merely numbered alike.
        used, trained, tested = found = np.zeros((3, len(ids)), bool)
        for mask, known in zip(found, (self.used[0], self.trained, self.tested), strict=True):
            mask[nodes] = is_in(hashes[0], known)
        train, val, test = (masks.get(split, np.zeros(len(ids), bool)) for split in SPLITS)
        if is_drawn and self.trained.size:
            new = ~(used | tested)
            train, val = train & new | trained, val & new | used & ~trained
            test = test & new | tested
        elif is_drawn:
            train = train | test & used
        return {"train": train, "val": val & ~trained, "test": test & ~used}
