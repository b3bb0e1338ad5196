import math

import dgl
import dgl.nn
import pytest
import torch
from helpers import (
    assert_close,
    assert_same_with_gradients,
    dense_layer,
    dense_operator,
    graphs,
    pyg_layers,
    random_graph,
    undirected,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNIIConv, InputError, from_gcn2conv
from gcnii_dgl.propagation import tiles


def p1(graph, weights=None, dtype=torch.float32):
    ones = torch.ones(graph.num_nodes(), 1, dtype=dtype)
    return GCNIIConv(1, 1, alpha=0, lambda_=0).to(dtype)(graph, ones, ones, weights).flatten()


def check_against_formula(graph, weights, width, variant, dtype=torch.float32, relu=False):
    conv = GCNIIConv(width, 3, 0.2, 1.5, variant, activation=torch.relu if relu else None).to(dtype)
    feat, feat_0 = (
        torch.randn(graph.num_nodes(), width, dtype=dtype).requires_grad_() for _ in "ab"
    )
    operator = dense_operator(graph, weights)
    expected = dense_layer(operator, feat, feat_0, conv.weight, conv.weight_0, 0.2, math.log(1.5))
    inputs = [feat, feat_0, *conv.parameters()]
    if weights is not None and weights.requires_grad:
        inputs.append(weights)
    actual, tolerance = conv(graph, feat, feat_0, weights), 2e-5 if dtype.itemsize == 4 else 1e-12
    assert actual.dtype == dtype
    assert_same_with_gradients(actual, expected.relu() if relu else expected, inputs, tolerance)


@given(graphs(), st.sampled_from([1, 5, 16, 64, 70]), st.booleans(), st.booleans())
def test_float32_equals_the_formula(case, width, variant, relu):
    check_against_formula(*case, width, variant, relu=relu)


@given(graphs(), st.booleans())
def test_float64_equals_the_formula(case, variant):
    check_against_formula(*case, 4, variant, torch.float64)


@given(graphs())
def test_gradients_reach_edge_weights(case):
    weights = torch.rand(case[0].num_edges()).add(0.1).requires_grad_()
    check_against_formula(case[0], weights, 4, False)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("width", "threads"), [(33, 1), (130, 2), (192, 3)])
