"""DGL's graphs, in memory or in a file from `dgl.save_graphs`."""

from typing import Any

import dgl
from torch.utils.data import Dataset

from gcnii_dgl.data.formats import fields
from gcnii_dgl.data.formats.found import Arrays, Request, edge_split_of
from gcnii_dgl.data.formats.streams import File
from gcnii_dgl.data.meaning.features import learns_embeddings
from gcnii_dgl.data.meaning.inputs import Loaded, check_nodes_keep_their_numbers, were_replaced
from gcnii_dgl.data.meaning.node_types import RELATION_FIELD, TYPE_FIELD
from gcnii_dgl.data.meaning.origin import Origin, has_drawn_split, ids_of, origin_of, origins_of
from gcnii_dgl.data.meaning.stamps import ID_FIELD, STAMP_FIELD
from gcnii_dgl.data.meaning.whole_graphs import GRAPH_FIELD
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import checked_edges

COLLECTIONS = list | tuple | dgl.data.DGLDataset | dgl.data.utils.Subset | Dataset


def items_of(data: Any) -> list[Any]:
    """The items of a list or a data set. Anything else is one item, and None is none."""
    if isinstance(data, COLLECTIONS):
        return [data[index] for index in range(len(data))]
    return [] if data is None else [data]


def read_bin(file: File, request: Request) -> Arrays | dgl.DGLGraph:
    """A heterograph is returned as it is."""
    if not isinstance(file.source, str):
        raise InputError(f"{file.where}: DGL reads its graphs only from a plain file. Unpack it.")
    try:
        graphs = dgl.load_graphs(file.source)[0]
    except dgl.DGLError as error:
        raise ValueError(error) from error
    if len(graphs) == 1 and not graphs[0].is_homogeneous:
        return graphs[0]
    return from_dgl(graphs, request, file.where)


def from_dgl(data: Any, request: Request, where: str = "The graph") -> Arrays:
    """A graph, or a data set or a list that holds one."""
    graph, schema = _only_graph(data, where), request.schema
    if learns_embeddings(schema.encoding) and dgl.NID in graph.ndata:
        check_nodes_keep_their_numbers(schema, graph)
    sources, targets = (ends.cpu().numpy() for ends in checked_edges(graph))
    found = Arrays(where, graph.num_nodes(), sources, targets, ids=ids_of(graph))
    keys = {
        "weight": read_edge_fields(found, graph.edata, request),
        "label": fields.label_field(graph.ndata, request, where),
    }
    found.fields = {
        name: graph.ndata[name].numpy(force=True)
        for name in (TYPE_FIELD, GRAPH_FIELD)
        if name in graph.ndata
    }
    if RELATION_FIELD in graph.edata:
        found.relations = graph.edata[RELATION_FIELD].numpy(force=True)
    if keys["label"] == "label" and origins_of(graph):  # An earlier load has settled their meaning.
        found.labels = request.task.in_graph(graph, schema)
    elif keys["label"]:
        values = fields.dense(graph.ndata[keys["label"]])
        found.labels = request.task.from_array(values, request, where)
    splits = fields.split_fields(graph.ndata, request, where)
    found.masks = fields.masks_from(graph.ndata, splits, found.count, where)
    found.is_drawn = has_drawn_split(graph, found.masks)

    used = {ID_FIELD, STAMP_FIELD, *found.fields, keys["label"], *splits.values()}
    others = {name: graph.ndata[name] for name in graph.ndata if name not in used}
    features = fields.feature_fields(others, found.count, request, where)
    found.feat = fields.side_by_side([others.pop(name) for name in features])
    if features == ["feat"] and origins_of(graph) and not were_replaced(graph):
        found.feat = Loaded(graph)
    known, of_edges = origin_of(graph), [keys["weight"], RELATION_FIELD]
    of_edges += (
        fields.split_fields(graph.edata, request, where).values() if request.is_for_links else ()
    )
    reading = {name: each for name, each in known.reading.items() if name != "task"}
    reading |= {role: key for role, key in keys.items() if key and key != role}
    found.origin = Origin(
        known.name,
        given_features=known.given_features,
        reading=reading | ({"feature_fields": features} if request.options.feature_columns else {}),
        fully_supervised=known.fully_supervised,
        notes={"ignored fields": [*others, *(key for key in graph.edata if key not in of_edges)]},
    )
    return found


def read_edge_fields(found: Arrays, edata: Any, request: Request) -> str | None:
    """Give the graph these edges' weights and, for links, their split. Name the weights."""
    if name := fields.weight_field(edata, request, found.where):
        found.weights = edata[name].float().numpy(force=True)
    if request.is_for_links:
        splits = fields.split_fields(edata, request, found.where)
        masks = fields.masks_from(edata, splits, len(found.sources), found.where)
        found.edge_split = edge_split_of(masks)
    return name


def _only_graph(data: Any, where: str) -> dgl.DGLGraph:
    if isinstance(data, dgl.DGLGraph):
        return data
    if len(data) != 1 or not isinstance(data[0], dgl.DGLGraph):
        raise InputError(
            f"{where} must be one DGLGraph, but holds {len(data)} items. For many graphs, pass "
            "them to fit, with val_graphs and test_graphs."
        )
    return data[0]
