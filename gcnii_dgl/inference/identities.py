"""What each row of a table of predictions is called."""

import numpy as np
from torch import nn

from gcnii_dgl.data.meaning.node_types import SEPARATOR, TYPE_FIELD
from gcnii_dgl.data.meaning.origin import ids_of
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.propagation.partitioned import WholeOrPart


def id_columns(
    model: nn.Module, graph: WholeOrPart, nodes: np.ndarray | slice
) -> dict[str, np.ndarray]:
    """These nodes' "id" and, among several types, their "type"."""
    if "node_types" not in schema_of(model).reading or TYPE_FIELD not in graph.ndata:
        return {"id": ids_of(graph, nodes)}
    distinct, places = np.unique(np.arange(graph.num_nodes())[nodes], return_inverse=True)
    parts = np.array(
        [str(each).partition(SEPARATOR) for each in ids_of(graph, distinct)], object
    ).reshape(-1, 3)
    return {"id": parts[places, 2], "type": parts[places, 0]}
