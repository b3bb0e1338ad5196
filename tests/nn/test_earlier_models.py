import dgl
import numpy as np
import pytest
import torch
from helpers import (
    assert_close,
    assert_same_with_gradients,
    both_ways,
    communities,
    dense_laplacian,
    dense_layer,
    dense_operator,
    graphs,
    pyg_layers,
    random_graph,
    undirected,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    APPNP,
    GCN,
    APPNPConv,
    ChebConv,
    ChebNet,
    GCNConv,
    GCNIIConv,
    InputError,
    predict,
    prepare,
)

widths, dtypes = st.sampled_from([1, 3, 20]), st.sampled_from([torch.float32, torch.float64])


def randomised(module):
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return module.eval()


def dense_gcn_layer(conv, operator, feat):
    return operator @ feat.double() @ conv.weight.double() + (0 if conv.bias is None else conv.bias)


def dense_cheb_layer(conv, laplacian, feat, lambda_max):
    identity = torch.eye(len(laplacian), dtype=torch.float64)
    terms = [identity, 2 * laplacian / lambda_max - identity]
    while len(terms) <= conv.order:
        terms.append(2 * terms[1] @ terms[-1] - terms[-2])
    out = sum(terms[k] @ feat.double() @ conv.weight[:, k].double() for k in range(conv.order + 1))
    return out + (0 if conv.bias is None else conv.bias)


def dense_appnp(operator, initial, steps, alpha):
    hidden = initial = initial.double()
    for _ in range(steps):
        hidden = (1 - alpha) * operator @ hidden + alpha * initial
    return hidden


@given(graphs(), widths, widths, st.booleans(), dtypes)
def test_gcn_layer(case, in_feats, out_feats, bias, dtype):
    graph, weights = case
    conv = randomised(GCNConv(in_feats, out_feats, bias=bias)).to(dtype)
    feat = torch.randn(graph.num_nodes(), in_feats, dtype=dtype, requires_grad=True)
    expected = dense_gcn_layer(conv, dense_operator(graph, weights), feat)
    assert_same_with_gradients(conv(graph, feat, weights), expected, [feat, *conv.parameters()])


@given(graphs(), st.integers(1, 5), st.booleans(), st.booleans(), st.booleans())
def test_gcn(case, layers, bias, residual, sparse):
    graph, weights = case
    model = randomised(GCN(5, 4, 3, layers, bias=bias, residual=residual))
    hidden = feat = torch.randn(graph.num_nodes(), 5).relu()
    for index, conv in enumerate(model.layers):
        out = dense_gcn_layer(conv, dense_operator(graph, weights), hidden)
        hidden = out.relu() + hidden if residual and 0 < index < layers - 1 else out.relu()
    actual = model(graph, feat.to_sparse() if sparse else feat, weights)
    assert_same_with_gradients(actual, out, model.parameters())


@given(graphs(), widths, st.integers(0, 5), st.sampled_from([2.0, 1.5]), st.booleans(), dtypes)
def test_chebyshev_layer(case, width, order, lambda_max, bias, dtype):
    graph, weights = case
    conv = randomised(ChebConv(3, width, order, lambda_max, bias=bias)).to(dtype)
    feat = torch.randn(graph.num_nodes(), 3, dtype=dtype, requires_grad=True)
    expected = dense_cheb_layer(conv, dense_laplacian(graph, weights), feat, lambda_max)
    assert_same_with_gradients(conv(graph, feat, weights), expected, [feat, *conv.parameters()])


