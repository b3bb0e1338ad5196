"""The steps of loading: read the format, join its tables, and assemble the graph."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dgl

from gcnii_dgl.data.files import are_several, is_path
from gcnii_dgl.data.formats.choose import read_graph, read_node_table
from gcnii_dgl.data.formats.found import Arrays, Request, Tables
from gcnii_dgl.data.formats.streams import STANDARD_INPUT
from gcnii_dgl.data.graph import join, many, node_table, type_names, typed
from gcnii_dgl.data.graph.assemble import assemble
from gcnii_dgl.data.graph.matrix_table import matrix_in
from gcnii_dgl.data.meaning.splits import count_splits
from gcnii_dgl.data.named import geom_gcn, planetoid
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

NAMES = ("digits", *planetoid.NAMES, *geom_gcn.NAMES)
_FOR_EDGE_TABLES = ("source", "target", "edge_header", "graph_column", "graphs")
_FOR_NODE_TABLES = ("id", "split_column", "split_by", "categorical", "node_header")
_FOR_FIELDS = ("label", "weight", "feature_columns", "ignore_columns", "unlabelled")


def load(data: Any, request: Request) -> dgl.DGLGraph:
    if data is not None and request.options.edges is not None:
        raise InputError("Give DATA or --edges, not both.")
    found, options = _read(data, request), request.options
    if "split" in request.remembered and (
        options.labels_per_class or count_splits(found.masks) <= (options.split or 0)
    ):  # The model's split is not among this data's.
        request = request._replace(options=replace(options, split=None))
    return assemble(found, request)


def _read(data: Any, request: Request) -> Arrays:
    options = request.options
    if options.edges is None and (
        data is None or (isinstance(data, str) and data.lower() in NAMES)
    ):
        if data is None and options.features is not None:
            raise InputError("--features needs a graph. Give DATA or --edges too.")
        _check_unused(request, "nodes", *_FOR_EDGE_TABLES, *_FOR_NODE_TABLES, *_FOR_FIELDS)
        return _named((data or "digits").lower(), request)
    if (heterograph := typed.heterograph_in(data)) is not None:
        return typed.from_heterograph(heterograph, request)
    if many.is_for_whole_graphs(data, request.schema):
        return many.from_dgl(data, request)
    if data is None and (are_several(options.edges) or are_several(options.nodes)):
        return typed.from_several_tables(request)
    if is_path(data) and data != STANDARD_INPUT and not Path(data).exists():
        raise InputError(f"{data} is neither a file nor a data set. {suggestion(str(data), NAMES)}")
    found = read_graph(options.edges if data is None else data, request)
    if isinstance(found, dgl.DGLGraph):
        return typed.from_heterograph(found, request)
    nodes = found.nodes if isinstance(found, Tables) else None
    if options.nodes is not None:
        nodes = node_table.with_header_settled(read_node_table(options.nodes, request), options)
    has_edge_table = isinstance(found, Tables)
    if nodes is None:
        _check_unused(request.of_nodes() if has_edge_table else request, *_FOR_NODE_TABLES)
    if isinstance(found, Tables):
        if options.graphs is not None:
            graphs = read_node_table(options.graphs, request)
            found = found._replace(
                graphs=graphs.headed(True) if graphs.has_header is None else graphs
            )
        if found.graphs is not None or options.graph_column:
            return many.from_tables(found._replace(nodes=nodes), request)
        if type_names.has_two_types(found.edges, nodes, request):
            listed = [(None, options.nodes, nodes)] if nodes else []
            return typed.from_tables([(None, None, found.edges)], listed, request)
        if (matrix := matrix_in(found.edges, request)) is None:
            _check_unused(request, *("label", "feature_columns") * (nodes is None))
            return join.from_tables(found.edges, nodes, request)
        found = matrix
    _check_unused(request, *_FOR_EDGE_TABLES, *("split_by", "split_column") * request.is_for_links)
    if nodes is not None and (found.feat is not None or found.labels is not None):
        raise InputError(f"{found.where} has its own labels or features. Leave out --nodes.")
    return found if nodes is None else join.with_node_table(found, nodes, request)


def _check_unused(request: Request, *names: str) -> None:
    if unused := [name for name in names if request.given(name) is not None]:
        flag = unused[0].replace("_", "-")
        raise InputError(f"--{flag} applies to tables. Give them with --edges and --nodes.")


def _named(name: str, request: Request) -> Arrays:
    if name == "digits":
        from gcnii_dgl.data.named import digits

        return digits.load(request)
    if name in geom_gcn.NAMES:
        return geom_gcn.load(name, request)
    found = planetoid.load(name, request)
    return found if request.options.split is None else geom_gcn.with_splits(found, name)
