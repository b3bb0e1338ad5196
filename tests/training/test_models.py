import json

import dgl
import numpy as np
import pytest
import torch
from helpers import assert_close, communities, dense_operator, graphs, tables
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    APPNP,
    GCN,
    GCNII,
    ChebNet,
    FourierBasis,
    InputError,
    SpectralCNN,
    SpectralConv,
    accuracy_by_degree,
    dirichlet_energy,
    energy_by_layer,
    evaluate,
    fit,
    load_graph,
    load_model,
    predict,
    predict_table,
)
from gcnii_dgl.batching import reach
from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features

BATCHINGS = {
    "full": {},
    "recompute": {"recompute": True},
    "neighbor": {"fanouts": (4, 4), "batch_size": 40},
    "cluster": {"batch_size": 120},
}


@pytest.mark.parametrize(
    ("model", "batching"),
    [("spectral", "full"), *((m, b) for m in ("gcn", "chebnet", "appnp") for b in BATCHINGS)],
)
def test_each_model_learns_and_predicts_the_same_after_loading(model, batching, tmp_path):
    graph = communities()
    settings = {"eigenvectors": 12, "layers": 1} if model == "spectral" else {}
    run = fit(graph, model, hidden=16, epochs=25, out=tmp_path, **BATCHINGS[batching], **settings)
    assert run.test_accuracy > 0.85
    loaded = load_model(tmp_path)
    assert torch.equal(predict(loaded, communities()), predict(run.model, graph))
    assert evaluate(loaded, graph)["accuracy"] == pytest.approx(run.test_accuracy)
    assert "embedding_0" in predict_table(loaded, graph, embeddings=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "spectral", "batching": "cluster"}, "span the whole graph.*--batching full"),
        ({"model": "spectral", "fanouts": (3,)}, "--batching full"),
        ({"model": "spectral", "recompute": True}, "recompute"),
        ({"model": "spectral", "hidden": 2, "max_memory": 0.002}, "fewer --eigenvectors"),
        ({"model": "chebnet", "compute_lambda_max": True, "batch_size": 9}, "lambda_max"),
        ({"model": "gcn", "alpha": 0.2}, "--alpha applies to gcnii, gcnii-star, resgcnii, appnp"),
        ({"order": 2}, "--order applies to chebnet, not to gcnii"),
    ],
)
def test_what_makes_no_sense_for_a_model_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(communities(), **options)


def test_a_spectral_cnn_labels_more_components_than_it_has_eigenvectors():
    graph = communities()
    pairs = torch.arange(240, 360).view(2, -1)  # Of one class each. The last 60 nodes stay alone.
    graph = dgl.add_edges(dgl.add_nodes(graph, 180), pairs.flatten(), pairs.flip(0).flatten())
    graph.ndata["label"] = label = graph.nodes() % 3
    graph.ndata["feat"][240:] = 1.5 * torch.eye(3, 8)[label[240:]]
    model = fit(graph, "spectral", eigenvectors=12, layers=1, hidden=16, epochs=40).model
    right = predict(model, graph).argmax(1) == label
    assert all(part.float().mean() > 0.85 for part in right.tensor_split([240, 360]))


def test_featureless_runs_read_ids_alone(tmp_path):
    edges, nodes = tables()
    run = fit(
        load_graph(edges=edges, nodes=nodes), "gcn", featureless=True, epochs=30, out=tmp_path
    )
    assert run.test_accuracy > 0.9
    expected = predict_table(run.model, load_graph(edges=edges, nodes=nodes)).set_index("id")
    model, changed = load_model(tmp_path), nodes[::-1].assign(height=1.5)
    actual = predict_table(model, load_graph(edges=edges, nodes=changed, like=model)).set_index(
        "id"
    )
    assert_close(
        torch.tensor(actual.confidence[expected.index].values),
        expected.confidence.to_numpy(copy=True),
    )


