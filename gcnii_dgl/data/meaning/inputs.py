"""A graph's present features and edge weights, in the form that a model was trained on.

A model gets features that were encoded for it, or plain numbers that the caller vouches for.
Features that were encoded in another way are encoded again from their raw values, or refused.
"""

from typing import Any

import dgl
import numpy as np
import scipy.sparse as sp
from torch import Tensor

from gcnii_dgl.data.meaning.features import (
    Identity,
    Matrix,
    Source,
    as_tensor,
    learns_embeddings,
    needs_given_features,
    size_of,
)
from gcnii_dgl.data.meaning.fingerprint import edges_key
from gcnii_dgl.data.meaning.node_types import RELATION_FIELD, by_relation
from gcnii_dgl.data.meaning.origin import (
    Encoding,
    Origin,
    encodings_that_gave,
    ids_of,
    key_of_encoding,
    origin_of,
    origins_of,
)
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.stamps import ID_FIELD, STAMP_FIELD, row_checksums, stamps_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.propagation.edges import checked_edges, is_symmetric
from gcnii_dgl.propagation.partitioned import WholeOrPart
from gcnii_dgl.propagation.sampled import is_sample


def feat_of(graph: WholeOrPart) -> Tensor:
    if "feat" not in graph.ndata:
        raise InputError(f"The graph has no ndata['feat']. It has {list(graph.ndata)}.")
    if (feat := graph.ndata["feat"]).ndim != 2 or not feat.shape[1]:
        raise InputError(f"feat has shape {tuple(feat.shape)}, but needs (nodes, features).")
    return feat


def encoding_of(graph: WholeOrPart) -> Encoding:
    """How the graph's present features were made, for a model that is trained on them.

    Features that were mostly replaced since loading are plain numbers. They were `made_from`
    the encoding with that key, which is kept as their `base` if it depends on the data's values.
    """
    feat, stamps, origins = feat_of(graph), stamps_of(graph), origins_of(graph)
    matrix = {"kind": Matrix.kind, "width": feat.shape[1], "given": False}
    known = next((origin.encoding for origin, _ in origins if origin.encoding), None)
    keys = {int(stamps["encoding"][nodes[0]]) for _, nodes in origins}
    if not any(keys):
        return matrix | {"given": bool(known and known.get("given"))}
    if len(keys) > 1:
        if not were_replaced(graph):
            raise loaded_apart()
        return matrix
    if known and not were_replaced(graph):
        return known
    has_base = known is not None and not learns_embeddings(known)
    return matrix | {"made_from": keys.pop()} | ({"base": known} if has_base else {})


def were_replaced(graph: WholeOrPart) -> bool:
    """Whether most of the features that `load_graph` encoded have other values now."""
    stamps = stamps_of(graph)
    if not (encoded := stamps["encoding"] != 0).any():
        return False
    checksums = row_checksums(feat_of(graph))
    judged = encoded & ((checksums != 0) | (stamps["feat"] != 0))
    return bool(2 * (checksums != stamps["feat"])[judged].sum() > judged.sum())


def loaded_apart() -> InputError:
    return InputError(
        "The graphs were loaded one by one, and so number their classes or scale their features "
        "in different ways. Load them as one graph, with a split column."
    )


def features_for(schema: Schema, graph: WholeOrPart) -> Tensor:
    """The features that the graph holds now, encoded as the model's training data was."""
    encoding, stamps = schema.encoding, stamps_of(graph)
    if encoding is None:
        return feat_of(graph)
    key, origins = key_of_encoding(encoding), origins_of(graph)
    if learns_embeddings(encoding):
        shape = graph.ndata["feat"].shape[1:] if "feat" in graph.ndata else None
        if shape == (len(encoding["ids"]),) and (stamps["encoding"] == key).all():
            return feat_of(graph)
        check_nodes_keep_their_numbers(schema, graph)
        return Identity(ids_of(graph), origin_of(graph).where).encode(encoding)
    feat = feat_of(graph)
    if encoding.get("given"):
        _check_are_not_the_datas_own(feat, stamps, origins)
    foreign = [(origin, nodes) for origin, nodes in origins if stamps["encoding"][nodes[0]] != key]
    if "base" in encoding:
        _check_are_edited_alike(feat, stamps, key)
    if key and not origins:
        _check_are_not_copied(feat, key)
    if encoding["kind"] == Matrix.kind:
        return _own_numbers(feat, stamps, foreign)
    return _encoded_again(feat, stamps, foreign, encoding) if foreign else feat


