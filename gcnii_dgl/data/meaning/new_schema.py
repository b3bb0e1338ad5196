"""The schema that a new model takes from its training graphs."""

from typing import Any

import dgl

from gcnii_dgl.data.meaning.features import Identity, learns_embeddings
from gcnii_dgl.data.meaning.inputs import encoding_of, loaded_apart, numbered_edges_key
from gcnii_dgl.data.meaning.labels import Labels
from gcnii_dgl.data.meaning.origin import ids_of, origin_of
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import is_merged, is_symmetric


def schema_for(
    graphs: list[dgl.DGLGraph], labels: Labels, seed: int, featureless: bool = False
) -> Schema:
    """What a new model learns of these graphs, the first of which has these labels."""
    first, edges = graphs[0], None
    if featureless and len(graphs) > 1:
        raise InputError("featureless learns an embedding of each node, so it takes one graph.")
    encoding = Identity(ids_of(first), "").fit() if featureless else encoding_of(first)
    for other in map(encoding_of, graphs[1:]):
        if other != encoding and {other["kind"], encoding["kind"]} != {"matrix"}:
            raise loaded_apart()
    if learns_embeddings(encoding):
        numbers = list(map(str, range(first.num_nodes())))
        is_numbered = encoding["ids"] == numbers == ids_of(first).astype(str).tolist()
        edges = numbered_edges_key(first, len(numbers)) if is_numbered else 0
    weighted = any("weight" in graph.edata for graph in graphs)
    reading = {"seed": seed} | _reading(graphs) | labels.reading
    target = {"kind": labels.kind}
    return Schema(labels.names, 0, labels.numbering, target, weighted, encoding, edges, reading)


def _reading(graphs: list[dgl.DGLGraph]) -> dict[str, Any]:
    """The options that read new data as these graphs are now, whatever was done since loading."""
    reading = {k: v for k, v in origin_of(graphs[0]).reading.items() if k != "task"}
    pairs = [(graph, graph.edata.get("weight")) for graph in graphs]
    if reading.get("directed") or (
        "directed" in reading and all(is_merged(*pair) for pair in pairs)
    ):
        return reading
    reading.pop("directed", None)
    return reading | ({} if all(is_symmetric(*pair) for pair in pairs) else {"directed": True})
