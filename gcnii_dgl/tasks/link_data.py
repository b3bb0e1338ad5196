"""A graph's links in training, validation and test splits, beside pairs that are no links."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.links import LinkGraph, ranked_at_most
from gcnii_dgl.data.columns.splits import LINK_ENDS
from gcnii_dgl.data.formats.found import edge_split_of
from gcnii_dgl.data.meaning.features import check_finite
from gcnii_dgl.data.meaning.fingerprint import fingerprint
from gcnii_dgl.data.meaning.inputs import features_for, weights_for
from gcnii_dgl.data.meaning.new_schema import schema_for
from gcnii_dgl.data.meaning.node_types import TYPE_FIELD, sides_of
from gcnii_dgl.data.meaning.origin import ids_of, origin_of
from gcnii_dgl.data.meaning.pairs import BOTH_WAYS, Pairs
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.seen import Seen, is_in
from gcnii_dgl.data.meaning.splits import SPLITS, masks_in
from gcnii_dgl.data.meaning.stamps import mixed, text_hashes
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import checked_edges
from gcnii_dgl.tasks.base import TaskOptions
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.training_data import TrainingData, fitted_task

TRAIN, VAL, TEST = range(3)
_MOST_SCORED = 200_000  # Links in a split.
_DRAWS, _NEIGHBOURS_AT_A_TIME = 8, 1 << 22
_BYTES_PER_RANKED_LINK, _BYTES_PER_LINK = 12_000, 160


def types_of(graph: dgl.DGLGraph, schema: Schema) -> np.ndarray:
    """Each node's type. Edges that all lead from some nodes to others make two."""
    has_types, types = schema.reading.get("has_types"), None
    if TYPE_FIELD in graph.ndata:
        types = graph.ndata[TYPE_FIELD].numpy(force=True)
    elif has_types is not False:
        sources, targets = (ends.numpy(force=True) for ends in checked_edges(graph))
        types = sides_of(sources, targets, graph.num_nodes())
    if types is None and has_types:
        raise InputError(
            "The model links two types of node, and here some id is at both ends of edges. Give "
            "each edge its ends in the order of the training data."
        )
    return np.zeros(graph.num_nodes(), np.int64) if types is None or has_types is False else types


class SplitLinks:
    """The data's own split, or else one by a hash of each link's ids, which no other link sways.

    A link that the schema's model has learned from is never in a later split than it was then.
    """

    def __init__(self, graph: dgl.DGLGraph, schema: Schema, weights: Tensor | None) -> None:
        own = edge_split_of(masks_in(graph, "edata"))
        self.types, self.seed = types_of(graph, schema), schema.reading.get("seed", 0)
        links = Pairs.of(graph, weights, own)
        self.hashes = mixed(*text_hashes(ids_of(graph).tolist())[links.ends.T]).view(np.int64)
        self.draws = mixed(self.hashes, mixed(np.array([self.seed]))) / 2.0**64
        split = np.searchsorted(LINK_ENDS, self.draws) if own is None else links.split
        if own is not None and not (split == VAL).any():  # Early stopping needs some.
            split[(split == TRAIN) & (self.draws < LINK_ENDS[1] - LINK_ENDS[0])] = VAL
        if schema.seen.used.size:
            split[is_in(self.hashes, schema.seen.used[0]) & (split == TEST)] = VAL
            split[is_in(self.hashes, schema.seen.trained)] = TRAIN
        self.links = replace(links, split=split)

    def before(self, split: int) -> Pairs:
        """The links that are messages when those of this split are scored."""
        return self.links[self.links.split < split]

    def scored(self, split: int, is_directed: bool) -> tuple[Tensor, Tensor]:
        """A split's links and as many absent pairs, and their rows of labels."""
        places = np.flatnonzero(self.links.split == split)
        links = self.links[places[self.hashes[places].argsort()[:_MOST_SCORED]]]
        present = links.edges() if is_directed else links.ends
        absent = self._absent(present, split)
        if len(present) and not len(absent):
            raise InputError(
                "Nearly all pairs of nodes are linked, so there is nothing to predict."
            )
        pairs, is_link = np.vstack([present, absent]), np.arange(len(present) + len(absent))
        label = np.stack([is_link < len(present), adamic_adar(self.before(split), pairs)], 1)
        return torch.from_numpy(pairs), torch.from_numpy(label)

    def _absent(self, present: np.ndarray, split: int) -> np.ndarray:
        """For each link, a random pair of the same types. Later splits are not known yet."""
        generator, known = np.random.default_rng([self.seed, split]), self.before(split + 1)
        order, counts = self.types.argsort(kind="stable"), np.bincount(self.types)
        wanted, found = self.types[present], [present[:0]]
        for _ in range(_DRAWS):
            pairs = order[(counts.cumsum() - counts)[wanted] + generator.integers(counts[wanted])]
            fits = (known.places(*pairs.T) < 0) & (pairs[:, 0] != pairs[:, 1])
            found.append(pairs[fits])
            wanted = wanted[~fits]
        return np.vstack(found)


