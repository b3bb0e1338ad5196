"""Dense float64 formulas that share no code with the package, and graphs to try them on."""

import math

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import strategies as st

from gcnii_dgl import predict_table


def dense_operator(graph, weights=None):
    count = graph.num_nodes()
    sources, targets = (ends.long() for ends in graph.edges())
    weights = torch.ones(len(sources)) if weights is None else weights
    adjacency = torch.zeros(count, count, dtype=torch.float64)
    adjacency = adjacency.index_put((targets, sources), weights.double().flatten(), accumulate=True)
    looped = set(sources[sources == targets].tolist())
    adjacency = adjacency + torch.diag(torch.tensor([float(n not in looped) for n in range(count)]))
    degrees = adjacency.sum(1)
    scale = (degrees + (degrees == 0)) ** -0.5
    return scale[:, None] * adjacency * scale


def dense_laplacian(graph, weights=None):
    count = graph.num_nodes()
    sources, targets = (ends.long() for ends in graph.edges())
    weights = (torch.ones(len(sources)) if weights is None else weights) * (sources != targets)
    adjacency = torch.zeros(count, count, dtype=torch.float64)
    adjacency = adjacency.index_put((targets, sources), weights.double(), accumulate=True)
    degrees = adjacency.sum(1)
    scale = (degrees + (degrees == 0)) ** -0.5
    return torch.eye(count) - scale[:, None] * adjacency * scale


def both_ways(graph, weights):
    sources, targets = graph.edges()
    ends = torch.cat([sources, targets]), torch.cat([targets, sources])
    return dgl.graph(
        ends, num_nodes=graph.num_nodes()
    ), None if weights is None else weights.repeat(2)


def dense_layer(operator, feat, feat_0, weight, weight_0, alpha, beta):
    def mapping(matrix):
        return (1 - beta) * torch.eye(len(matrix), dtype=torch.float64) + beta * matrix.double()

    smoothed = (1 - alpha) * operator @ feat.double() @ mapping(weight)
    return smoothed + alpha * feat_0.double() @ mapping(weight if weight_0 is None else weight_0)


def dense_model(model, operator, feat, alpha=0.1, beta=lambda n: math.log(0.5 / n + 1), add=0):
    def linear(layer, values):
        return values.double() @ layer.weight.double().T + layer.bias.double()

    hidden = initial = linear(model.input, feat).relu()
    for number, conv in enumerate(model.layers, 1):
        weights = conv.weight, conv.weight_0
        out = dense_layer(operator, hidden, initial, *weights, alpha, beta(number))
        hidden = (out + add * hidden).relu()
    return linear(model.output, hidden)


def assert_close(actual, expected, tolerance=2e-5):
    expected = torch.as_tensor(expected).double()
    scale = max(expected.abs().max().item(), 1) if expected.numel() else 1
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=tolerance * scale)


def assert_same_with_gradients(actual, expected, inputs, tolerance=2e-5):
    assert_close(actual, expected, tolerance)
    direction, inputs = torch.randn(actual.shape), list(inputs)
    gradients = (
        torch.autograd.grad((out * direction).sum(), inputs, materialize_grads=True)
        for out in (actual, expected)
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, tolerance)


def pyg_layers():
    try:
        import torch_geometric.nn
    except (ImportError, AttributeError) as error:  # PyG 2.8 needs what torch 2.16 has dropped.
        pytest.skip(f"PyG does not import beside this torch: {error}")
    return torch_geometric.nn


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@st.composite
def graphs(draw, max_nodes=12):
    """Directed, with loops, parallel edges and isolated nodes; and weights that may be zero."""
    count = draw(st.integers(1, max_nodes))
    node = st.integers(0, count - 1)
    edges = draw(st.lists(st.tuples(node, node), max_size=4 * count))
    ends = torch.tensor(edges, dtype=draw(st.sampled_from([torch.int32, torch.int64]))).view(-1, 2)
    weight = st.sampled_from([0.0, 0.25, 1.0, 1.5, 7.0])
    weights = draw(st.none() | st.lists(weight, min_size=len(edges), max_size=len(edges)))
    torch.manual_seed(draw(st.integers(0, 1000)))
    graph = dgl.graph((ends[:, 0].clone(), ends[:, 1].clone()), num_nodes=count)
    return graph, None if weights is None else torch.tensor(weights)


def random_graph(nodes, edges):
    return dgl.graph(tuple(torch.randint(nodes, (2, edges))), num_nodes=nodes)


def undirected(sources, targets):
    return dgl.graph((sources + targets, targets + sources))


def communities(nodes=240, classes=3, features=8, seed=0):
    """Labels that follow the edges and, weakly, the features."""
    rng = np.random.default_rng(seed)
    label = np.arange(nodes) % classes
    sources = rng.integers(nodes, size=4 * nodes)
    targets = (sources + classes * rng.integers(1, 12, size=len(sources))) % nodes
    graph = dgl.to_bidirected(dgl.graph((sources, targets), num_nodes=nodes))
    feat = rng.normal(size=(nodes, features)) + 1.5 * np.eye(classes, features)[label]
    graph.ndata["feat"], graph.ndata["label"] = torch.tensor(feat).float(), torch.tensor(label)
    part = torch.tensor(rng.permutation(nodes) % 3)
    for index, name in enumerate(["train", "val", "test"]):
        graph.ndata[f"{name}_mask"] = part == index
    return graph


def tables(nodes=120, seed=0):
    """An edge table and a node table with text ids, text labels and mixed columns."""
    graph = communities(nodes, seed=seed)
    ids, label = np.array([f"n{node:03}" for node in range(nodes)]), graph.ndata["label"].numpy()
    sources, targets = (ends.numpy() for ends in graph.edges())
    columns = {
        "id": ids,
        "height": (graph.ndata["feat"][:, 0].double().numpy() * 10 + 170).round(2),
        "score": graph.ndata["feat"][:, 1].double().numpy().round(2),
        "town": np.array(["Oslo", "Rome", "Lima"])[(label + (np.arange(nodes) % 5 == 0)) % 3],
        "label": np.array(["red", "green", "blue"])[label],
    }
    return pd.DataFrame({"source": ids[sources], "target": ids[targets]}), pd.DataFrame(columns)


def by_id(model, graph):
    """Each class's probability, under the nodes' ids."""
    table = predict_table(model, graph, probabilities=True).set_index("id").filter(like="p_")
    return table.set_axis(table.index.astype(str)).sort_index()


def assert_same_by_id(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)
