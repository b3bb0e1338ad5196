import copy
from itertools import combinations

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
    dense_operator,
    graphs,
    random_graph,
    undirected,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    ChebConv,
    FourierBasis,
    InputError,
    SpectralCNN,
    SpectralConv,
    dirichlet_energy,
    prepare,
)


def assert_lowest_eigenpairs(graph, weights, count):
    basis, laplacian = FourierBasis(count).double(), dense_laplacian(graph, weights)
    vectors = basis(graph, weights)
    assert_close(basis.values, torch.linalg.eigvalsh(laplacian)[:count], 1e-9)
    assert_close(laplacian @ vectors, vectors * basis.values, 1e-9)
    assert_close(vectors.T @ vectors, torch.eye(len(basis.values)), 1e-9)


@given(graphs(), st.integers(1, 14))
def test_basis_holds_the_lowest_eigenpairs(case, count):
    assert_lowest_eigenpairs(*both_ways(*case), count)


def test_the_iterative_solver_finds_every_component(monkeypatch):
    monkeypatch.setattr("gcnii_dgl.propagation.spectrum._ALWAYS_DENSE", 10)
    graph = dgl.batch([communities(seed=seed) for seed in (0, 0, 1)])
    assert_lowest_eigenpairs(graph, None, 16)


@pytest.mark.parametrize("count", [3, 20, 30])
def test_the_iterative_solver_finds_every_copy_of_an_eigenvalue(monkeypatch, count):
    monkeypatch.setattr("gcnii_dgl.propagation.spectrum._ALWAYS_DENSE", 10)
    cliques = np.arange(1, 321).reshape(40, 8).tolist()  # Each hangs from node 0.
    edges = [pair for nodes in cliques for pair in [(0, nodes[0]), *combinations(nodes, 2)]]
    assert_lowest_eigenpairs(undirected(*map(list, zip(*edges, strict=True))), None, count)


@given(graphs(), st.integers(1, 14))
def test_a_merged_basis_gives_all_components_one_filter_at_the_lowest_frequency(case, count):
    graph, weights = both_ways(*case)
    laplacian = dense_laplacian(graph, weights)
    laplacian -= ((laplacian != 0).sum(1) == 1).double().diag()  # Isolated nodes join the zeros.
    values, every = torch.linalg.eigh(laplacian)
    null, rising = every[:, values < 1e-9], values[values >= 1e-9]
    basis, conv = FourierBasis(count, merged=True).double(), SpectralConv(3, 2, count).double()
    vectors = basis(graph, weights)
    assert_close(basis.values, [0, *rising[: count - 1]], 1e-6)
    assert_close(laplacian @ vectors, vectors * basis.values, 1e-9)
    torch.nn.init.normal_(conv.weight)
    feat = torch.randn(graph.num_nodes(), 3, dtype=torch.float64, requires_grad=True)
    projections = [null @ null.T, *(vector.outer(vector) for vector in vectors.T[1:])]
    expected = sum(p @ feat @ theta for p, theta in zip(projections, conv.weight, strict=False))
    actual = conv(vectors, feat, basis.components)
    assert_same_with_gradients(actual, expected, [feat, conv.weight], 1e-9)


@given(graphs(), st.integers(1, 14))
def test_layer_equals_its_formula(case, count):
    graph, weights = both_ways(*case)
    vectors, conv = FourierBasis(count)(graph, weights), SpectralConv(3, 2, count)
    torch.nn.init.normal_(conv.weight)
    feat = torch.randn(graph.num_nodes(), 3, requires_grad=True)
    basis, theta = vectors.double(), conv.weight.double()[: vectors.shape[1]]
    channels = [
        sum(basis @ torch.diag(theta[:, i, j]) @ basis.T @ feat[:, i].double() for i in range(3))
        for j in range(2)
    ]
    assert_same_with_gradients(conv(vectors, feat), torch.stack(channels, 1), [feat, conv.weight])


@given(graphs(), st.integers(0, 5))
def test_chebnet_is_the_spectral_filter_with_the_matching_polynomial(case, order):
    graph, weights = both_ways(*case)
    nodes = graph.num_nodes()
    cheb, basis = ChebConv(3, 2, order, lambda_max=None).double(), FourierBasis(nodes).double()
    vectors, spectral = basis(graph, weights), SpectralConv(3, 2, nodes).double()
    polynomials = np.polynomial.chebyshev.chebvander(2 * basis.values / basis.values[-1] - 1, order)
    spectral.weight.data = torch.einsum("fk,iko->fio", torch.tensor(polynomials), cheb.weight.data)
    feat = torch.randn(nodes, 3).double()
    assert_close(cheb(graph, feat, weights), spectral(vectors, feat), 1e-9)


def test_the_basis_travels_with_the_weights(monkeypatch):
    graph = dgl.batch([undirected([0, 1, 2, 3], [1, 2, 3, 0])] * 3)  # Each eigenvalue repeats.
    model, feat = SpectralCNN(3, 4, 2, eigenvectors=7).eval(), torch.randn(12, 3)
    torch.nn.init.normal_(model.layers[0].weight)
    expected = model(graph, feat)
    monkeypatch.setattr("scipy.linalg.eigh", None)
    loaded = SpectralCNN(3, 4, 2, eigenvectors=7).eval()
    loaded.load_state_dict(model.state_dict())
    reordered = dgl.graph(tuple(ends.flip(0) for ends in graph.edges())).int()
    assert torch.equal(loaded(reordered, feat), expected)
    assert torch.equal(copy.deepcopy(model)(graph, feat), expected)


def test_other_graphs_are_refused():
    graph, model, feat = communities(), SpectralCNN(8, 4, 2, eigenvectors=5), torch.randn(240, 8)
    model(graph, feat)
    for other, weights in (communities(seed=1), None), (graph, torch.full([graph.num_edges()], 2)):
        with pytest.raises(InputError, match="another graph"):
            model(other, feat, weights)
    with pytest.raises(InputError, match="whole graph"):
        model(prepare(graph).subgraph([0, 1]), feat[:2])
    with pytest.raises(InputError, match="undirected"):
        SpectralCNN(8, 4, 2)(random_graph(240, 500), feat)


def test_a_decomposition_that_cannot_fit_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr("scipy.linalg.eigh", None)
    path = undirected(list(range(19_999)), list(range(1, 20_000)))
    monkeypatch.setattr("gcnii_dgl.memory.available_bytes", lambda: 1 << 30)
    with pytest.raises(InputError, match=r"GB is free.*ChebNet"):
        FourierBasis(20_000)(path)
    monkeypatch.setattr("gcnii_dgl.memory.available_bytes", lambda: 1 << 40)
    with pytest.raises(InputError, match="at most 2,000"):
        FourierBasis(20_000)(path)


@given(graphs())
def test_dirichlet_energy_is_the_quadratic_form_of_i_minus_p(case):
    graph, weights = both_ways(*case)
    feat, operator = torch.randn(graph.num_nodes(), 3).double(), dense_operator(graph, weights)
    counted = (operator.sum(1) > 0).double().diag()  # A node whose weights are all 0 has no edges.
    expected = (feat.T @ (counted - operator) @ feat).trace()
    assert_close(dirichlet_energy(graph, feat, weights), expected, 1e-9)