def _check_are_not_the_datas_own(
    feat: Tensor, stamps: np.ndarray, origins: list[tuple[Origin, Any]]
) -> None:
    """Refuse the data's own features, for a model that was trained with `features=` instead."""
    for origin, nodes in origins:
        if origin.source and not origin.given_features and not stamps["encoding"][nodes[0]]:
            own = row_checksums(origin.source.encode(origin.encoding or {}))
            if (own[stamps["row"][nodes]] == row_checksums(feat)[nodes]).mean() > 0.5:
                raise needs_given_features(origin.where)


def _check_are_edited_alike(feat: Tensor, stamps: np.ndarray, key: int) -> None:
    """Refuse features that lack the edit that the model's training features got after loading."""
    if not (is_encoded := stamps["encoding"] != 0).any():
        return
    is_unedited = (row_checksums(feat) == stamps["feat"])[is_encoded].all()
    if is_unedited or (stamps["encoding"][is_encoded] != key).any():
        raise InputError(
            "The model was trained on features that were edited after loading. Load new data with "
            "load_graph(..., like=model) and make the same edit, or pass the finished features "
            "with --features."
        )


def _check_are_not_copied(feat: Tensor, key: int) -> None:
    """Refuse features without stamps that are a copy of those encoded for another model."""
    checksums = row_checksums(feat)
    keys = encodings_that_gave(checksums[checksums != 0])
    if keys and key not in keys:
        raise InputError(
            "The graph's features were copied from one that is not scaled as the model's training "
            f"data was. Copy ndata[{ID_FIELD!r}] and ndata[{STAMP_FIELD!r}] too, or load that one "
            "with load_graph(..., like=model)."
        )


def _own_numbers(feat: Tensor, stamps: np.ndarray, foreign: list[tuple[Origin, Any]]) -> Tensor:
    """The features for a model that takes plain numbers. A table's encoded columns are refused."""
    encoded = [(origin, nodes) for origin, nodes in foreign if stamps["encoding"][nodes[0]]]
    as_loaded = (row_checksums(feat) == stamps["feat"]) & (stamps["feat"] != 0) if encoded else ()
    for origin, nodes in encoded:
        if as_loaded[nodes].mean() > 0.5:
            raise InputError(
                "The model was trained on features that load_graph did not make, or that were "
                f"replaced since, and those in {origin.where} are load_graph's. Prepare them as "
                "for training, and pass them with --features or as ndata['feat']."
            )
    return feat


def _encoded_again(
    feat: Tensor, stamps: np.ndarray, foreign: list[tuple[Origin, Any]], encoding: Encoding
) -> Tensor:
    """The `foreign` nodes' rows from their raw values. A row that was set to zeros stays zeros."""
    checksums, blocks = row_checksums(feat), []
    is_fitting = (stamps["encoding"] == key_of_encoding(encoding)) & (checksums != 0)
    is_as_loaded = (checksums == stamps["feat"]) & (stamps["origin"] != 0)
    for origin, nodes in foreign:
        if origin.source is None:
            raise InputError(
                f"The features in {origin.where} were not prepared as the model's were. Load the "
                "data with load_graph(..., like=model), or write its parts with --like RUN_DIR."
            )
        nodes = nodes[is_as_loaded[nodes]]
        blocks.append((nodes, as_matrix(origin.source.encode(encoding))[stamps["row"][nodes]]))
    if len(edited := np.flatnonzero(~is_fitting & ~is_as_loaded & (checksums != 0))):
        raise InputError(
            f"The features of node {edited[0]} were set after loading, in a graph that is not "
            "scaled as the model's training data was. Load it with load_graph(..., like=model) "
            "before you edit it."
        )
    if is_fitting.any():
        blocks.append((np.flatnonzero(is_fitting), as_matrix(feat)[is_fitting]))
    return _placed(blocks, len(feat)).to(feat.device)


