"""Logits, embeddings and labelled predictions for every node."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import device_of
from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.graphs import Cutter
from gcnii_dgl.batching.inference import Neighbourhood, infer
from gcnii_dgl.batching.known import KnownLabels
from gcnii_dgl.config.options import Options
from gcnii_dgl.data.meaning.features import check_finite
from gcnii_dgl.data.meaning.fingerprint import fingerprint
from gcnii_dgl.data.meaning.inputs import features_for, weights_for
from gcnii_dgl.data.meaning.node_types import SEPARATOR, TYPE_FIELD
from gcnii_dgl.data.meaning.origin import ids_of
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.stamps import check_is_joint
from gcnii_dgl.data.meaning.whole_graphs import graph_starts, holds_whole_graphs
from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.inference.identities import id_columns
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.nn.base import Model, label_feats_of
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import check_runs_on_parts, in_mode
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.partitioned import GraphPart
from gcnii_dgl.tasks.base import Task
from gcnii_dgl.tasks.known import with_known_labels
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.table import reader_for, task_in

if TYPE_CHECKING:
    import pandas as pd

Nodes = Sequence[int] | np.ndarray | Tensor


def predict(
    model: nn.Module,
    graph: dgl.DGLGraph,
    batch_size: int | None = None,
    *,
    embeddings: bool = False,
    nodes: Nodes | None = None,
) -> Tensor:
    """Exact logits of shape (nodes, classes), predicted numbers, or the nodes' embeddings.

    It goes layer by layer, `batch_size` nodes at a time, so memory does not grow with depth.
    Features from `load_graph` are prepared as the model's training data was. It runs on the
    model's device. On a part, every process calls it, and gets its own nodes' rows.

    With `nodes`, their numbers or a mask, it gives their rows alone and in that order. It reads
    only their neighbourhoods, where that is cheaper than the whole graph.

    A model that takes labels as inputs sees the training labels for a labelled node, but never that
    node's own, and every label for a node that has none.

    A model of whole graphs gives a row for each graph. On a heterograph, a model of labels gives
    the rows of the labelled type. A model of links gives embeddings.
    """
    schema, given = schema_of(model), graph
    graph, embeddings = as_one_graph(graph, schema), embeddings or schema.kind == Links.kind
    is_joint = graph is given and not holds_whole_graphs(graph)
    wanted = wanted_nodes(nodes, graph) if is_joint else wanted_subjects(model, nodes, graph)
    outputs = outputs_of(model, graph, batch_size, embeddings, wanted)
    return outputs if embeddings else task_in(schema_of(model)).decoded(outputs)


def wanted_subjects(model: nn.Module, nodes: Nodes | None, graph: Any) -> np.ndarray | slice:
    """`wanted_nodes`, counted among the graphs or the labelled type if the model labels those."""
    schema = schema_of(model)
    is_typed = "node_types" in schema.reading and TYPE_FIELD in getattr(graph, "ndata", ())
    if holds_whole_graphs(graph):
        firsts = graph_starts(graph)[:-1]
        return np.asarray(firsts[wanted_nodes(nodes, graph, len(firsts))])
    if not is_typed or schema.kind == Links.kind:
        return wanted_nodes(nodes, graph)
    own = np.flatnonzero(graph.ndata[TYPE_FIELD].numpy(force=True) == 0)
    if nodes is None:
        return own
    is_own_mask = np.shape(nodes) == own.shape and torch.as_tensor(nodes).dtype == torch.bool
    wanted = (
        own[wanted_nodes(nodes, graph, len(own))] if is_own_mask else wanted_nodes(nodes, graph)
    )
    if not np.isin(np.asarray(wanted), own).all():
        raise InputError(f"The model labels only the type {schema.reading['node_types'][0]}.")
    return wanted


def wanted_nodes(
    nodes: Nodes | None, graph: dgl.DGLGraph, count: int | None = None
) -> np.ndarray | slice:
    """The numbers that `nodes=` stands for."""
    if nodes is None:
        return slice(None)
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"nodes= needs a whole DGLGraph, not a {type(graph).__name__}.")
    given = np.atleast_1d(nodes.cpu() if isinstance(nodes, Tensor) else nodes)
    count = count or graph.num_nodes()
    if given.dtype == bool and given.shape == (count,):
        return np.flatnonzero(given)
    is_valid = given.dtype.kind in "iu" and ((given >= 0) & (given < count)).all()
    if given.ndim != 1 or (given.size and not is_valid):
        raise InputError(
            f"nodes must be node numbers from 0 to {count - 1}, or a mask of {count} booleans. "
            "node_numbers(graph, ids) gives the numbers of ids."
        )
    return given.astype(np.int64)


def outputs_of(
    model: nn.Module,
    graph: dgl.DGLGraph,
    batch_size: int | None,
    embeddings: bool = False,
    wanted: np.ndarray | slice = slice(None),
) -> Tensor:
    """What `predict` returns, before the task has decoded it, for all nodes or the `wanted`."""
    if batch_size is not None:
        check_range("batch_size", batch_size, 1, whole=True)
    features, weights = _unchecked_inputs(model, graph)
    schema, width = schema_of(model), label_feats_of(model)
    if schema.is_trained and holds_whole_graphs(graph) != schema.reading.get("whole_graphs", False):
        raise InputError(
            f"The model labels {'nodes' if holds_whole_graphs(graph) else 'whole graphs'}, and "
            "the data was not loaded for that. Use load_graph(..., like=model)."
        )
    if holds_whole_graphs(graph):
        return _by_graph(model, Cutter(graph, features, weights), batch_size, embeddings, wanted)
    (messages, weights), near = task_in(schema).messages(graph, weights), None
    if isinstance(wanted, np.ndarray) and not batch_size:
        near = Neighbourhood.of(model, messages, features, weights, wanted)
    if not near or not near.feat.float().sum().isfinite():  # The message then names the row.
        check_finite(features.whole, "ndata['feat']")

    def compute(known: KnownLabels | None) -> Tensor:
        if near:
            return near.infer(model, embeddings, known)
        return infer(model, messages, features, weights, batch_size, embeddings, known)[wanted]

    if isinstance(graph, GraphPart) and isinstance(model, LayeredModel):
        check_runs_on_parts(model, graph, training=False)
    team = Team.current() if isinstance(graph, GraphPart) else Team()
    with team.connected(device_of(model), Options.peer_timeout), evaluating(model):
        team.check_same(lambda: graph.identity, "sets of parts")
        team.check_same(lambda: fingerprint(model.state_dict().values(), repr(model)), "models")
        outputs = with_known_labels(compute, graph, schema, task_in(schema), width, wanted)
        return outputs.to(features.whole.device)


def _by_graph(
    model: nn.Module,
    cutter: Cutter,
    batch_size: int | None,
    embeddings: bool,
    nodes: np.ndarray | slice,
) -> Tensor:
    check_finite(cutter.features.whole, "ndata['feat']")
    if embeddings and not isinstance(model, Model):
        raise InputError(f"A {type(model).__name__} has no embeddings. Leave them out.")
    graphs = cutter.graph_of(cutter.starts[:-1] if isinstance(nodes, slice) else nodes)
    with evaluating(model):
        method = model.embed if isinstance(model, Model) and embeddings else None
        rows = cutter.outputs(
            model, graphs if len(graphs) else np.zeros(1, int), batch_size, method
        )
    return rows[: len(graphs)].to(cutter.features.whole.device)


def task_of(model: nn.Module, outputs: Tensor, threshold: float | None) -> Task:
    """The model's task, with the caller's threshold if there is one."""
    if threshold is not None:
        check_range("threshold", threshold, 0, 1)
    return task_in(schema_of(model)).for_outputs(outputs.shape[1]).with_threshold(threshold)


def inputs_as_trained(model: nn.Module, graph: dgl.DGLGraph) -> tuple[Features, Tensor | None]:
    """The graph's features and edge weights, as the model's training data had them."""
    features, weights = _unchecked_inputs(model, graph)
    check_finite(features.whole, "ndata['feat']")
    return features, weights


def _unchecked_inputs(model: nn.Module, graph: dgl.DGLGraph) -> tuple[Features, Tensor | None]:
    if not isinstance(model, nn.Module):
        raise InputError(
            f"model must be run.model or from load_model, not a {type(model).__name__}."
        )
    if not isinstance(graph, dgl.DGLGraph | GraphPart):
        raise InputError("graph must be a DGLGraph with ndata['feat']. See load_graph.")
    weights = weights_for(schema_of(model), graph)
    return Features(features_for(schema_of(model), graph), compress=False), weights


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with in_mode(model, training=False), torch.no_grad():
        yield


def predict_table(
    model: nn.Module,
    graph: dgl.DGLGraph,
    batch_size: int | None = None,
    *,
    probabilities: bool = False,
    embeddings: bool = False,
    threshold: float | None = None,
    nodes: Nodes | None = None,
) -> "pd.DataFrame":
    """A row for each node: id, label and confidence, and on request p_<class> and embedding_<i>.

    Several labels are joined by semicolons. Regression gives id and label, or label_<name> for each
    of several numbers. A `threshold` takes the place of the model's. `nodes` is as for `predict`.
    On parts, the first process gets every node's row, and the others their own.
    """
    import pandas as pd

    graph, is_of_links = as_one_graph(graph, schema_of(model)), schema_of(model).kind == Links.kind
    wanted = wanted_subjects(model, nodes, graph)
    outputs = hidden = outputs_of(model, graph, batch_size, embeddings, wanted)
    if embeddings and isinstance(model, Model) and is_plain(model):
        with evaluating(model):
            outputs = model.decode(hidden.to(device_of(model)))
    elif embeddings:
        outputs = outputs_of(model, graph, batch_size, wanted=wanted)
    names = id_columns(model, graph, wanted)
    tables = [pd.DataFrame(names if is_of_links else {"id": names["id"]})]
    if not (is_of_links and embeddings):
        task = task_of(model, outputs, threshold)
        tables.append(task.table(outputs.cpu(), schema_of(model), probabilities))
    if embeddings:
        tables.append(pd.DataFrame(hidden.float().cpu().numpy()).add_prefix("embedding_"))
    table = pd.concat(tables, axis=1)
    if not isinstance(graph, GraphPart):
        return table
    with Team.current().connected(device_of(model), Options.peer_timeout):
        gathered = Team.current().gather(table.set_axis(graph.ndata["node"].numpy()[wanted]))
    return pd.concat(gathered).sort_index()


def node_numbers(graph: dgl.DGLGraph, ids: Sequence[str | int]) -> np.ndarray:
    """The numbers of the nodes that were loaded with these ids, for `nodes=`.

    Among several types an id is such as "user:7", but the labelled type's may be bare. Whole graphs
    are numbered as graphs.
    """
    import pandas as pd

    check_is_joint(graph)
    named = graph_starts(graph)[:-1] if holds_whole_graphs(graph) else np.arange(graph.num_nodes())
    own = pd.Index(ids_of(graph, named).astype(str))
    asked = [str(each) for each in np.atleast_1d(ids)]
    if TYPE_FIELD in graph.ndata and len(own) and SEPARATOR in own[0]:
        first = own[0].partition(SEPARATOR)[0] + SEPARATOR  # The type that has the labels.
        is_bare = reader_for(None, graph, Schema()) is not Links
        asked = [first + each if is_bare and each not in own else each for each in asked]
    numbers, unknown = own.get_indexer_non_unique(pd.Index(asked, dtype=own.dtype))
    if len(unknown):
        example = f" Ids here are such as {own[0]!r}." * (TYPE_FIELD in graph.ndata)
        raise InputError(f"No node has the id {asked[unknown[0]]!r}.{example}")
    if len(numbers) > len(asked):
        raise InputError("Several nodes have one of these ids, as in a batch of graphs.")
    return numbers
