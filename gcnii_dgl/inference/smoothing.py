"""Measures of over-smoothing, for any model."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import dgl
import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.batching.batch import call, device_of
from gcnii_dgl.data.meaning.schema import schema_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.inference.evaluation import compare
from gcnii_dgl.inference.prediction import evaluating, inputs_as_trained
from gcnii_dgl.loading import as_one_graph
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import has_hooks, overrides
from gcnii_dgl.nn.spectral import FourierBasis, SpectralConv
from gcnii_dgl.propagation.edges import checked_edges, in_sums, without_loops
from gcnii_dgl.propagation.energy import dirichlet_energy

if TYPE_CHECKING:
    import pandas as pd


def energy_by_layer(model: nn.Module, graph: dgl.DGLGraph) -> "pd.DataFrame":
    """A row for each layer: its output's Dirichlet `energy`, and that `relative` to its size.

    `relative` is the energy over the sum of squares, at most 2 on an undirected graph. It tells
    smoothing from shrinking. Layer 0 is what the first graph layer propagates. In a model of your
    own, the layers count from 1. They are the innermost modules that are called with a graph or a
    Fourier basis, and the layers of any of our models inside it.

    Example:
        >>> from gcnii_dgl import GCN, load_graph
        >>> _ = torch.manual_seed(0)
        >>> table = energy_by_layer(GCN(64, 32, 10, num_layers=16), load_graph())
        >>> bool(table.relative.iloc[-1] < table.relative.iloc[0] / 10)
        True
    """
    import pandas as pd

    graph = as_one_graph(graph, schema_of(model))
    features, weights = inputs_as_trained(model, graph)

    def measure(hidden: Tensor) -> tuple[float, float]:
        hidden = hidden.to_dense().flatten(1).double().cpu()
        energy, size = dirichlet_energy(graph, hidden, weights).item(), hidden.square().sum().item()
        return energy, energy / size if size else 0.0

    with evaluating(model):
        if isinstance(model, Model) and _runs_its_layers_alone(model):
            outputs = model.layer_outputs(graph, features.on(device_of(model)), weights)
            first, rows = 0, list(map(measure, outputs))
        else:
            first, rows = 1, _measure_calls(model, (graph, features.whole, weights), measure)
    table = pd.DataFrame(rows, columns=["energy", "relative"])
    table.insert(0, "layer", table.index + first)
    return table


def _runs_its_layers_alone(model: Model) -> bool:
    return not overrides(model, "forward", "embed") and not has_hooks(model)


def _measure_calls(model: nn.Module, inputs: tuple, measure: Any) -> list:
    rows: list = []
    started: list[int] = []  # How many rows there were as each open call began.

    def after(module: nn.Module, arguments: tuple, keywords: dict, out: Any) -> None:
        is_innermost = started.pop() == len(rows)
        if is_innermost and _is_graph_layer(module, (*arguments, *keywords.values())):
            out = out[0] if isinstance(out, tuple) else out
            if isinstance(out, Tensor) and out.ndim > 1 and len(out) == inputs[0].num_nodes():
                rows.append(measure(out))

    def measured(ours: Model, unmeasured: Callable, *arguments: Any, **keywords: Any) -> Tensor:
        """Hooks would miss the steps that are no modules, and change how the others run."""
        outputs = islice(ours.layer_outputs(*arguments[:3], **keywords), 1, None)
        rows.extend(measure(hidden) for hidden in outputs)
        return unmeasured(*arguments, **keywords)

    ours = [each for each in model.modules() if isinstance(each, Model)]
    inside = {part for each in ours for part in each.modules() if part is not each}
    with ExitStack() as stack:
        for each in set(model.modules()) - inside:
            stack.enter_context(
                each.register_forward_pre_hook(lambda *_: started.append(len(rows)))
            )
            stack.enter_context(each.register_forward_hook(after, with_kwargs=True))
        for each in ours:
            name = "through_steps" if isinstance(each, LayeredModel) else "embed"
            vars(each)[name] = partial(measured, each, getattr(each, name))
            stack.callback(delattr, each, name)
        call(model, *inputs)
    if not rows:
        raise InputError(f"No module of this {type(model).__name__} gives a row for each node.")
    return rows


def _is_graph_layer(module: nn.Module, arguments: Iterable) -> bool:
    takes_graph = any(isinstance(each, dgl.DGLGraph) for each in arguments)
    return isinstance(module, SpectralConv) or (
        takes_graph and not isinstance(module, FourierBasis)
    )


def accuracy_by_degree(
    model: nn.Module, graph: dgl.DGLGraph, *, subset: str = "unseen"
) -> "pd.DataFrame":
    """A row for each range of degrees (0, 1, 2-3, 4-7, ...) that has nodes of `evaluate`'s subset.

    The columns are min_degree, max_degree, nodes and accuracy, or r2. A node's degree is its number
    of incoming edges from other nodes.
    """
    import pandas as pd

    if schema_of(model).reading.get("whole_graphs"):
        raise InputError("Whole graphs have no degree. See evaluate.")
    graph = as_one_graph(graph, schema_of(model))
    compared = compare(model, graph, None, subset)
    targets = without_loops(*checked_edges(graph), None)[1]
    degrees = in_sums(targets, None, graph.num_nodes())[torch.from_numpy(compared.nodes)]
    task, metric = compared.task, compared.task.metrics[0]
    bits, rows = np.frexp(degrees.numpy(force=True))[1], []
    for length in np.unique(bits).tolist():
        group = bits == length
        score = task.scores(task.judged(compared.outputs[group].double(), compared.label[group]))[
            metric
        ]
        rows.append((2**length // 2, 2**length - 1, int(group.sum()), score))
    return pd.DataFrame(rows, columns=["min_degree", "max_degree", "nodes", metric])
