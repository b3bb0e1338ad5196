"""Labels as inputs: they help, and no node's own label or any test label reaches a score."""

import copy
from functools import cache
from unittest.mock import patch

import dgl
import numpy as np
import pytest
import torch
from helpers import assert_close, assert_same_by_id, by_id, communities, same_weights, tables
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gcnii_dgl import (
    InputError,
    ResGCNII,
    evaluate,
    fit,
    load_graph,
    load_model,
    predict,
    predict_table,
    prepare,
    tune,
)
from gcnii_dgl.errors import InputWarning
from gcnii_dgl.inference.evaluation import compare
from gcnii_dgl.tasks.one_label import OneLabel
from gcnii_dgl.training import loop

SMALL = {"model": "resgcnii", "layers": 3, "hidden": 16, "epochs": 40, "label_inputs": True}
WAYS = [
    {},
    {"recompute": True},
    {"batch_size": 80},
    {"fanouts": (4, 4, 4), "batch_size": 30},
    {"fanouts": (4,), "batch_size": 30},
]
SPLITS = ("train", "val", "test")


def blind(kind="one", seed=0):
    """The features are noise, so only the neighbours' labels tell a node's."""
    graph = dgl.add_edges(communities(seed=seed), torch.arange(50), torch.arange(50))
    label = graph.ndata["label"]
    graph.ndata["feat"] = torch.randn(240, 2, generator=torch.Generator().manual_seed(seed))
    if kind == "several":
        graph.ndata["label"] = torch.stack([label == 0, label > 0, label < 2], 1).float()
    if kind == "number":
        graph.ndata["label"] = 100 * label + torch.linspace(0, 9, 240)
    return graph


@cache
def trained(kind="one"):
    task = "regression" if kind == "number" else None
    return fit(blind(kind), **SMALL | {"epochs": 100}, task=task)


def flipped(graph, nodes):
    graph, label = graph.clone(), graph.ndata["label"].clone()
    label[nodes] = label[(torch.as_tensor(nodes) + 1) % 240]
    graph.ndata["label"] = label
    return graph


def nodes_of(graph, split):
    return graph.ndata[f"{split}_mask"].nonzero()[:, 0]


def test_labels_alone_predict_the_others():
    assert trained().test_accuracy > 0.9
    assert trained("several").test_accuracy > 0.85  # Naming the two commoner classes gives 0.74.
    assert trained("number").test_r2 > 0.7
    without = fit(blind(), **SMALL | {"label_inputs": False})
    assert without.test_accuracy < trained().test_accuracy - 0.25


@pytest.mark.parametrize("kind", ["one", "several", "number"])
@pytest.mark.parametrize("batch_size", [None, 70])
@given(node=st.integers(0, 239))
def test_flipping_a_label_never_moves_its_own_prediction(kind, batch_size, node):
    graph, model = blind(kind), trained(kind).model
    before, after = (
        compare(model, each, batch_size, "all").outputs for each in (graph, flipped(graph, [node]))
    )
    assert torch.equal(before[node], after[node])
    assert torch.equal(before, after) != bool(graph.ndata["train_mask"][node])


@pytest.mark.parametrize("way", WAYS)
def test_test_labels_change_no_weight_and_no_prediction(way):
    graph = blind()
    other = flipped(graph, nodes_of(graph, "test"))
    first, second = (fit(each, **SMALL | {"epochs": 5}, **way).model for each in (graph, other))
    assert same_weights(first, second)
    assert torch.equal(predict(first, graph), predict(second, other))


@pytest.mark.parametrize("way", WAYS)
def test_no_loss_is_taken_on_a_node_whose_label_is_an_input(way):
    graph, steps = blind(), []
    graph.ndata["feat"][:, 0] = torch.arange(240)
    backward = loop.Trainer._backward

    def watched(trainer, batch, *rest):
        nodes, is_shown = batch.feat[:, 0].long(), batch.known.any(1)
        assert len(batch.rows)
        assert not torch.isin(nodes[batch.rows], nodes[is_shown]).any()
        assert graph.ndata["train_mask"][nodes[is_shown]].all()
        assert torch.equal(batch.known[is_shown].argmax(1), graph.ndata["label"][nodes[is_shown]])
        assert torch.equal(batch.label, graph.ndata["label"][nodes[batch.rows]])
        steps.append(is_shown.sum() / graph.ndata["train_mask"][nodes].sum())
        return backward(trainer, batch, *rest)

    with patch.object(loop.Trainer, "_backward", watched):
        run = fit(graph, **SMALL | {"epochs": 80}, **way)
    assert min(steps) == 0
    assert max(steps) > 0.7
    assert run.test_accuracy > 0.8


