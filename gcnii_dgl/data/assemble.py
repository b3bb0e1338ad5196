"""The last step of every reader: arrays in, a DGLGraph in the package's layout out."""

from collections.abc import Mapping
from dataclasses import dataclass

import dgl
import numpy as np
import scipy.sparse as sp
import torch

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Origin:
    """What a graph's tensors do not say about it."""

    name: str | None = None


def origin_of(graph: dgl.DGLGraph) -> Origin:
    return getattr(graph, "gcnii_origin", Origin())


def undirected(sources: np.ndarray, targets: np.ndarray, count: int) -> sp.coo_matrix:
    """Each distinct pair once in each direction."""
    edges = sp.csr_matrix((np.ones(len(sources), bool), (sources, targets)), (count, count))
    return (edges + edges.T).tocoo()


def assemble(
    edges: sp.coo_matrix,
    feat: np.ndarray,
    label: np.ndarray,
    splits: Mapping[str, np.ndarray],
    origin: Origin,
) -> dgl.DGLGraph:
    """`splits` holds the node numbers of each of SPLITS."""
    ends = torch.from_numpy(edges.row).long(), torch.from_numpy(edges.col).long()
    graph = dgl.graph(ends, num_nodes=edges.shape[0])
    graph.ndata["feat"] = torch.as_tensor(feat, dtype=torch.float32)
    graph.ndata["label"] = torch.as_tensor(label, dtype=torch.int64)
    for name, nodes in splits.items():
        mask = np.zeros(edges.shape[0], bool)
        mask[nodes] = True
        graph.ndata[f"{name}_mask"] = torch.from_numpy(mask)
    graph.gcnii_origin = origin
    return graph
