"""Scores for given links, each node's best new ones, and how well a model ranks held-out links."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import dgl
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.inference import infer
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.graph.pair_table import read_pairs
from gcnii_dgl.data.meaning.pairs import Pairs
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.inference.identities import id_columns
from gcnii_dgl.inference.prediction import Nodes, evaluating, inputs_as_trained, wanted_nodes
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.progress import logger, reported
from gcnii_dgl.tasks.link_data import TEST, VAL, SplitLinks, types_of
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.tasks.number_labels import NumberLabels
from gcnii_dgl.tasks.table import task_in

if TYPE_CHECKING:
    import pandas as pd

_SCORES_AT_A_TIME, _LEAST_ROWS = 1 << 24, 32


class _Inputs(NamedTuple):
    """A model of links, and a graph as it reads it."""

    model: nn.Module
    task: Links
    graph: dgl.DGLGraph
    features: Features
    weights: Tensor | None

    @classmethod
    def of(cls, model: nn.Module, graph: dgl.DGLGraph) -> "_Inputs":
        if not isinstance(task := task_in(schema_of(model)), Links):
            raise InputError("This model was not trained for links. Use fit(graph, task='links').")
        if not isinstance(graph := as_one_graph(graph, schema_of(model)), dgl.DGLGraph):
            raise InputError(
                f"Expected a whole DGLGraph, not {type(graph).__name__}. See load_graph."
            )
        return cls(model, task, graph, *inputs_as_trained(model, graph))

    def outputs(self, links: Pairs, batch_size: int | None = None) -> Tensor:
        """Every node's outputs when only these links are messages."""
        messages, weights = links.messages()
        with evaluating(self.model):
            return infer(self.model, messages, self.features, weights, batch_size)


def score_links(
    model: nn.Module, graph: dgl.DGLGraph, pairs: Any, *, relation: Any = None
) -> Tensor:
    """A score for each row of `pairs`, which holds two node numbers. Higher is likelier.

    Any of these pairs that the graph links are hidden from the model, in both directions. In a
    heterograph, they are numbers within the source and the target type of a `relation`, which you
    may leave out if all have the same.

    Example:
        >>> from gcnii_dgl import fit, load_graph
        >>> graph = load_graph(task="links")
        >>> score_links(fit(graph, epochs=5).model, graph, [(0, 1), (0, 2)]).shape
        torch.Size([2])
    """
    inputs = _Inputs.of(model, graph)
    links = Pairs.of(inputs.graph, inputs.weights)
    starts, counts = _numbering(graph, relation, schema_of(model).reading.get("node_types", []))
    try:
        ends = np.asarray(pairs.cpu() if isinstance(pairs, Tensor) else pairs)
    except ValueError:  # Rows of several lengths, which are refused below.
        ends = np.zeros(1)
    if not ends.size:
        return torch.empty(0)
    if (
        ends.shape[1:] != (2,)
        or ends.dtype.kind not in "iu"
        or ((ends < 0) | (ends >= counts)).any()
    ):
        raise InputError(
            f"pairs must have a row for each pair, with a source from 0 to {counts[0] - 1} and a "
            f"target from 0 to {counts[1] - 1}. node_numbers(graph, ids) gives the numbers of ids."
        )
    ends, is_shown = ends.astype(np.int64) + starts, np.ones(len(links) + 1, bool)
    is_shown[links.places(*ends.T)] = False
    return inputs.task.readout(inputs.outputs(links[is_shown[:-1]]), torch.from_numpy(ends)).cpu()


def _numbering(graph: dgl.DGLGraph, relation: Any, order: list[str]) -> tuple[list[int], list[int]]:
    """Where the sources' and the targets' numbers start in the joint graph, and their counts."""
    if graph.is_homogeneous:
        return [0, 0], [graph.num_nodes()] * 2
    meant = {each[::2] for each in graph.canonical_etypes if relation in (None, each, each[1])}
    if len(meant) != 1:
        raise InputError(f"Say which types the pairs have, with relation= one of {graph.etypes}.")
    (ends,) = meant
    starts = [sum(map(graph.num_nodes, order[: order.index(name)])) for name in ends]
    return starts, list(map(graph.num_nodes, ends))


