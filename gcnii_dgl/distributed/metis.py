"""METIS parts, by PyMetis. DGL's build reads uninitialised memory, so its parts vary."""

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.errors import needs_extra
from gcnii_dgl.propagation.edges import checked_edges, without_loops

_LEAST_PART = 2  # Nodes. METIS fails on smaller ones.


def metis_parts(graph: dgl.DGLGraph, count: int) -> list[Tensor]:
    """The nodes of at most `count` parts, none empty, and the same for the same edges."""
    with needs_extra("pymetis"):
        import pymetis

    nodes = graph.num_nodes()
    is_trivial = count < 2 or _LEAST_PART * count > nodes
    if is_trivial or not (matrix := _undirected(graph)).nnz:
        return list(torch.arange(nodes).tensor_split(min(count, nodes)))
    ids = pymetis.zero_copy_dtype()
    neighbours = pymetis.CSRAdjacency(matrix.indptr.astype(ids), matrix.indices.astype(ids))
    cut = pymetis.part_graph(count, neighbours, recursive=False)
    part = torch.from_numpy(np.asarray(cut.vertex_part))
    members = part.argsort(stable=True).split(torch.bincount(part).tolist())
    return [ids for ids in members if len(ids)]


def _undirected(graph: dgl.DGLGraph) -> sp.csr_matrix:
    sources, targets = (ends.numpy() for ends in without_loops(*checked_edges(graph), None)[:2])
    matrix = sp.csr_matrix(
        (np.ones(len(sources), bool), (sources, targets)), (graph.num_nodes(),) * 2
    )
    return matrix + matrix.T
