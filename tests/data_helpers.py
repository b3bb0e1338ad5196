"""Small tables, and ways to see what was read from them."""

import re
import shlex

import pytest
import torch

from gcnii_dgl import InputError
from gcnii_dgl.data.meaning.origin import ids_of, origin_of

EDGES = "source,target,weight\n007,7,1.5\n7,NA,2.25\nNA,12345678901234567890,0\n"
NODES = (
    "id,size,town,label\n007,1.5,Oslo,cat\n7,2.5,Rome,dog\nNA,,Oslo,\n12345678901234567890,5,,cat\n"
)
_FLAGS = re.compile(r"(?:--[a-z-]+(?: (?:'[^']*'|cp1252|adjlist|classification))? ?)+")


def content(graph):
    """The ids, the labels' names, the edges by id with their weights, and the features."""
    ids, classes = ids_of(graph).tolist(), [*(origin_of(graph).classes or []), None]
    weights = graph.edata.get("weight", torch.ones(graph.num_edges())).tolist()
    edges = sorted((ids[u], ids[v], w) for u, v, w in zip(*graph.edges(), weights, strict=True))
    labels = [classes[label] for label in graph.ndata["label"]]
    return ids, labels, edges, graph.ndata["feat"].to_dense().tolist()


def remedies(attempt, cause):
    """The sets of options that a refusal suggests, as keywords, in the order of its message."""
    with pytest.raises(InputError, match=cause) as refusal:
        attempt()
    suggested = []
    for flags in _FLAGS.findall(str(refusal.value)):
        options = {}
        for flag in flags.split("--")[1:]:
            name, *value = shlex.split(flag)
            is_off = name.startswith("no-")
            options[name.removeprefix("no-").replace("-", "_")] = value[0] if value else not is_off
        suggested.append(options)
    return suggested
