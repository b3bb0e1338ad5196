"""What one node's prediction owes to each neighbour and each column, by integrated gradients."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import device_of
from gcnii_dgl.batching.known import KnownLabels
from gcnii_dgl.batching.reach import cut, hops_from
from gcnii_dgl.data.meaning.feature_names import feature_names
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.inference.identities import id_columns
from gcnii_dgl.inference.prediction import inputs_as_trained, node_numbers, task_of, wanted_subjects
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.nn.statistics import in_mode
from gcnii_dgl.propagation import propagation_of
from gcnii_dgl.tasks.known import with_known_labels
from gcnii_dgl.tasks.table import task_in

if TYPE_CHECKING:
    import pandas as pd

_STEPS, _VARIED_ELEMENTS = 32, 1 << 24


class Explanation(NamedTuple):
    """A positive `effect` speaks for the prediction, or raises a predicted number."""

    prediction: dict[str, Any]  # The node's row of `predict_table`.
    neighbours: "pd.DataFrame"  # id, hops and effect. The node itself has 0 hops.
    columns: "pd.DataFrame"  # column and effect.


@torch.inference_mode(False)
def explain(model: nn.Module, graph: dgl.DGLGraph, node: int | str, top: int = 10) -> Explanation:
    """The `top` nodes and columns whose values moved this node's prediction most.

    `node` is its number or, as text, its id. An effect is measured from average numbers, absent
    words and unknown labels, in the model's own outputs. The effects of all nodes add up to the
    prediction's distance from there, and so do those of all columns.

    Example:
        >>> from gcnii_dgl import fit, load_graph
        >>> graph = load_graph()
        >>> explain(fit(graph, layers=2, epochs=5).model, graph, 7).neighbours.shape
        (10, 3)
    """
    check_range("top", top, 1, whole=True)
    schema, graph = schema_of(model), as_one_graph(graph, schema_of(model))
    features, weights = inputs_as_trained(model, graph)
    if task_in(schema).name == "links" or schema.reading.get("whole_graphs"):
        raise InputError("explain needs a model that labels nodes.")
    if not isinstance(model, LayeredModel) or not is_plain(model):
        raise InputError("explain needs one of our layered models, unchanged. Try GNNExplainer.")
    wanted = np.asarray(
        wanted_subjects(
            model, node_numbers(graph, [node]) if isinstance(node, str) else [node], graph
        )
    )
    whole, device = propagation_of(graph, weights, model.self_loops), device_of(model)
    order, hops = hops_from(whole.adjacency, torch.from_numpy(wanted), model.num_steps)
    nodes, operators = cut(
        whole, order, np.searchsorted(hops, range(model.num_steps + 1), "right").tolist()
    )
    # The nearest nodes lead. Further ones keep their values, where all would not fit in memory.
    near, far = nodes.tensor_split([max(1, _VARIED_ELEMENTS // features.width)])
    unscaled = copy.copy(model)  # Some scalings would undo the shrinking of a row.
    unscaled._modules = {name: each for name, each in model._modules.items() if name != "scaling"}
    unscaled.scaling = None
    scale, effects = whole.scale_on(device), []

    def compute(known: KnownLabels | None) -> Tensor:
        labels = known.rows(near).to(device) if known else None
        inputs = [model.scaled(features.rows(near).to(device)).to_dense().float()]
        inputs += [] if labels is None else [labels.float()]
        others = []
        if len(far):
            rest = features.rows(far).to(device), scale[far], known and known.rows(far)
            others.append(model.initial(*rest).detach())

        def outputs(feat: Tensor, labels: Tensor | None = None) -> Tensor:
            initial = torch.cat([unscaled.initial(feat, scale[near], labels).to_dense(), *others])
            return model.decode(
                model.steps(0, operators, initial, initial, [None] * len(operators))
            )

        actual = outputs(*inputs).detach()
        direction = task_of(model, actual, None).explained(actual.cpu()).to(actual)
        effects.extend(_integrated(lambda *values: outputs(*values)[0] @ direction, inputs))
        return actual

    with in_mode(model, training=False), torch.enable_grad():
        actual = with_known_labels(
            compute, graph, schema, task_in(schema), model.label_feats, wanted
        )
    row = task_of(model, actual, None).table(actual.cpu(), schema, False).to_dict("records")[0]
    names = feature_names(
        schema.encoding or {"kind": "matrix", "width": features.width, "given": False}
    )
    distance = np.zeros(graph.num_nodes(), int)
    distance[order] = hops
    by_node = id_columns(model, graph, near.numpy()) | {"hops": distance[near.numpy()]}
    by_column = {"column": names + ["(known labels)"] * model.label_feats * (len(effects) - 1)}
    together = torch.cat(effects, 1).cpu().numpy()
    return Explanation(
        {"id": id_columns(model, graph, wanted)["id"].tolist()[0]} | row,
        _largest(by_node, together.sum(1), top),
        _largest(by_column, together.sum(0), top),
    )


def _integrated(score: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Each value times the mean gradient on the straight way to it from zero."""
    sums = [torch.zeros_like(each) for each in inputs]
    for step in range(_STEPS):
        shrunk = [(each.detach() * (step + 0.5) / _STEPS).requires_grad_() for each in inputs]
        for total, gradient in zip(sums, torch.autograd.grad(score(*shrunk), shrunk), strict=True):
            total += gradient
    return [total * each.detach() / _STEPS for total, each in zip(sums, inputs, strict=True)]


def _largest(names: dict[str, Any], effects: np.ndarray, top: int) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(names | {"effect": effects}).groupby(list(names), as_index=False).sum()
    table = table[table.effect != 0].sort_values("effect", key=abs, ascending=False)
    return table.head(top).reset_index(drop=True)
