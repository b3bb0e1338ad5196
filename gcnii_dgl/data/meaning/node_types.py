"""Several node types in one joint graph: each node's type, and features that keep them apart."""

from dataclasses import dataclass
from typing import Any

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.encoding_check import encoded_width
from gcnii_dgl.data.meaning.features import Source, as_tensor, indicators, learns_embeddings
from gcnii_dgl.data.meaning.origin import Encoding
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix

TYPE_FIELD = "gcnii_type"  # A number for each node's type.
RELATION_FIELD = "gcnii_relation"  # For each edge, its place from 1 in the "relations".
SEPARATOR = ":"  # In a joint graph's ids, between the type's name and the node's own id.


def sides_of(sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray | None:
    """Two types if no node is both a source and a target. A node without edges gets a third."""
    ends = np.stack([np.bincount(each, minlength=count) > 0 for each in (sources, targets)])
    return None if ends.all(0).any() else np.where(ends.any(0), ends[1], 2)


def by_relation(graph: dgl.DGLGraph, weights: Tensor | None, factors: list[float]) -> Tensor:
    """The edges' weights, each times its relation's factor. An added edge has no relation."""
    own = torch.tensor([1.0, *factors], device=graph.device)[graph.edata[RELATION_FIELD].long()]
    return own if weights is None else own * weights.flatten()


@dataclass
class Typed(Source):
    """Each type's features in columns of its own, which gives it its own part of the input layer.

    The last columns mark the types. A type without features has only that mark, unless `embeds`.
    """

    sources: dict[str, Source]
    counts: list[int]
    embeds: bool
    where: str
    kind = "typed"

    @property
    def nbytes(self) -> int:
        return sum(source.nbytes for source in self.sources.values())

    def fit(self) -> Encoding:
        parts = [source.fit() for source in self.sources.values()]
        embeds = self.embeds or all(map(learns_embeddings, parts))
        kept = [part if embeds or not learns_embeddings(part) else None for part in parts]
        return {"kind": self.kind, "types": list(self.sources), "parts": kept}

    def _encode(self, encoding: Encoding) -> Tensor:
        if list(self.sources) != encoding["types"]:
            raise InputError(
                f"The model was trained on the node types {', '.join(encoding['types'])}, and "
                f"{self.where} has {', '.join(self.sources)}. Give it the same tables."
            )
        blocks = []
        for source, count, part in zip(
            self.sources.values(), self.counts, encoding["parts"], strict=True
        ):
            shape = count, encoded_width(part) if part else 0
            blocks.append(sp.csr_matrix(as_matrix(source.encode(part)) if part else shape))
        types = np.arange(len(blocks)).repeat(self.counts)
        marks = indicators(np.arange(len(types)), types, (len(types), len(blocks)))
        return as_tensor(sp.hstack([sp.block_diag(blocks), marks], dtype=np.float32))

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        notes: dict[str, Any] = {"node types": dict(zip(self.sources, self.counts, strict=True))}
        for (name, source), part in zip(
            self.sources.items(), encoding.get("parts", ()), strict=False
        ):
            own = source.describe(part) if part else {"features from": "its neighbours alone"}
            notes |= {f"{name}: {title}": value for title, value in own.items()}
        return notes