@pytest.mark.parametrize("options", [*WAYS, {"runs": 2}, {"epochs": 1}])
def test_scoring_predicts_rows_gives_the_reported_figure(options, tmp_path):
    graph = blind()
    graph.ndata["label"][:20] = -1
    run = fit(graph, **SMALL | {"epochs": 8} | options, out=tmp_path)
    chosen = predict(load_model(tmp_path), graph).argmax(1)
    for split in "val", "test":
        nodes = nodes_of(graph, split)[nodes_of(graph, split) >= 20]
        score = metrics.accuracy_score(graph.ndata["label"][nodes].numpy(), chosen[nodes].numpy())
        assert score == pytest.approx(run.kept.scores[f"{split}_accuracy"])
    assert evaluate(run.model, graph)["accuracy"] == pytest.approx(run.kept.test_accuracy)


@pytest.mark.parametrize("how", ["drawn", "no validation", "further", "tuned"])
def test_evaluate_agrees_however_the_split_was_made(how):
    graph, options = blind(), SMALL | {"epochs": 8}
    for split in SPLITS if how == "drawn" else ["val"] * (how == "no validation"):
        del graph.ndata[f"{split}_mask"]
    if how == "further":  # From another graph, whose nodes are numbered alike.
        earlier = blind(seed=1)
        earlier.ndata["label"] = earlier.ndata["label"][torch.randperm(240)]
        model = fit(earlier, **options).model
        run = fit(graph, model, epochs=8)
        test = nodes_of(graph, "test")
        right = predict(run.model, graph).argmax(1)[test] == graph.ndata["label"][test]
        assert right.float().mean().item() == pytest.approx(run.test_accuracy)
        return
    run = tune(graph, trials=2, **options) if how == "tuned" else fit(graph, **options)
    assert evaluate(run.model, graph)["accuracy"] == pytest.approx(run.test_accuracy)


def test_a_node_without_a_label_draws_on_every_label():
    graph, model = blind(), trained().model
    node = int(nodes_of(graph, "test")[0])
    graph.ndata["label"][node] = -1
    known = torch.eye(3)[graph.ndata["label"]]
    known[node] = 0
    assert_close(predict(model, graph)[node], model(graph, graph.ndata["feat"], known=known)[node])


@pytest.mark.parametrize("kind", ["one", "number"])
def test_calling_the_model_gives_what_predict_does_and_in_training_shows_no_label(kind):
    graph, model = blind(kind), copy.deepcopy(trained(kind).model)
    feat = graph.ndata["feat"]
    assert_close(model(graph, feat), predict(model, graph))
    assert_close(model.embed(graph, feat), predict(model, graph, embeddings=True))
    outputs = []
    for each in graph, flipped(graph, nodes_of(graph, "train")):
        torch.manual_seed(0)
        outputs.append(model.train()(each, feat))
    assert torch.equal(*outputs)


def test_a_new_graph_offers_its_own_training_labels_or_none():
    model, graph = trained().model, dgl.reorder_graph(blind(seed=5), "rcmk", store_ids=False)
    assert evaluate(model, graph)["accuracy"] > 0.8  # Chance is a third.
    for split in SPLITS:
        del graph.ndata[f"{split}_mask"]
    plain = model(graph, graph.ndata["feat"], known=torch.zeros(240, 3))
    with pytest.warns(InputWarning, match="Mark some in a split column"):
        assert_close(predict(model, graph), plain)
    del graph.ndata["label"]
    with pytest.warns(InputWarning, match="Add those that you know"):
        assert_close(predict(model, graph), plain)


def test_blocks_and_a_copy_of_the_weights_alone_say_that_they_get_no_labels():
    model, graph = trained().model, prepare(blind())
    inputs, _, blocks = dgl.dataloading.NeighborSampler([2] * 3).sample(graph, torch.arange(5))
    with pytest.warns(InputWarning, match="known="):
        model(blocks, graph.ndata["feat"][inputs])
    with pytest.warns(InputWarning, match="from fit or load_model"):
        predict(ResGCNII(2, 8, 3, 2, label_feats=3), graph)