def _placed(blocks: list[tuple[np.ndarray, Any]], count: int) -> Tensor:
    """A matrix of `count` rows, with each block's rows at its nodes and zeros elsewhere."""
    nodes = np.concatenate([nodes for nodes, _ in blocks])
    move = sp.csr_matrix(
        (np.ones(len(nodes), np.float32), (nodes, np.arange(len(nodes)))), (count, len(nodes))
    )
    rows = [rows for _, rows in blocks]
    if any(map(sp.issparse, rows)):
        return as_tensor(move @ sp.vstack(list(map(sp.csr_matrix, rows))))
    return as_tensor(move @ np.vstack(rows))


def numbered_edges_key(graph: WholeOrPart, count: int) -> int:
    """The `edges_key` of the graph's first `count` nodes."""
    sources, targets = checked_edges(graph)
    inside = (sources < count) & (targets < count)
    return edges_key(sources[inside], targets[inside])


def check_nodes_keep_their_numbers(schema: Schema, graph: WholeOrPart) -> None:
    """Refuse a graph without ids whose nodes may not be those that a model has embeddings of."""
    if ID_FIELD in graph.ndata:
        return
    count = len((schema.encoding or {})["ids"])
    if schema.edges is None:
        is_same = dgl.NID not in graph.ndata and graph.num_nodes() >= count
    else:
        is_same = numbered_edges_key(graph, count) == schema.edges
    if not is_same:
        raise InputError(
            "The model learned an embedding of each node, and this graph has other edges and no "
            "ids, so its nodes may have other numbers. Pass the whole graph through "
            "load_graph(graph, like=model) before you cut or edit it."
        )


def weights_for(schema: Schema, graph: WholeOrPart) -> Tensor | None:
    """The edge weights if the model takes them, from a graph whose edges are of its kind."""
    name = schema.reading.get("weight", "weight")
    weights = graph.edata.get("weight", graph.edata.get(name))
    was_merged = any(origin.reading.get("directed") is False for origin, _ in origins_of(graph))
    may_be_merged = schema.reading.get("directed") and was_merged
    if may_be_merged and (not isinstance(graph, dgl.DGLGraph) or is_symmetric(graph, weights)):
        raise InputError(
            "The model was trained on directed edges, and this graph was made undirected. Load "
            "it with load_graph(..., like=model)."
        )
    if schema.weighted and weights is None:
        raise InputError(
            f"The model was trained with the edge weights {name!r}, and this graph has none. "
            "Name them with --weight, or give each edge a weight of 1."
        )
    return with_relations(schema, graph, None if schema.weighted is False else weights)


def with_relations(schema: Schema, graph: Any, weights: Tensor | None) -> Tensor | None:
    """The edge weights, times any that the model has for the relations."""
    if "relation_weights" not in schema.reading:
        return weights
    is_whole = isinstance(graph, dgl.DGLGraph) and graph.is_homogeneous and not graph.is_block
    if not is_whole or RELATION_FIELD not in graph.edata or is_sample(graph, *graph.edges()):
        raise InputError(
            "The model weighs each relation, so it takes a graph from load_graph or a subgraph of "
            "that, and no heterograph, block or sample of a prepared graph."
        )
    names = schema.reading["relations"]
    if any(each.reading.get("relations", names) != names for each, _ in origins_of(graph)):
        raise InputError("The graph has other relations. Load it with load_graph(..., like=model).")
    return by_relation(graph, weights, schema.reading["relation_weights"])


class Loaded(Source):
    """The features of a graph that `load_graph` made before, as a source for loading it again."""

    def __init__(self, graph: dgl.DGLGraph) -> None:
        self.graph = dgl.graph(([], []), num_nodes=graph.num_nodes())
        for key in {"feat", ID_FIELD, STAMP_FIELD} & set(graph.ndata):
            self.graph.ndata[key] = graph.ndata[key].cpu()
        self.origins = [origin for origin, _ in origins_of(graph)]  # Keeps them alive.
        self.kind = "encoded" if stamps_of(graph)["encoding"].any() else Matrix.kind

    @property
    def nbytes(self) -> int:
        return size_of(self.graph.ndata["feat"]) + sum(origin.nbytes for origin in self.origins)

    def fit(self) -> Encoding:
        return encoding_of(self.graph)

    def encode(self, encoding: Encoding) -> Tensor:
        return as_tensor(features_for(Schema(encoding=encoding), self.graph))

    def describe(self, encoding: Encoding) -> dict[str, Any]:
        return {"features from": "an earlier load_graph"}