@given(graphs(30), st.integers(1, 6), st.booleans(), st.integers(1, 4))
def test_the_nodes_within_reach_give_the_exact_logits(case, layers, chebyshev, count):
    graph, weights = case
    feat, nodes = torch.randn(graph.num_nodes(), 3), torch.randperm(graph.num_nodes())[:count]
    model = (ChebNet if chebyshev else GCNII)(3, 5, 2, layers).eval()
    data = LabelledGraph(graph, Features(feat, False), weights, graph.nodes(), {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reach, "_MAX_SHARE_OF_WORK", 1)
        batch = reach.within_reach(data, nodes, model.num_steps, model.self_loops)
    assert_close(model(*batch[:3])[batch.rows], model(graph, feat, weights)[nodes])


def test_energy_by_layer_of_ours_and_of_any_model():
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(
                [dgl.nn.GraphConv(8, 8, weight=False) for _ in range(3)]
            )

        def forward(self, graph, feat):
            for layer in self.layers:
                feat = layer(dgl.add_self_loop(graph), feat)
            return feat

    graph, ours = communities(), GCN(8, 8, 8, num_layers=3)
    graph.ndata["feat"] = feat = graph.ndata["feat"].abs()
    for layer in ours.layers:
        torch.nn.init.eye_(layer.weight)
    operator = dense_operator(graph)
    outputs = [operator.matrix_power(k) @ feat.double() for k in range(4)]
    energies = torch.stack([(h * (h - operator @ h)).sum() for h in outputs])
    sizes = torch.stack([h.square().sum() for h in outputs])
    for model, first in (ours, 0), (Own(), 1):
        table = energy_by_layer(model, graph)
        assert table.layer.tolist() == list(range(first, 4))
        np.testing.assert_allclose(table.energy, energies[first:], rtol=1e-4)
        np.testing.assert_allclose(table.relative, (energies / sizes)[first:], rtol=1e-4)


@pytest.mark.parametrize("method", ["__call__", "embed"])
@pytest.mark.parametrize("kind", [GCNII, GCN, ChebNet, APPNP, SpectralCNN])
def test_energy_by_layer_sees_each_layer_of_our_model_inside_another(kind, method):
    class Wrapper(torch.nn.ModuleList):
        def forward(self, graph, feat):
            return getattr(self[0], method)(graph, feat)

    graph, inner = communities(), kind(8, 6, 3, num_layers=4)
    table = energy_by_layer(Wrapper([inner]), graph)
    np.testing.assert_allclose(table, energy_by_layer(inner, graph)[1:], rtol=1e-5)
    assert "embed" not in vars(inner)


def test_energy_by_layer_measures_spectral_layers_and_not_their_basis():
    class Own(torch.nn.ModuleList):
        def forward(self, graph, feat):
            return self[2](self[0](graph), self[1](self[0](graph), feat))

    graph, model = (
        communities(),
        Own([FourierBasis(9), SpectralConv(8, 4, 9), SpectralConv(4, 3, 9)]),
    )
    feat = graph.ndata["feat"]
    outputs = model[1](model[0](graph), feat), model(graph, feat)
    expected = [dirichlet_energy(graph, each).item() for each in outputs]
    np.testing.assert_allclose(energy_by_layer(model, graph).energy, expected, rtol=1e-5)


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_a_gcns_layer_outputs_are_those_of_its_layers(layers):
    graph, model = communities(), GCN(8, 6, 3, layers, bias=True).eval()
    hidden = graph.ndata["feat"]
    for layer, output in zip(model.layers, [*model.layer_outputs(graph, hidden)][1:], strict=True):
        assert_close(output, hidden := layer(graph, hidden))


@pytest.mark.parametrize("kind", [GCNII, GCN, ChebNet, APPNP, SpectralCNN])
def test_features_that_are_no_tensor_are_refused(kind):
    with pytest.raises(InputError, match="must be a tensor, not ndarray"):
        kind(8, 6, 3, 2)(communities(), np.ones((240, 8)))


def test_accuracy_by_degree():
    graph, model = communities(), GCN(8, 8, 3)
    right = predict(model, graph).argmax(1) == graph.ndata["label"]
    table, degrees = accuracy_by_degree(model, graph), graph.in_degrees()
    assert table.nodes.sum() == 80
    for row in table.itertuples():
        group = graph.ndata["test_mask"] & (degrees >= row.min_degree) & (degrees <= row.max_degree)
        assert row.nodes == group.sum()
        assert row.accuracy == pytest.approx(right[group].double().mean().item())


def test_the_command_trains_another_model_and_measures_smoothing(gcnii, tmp_path):
    assert (
        gcnii("train", "--model", "chebnet", "--order", 3, "--epochs", 3, "--out", tmp_path)[0] == 0
    )
    figures = json.loads(gcnii("evaluate", tmp_path, "digits", "--smoothing", "--json")[1])
    assert [row["layer"] for row in figures["energy_by_layer"]] == [0, 1, 2]
    assert sum(row["nodes"] for row in figures["accuracy_by_degree"]) == figures["nodes"]
    assert "min_degree" in gcnii("evaluate", tmp_path, "digits", "--smoothing")[1]


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "layers"),
    [
        ("texas", 183, 325, 32),
        ("cornell", 183, 298, 16),
        ("wisconsin", 251, 515, 16),
        ("chameleon", 2277, 36101, 8),
    ],
)
def test_web_graphs(real_data, name, nodes, edges, layers):
    graph = load_graph(name, split=9)
    assert (graph.num_nodes(), graph.num_edges()) == (nodes, edges)
    with np.load(real_data / f"geom_gcn/splits/{name}_split_0.6_0.2_9.npz") as masks:
        assert (graph.ndata["test_mask"].numpy() == masks["test_mask"]).all()
    assert fit(graph, epochs=1).options.layers == layers


def test_a_page_gathers_from_those_that_it_links_to(real_data):
    assert load_graph("texas").has_edges_between([84, 56], [56, 84]).tolist() == [True, False]
    assert load_graph("texas", directed=False).has_edges_between(56, 84)


def test_a_split_number_selects_the_fully_supervised_setting(real_data):
    public, full = load_graph("cora"), load_graph("cora", split=0)
    assert (public.ndata["train_mask"].sum(), full.ndata["train_mask"].sum()) == (140, 1192)
    assert [fit(graph, layers=2, epochs=1).options.alpha for graph in (public, full)] == [0.1, 0.2]