@pytest.mark.filterwarnings("ignore::gcnii_dgl.errors.InputWarning")
@pytest.mark.parametrize(
    "reading", [{"label": "tags", "multilabel": True}, {"label": "u,v", "task": "regression"}]
)
def test_several_targets_are_predicted_for_a_table_that_lacks_them(reading):
    edges, nodes = tables()
    tags, numbers = {"tags": ["a;b", "b", "c"] * 40}, {"u": nodes.height // 9, "v": [0.5, 2] * 60}
    nodes = nodes.drop(columns=["label", "height"])
    labelled = nodes.assign(**numbers if "task" in reading else tags)
    run = fit(load_graph(edges=edges, nodes=labelled, **reading), **SMALL | {"epochs": 2})
    bare = load_graph(edges=edges, nodes=nodes, like=run.model)
    none = torch.zeros(120, run.model.label_feats)
    assert_close(predict(run.model, bare), run.model(bare, bare.ndata["feat"], known=none))


def test_numbers_that_were_rounded_are_still_known_as_training_labels():
    edges, nodes = tables()
    nodes["label"] = np.random.default_rng(0).normal(size=120)
    graph = load_graph(edges=edges, nodes=nodes, task="regression")
    run = fit(graph, **SMALL | {"epochs": 8})
    figures = evaluate(run.model, load_graph(edges=edges, nodes=nodes.round(4), like=run.model))
    assert figures["nodes"] == graph.ndata["test_mask"].sum()
    assert figures["r2"] == pytest.approx(run.test_r2, abs=1e-3)


def test_the_last_epoch_that_is_about_as_good_as_any_is_kept():
    scores = trained().history.set_index("epoch").val_accuracy.dropna()
    assert trained().kept.best_epoch == scores.index[scores >= 0.995 * scores.max()][-1]


@pytest.mark.parametrize("seed", range(3))
def test_without_any_label_the_features_still_serve(seed):
    model, new = fit(communities(1800), layers=3, hidden=16, seed=seed).model, communities(seed=3)
    label = new.ndata.pop("label")
    with pytest.warns(InputWarning):
        right = model(new, new.ndata["feat"]).argmax(1) == label
    assert right.float().mean() > 0.95


def test_tables_in_another_order_give_the_same_rows(tmp_path, gcnii):
    edges, nodes = tables()
    nodes.loc[:9, "label"] = ""
    run = fit(graph := load_graph(edges=edges, nodes=nodes), **SMALL, out=tmp_path / "run")
    shuffled = nodes.sample(frac=1, random_state=0)
    again = load_graph(edges=edges, nodes=shuffled, like=run.model)
    assert_same_by_id(by_id(run.model, again), by_id(run.model, graph))
    table = predict_table(run.model, graph, embeddings=True)
    assert_close(torch.tensor(table.confidence), predict(run.model, graph).softmax(1).amax(1))

    edges.to_csv(tmp_path / "edges.csv", index=False)
    files = "--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"
    for given_nodes in shuffled, shuffled.drop(columns="label"):
        given_nodes.to_csv(tmp_path / "nodes.csv", index=False)
        status, _, said = gcnii("predict", tmp_path / "run", *files, "--out", tmp_path / "out.csv")
        assert (status, "no labels" in said) == (0, "label" not in given_nodes)


def test_a_class_that_the_model_lacks_is_no_input():
    assert OneLabel(2).as_inputs(torch.tensor([1, 2])).tolist() == [[0, 1], [0, 0]]


def test_a_model_of_your_own_takes_labels_if_it_has_room():
    assert fit(blind(), ResGCNII(2, 16, 3, 2, label_feats=5), epochs=100).test_accuracy > 0.85
    with pytest.raises(InputError, match="label_feats=2, and these labels need 3"):
        fit(blind(), ResGCNII(2, 16, 3, 2, label_feats=2))


def test_several_graphs_take_no_labels():
    graphs = {"graph": [communities()], "val_graphs": [communities(seed=1)]}
    assert not fit(**graphs, model="resgcnii", epochs=2).model.label_feats
    with pytest.raises(InputError, match="one graph"):
        fit(**graphs, **SMALL)


def test_consistency_would_show_a_node_its_own_label():
    assert not fit(blind(), "resgcnii", consistency=1, epochs=2).model.label_feats
    with pytest.raises(InputError, match="no-label-inputs"):
        fit(blind(), **SMALL, consistency=1)


def test_missing_numbers_are_marked():
    task = trained("number").task
    inputs = task.as_inputs(torch.tensor([[np.nan], [task.units[0][0]]], dtype=torch.float64))
    assert_close(inputs, [[0, 0], [0, 1]])