def adamic_adar(links: Pairs, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the sum of 1 / ln(degree) over the neighbours that its ends share."""
    one_way = sp.csr_matrix((np.ones(len(links), np.float32), links.ends.T), (links.nodes,) * 2)
    matrix = one_way + one_way.T
    degrees = np.diff(matrix.indptr)
    worth, pieces = 1 / np.log(degrees.clip(2)), 1 + degrees[pairs].sum() // _NEIGHBOURS_AT_A_TIME
    shared = (
        matrix[some[:, 0]].multiply(matrix[some[:, 1]]) for some in np.array_split(pairs, pieces)
    )
    return np.concatenate([each @ worth for each in shared])


@dataclass(frozen=True)
class LinkData(TrainingData):
    subject = "links"
    learned: Seen = field(default_factory=Seen)  # The links of this training.

    @classmethod
    def of(
        cls,
        graph: dgl.DGLGraph,
        seed: int,
        compress: bool,
        featureless: bool,
        trained: Schema,
        asked: TaskOptions,
    ) -> "LinkData":
        graph, origin, schema = graph.cpu(), replace(origin_of(graph), name=None), trained
        if not trained.is_trained:
            has_none = all(graph.ndata[name].ndim < 2 for name in graph.ndata)
            featureless = featureless or (has_none and "feat" not in graph.ndata)
            schema = schema_for([graph], Links.unlabelled(0), seed, featureless)
        features = Features(features_for(schema, graph), compress)
        check_finite(features.whole, "ndata['feat']")
        split = SplitLinks(graph, schema, weights_for(trained, graph))
        train, at_test = split.before(VAL), split.before(TEST)
        if not 0 < len(train) < len(at_test):
            raise InputError(
                f"{origin.where} has {len(train):,} training and {len(at_test) - len(train):,} "
                "validation links. It needs some of each."
            )
        if not trained.is_trained:
            schema = replace(schema, num_classes=1 + bool((train.ways != BOTH_WAYS).any()))
            schema.reading["has_types"] = bool(split.types.any())
        rows = [(torch.from_numpy(train.ends), torch.ones(len(train), 2).double())]
        rows += [split.scored(each, schema.num_classes > 1) for each in (VAL, TEST)]
        pairs, label = map(torch.cat, zip(*rows, strict=True))
        numbers = torch.arange(len(label)).split([len(each) for each, _ in rows])
        nodes = {name: own for name, own in zip(SPLITS, numbers, strict=True) if len(own)}
        messages, weights = train.messages()
        one = LinkGraph(
            *(messages, features, weights, label, nodes),
            links=train,
            types=torch.from_numpy(split.types),
            pairs=pairs,
            known_at_test=at_test,
        )
        task = fitted_task(lambda name: label[nodes[name]], schema, asked, origin.where)
        used = split.hashes[split.links.split < TEST]
        learned = Seen(np.stack([used, used]), split.hashes[split.links.split == TRAIN])
        return cls([one], origin, schema, task, trained.is_trained, learned=learned)

    @cached_property
    def _one(self) -> LinkGraph:
        assert isinstance(self.graphs[0], LinkGraph)
        return self.graphs[0]

    @property
    def stored_traits(self) -> dict[str, Any]:
        return self.plain_traits()

    @property
    def step_bytes(self) -> int:
        links = len(self._one.links)
        return (
            _BYTES_PER_RANKED_LINK * min(links // 4, ranked_at_most(self.num_nodes))
            + _BYTES_PER_LINK * links
        )

    def fingerprint(self, about: str) -> str:
        ways, validated = torch.from_numpy(self._one.links.ways), self._one.nodes["val"]
        return super().fingerprint(fingerprint([ways, self._one.pairs[validated]], about))

    def _shares_seen(self) -> list[Seen]:
        return [self.learned]
