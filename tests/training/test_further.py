"""Training a model that was trained before."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from helpers import communities, same_weights, tables

from gcnii_dgl import GCNII, InputError, evaluate, fit, load_graph, load_model, predict_table
from gcnii_dgl.training import checkpoint
from gcnii_dgl.training.loop import Trainer

SMALL = {"layers": 2, "hidden": 16, "epochs": 30}


def noisy_tables():
    """A third of the labels are random, so a model scores better on nodes that it has seen."""
    edges, nodes = tables(600)
    nodes.loc[::3, "label"] = np.random.default_rng(0).permutation(nodes.label)[::3]
    return edges, nodes


def ids_in(graph, *splits):
    ids = predict_table(GCNII(graph.ndata["feat"].shape[1], 2, 2, 1), graph).id
    return {node for split in splits for node in ids[graph.ndata[f"{split}_mask"].numpy()]}


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_node_that_the_model_has_seen_is_never_tested(like, numbered):
    edges, nodes = noisy_tables()
    if numbered:
        numbers = dict(zip(nodes.id, map(str, range(600)), strict=True))
        edges, nodes = edges.replace(numbers), nodes.replace({"id": numbers})
    first = load_graph(edges=edges, nodes=nodes.assign(label=nodes.label.mask(nodes.index < 30)))
    model = fit(first, **SMALL).model
    right = pd.Series((predict_table(model, first).label == nodes.label).values, nodes.id)
    second = load_graph(edges=edges, nodes=nodes, like=model if like else None)
    run = fit(second, model, epochs=1, lr=0)

    tested = ids_in(first, "test") | (ids_in(second, "test") & set(nodes.id[:30]))
    assert tested.isdisjoint(ids_in(first, "train", "val"))
    assert run.test_accuracy == pytest.approx(right[list(tested)].mean())
    figures = evaluate(model, load_graph(edges=edges, nodes=nodes))
    assert (figures["nodes"], figures["accuracy"]) == (
        len(tested),
        pytest.approx(run.test_accuracy),
    )


def test_a_split_of_the_users_own_loses_its_seen_test_nodes():
    graph = communities()
    model = fit(graph, **SMALL).model
    graph.ndata["train_mask"], graph.ndata["test_mask"] = (
        graph.ndata["test_mask"],
        graph.ndata["train_mask"],
    )
    assert fit(graph, model, epochs=2).test_accuracy is None
    with pytest.raises(InputError, match="not used in training"):
        evaluate(model, graph)


def test_classes_are_matched_by_name():
    edges, nodes = tables()
    model = fit(load_graph(edges=edges, nodes=nodes), **SMALL).model
    lacking = load_graph(edges=edges, nodes=nodes.replace({"label": {"blue": ""}}))
    assert fit(lacking, model, epochs=1, lr=0).val_accuracy > 0.9
    assert (predict_table(model, lacking).label == nodes.label).mean() > 0.9


def test_a_new_class_takes_a_spare_output_or_is_refused():
    edges, nodes = tables()
    first = load_graph(edges=edges, nodes=nodes.replace({"label": {"blue": ""}}))
    second = load_graph(edges=edges, nodes=nodes)
    narrow, wide = (fit(first, GCNII(5, 16, n, 2, dropout=0), epochs=9).model for n in (2, 3))
    before = copy.deepcopy(narrow)
    with pytest.raises(InputError, match="none for 'blue'"):
        fit(second, narrow)
    assert same_weights(narrow, before)
    fit(second, wide, epochs=100)
    assert (predict_table(wide, second).label == nodes.label).mean() > 0.9


def test_named_classes_are_refused_by_a_model_of_numbered_ones():
    graph = communities(features=5)
    edges, nodes = tables()
    named = load_graph(edges=edges, nodes=nodes, features=graph.ndata["feat"][:120].numpy())
    with pytest.raises(InputError, match="none for 'blue'"):
        fit(named, fit(graph, **SMALL).model)


@pytest.mark.parametrize("runs", [1, 2])
def test_training_that_only_harms_keeps_the_starting_weights(runs):
    graph = communities()
    first = fit(graph, **SMALL)
    before = copy.deepcopy(first.model)
    train = graph.ndata["train_mask"]
    graph.ndata["label"][train] = (graph.ndata["label"][train] + 1) % 3
    run = fit(graph, first.model, epochs=5, lr=0.1, runs=runs)
    assert same_weights(run.model, before)
    assert [result.best_epoch for result in run.results] == [0] * runs
    assert run.val_accuracy == first.val_accuracy


def test_training_that_diverges_leaves_the_model_as_it_was():
    model = fit(communities(), **SMALL).model
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match="loss became"):
        fit(communities(), model, lr=1e30)
    assert same_weights(model, before)


def test_resuming_further_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    graph, advance, calls = communities(), Trainer.advance, []
    model = fit(graph, layers=2, epochs=2).model
    options = {"epochs": 6, "runs": 3}
    expected = fit(graph, copy.deepcopy(model), **options)

    def stopping(trainer):
        advance(trainer)
        calls.append(None)
        if len(calls) == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "advance", stopping)
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MAX_SHARE_OF_TIME", 1e9)
    assert fit(graph, model, **options, out=tmp_path).interrupted
    run = fit(graph, model, **options, out=tmp_path, resume=True)
    assert [each.val_loss for each in run.results] == [each.val_loss for each in expected.results]
    assert same_weights(run.model, expected.model)


def test_the_command_starts_from_a_run(gcnii, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, nodes = noisy_tables()
    edges.to_csv("edges.csv", index=False)
    nodes = nodes.rename(columns={"label": "colour"})
    nodes.to_csv("nodes.csv", index=False)
    data = "--edges", "edges.csv", "--nodes", "nodes.csv", "--json"
    first = gcnii("train", *data, "--label", "colour", "--epochs", 20, "--out", "first")
    further = "train", *data, "--start-from", "first"
    status, out, err = gcnii(*further, "--seed", 3, "--lr", 0, "--epochs", 1, "--out", "second")
    assert status == 0
    assert "trained before" in err
    assert json.loads(out)["test_accuracy"] == json.loads(first[1])["test_accuracy"]
    assert same_weights(load_model("first"), load_model("second"))
    assert json.loads(gcnii("evaluate", "second", *data)[1])["nodes"] == pytest.approx(120, abs=2)
    for flag in ("--layers", 3), ("--model", "gcn"):
        status, _, err = gcnii(*further, *flag)
        assert (status, "Leave" in err) == (2, True)


def test_cora_with_thirty_more_labels(real_data):
    cora = load_graph("cora")
    edges = pd.DataFrame(dict(zip(("source", "target"), cora.edges(), strict=True)))
    nodes = pd.DataFrame({"id": range(2708), "label": cora.ndata["label"].numpy().astype(str)})
    options = {"edges": edges, "features": cora.ndata["feat"]}
    fewer = nodes.assign(label=nodes.label.mask(nodes.index < 30))
    first = fit(load_graph(nodes=fewer, **options), layers=2, epochs=100)
    more = load_graph(nodes=nodes, like=first.model, **options)
    again = fit(more, first.model, epochs=1, lr=0)
    assert again.test_accuracy == pytest.approx(first.test_accuracy, abs=0.006)


def test_a_module_forgets_its_training_when_told_to():
    graph = communities()
    model = fit(graph, layers=1, epochs=2).model
    graph.ndata["val_mask"], graph.ndata["train_mask"] = (
        graph.ndata["train_mask"],
        graph.ndata["val_mask"],
    )
    with pytest.raises(InputError, match=r"del model\.gcnii_schema"):
        fit(graph, model, epochs=2)
    del model.gcnii_schema
    assert len(fit(graph, model, epochs=2).history) == 2