@given(graphs(), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_chebnet_with_a_computed_lambda_max(case, layers, order, recompute):
    graph, weights = both_ways(*case)
    model = randomised(ChebNet(5, 4, 3, layers, order, lambda_max=None, recompute=recompute))
    laplacian, feat = dense_laplacian(graph, weights), torch.randn(graph.num_nodes(), 5)
    hidden, lambda_max = feat, torch.linalg.eigvalsh(laplacian)[-1]
    for conv in model.layers:
        hidden = (out := dense_cheb_layer(conv, laplacian, hidden, lambda_max)).relu()
    assert_same_with_gradients(model(graph, feat, weights), out, model.parameters())


def test_lambda_max_is_computed_once_for_each_graph(monkeypatch):
    conv, triangle, large = (
        ChebConv(1, 1, lambda_max=None),
        undirected([0, 1, 2], [1, 2, 0]),
        communities(),
    )
    assert conv.lambda_max_of(triangle) == pytest.approx(1.5)
    expected = torch.linalg.eigvalsh(dense_laplacian(large))[-1].item()
    assert conv.lambda_max_of(large) == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr("scipy.sparse.linalg.eigsh", None)
    assert (conv(large, torch.randn(240, 1)) < 0).any()
    with pytest.raises(InputError, match="undirected"):
        conv.lambda_max_of(dgl.graph(([0], [1])))
    with pytest.raises(InputError, match="lambda_max as a number"):
        conv.lambda_max_of(prepare(large).subgraph([0, 1, 2]))


@given(graphs(), st.integers(1, 6), st.sampled_from([0, 0.1, 1]))
def test_appnp(case, steps, alpha):
    graph, weights = case
    operator, feat = dense_operator(graph, weights), torch.randn(graph.num_nodes(), 5)
    model = APPNP(5, 4, 3, steps, alpha).eval()
    hidden = (feat @ model.input.weight.T + model.input.bias).relu()
    expected = dense_appnp(
        operator, hidden @ model.output.weight.T + model.output.bias, steps, alpha
    )
    assert_same_with_gradients(model(graph, feat, weights), expected, model.parameters())
    actual = APPNPConv(steps, alpha)(graph, feat.requires_grad_(), weights)
    assert_same_with_gradients(actual, dense_appnp(operator, feat, steps, alpha), [feat])


def test_gradients_reach_edge_weights():
    graph, feat = random_graph(9, 40), torch.randn(9, 3)
    weights = (torch.rand(40) + 0.5).requires_grad_()
    gcn, cheb = GCNConv(3, 2), ChebConv(3, 2, order=3)
    expected = dense_gcn_layer(gcn, dense_operator(graph, weights), feat)
    assert_same_with_gradients(gcn(graph, feat, weights), expected, [weights])
    expected = dense_cheb_layer(cheb, dense_laplacian(graph, weights), feat, 2)
    assert_same_with_gradients(cheb(graph, feat, weights), expected, [weights])


def test_chebyshev_layer_equals_pyg():
    pyg = pyg_layers()
    graph, conv, peer = communities(), ChebConv(8, 4, order=3), pyg.ChebConv(8, 4, 4, bias=False)
    for k, linear in enumerate(peer.lins):
        linear.weight.data = conv.weight.data[:, k].T
    expected = peer(graph.ndata["feat"], torch.stack(graph.edges()), lambda_max=2.0)
    assert_close(conv(graph, graph.ndata["feat"]), expected)


MODELS = {
    "gcn": lambda: GCN(3, 6, 2, 3, bias=True, residual=True),
    "chebnet": lambda: ChebNet(3, 6, 2, 2, order=3, lambda_max=1.7, bias=True),
    "appnp": lambda: APPNP(3, 6, 2, 4),
}


@given(graphs(), st.sampled_from(list(MODELS)), st.integers(1, 5))
def test_blocks_subgraphs_and_layerwise_inference_equal_the_whole_graph(case, name, batch_size):
    graph, weights = case
    model, feat = randomised(MODELS[name]()), torch.randn(graph.num_nodes(), 3)
    graph.ndata["feat"] = feat
    graph.edata["weight"] = weights = torch.ones(graph.num_edges()) if weights is None else weights
    expected, prepared = model(graph, feat, weights), prepare(graph)
    assert_close(predict(model, graph, batch_size), expected)
    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(model.num_steps)
    inputs, outputs, blocks = sampler.sample(prepared, graph.nodes()[:batch_size])
    actual = model(blocks, feat[inputs], [block.edata["weight"] for block in blocks])
    assert_close(actual, expected[outputs])
    everything = prepared.subgraph(graph.nodes())
    assert_close(model(everything, feat, everything.edata["weight"]), expected)


def test_a_sampled_chebyshev_layer_is_unbiased():
    star = dgl.add_self_loop(undirected([0] * 20, list(range(1, 21))))
    conv, feat, prepared = randomised(ChebConv(1, 1, order=1)), torch.rand(21, 1), prepare(star)
    dgl.seed(0)
    samples = (
        dgl.dataloading.NeighborSampler([5]).sample(prepared, star.nodes()[:1]) for _ in range(300)
    )
    mean = torch.cat([conv(blocks[0], feat[inputs]) for inputs, _, blocks in samples]).mean()
    assert mean.item() == pytest.approx(conv(star, feat)[0].item(), rel=0.05)


def test_featureless_gcn_takes_the_identity():
    graph, model = random_graph(12, 40), GCN(12, 4, 3).eval()
    expected = model(graph, torch.eye(12))
    assert_same_with_gradients(model(graph), expected, model.parameters())
    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(2)
    assert_close(model(sampler.sample(prepare(graph), torch.tensor([7, 2]))[2]), expected[[7, 2]])
    with pytest.raises(InputError, match="graph of 12 nodes"):
        model(random_graph(11, 5))


def test_sparse_dropout_equals_dense_dropout():
    graph, model, feat = random_graph(30, 90), GCN(9, 4, 3), torch.randn(30, 9).relu()
    outputs = []
    for given_feat in feat, feat.to_sparse_csr():
        torch.manual_seed(1)
        outputs.append(model(graph, given_feat))
    assert_close(*outputs)
    assert not torch.allclose(outputs[0], model.eval()(graph, feat))


@pytest.mark.parametrize("kind", [GCN, ChebNet])
def test_only_the_first_layer_is_decayed(kind):
    model = kind(9, 4, 3, 3)
    decayed = [
        w for group in model.parameter_groups() for w in group["params"] if group["weight_decay"]
    ]
    assert len(decayed) == 1
    assert decayed[0] is model.layers[0].weight


@given(graphs(), st.sampled_from([0.1, 0.5]))
def test_absorbed_alpha_is_the_authors_variant(case, alpha):
    graph, weights = case
    conv = GCNIIConv(4, 2, alpha, variant=True, absorb_alpha=True)
    feat, feat_0 = torch.randn(2, graph.num_nodes(), 4).double()
    operator = dense_operator(graph, weights)
    unmapped = dense_layer(operator, feat, feat_0, conv.weight, None, alpha, 0)
    mapped = operator @ feat @ conv.weight.double() + feat_0 @ conv.weight_0.double()
    expected = (1 - conv.beta) * unmapped + conv.beta * mapped
    actual = conv(graph, feat.float(), feat_0.float(), weights)
    assert_same_with_gradients(actual, expected, conv.parameters())


@given(graphs(), st.lists(st.sampled_from([-2.0, -0.5, 0.25, 1.0, 3.0]), min_size=2, max_size=7))
def test_k_linear_gcnii_layers_give_a_chosen_polynomial_of_order_k(case, coefficients):
    # With alpha = 1/2, a layer is H' = g (P H + X). Layer l's gain g is a ratio of coefficients
    # by Horner's rule. H starts as a multiple of X, and an output layer is a last factor.
    graph, weights = case
    operator, feat = dense_operator(graph, weights), torch.randn(graph.num_nodes(), 1).double()
    gains = np.divide(coefficients, [1, *coefficients[:-1]])[::-1]
    hidden = gains[0] * feat
    for layer, gain in enumerate(gains[1:], 1):
        conv = GCNIIConv(1, layer, alpha=0.5).double()
        conv.weight.data.fill_((2 * gain - (1 - conv.beta)) / conv.beta)
        hidden = conv(graph, hidden, feat, weights)
    expected = sum(c * operator.matrix_power(k) @ feat for k, c in enumerate(coefficients))
    assert_close(hidden, expected, 1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GCNConv(3, 4, residual=True), "equal widths"),
        (lambda: GCN(3, 4, 2, 0), "num_layers"),
        (lambda: ChebNet(3, 4, 2, order=0), "order"),
        (lambda: ChebConv(3, 4, lambda_max=0), "lambda_max"),
        (lambda: APPNP(3, 4, 2, alpha=2), "alpha"),
        (lambda: GCNIIConv(3, 1, absorb_alpha=True), "variant=True"),
        (lambda: GCNConv(3, 4)(random_graph(5, 5), torch.ones(4, 3)), r"\(4, 3\)"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_layer_of_several_hops_refuses_one_block():
    sampler = dgl.dataloading.NeighborSampler([3])
    inputs, _, (block,) = sampler.sample(prepare(communities()), torch.arange(4))
    for layer in ChebConv(2, 2, order=2), APPNPConv(2):
        with pytest.raises(InputError, match="one hop wide"):
            layer(block, torch.ones(len(inputs), 2))


def test_chebyshev_layer_equals_dgls_where_nodes_have_no_incoming_edge():
    graph, feat = dgl.graph(([0, 0, 1, 3], [1, 2, 2, 2])), torch.randn(4, 3)
    ours, theirs = randomised(ChebConv(3, 2, order=2)), dgl.nn.ChebConv(3, 2, 3, None, bias=False)
    theirs.linear.weight.data = ours.weight.data.permute(2, 1, 0).flatten(1)
    assert_close(ours(graph, feat), theirs(graph, feat, [2.0]))
