"""NetworkX's graphs, and the file formats that it reads. Attributes become columns."""

import io
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from gcnii_dgl.data.formats.fields import weight_field
from gcnii_dgl.data.formats.found import Request, Tables
from gcnii_dgl.data.formats.frames import from_frame
from gcnii_dgl.data.formats.streams import File, owned
from gcnii_dgl.declare import suggestion
from gcnii_dgl.errors import InputError

# What Pajek and Gephi draw a node with. A colour often stands for the class.
_PAJEK_DRAWING = ("x", "y", "shape", "ic", "bc", "lc", "x_fact", "y_fact", "s_size", "bw", "fos")
_PAJEK_VERTEX = re.compile(r'\s*(\d+)\s+("[^"]*"|\S+)(.*)')
_GEPHI_DRAWING = ["r", "g", "b", "x", "y", "size"]


def network_tables(graph: Any, request: Request, where: str = "The graph") -> Tables:
    """`--id` may name an attribute that holds the ids, in place of the nodes' own keys."""
    import pandas as pd

    node_defaults, edge_defaults = (graph.graph.get(f"{of}_default", {}) for of in ("node", "edge"))
    rows = [
        {key: value.tolist() if hasattr(value, "tolist") else value for key, value in data.items()}
        for data in (node_defaults | own for _, own in graph.nodes(data=True))
    ]
    nodes = pd.DataFrame(rows, index=range(len(rows)))
    if set(_GEPHI_DRAWING) <= set(nodes):
        nodes = nodes.drop(columns=_GEPHI_DRAWING)
    key = request.name_in("id", nodes)
    if key not in nodes and request.options.nodes is not None:  # It names the node table's column.
        key = None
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


def read_network(file: File, kind: str, has_header: bool) -> Any:
    """A NetworkX graph from a file of one of the `READERS`' formats."""
    import networkx as nx

    if has_header and kind == "adjlist":
        file = file._replace(source=owned(file.text().partition("\n")[2].encode()), encoding=None)
    try:
        return READERS[kind](nx, file)
    except (nx.NetworkXException, SyntaxError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {file.where} as {kind}: {error}") from error


def _graphml(nx: Any, file: File) -> Any:
    with file.open() as stream:
        return nx.read_graphml(stream)


def _gexf(nx: Any, file: File) -> Any:
    with file.open() as stream:  # NetworkX knows version 1.2 by its draft's name alone.
        content = stream.read().replace(b'"http://gexf.net/1.2"', b'"http://www.gexf.net/1.2draft"')
    graph = nx.read_gexf(io.BytesIO(content))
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
    graph, vertices, names, first_mode = nx.MultiDiGraph(), [], {}, 0
    for section in re.split(r"(?m)^\s*(?=\*)", file.text())[1:]:
        head, *rows = (row for row in section.splitlines() if row.strip() and row[0] != "%")
        kind, *sizes = head.lower().split()
        if kind == "*vertices":
            listed = filter(None, map(_PAJEK_VERTEX.match, rows))
            found = {each[1]: (each[2].strip('"'), each[3]) for each in listed}
            numbers, first_mode = map(str, range(1, int(sizes[0]) + 1)), int([*sizes, 0][1])
            named = {number: found.get(number, (number, "")) for number in numbers}
            names = {number: name for number, (name, _) in named.items()}
            vertices = [f"{number} {number}{rest}" for number, (_, rest) in named.items()]
        elif kind not in ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix", "*network"):
            raise InputError(f"{file.where} has a section {head!r}, which is not read. Remove it.")
        part = nx.parse_pajek(
            [f"*vertices {len(vertices)}", *vertices, *_pajek_edges(kind, rows, first_mode)]
        )
        graph.add_nodes_from(part.nodes(data=True))
        graph.add_edges_from(part.to_directed().edges(data=True))
    if unknown := graph.nodes - names.keys():
        raise InputError(
            f"{file.where}: an edge names {min(unknown)!r}, which is no vertex's number."
        )
    for _, data in graph.nodes(data=True):
        for name in _PAJEK_DRAWING:
            data.pop(name, None)
    if all(weight == 1 for *_, weight in graph.edges(data="weight", default=1)):
        for *_, data in graph.edges(data=True):
            data.clear()
    return nx.relabel_nodes(graph, names) if len(set(names.values())) == len(names) else graph


def _pajek_edges(kind: str, rows: list[str], first_mode: int) -> list[str]:
    """A section as pairs. A two-mode matrix has a column for each vertex after the `first_mode`."""
    if kind == "*matrix":
        cells = ((i, j, w) for i, row in enumerate(rows, 1) for j, w in enumerate(row.split(), 1))
        pairs = [f"{i} {j + first_mode} {w}" for i, j, w in cells if float(w)]
        return ["*edges" if first_mode else "*arcs", *pairs]
    if kind.endswith("list"):
        rows = [f"{first} {end}" for first, *ends in map(str.split, rows) for end in ends]
    return [] if kind in ("*vertices", "*network") else [kind.removesuffix("list"), *rows]


def _adjacency_list(nx: Any, file: File) -> Any:
    """Spaces part the nodes only in a file with no tabs, commas or semicolons."""
    text = re.sub(r"(?m)^#.*", "", file.text())
    if re.search(r"(?m)\}\s*$", text):
        return _from_lines(
            nx, lambda rows, **how: nx.parse_multiline_adjlist(iter(rows), **how), text.splitlines()
        )
    mark = next((mark for mark in "\t,;" if mark in text), r"\s")
    rows = (re.split(rf"{mark}|:\s|:$", line) for line in text.splitlines())
    lines = ("\t".join(filter(None, (cell.strip(' "') for cell in row))) for row in rows)
    return _from_lines(nx, partial(nx.parse_adjlist, delimiter="\t"), lines)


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
