"""`load_graph` and `describe`, which put the readers in data/ together with a task."""

import codecs
from typing import Any

import dgl
import numpy as np
import torch
from torch import nn

from gcnii_dgl.config.files import with_config
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.graph.many import is_for_whole_graphs
from gcnii_dgl.data.graph.typed import heterograph_in
from gcnii_dgl.data.load import load
from gcnii_dgl.data.meaning.origin import has_drawn_split, origin_of
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.splits import SPLITS, masks_in
from gcnii_dgl.data.meaning.whole_graphs import graph_starts, holds_whole_graphs
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.declare import checked, documented
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import checked_edges, is_merged
from gcnii_dgl.tasks.table import reader_for


@documented(DataOptions)
def load_graph(data: Any = None, *, like: Any = None, **options: Any) -> dgl.DGLGraph:
    """A DGLGraph with ndata feat, label, train_mask, val_mask and test_mask.

    Args:
        data: A data set's name; the path of a graph file, or of a CSVDataset or TU folder; a DGL,
            SciPy or NetworkX graph; or a data set of (graph, label). Leave it out to give `edges`
            and `nodes`, or for the built-in graph.
        like: A trained model. The data is then read as its training data was, and needs no labels.
        options: Those below, as on the command line.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": ["ann", "bob"], "target": ["bob", "cy"]})
        >>> nodes = pd.DataFrame({"id": ["ann", "bob", "cy"], "label": ["a", "b", ""]})
        >>> graph = load_graph(edges=edges, nodes=nodes)
        >>> graph.num_edges(), graph.ndata["label"].tolist()
        (4, [0, 1, -1])
    """
    if not isinstance(like, nn.Module | None):
        raise InputError(f"like must be run.model or from load_model, not a {type(like).__name__}.")
    explicit = with_config(options, DataOptions)
    if isinstance(explicit.get("label"), list | tuple):
        explicit["label"] = ",".join(map(str, explicit["label"]))
    return _loaded(data, explicit, schema_of(like))


def _loaded(data: Any, explicit: dict[str, Any], schema: Schema) -> dgl.DGLGraph:
    given = checked(DataOptions, explicit)
    try:
        codecs.decode(b"", given.encoding or "utf-8") + ""
    except (LookupError, TypeError):
        raise InputError(f"Unknown encoding {given.encoding!r}. Try cp1252 or utf-16.") from None
    remembered = {name: value for name, value in schema.reading.items() if hasattr(given, name)}
    chosen, task = checked(DataOptions, remembered | explicit), reader_for(given.task, data, schema)
    return load(data, Request(task, chosen, frozenset(remembered.keys() - explicit), schema))


def as_one_graph(data: Any, schema: Schema, task: str | None = None, seed: int = 0) -> Any:
    """A heterograph, or graphs that each have a label, loaded as one graph. Other data as it is."""
    if heterograph_in(data) is None and not is_for_whole_graphs(data, schema):
        return data
    return _loaded(data, {} if schema.is_trained else {"task": task, "seed": seed}, schema)


def describe(graph: dgl.DGLGraph) -> dict[str, Any]:
    """Counts, class balance, homophily, and the columns that `load_graph` used and ignored.

    `edges` counts an undirected pair once, and leaves out self-loops. `homophily` is the share of
    edges between labelled nodes whose ends have a label in common.
    """
    graph = as_one_graph(graph, Schema())
    if not isinstance(graph, dgl.DGLGraph) or not {"feat", "label"} <= set(graph.ndata):
        raise InputError("describe takes a graph with ndata feat and label. See load_graph.")
    origin, feat = origin_of(graph), graph.ndata["feat"]
    sources, targets = (ends.cpu().numpy() for ends in checked_edges(graph))
    sources, targets = sources[sources != targets], targets[sources != targets]
    linked = np.zeros(graph.num_nodes(), bool)
    linked[sources] = linked[targets] = True

    labels = reader_for(None, graph, Schema()).in_graph(graph, Schema())
    judged = labels.known[sources] & labels.known[targets]
    directed = origin.reading.get("directed") is not False or not is_merged(
        graph, graph.edata.get("weight")
    )
    masks = {name: graph.ndata.get(f"{name}_mask") for name in SPLITS}
    facts = {
        "nodes": graph.num_nodes(),
        "edges": len(sources) // (1 if directed else 2),
        "directed": directed,
        "weighted": "weight" in graph.edata,
        "self-loops": graph.num_edges() - len(sources),
        "isolated nodes": int((~linked).sum()),
        "features": feat.shape[1],
        "sparse features": feat.layout is not torch.strided,
        "labelled nodes": int(labels.known.sum()),
        **labels.facts(sources[judged], targets[judged]),
        "split": {name: int(mask.sum()) for name, mask in masks.items() if mask is not None},
        "split from": "the seed" if has_drawn_split(graph, masks_in(graph)) else "the data",
        **origin.notes,
    }
    if labels.kind == "links":
        own = {
            name: int(mask.sum()) // (1 if directed else 2)
            for name, mask in masks_in(graph, "edata").items()
        }
        facts |= {"split": own, "split from": "the data" if own else "the seed"}
        del facts["labelled nodes"]
    if holds_whole_graphs(graph):
        facts = {"graphs": len(graph_starts(graph)) - 1} | facts
        facts = {
            name.replace("labelled nodes", "labelled graphs"): each for name, each in facts.items()
        }
    return facts
