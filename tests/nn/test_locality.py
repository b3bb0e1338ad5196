"""Layers on a large graph run in another order of its nodes, which no caller sees."""

import gc
import weakref

import dgl
import pytest
import torch
from helpers import assert_close, assert_same_with_gradients, graphs
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCN, GCNII, GCNIIConv, ResGCNII, predict
from gcnii_dgl.propagation import locality, propagation_of
from gcnii_dgl.propagation.grouping import grouped

SIZE = 20  # Of a community.


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(locality, "_LEAST_ELEMENTS", 1)
    monkeypatch.setattr(locality, "_LEAST_MESSAGES", 1)
    monkeypatch.setattr(locality, "_NEAR", SIZE)


def scattered(nodes=600, shuffled=True):
    """A directed graph of communities, and each node's."""
    torch.manual_seed(0)
    number, sources = torch.randperm(nodes), torch.randint(nodes, (12 * nodes,))
    number = number if shuffled else torch.arange(nodes)
    targets = sources // SIZE * SIZE + torch.randint(SIZE, sources.shape)
    targets[::10] = torch.randint(nodes, targets[::10].shape)
    return dgl.graph((number[sources], number[targets])), number.argsort() // SIZE


def order_of(graph, weights=None):
    return locality.arranged(propagation_of(graph, weights), 8, 3, is_training=True)


@given(graphs(), st.integers(1, 9))
def test_the_order_has_each_node_once(case, cap):
    order = grouped(propagation_of(case[0]).adjacency, cap).order
    assert order.sort().values.tolist() == list(range(case[0].num_nodes()))


def test_a_community_stays_together():
    graph, community = scattered()
    changes = community[grouped(propagation_of(graph).adjacency, SIZE).order].diff().count_nonzero()
    assert changes < 2 * 600 / SIZE


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [GCNII, ResGCNII])
def test_outputs_and_gradients_equal_plain_torchs(small_is_large, kind, weighted):
    graph, model = scattered()[0], kind(5, 8, 3, 3, dropout=0.0)
    feat = torch.randn(600, 5, requires_grad=True)
    weights = torch.rand(graph.num_edges()) if weighted else None
    assert order_of(graph, weights)
    doubles = {name: weight.double() for name, weight in model.named_parameters()}
    expected = torch.func.functional_call(model, doubles, (graph, feat.double(), weights)).float()

    assert_same_with_gradients(model(graph, feat, weights), expected, [feat, *model.parameters()])


def test_one_layer_has_second_derivatives(small_is_large):
    graph, layer, results = scattered()[0], GCNIIConv(8, 1, activation=torch.relu), []
    inputs = torch.randn(2, 600, 8, requires_grad=True)
    for dtype in torch.float32, torch.float64:
        out = layer.to(dtype)(graph, *inputs.to(dtype))
        (grad,) = torch.autograd.grad(out.square().sum(), inputs, create_graph=True)
        results += torch.autograd.grad(grad.square().sum(), inputs)
    assert_close(*results, 1e-4)


def test_dropout_does_not_depend_on_what_ran_before(small_is_large):
    model, feat, outputs = GCNII(5, 8, 3, 3), torch.randn(600, 5), []
    for graph, earlier in (scattered()[0], 0), (scattered()[0], 50):
        with torch.no_grad():
            for _ in range(earlier):
                model.eval()(graph, feat)
        for has_grad in False, True:
            torch.manual_seed(1)
            with torch.set_grad_enabled(has_grad):
                outputs.append(model.train()(graph, feat))
    assert all(torch.equal(outputs[0], each) for each in outputs)


def test_inference_waits_until_the_order_pays(small_is_large):
    graph, model, found = scattered()[0], GCNII(5, 8, 3, 16), []
    graph.ndata["feat"] = torch.randn(600, 5)
    for _ in range(3):
        predict(model, graph)
        found.append(propagation_of(graph) in locality._orders)
    assert found == [False, False, True]


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize("kind", [GCNII, ResGCNII, GCN])
def test_inference_in_batches_starts_in_the_order(small_is_large, monkeypatch, kind, embeddings):
    graph, model = scattered()[0], kind(5, 8, 3, 3)
    graph.ndata["feat"] = torch.randn(600, 5)
    expected = predict(model, graph, embeddings=embeddings)
    assert order_of(graph)
    monkeypatch.setattr("gcnii_dgl.batching.inference.BATCH_ELEMENTS", 2000)
    assert_close(predict(model, graph, embeddings=embeddings), expected)
    with torch.autocast("cpu"):
        assert_close(predict(model, graph, embeddings=embeddings).float(), expected, 0.1)


def test_a_good_order_and_a_graph_that_has_none_are_left_alone(small_is_large):
    assert order_of(scattered(shuffled=False)[0]) is None
    assert order_of(dgl.rand_graph(600, 20_000)) is None


def test_the_order_is_freed_with_its_graph(small_is_large):
    graph = scattered()[0]
    operator = weakref.ref(order_of(graph).propagate)
    del graph
    gc.collect()
    assert operator() is None
