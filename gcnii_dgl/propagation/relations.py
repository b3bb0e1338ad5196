"""The relations of a graph with several node or edge types, each of which has its own degrees."""

import dgl

PREFIX = "_gcnii_"


def relations_of(graph: dgl.DGLGraph) -> list[dgl.DGLGraph]:
    """A view of each relation, whose fields are the graph's own."""
    return [graph] if graph.is_homogeneous else [graph[each] for each in graph.canonical_etypes]


def joins_two_types(relation: dgl.DGLGraph) -> bool:
    source, _, target = relation.canonical_etypes[0]
    return bool(source != target)


def field_prefix(relation: dgl.DGLGraph) -> str:
    """What leads the names of a relation's node fields. Several relations share one node type."""
    return f"{PREFIX}{relation.canonical_etypes[0]}"


def with_own_fields(relation: dgl.DGLGraph) -> dgl.DGLGraph:
    """The relation with its node fields under the names that a graph of one type has for them."""
    prefix = field_prefix(relation)
    if not any(key.startswith(prefix) for key in relation.dstdata):
        return relation
    view = relation.local_var()
    for fields in view.srcdata, view.dstdata:
        for key in [key for key in fields if key.startswith(prefix)]:
            fields[key.removeprefix(prefix)] = fields[key]
    return view
