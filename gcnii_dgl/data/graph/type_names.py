"""Which node types a table is about, by the names of its columns, of its file, or given to it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from gcnii_dgl.data.columns import names
from gcnii_dgl.data.files import is_path
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table, key_of
from gcnii_dgl.data.graph import edge_table, node_table
from gcnii_dgl.data.meaning.node_types import SEPARATOR
from gcnii_dgl.errors import InputError


def parts_of(name: Any) -> list[str]:
    """A relation's name, as buys, user:item, user:buys:item or a tuple, in its parts."""
    return name.split(SEPARATOR) if isinstance(name, str) else list(map(str, name or ()))


def given_types(name: Any) -> list[str]:
    """The types of the two ends, if a relation's name gives them."""
    return [parts[0], parts[-1]] if len(parts := parts_of(name)) > 1 else []


def type_in(column: str) -> str:
    return re.sub(r"([\s_-]+[Ii][Dd]|(?<=[a-z])I[Dd])$", "", column).strip().casefold()


def file_stem(source: Any) -> str | None:
    return Path(source).name.split(".")[0] if is_path(source) else None


def table_types(source: Any, table: Table) -> list[str]:
    """What a node table's file and first column say of its type."""
    return list(filter(None, [file_stem(source), type_in(table.names[0])]))


def matching(choices: Iterable[str], types: Iterable[str]) -> str | None:
    """The type that the first fitting one of these names means, in the singular or the plural."""

    def forms(name: str) -> set[str]:
        return {name, f"{name}s", f"{name}es", re.sub("y$", "ies", name)}

    pairs = ((name.casefold(), each) for name in choices for each in types)
    return next((t for n, t in pairs if n in forms(t.casefold()) or t.casefold() in forms(n)), None)


def ends_of(edges: Table) -> tuple[int, int]:
    return edges.roles["source"], edges.roles["target"]


def _header(edges: Table) -> list[str]:
    return edges.first_row() if edges.has_header is None and len(edges) else edges.names


def _named_ends(edges: Table, request: Request, types: list[str]) -> list[int]:
    """The columns that are named like the ends, or like ids of the given `types` or of any."""
    if "source" in edges.roles:
        return list(ends_of(edges))
    header, options = _header(edges), request.options
    keys = list(map(key_of, header))
    usual = (options.source, *names.SOURCE), (options.target, *names.TARGET)
    own = [
        next((keys.index(key_of(n)) for n in each if n and key_of(n) in keys), None)
        for each in usual
    ]
    if own[0] is not None and own[1] is not None:
        return [own[0], own[1]]
    if types:
        found = [[at for at, n in enumerate(header) if matching([type_in(n)], [t])] for t in types]
        if types[0] != types[1] and all(len(each) == 1 for each in found):
            return [found[0][0], found[1][0]]
    return [at for at, name in enumerate(header) if names.holds_ids_of_a_kind(name)]


def settled(edges: Table, request: Request, types: list[str]) -> Table:
    """The table with its header and its ends chosen. `types` are theirs, if they were given."""
    options = replace(request.options, one_node_type=True)
    named = _named_ends(edges, request, types)
    if edges.has_header is None and options.edge_header is None and (named[1:] or not types):
        edges = edges.headed(True)
    edges = edge_table.with_header_settled(edges, options, None)
    if edges.has_header and len(named) > 2:
        raise InputError(
            f"{edges.where}: any two of {', '.join(edges.names[at] for at in named)} could be the "
            "ends. Name them with --source and --target, or their types as in user:item=FILE."
        )
    if edges.has_header and len(named) == 2:
        edges = replace(edges, roles=edges.roles | {"source": named[0], "target": named[1]})
    return edge_table.with_roles_settled(edges, request._replace(options=options))


def end_types(edges: Table) -> list[str]:
    """The types that the ends' columns name."""
    columns = [edges.names[at] for at in ends_of(edges)]
    if not all(map(names.could_name_a_type, columns)):
        raise InputError(
            f"{edges.where}: {columns[0]!r} and {columns[1]!r} do not name the types of the ends. "
            "Give them, as in --edges user:item=FILE or edges={('user', 'item'): table}."
        )
    return list(map(type_in, columns))


def has_two_types(edges: Table, nodes: Table | None, request: Request) -> bool:
    """Whether a lone edge table's ends are two types, which one set of ids would confuse."""
    if request.schema.is_trained or request.options.one_node_type:
        return "node_types" in request.schema.reading
    header, named = _header(edges), _named_ends(edges, request, [])
    ends = [header[at] for at in named] if named[1:] else list(filter(None, header))
    types = list(dict.fromkeys(map(type_in, ends[:2])))
    may_be_two = len(types) == 2 and all(map(names.could_name_a_type, ends[:2]))
    is_clear = may_be_two and names.name_two_kinds(*ends[:2])
    own = nodes and matching(table_types(request.options.nodes, nodes), types)
    if not may_be_two or not (own if nodes else request.is_for_links):
        return False
    if edges.has_header is None and not is_clear and not _is_unlike_its_column(edges):
        return False
    edges = settled(edges, request, [])
    ids = {type_in(edges.names[at]): edges.ids(at).unique() for at in ends_of(edges)}
    overlap = pc.any(pc.is_in(*ids.values())).as_py()
    if nodes is not None:
        (others,) = (each for name, each in ids.items() if name != own)
        listed = nodes.text(node_table.named_id_column(nodes, request) or 0).combine_chunks()
        return not pc.all(pc.is_in(others, listed)).as_py() or (overlap and is_clear)
    if overlap and not is_clear:
        raise InputError(
            f"{edges.where}: {ends[0]!r} and {ends[1]!r} share ids, and could be one type of node "
            f"or two. Use --one-node-type, or name the types, as in --edges {':'.join(types)}=FILE."
        )
    return bool(overlap or ends_of(edges) != tuple(at for at, n in enumerate(header) if n)[:2])


def _is_unlike_its_column(edges: Table) -> bool:
    """Whether the first row has words above numbers, and so is surely a header."""
    return len(edges) > 1 and edges.columns[1][1].as_py().isdecimal()
