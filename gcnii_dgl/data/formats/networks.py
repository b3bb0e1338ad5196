"""NetworkX's graphs, and the file formats that it reads. Attributes become columns."""

import re
from collections.abc import Callable
from typing import Any

from gcnii_dgl.data.formats.fields import weight_field
from gcnii_dgl.data.formats.found import Request, Tables
from gcnii_dgl.data.formats.frames import from_frame
from gcnii_dgl.data.formats.streams import File
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

_PAJEK_DRAWING = ("id", "x", "y", "shape")


def network_tables(graph: Any, request: Request, where: str = "The graph") -> Tables:
    """`--id` may name an attribute that holds the ids, in place of the nodes' own keys."""
    import pandas as pd

    node_defaults, edge_defaults = (graph.graph.get(f"{of}_default", {}) for of in ("node", "edge"))
    rows = [
        {key: value.tolist() if hasattr(value, "tolist") else value for key, value in data.items()}
        for data in (node_defaults | own for _, own in graph.nodes(data=True))
    ]
    nodes = pd.DataFrame(rows, index=range(len(rows)))
    key = None if request.options.nodes is not None else request.name_in("id", nodes)
    if key is not None and key not in nodes:
        raise InputError(f"{where} has no attribute {key!r}. {suggestion(key, map(str, nodes))}")
    id_of = dict(zip(graph, map(str, graph if key is None else nodes.pop(key)), strict=True))
    if len(set(id_of.values())) < len(id_of):
        raise InputError(f"{where}: two nodes have the same id, as text. Give one another id.")
    nodes.insert(0, "", list(id_of.values()), allow_duplicates=True)

    both_ways = graph.to_directed(as_view=True)
    names = {str(name) for *_, data in graph.edges(data=True) for name in data}
    weight = weight_field(sorted(names | edge_defaults.keys()), request, where)
    # An edge without a weight has 1, by NetworkX's convention.
    triples = both_ways.edges(data=weight or "weight", default=edge_defaults.get(weight, 1))
    edges = pd.DataFrame(
        [(id_of[u], id_of[v], w) for u, v, w in triples], columns=["source", "target", weight]
    )
    roles = {"source": 0, "target": 1} | ({"weight": 2} if weight else {})
    return Tables(
        from_frame(edges.iloc[:, : len(roles)], where, roles), from_frame(nodes, where, {"id": 0})
    )


def read_network(file: File, kind: str) -> Any:
    """A NetworkX graph from a file of one of the `READERS`' formats."""
    import networkx as nx

    try:
        return READERS[kind](nx, file)
    except (nx.NetworkXException, SyntaxError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {file.where} as {kind}: {error}") from error


def _graphml(nx: Any, file: File) -> Any:
    with file.open() as stream:
        return nx.read_graphml(stream)


def _gexf(nx: Any, file: File) -> Any:
    with file.open() as stream:
        graph = nx.read_gexf(stream)
    if _has_display_names(graph):
        for node, data in graph.nodes(data=True):
            if (name := data.pop("label")) != node:
                data.setdefault("name", name)
    return graph


def _gml(nx: Any, file: File) -> Any:
    # NetworkX refuses an edge that is listed twice, unless the file announces that.
    text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", file.text(), count=1)
    graph = nx.parse_gml(text, label="id")
    if not _has_display_names(graph):
        return graph
    return nx.relabel_nodes(graph, {n: data.pop("label") for n, data in graph.nodes(data=True)})


def _has_display_names(graph: Any) -> bool:
    """True if `label` is what GML and GEXF mean by it: a name for each node, and not a class."""
    names = {str(name) for _, name in graph.nodes(data="label") if name is not None}
    return len(names) == len(graph)


def _pajek(nx: Any, file: File) -> Any:
    """One call for each section of edges, as NetworkX reads them all as of the first one's kind."""
    sections = [part.splitlines() for part in re.split(r"(?m)^\s*(?=\*)", file.text())[1:]]
    graph, vertices = nx.MultiDiGraph(), []
    for head, *body in sections:
        kind, *sizes = head.lower().split()
        rows = [row for row in body if row.strip() and not row.startswith("%")]
        if kind == "*vertices":
            listed = {row.split()[0]: row for row in rows if len(row.split()) > 1}
            vertices = [listed.get(str(n), f"{n} {n}") for n in range(1, int(sizes[0]) + 1)]
        elif kind in ("*edgeslist", "*arcslist"):
            rows = [f"{first} {end}" for first, *ends in map(str.split, rows) for end in ends]
        elif kind not in ("*edges", "*arcs", "*matrix", "*network"):
            raise InputError(f"{file.where} has a section {head!r}, which is not read. Remove it.")
        if kind != "*network":
            lines = [kind.removesuffix("list"), *rows] * (kind != "*vertices")
            part = nx.parse_pajek([f"*vertices {len(vertices)}", *vertices, *lines]).to_directed()
            graph.add_nodes_from(part.nodes(data=True))
            graph.add_edges_from(part.edges(data=True))
    if len(graph) != len(vertices):
        raise InputError(
            f"{file.where} announces {len(vertices)} vertices, and names {len(graph)}. Give each "
            "its own name, and each edge two of their numbers."
        )
    for _, data in graph.nodes(data=True):
        for name in _PAJEK_DRAWING:
            data.pop(name, None)
    if all(weight == 1 for *_, weight in graph.edges(data="weight", default=1)):
        for *_, data in graph.edges(data=True):
            data.clear()
    return graph


def _adjacency_list(nx: Any, file: File) -> Any:
    lines = (re.sub(r"[,;]|:(\s|$)", " ", line) for line in file.text().splitlines())
    return _from_lines(nx, nx.parse_adjlist, lines)


def _edge_list(nx: Any, file: File) -> Any:
    return _from_lines(nx, nx.parse_edgelist, file.text().splitlines())


def _from_lines(nx: Any, parse: Callable, lines: Any) -> Any:
    """A graph from its rows of text, with its nodes in the order that an edge table's have."""
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    parsed, graph = parse(rows, comments="\0", create_using=nx.MultiDiGraph), nx.MultiDiGraph()
    graph.add_nodes_from(sorted(parsed, key=lambda node: (len(node.encode()), node)))
    graph.add_edges_from(parsed.edges(data=True))
    return graph


READERS: dict[str, Callable[[Any, File], Any]] = {
    "GraphML": _graphml,
    "GEXF": _gexf,
    "GML": _gml,
    "Pajek": _pajek,
    "adjlist": _adjacency_list,
    "edgelist": _edge_list,
}
