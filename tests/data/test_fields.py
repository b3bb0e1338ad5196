"""A graph's or an archive's fields are used or refused, and never passed over."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from data_helpers import remedies
from helpers import assert_close, communities

from gcnii_dgl import InputError, describe, fit, load_graph, load_model, predict

MASKS = "train_mask", "val_mask", "test_mask"


def renamed(graph, **names):
    for old, new in names.items():
        graph.ndata[new] = graph.ndata.pop(old)
    return graph


@pytest.mark.parametrize("split", ["{}_mask", "idx_{}", "{}Index"])
def test_an_archives_split_and_weights_are_used(tmp_path, split):
    graph = communities()
    edges, weights = torch.stack(graph.edges()), torch.rand(graph.num_edges())
    masks = {split.format(name[:-5]): graph.ndata[name].numpy() for name in MASKS}
    masks = {name: mask if "mask" in name else mask.nonzero()[0] for name, mask in masks.items()}
    arrays = {"x": graph.ndata["feat"], "y": graph.ndata["label"], "edge_weight": weights}
    np.savez(tmp_path / "g.npz", edge_index=edges, **arrays, **masks)
    loaded = load_graph(tmp_path / "g.npz", directed=True)
    assert loaded.edata["weight"].equal(weights)
    assert all(loaded.ndata[key].equal(values) for key, values in graph.ndata.items())


def test_matlab_files(tmp_path):
    graph = communities()
    arrays = {
        "Network": sp.csc_matrix(graph.adj_external(scipy_fmt="csr"), dtype=float),
        "Attributes": graph.ndata["feat"].numpy(),
        "Label": graph.ndata["label"].numpy()[:, None] + 1.0,
        "train_idx": np.arange(1, 50),
    }
    scipy.io.savemat(path := tmp_path / "g.mat", arrays)
    (options,) = remedies(lambda: load_graph(path), "'train_idx' looks like a split")
    loaded = load_graph(path, **options)
    assert loaded.ndata["feat"].equal(graph.ndata["feat"])
    assert describe(loaded)["classes"] == {"1": 80, "2": 80, "3": 80}
    assert loaded.num_edges() == graph.num_edges()


def test_a_graphs_fields_under_other_usual_names():
    graph, expected = renamed(communities(), feat="features", label="y"), communities()
    graph.edata["w"] = torch.full((graph.num_edges(),), 2.0)
    loaded = load_graph(renamed(graph, train_mask="is_train"))
    assert all(loaded.ndata[key].equal(values) for key, values in expected.ndata.items())
    assert (loaded.edata["weight"] == 2).all()
    model, expected.edata["w"] = fit(loaded, layers=1, epochs=1).model, graph.edata["w"]
    assert_close(predict(model, expected), predict(model, loaded))


def test_a_field_that_only_looks_like_features_or_weights_is_refused():
    graph = renamed(communities(), feat="bert")
    used, left_out = remedies(lambda: load_graph(graph), "'bert' looks like features")
    assert load_graph(graph, **left_out).ndata["feat"].shape == (240, 240)
    model = fit(load_graph(graph, **used), layers=1, epochs=1).model
    assert load_graph(graph, like=model).ndata["feat"].equal(graph.ndata["bert"])
    graph = communities()
    graph.edata["call_weights"] = torch.rand(graph.num_edges())
    suggested = remedies(lambda: load_graph(graph), "looks like edge weights")
    assert ["weight" in load_graph(graph, **each).edata for each in suggested] == [True, False]


def test_one_hot_rows_of_zeros_have_no_label():
    graph = communities()
    expected = graph.ndata["label"].index_fill(0, torch.arange(9), -1)
    graph.ndata["label"] = torch.eye(4)[expected][:, :3]
    assert load_graph(graph).ndata["label"].equal(expected)
    assert load_graph(graph, multilabel=True).ndata["label"].equal(graph.ndata["label"])
    with pytest.raises(InputError, match=r"one-hot.*load_graph\(graph\)"):
        fit(graph)


def test_labels_in_arrays_that_are_signs_marks_or_counts():
    graph = communities()
    label = graph.ndata["label"]
    assert describe(load_graph(graph, unlabelled=0))["classes"] == {"1": 80, "2": 80}
    graph.ndata["label"] = torch.where(label == 0, 1, -1)
    assert describe(load_graph(graph))["classes"] == {"-1": 160, "1": 80}
    graph.ndata["label"] = torch.arange(240) // 2 * 7
    options = remedies(lambda: load_graph(graph), "look like measurements")[-1]
    assert len(describe(load_graph(graph, **options))["classes"]) == 120


@pytest.mark.parametrize("kind", [np.int64, np.float64])
def test_features_that_differ_only_in_their_last_digits(tmp_path, kind):
    graph = communities(classes=4)
    times = (1_700_000_000 + np.random.default_rng(0).integers(4, size=(240, 1))).astype(kind)
    graph.ndata["label"] = torch.from_numpy(times[:, 0] % 4).long()
    graph = load_graph(graph.edge_subgraph([], relabel_nodes=False), features=times)
    assert len(graph.ndata["feat"].unique()) == 4
    run = fit(graph, epochs=150, out=tmp_path)
    assert run.test_accuracy > 0.95
    assert_close(predict(load_model(tmp_path).float(), graph), predict(run.model, graph))