def test_many_tiles_and_threads(monkeypatch, weighted, width, threads):
    monkeypatch.setattr(tiles, "TILE_ELEMENTS", 170 * width)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        weights = torch.rand(1500) if weighted else None
        check_against_formula(random_graph(401, 1500), weights, width, weighted, relu=True)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("edges", "weights", "node", "expected"),
    [
        (([0, 1, 1, 2], [1, 0, 2, 1]), None, 0, 0.9082),
        (([0, 1], [1, 0]), None, slice(2), [1, 1]),
        (([0, 1, 0], [1, 0, 0]), None, slice(2), [1, 1]),
        (([0, 1, 0, 1], [1, 0, 0, 1]), None, slice(2), [1, 1]),
        (([0], [1]), None, slice(2), [1, 1.2071]),
        (([0, 0, 0, 1], [1, 2, 3, 2]), None, 2, 1.3189),
        (([0, 0, 0, 1], [1, 2, 3, 2]), torch.ones(4), 2, 1.3189),
        (([0, 1, 1, 2], [1, 0, 2, 1]), torch.tensor([3, 3, 1, 1]), 0, 0.9208),
        (([0, 1, 1, 2], [1, 0, 2, 1]), torch.tensor([3, 3, 1, 1]).double(), 0, 0.9208),
        (([0, 1, 1, 2], [1, 0, 2, 1]), torch.tensor([[3.0], [3], [1], [1]]), 0, 0.9208),
    ],
)
def test_known_values(edges, weights, node, expected):
    assert_close(p1(dgl.graph(edges), weights)[node], expected, 1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_hub_in_half_precision(dtype):
    if dtype is torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 product on the CPU")
    star = undirected([0] * 5000, list(range(1, 5001)))
    expected = 1 / 5001 + 5000 / math.sqrt(2 * 5001)
    assert_close(p1(star, dtype=dtype)[0], expected, torch.finfo(dtype).eps)


@pytest.mark.parametrize("weight", [-9, math.nan, math.inf])
def test_bad_edge_weights(weight):
    with pytest.raises(InputError, match=r"edge weights.*edge_weight\[1\]"):
        p1(dgl.graph(([0, 1], [1, 0])), torch.tensor([1, weight]))


def test_bad_shapes_and_graphs():
    conv, graph, feat = GCNIIConv(4, 1), random_graph(5, 9), torch.ones(5, 4)
    with pytest.raises(InputError, match=r"\(1, 4\).*\(5, 4\)"):
        conv(graph, feat, feat[:1])
    with pytest.raises(InputError, match=r"\(5, 3\).*\(5, 4\)"):
        conv(graph, feat[:, :3], feat)
    with pytest.raises(InputError, match="9 edges"):
        conv(graph, feat, feat, torch.ones(8))
    with pytest.raises(InputError, match="node ids outside"):
        conv(dgl.graph(([0, -1], [4, 2]), num_nodes=5), feat, feat)
    with pytest.raises(InputError, match="HeteroGraphConv"):
        conv(dgl.heterograph({("a", kind, "a"): ([4], [4]) for kind in "rs"}), feat, feat)


@pytest.mark.parametrize(
    "wrong", [{"layer": 0}, {"alpha": 2}, {"dropout": 1.5}, {"lambda_": math.nan}, {"layer": 1.5}]
)
def test_bad_arguments_name_their_range(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be .*(range|at least)"):
        GCNIIConv(**{"in_feats": 4, "layer": 1} | wrong)


def test_normalisation_is_never_stale():
    def check(graph, weights=None):
        assert_close(p1(graph, weights), dense_operator(graph, weights).sum(1))

    graph, weights = random_graph(6, 10), torch.rand(10)
    check(graph)
    check(random_graph(6, 10))
    check(graph, weights)
    weights.numpy()[0] = 9  # Torch does not see this edit.
    check(graph, weights)
    for derived in dgl.reverse(graph), dgl.add_self_loop(graph), dgl.remove_edges(graph, [0]):
        check(derived)
    graph.add_edges([0, 1], [5, 5])
    check(graph)


def test_messages_pass_through_update_all_and_the_graph_is_unchanged(monkeypatch):
    calls, update_all = [], dgl.DGLGraph.update_all
    monkeypatch.setattr(dgl.DGLGraph, "update_all", lambda *a: calls.append(update_all(*a)))
    graph, feat = random_graph(6, 10), torch.ones(6, 2, requires_grad=True)
    before = vars(graph).copy()
    GCNIIConv(2, 1)(graph, feat, feat).sum().backward()
    assert len(calls) == 2
    assert (vars(graph), graph.num_edges(), len(graph.ndata), len(graph.edata)) == (
        before,
        10,
        0,
        0,
    )


@pytest.mark.parametrize("variant", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("library", ["dgl", "pyg"])
def test_equals_the_peers_with_their_weights(library, variant, weighted):
    graph = dgl.add_self_loop(dgl.to_bidirected(dgl.remove_self_loop(random_graph(30, 80))))
    weights = (sum(graph.edges()) % 5 + 1.0) if weighted else None
    feat, feat_0 = torch.randn(2, 30, 8)
    if library == "dgl":
        peer = dgl.nn.GCN2Conv(8, 2, 0.3, 0.7, not variant, activation=torch.tanh)
        torch.nn.init.normal_(peer.bias)
        expected = peer(graph, feat, feat_0, weights)
    else:
        peer = pyg_layers().GCN2Conv(8, 0.3, 0.7, 2, not variant)
        expected = peer(feat, feat_0, torch.stack(graph.edges()), weights)
        by_hand = GCNIIConv(8, 2, 0.3, 0.7, variant)
        by_hand.weight, by_hand.weight_0 = peer.weight1, peer.weight2
        assert_close(by_hand(graph, feat, feat_0, weights), expected)
    assert_close(from_gcn2conv(peer)(graph, feat, feat_0, weights), expected)


def test_conversion_refuses_other_layers():
    with pytest.raises(InputError, match="GCN2Conv"):
        from_gcn2conv(torch.nn.Linear(2, 2))
