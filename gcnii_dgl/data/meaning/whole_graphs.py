"""Many graphs side by side in one, each of which has a label.

Each graph's nodes are consecutive, and all have its id. Its label and split are on the first.
"""

import dgl
import numpy as np
import torch

from gcnii_dgl.data.meaning.stamps import mixed, row_checksums
from gcnii_dgl.errors import InputError

GRAPH_FIELD = "gcnii_graph"  # The number of each node's graph.


def holds_whole_graphs(graph: object) -> bool:
    return isinstance(graph, dgl.DGLGraph) and graph.is_homogeneous and GRAPH_FIELD in graph.ndata


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def graph_starts(graph: dgl.DGLGraph) -> np.ndarray:
    """Each graph's first node, and then the number of nodes."""
    numbers = graph.ndata[GRAPH_FIELD].numpy(force=True)
    starts = run_starts(numbers)
    sources, targets = (numbers[ends.numpy(force=True)] for ends in graph.edges())
    if len(np.unique(numbers[starts])) < len(starts) or (sources != targets).any():
        raise InputError(
            "The graphs' nodes were reordered, or graphs were joined, since loading. Load all of "
            "them with one call of load_graph, or pass a list of the graphs."
        )
    return np.append(starts, len(numbers))


def content_keys(graph: dgl.DGLGraph) -> np.ndarray:
    """For each node, a hash of its graph, by which a model knows that again in any list."""
    starts = graph_starts(graph)
    owner = np.arange(len(starts) - 1).repeat(np.diff(starts))
    places = np.arange(len(owner)) - starts[owner]
    sources, targets = (ends.numpy(force=True) for ends in graph.edges())
    keys = np.add.reduceat(
        mixed(mixed(places + 1), row_checksums(graph.ndata["feat"])), starts[:-1]
    )
    np.add.at(keys, owner[sources], mixed((places[sources] + 1) << 32, places[targets]))
    order = keys.argsort(kind="stable")  # Copies are told apart by their order.
    keys[order] = mixed(keys[order], np.arange(len(keys)) - keys[order].searchsorted(keys[order]))
    return keys.view(np.int64)[owner]


def mark_as_batch(graph: dgl.DGLGraph, nodes: np.ndarray) -> None:
    """Let DGL's readouts see graphs of so many nodes each, whose edges are in the same order."""
    owner = np.arange(len(nodes)).repeat(nodes)
    edges = np.bincount(owner[graph.edges()[1].numpy()], minlength=len(nodes))
    graph.set_batch_num_nodes(torch.from_numpy(nodes).to(graph.idtype))
    graph.set_batch_num_edges(torch.from_numpy(edges).to(graph.idtype))