def recommend(
    model: nn.Module, graph: dgl.DGLGraph, top: int = 10, *, nodes: Nodes | None = None
) -> "pd.DataFrame":
    """Each node's `top` likeliest new links, best first, in the columns id, other and score.

    A node is offered only nodes of the types that its own type has links to. With several types,
    the columns type and other_type name them. `nodes` is as for `predict`.

    Example:
        >>> from gcnii_dgl import fit, load_graph
        >>> graph = load_graph(task="links")
        >>> recommend(fit(graph, epochs=5).model, graph, top=3, nodes=[7]).columns.tolist()
        ['id', 'other', 'score']
    """
    check_range("top", top, 1, whole=True)
    inputs = _Inputs.of(model, graph)
    task, graph, links = inputs.task, inputs.graph, Pairs.of(inputs.graph, inputs.weights)
    wanted = np.arange(graph.num_nodes())[wanted_nodes(nodes, graph)]
    roles = task.roles(inputs.outputs(links))
    edges = links.edges() if task.outputs > 1 else np.vstack([links.ends, links.ends[:, ::-1]])
    found = [(wanted[:0], wanted[:0], np.empty(0, np.float32))]
    types = types_of(graph, schema_of(model))
    if unplaced := np.count_nonzero(~np.isin(types[wanted], types[edges])) if types.any() else 0:
        logger.warning(
            f"{unplaced:,} nodes are of no type that has links, so they get none and are not "
            "offered. To place nodes that have no edges yet, give each type its own node table."
        )
    found += _best(*roles, edges, types, wanted, top)
    places, others, scores = map(np.concatenate, zip(*found, strict=True))
    order = places.argsort(kind="stable")
    return _table(model, graph, wanted[places[order]], others[order], scores[order])


def scored_pairs(
    model: nn.Module, graph: dgl.DGLGraph, pairs: Any, encoding: str | None
) -> "pd.DataFrame":
    """`score_links` for a table of ids, in the columns that `recommend` gives."""
    request = Request(Links, DataOptions(encoding=encoding), schema=schema_of(model))
    ends = read_pairs(pairs, graph, request)
    return _table(model, graph, ends[:, 0], ends[:, 1], score_links(model, graph, ends).numpy())


def _table(
    model: nn.Module, graph: dgl.DGLGraph, nodes: np.ndarray, others: np.ndarray, scores: np.ndarray
) -> "pd.DataFrame":
    import pandas as pd

    other = id_columns(model, graph, others)
    other = {"other" if name == "id" else f"other_{name}": each for name, each in other.items()}
    return pd.DataFrame(id_columns(model, graph, nodes) | other | {"score": scores})


def _best(
    sources: Tensor,
    targets: Tensor,
    edges: np.ndarray,
    types: np.ndarray,
    wanted: np.ndarray,
    top: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Places in `wanted`, other nodes and their scores, from a few rows of all scores at a time."""
    count = len(types)
    taken = sp.csr_matrix((np.ones(len(edges), bool), edges.T), (count, count)) + sp.eye(
        count, dtype=bool
    )
    for own in np.unique(types[wanted]):
        offered = np.flatnonzero(
            np.isin(types, np.unique(types[edges[types[edges[:, 0]] == own, 1]]))
        )
        if not len(offered):
            continue
        places = np.flatnonzero(types[wanted] == own)
        rivals, barred = targets[offered].T, taken[:, offered]
        rows = max(_LEAST_ROWS, _SCORES_AT_A_TIME // len(offered))
        scores = sources.new_empty(min(rows, len(places)), len(offered))
        for some in reported(np.array_split(places, -(-len(places) // rows)), "batches of nodes"):
            block = torch.mm(sources[wanted[some]], rivals, out=scores[: len(some)])
            old = torch.from_numpy(np.stack(barred[wanted[some]].nonzero())).long()
            block[old[0], old[1]] = -torch.inf
            values, columns = (each.cpu().numpy() for each in block.topk(min(top, len(offered))))
            is_new = values > -np.inf
            yield some.repeat(is_new.sum(1)), offered[columns[is_new]], values[is_new]


def evaluate_links(
    model: nn.Module, graph: dgl.DGLGraph, batch_size: int | None, subset: str
) -> dict[str, Any]:
    """The scores on the links of a split that the model has not learned from."""
    if subset not in ("unseen", "val", "test"):
        raise InputError("A link is scored only while it is held out. Use unseen, val or test.")
    inputs, which = _Inputs.of(model, graph), VAL if subset == "val" else TEST
    task, split = inputs.task, SplitLinks(inputs.graph, schema_of(model), inputs.weights)
    pairs, label = split.scored(which, task.outputs > 1)
    about = "validation links" if which == VAL else "test links"
    if not len(pairs):
        raise InputError(f"The graph has no {about} that the model was not trained on.")
    scores = task.readout(inputs.outputs(split.before(which), batch_size), pairs).cpu()
    figures = {"links": int(label[:, 0].sum()), "subset": about, "metric": task.title(task.metric)}
    return figures | task.report(scores, NumberLabels(label.numpy()))
