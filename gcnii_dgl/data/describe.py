"""What was understood of a graph: what `gcnii info` prints."""

from typing import Any

import dgl
import numpy as np
import torch

from gcnii_dgl.data.meaning.origin import has_drawn_split, origin_of
from gcnii_dgl.data.meaning.splits import SPLITS, is_labelled, masks_in
from gcnii_dgl.errors import InputError
from gcnii_dgl.propagation.edges import checked_edges, is_merged
from gcnii_dgl.tasks.classes.in_graphs import labels_of


def describe(graph: dgl.DGLGraph) -> dict[str, Any]:
    """Counts, class balance, homophily, and the columns that `load_graph` used and ignored.

    `edges` counts an undirected pair once, and leaves out self-loops. `homophily` is the share of
    edges between labelled nodes whose ends have a label in common.
    """
    if not isinstance(graph, dgl.DGLGraph) or not {"feat", "label"} <= set(graph.ndata):
        raise InputError("describe takes a graph with ndata feat and label. See load_graph.")
    origin, feat = origin_of(graph), graph.ndata["feat"]
    sources, targets = (ends.cpu().numpy() for ends in checked_edges(graph))
    sources, targets = sources[sources != targets], targets[sources != targets]
    linked = np.zeros(graph.num_nodes(), bool)
    linked[sources] = linked[targets] = True

    label, classes, _ = labels_of(graph)
    known = is_labelled(label)
    judged = known[sources] & known[targets]
    if label.ndim == 1:
        present, counts = np.unique(label[known], return_counts=True)
        alike = label[sources[judged]] == label[targets[judged]]
    else:
        present, counts = np.arange(label.shape[1]), label[known].sum(0)
        bits = np.packbits(label > 0, axis=1)
        alike = (bits[sources[judged]] & bits[targets[judged]]).any(1)
    names = [classes[index] if classes else str(index) for index in present]

    directed = origin.reading.get("directed") is not False or not is_merged(
        graph, graph.edata.get("weight")
    )
    masks = {name: graph.ndata.get(f"{name}_mask") for name in SPLITS}
    return {
        "nodes": graph.num_nodes(),
        "edges": len(sources) // (1 if directed else 2),
        "directed": directed,
        "weighted": "weight" in graph.edata,
        "self-loops": graph.num_edges() - len(sources),
        "isolated nodes": int((~linked).sum()),
        "features": feat.shape[1],
        "sparse features": feat.layout is not torch.strided,
        "labelled nodes": int(known.sum()),
        "several labels per node": label.ndim == 2,
        "classes": dict(zip(names, counts.tolist(), strict=True)),
        "homophily": float(alike.mean()) if len(alike) else None,
        "split": {name: int(mask.sum()) for name, mask in masks.items() if mask is not None},
        "split from": "the seed" if has_drawn_split(graph, masks_in(graph)) else "the data",
        **origin.notes,
    }
