"""DGL's CSVDataset folders, read by its rules. Its own reader would trust a stale cache."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.files import reading
from gcnii_dgl.data.formats.delimited import read_delimited
from gcnii_dgl.data.formats.found import Request, Tables
from gcnii_dgl.data.formats.streams import opened
from gcnii_dgl.data.formats.table import NUMBER, Table, distinct
from gcnii_dgl.errors import InputError

_FIELDS = {"id": "node_id", "source": "src_id", "target": "dst_id"}


def read_csv_dataset(folder: Path, request: Request) -> Tables:
    """Several graphs are joined in one, and a node's id is then "<graph>/<node>"."""
    import yaml

    path = folder / "meta.yaml"
    if not path.is_file():
        raise InputError(f"{folder} has no meta.yaml. Name its tables with --edges and --nodes.")
    with reading(path, yaml.YAMLError, KeyError, TypeError, AttributeError):
        meta = yaml.safe_load(path.read_bytes())
        if len(meta["node_data"]) != 1 or len(meta["edge_data"]) != 1:
            raise InputError(f"{path} must describe one node type and one edge type.")

        def read(entry: dict, *roles: str) -> Table:
            with reading(path := folder / entry["file_name"]):
                file = opened(path, "", request.options.encoding)
                table = read_delimited(file, meta.get("separator") or ",").headed(True)
            fields = {role: entry.get(f"{_FIELDS[role]}_field", _FIELDS[role]) for role in roles}
            found = {role: table.position(request.given(role) or fields[role]) for role in roles}
            graph = table.find(None, [entry.get("graph_id_field", "graph_id")])
            return replace(table, roles=found | ({} if graph is None else {"graph": graph}))

        nodes = read(meta["node_data"][0], "id")
        edges = read(meta["edge_data"][0], "source", "target")
        graphs = read(meta["graph_data"]) if meta.get("graph_data") else None
    # A feature file has its rows in the order of the table.
    nodes = nodes if request.options.features is not None else _in_dgls_order(nodes, graphs)
    if "graph" in nodes.roles and len(nodes.ids(nodes.roles["graph"]).unique()) > 1:
        nodes, edges = map(with_graphs_in_ids, (nodes, edges))
    label = [request.options.label] if request.options.label else names.LABEL
    is_open = not (request.schema.is_trained or request.is_for_links)
    has_labels = graphs and graphs.find(None, label) is not None and nodes.find(None, label) is None
    is_of_graphs = request.options.graph_column or (is_open and has_labels)
    graphs = _with_vectors(graphs) if graphs and is_of_graphs else None
    return Tables(edges, _with_vectors(nodes), graphs)


def _in_dgls_order(nodes: Table, graphs: Table | None) -> Table:
    """The nodes by graph, in the order of the graph table, and then by id."""
    ids = nodes.ids(nodes.roles["id"])
    try:
        keys = {"id": ids.cast(pa.int64())}
    except pa.ArrowInvalid:
        keys = {"id": ids}
    if "graph" in nodes.roles:
        own = nodes.ids(nodes.roles["graph"])
        listed = graphs.ids(graphs.roles.get("graph", 0)) if graphs else distinct(own)[1]
        keys = {"graph": pc.index_in(own, listed), **keys}
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
    return nodes.reordered(order.to_numpy().astype(np.int64))


def with_graphs_in_ids(table: Table) -> Table:
    """The table with "<graph>/<node>" in its columns of node ids."""
    if "graph" not in table.roles:
        raise InputError(f"{table.where} has no graph_id, and the nodes are in several graphs.")
    graph, places = table.ids(table.roles["graph"]), (table.roles.get(role) for role in _FIELDS)
    ids = {at: table.ids(at) for at in places if at is not None}
    return table.with_columns({at: pc.binary_join_element_wise(graph, ids[at], "/") for at in ids})


def _with_vectors(nodes: Table) -> Table:
    """The table with cells like "12,34" marked as vectors, which they always are to DGL."""
    lists, changed = rf"^({NUMBER}(\s*,\s*{NUMBER})+)$", {}
    for position, column in enumerate(nodes.columns):
        if position not in nodes.roles.values() and len(nodes) and "," in column[0].as_py():
            changed[position] = pc.replace_substring_regex(column, lists, r"[\1]")
    return nodes.with_columns(changed)
