"""Numbers as targets, in the user's own units."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from data_helpers import remedies
from helpers import assert_close, communities, same_weights, tables
from sklearn import metrics

from gcnii_dgl import (
    GCNII,
    InputError,
    accuracy_by_degree,
    describe,
    evaluate,
    fit,
    load_graph,
    load_model,
    load_run,
    predict,
    predict_table,
    tune,
)
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.tasks.regression import Units

SMALL = {"layers": 2, "hidden": 16, "epochs": 60}


def measured(units=lambda signal: 5e4 - 3e3 * signal):
    graph = communities()
    signal = graph.ndata["label"] + 0.2 * graph.ndata["feat"][:, 7].double()
    graph.ndata["label"] = units(signal)
    return graph


def priced():
    edges, nodes = tables()
    noise = np.random.default_rng(0).normal(size=(2, 120))
    level = nodes.pop("label").map({"red": 0, "green": 1, "blue": 2})
    return edges, nodes.assign(price=100 * level + 9 * noise[0], age=0.1 * noise[1] - level)


@pytest.mark.parametrize(
    "options",
    [{}, {"recompute": True}, {"batch_size": 80}, {"fanouts": [4, 4]}, {"model": "gcn"}],
)
def test_scores_are_in_the_users_units_in_each_way_of_batching(options):
    graph = measured()
    run = fit(graph, task="regression", **SMALL, **options)
    test = graph.ndata["test_mask"]
    true, predicted = graph.ndata["label"][test], predict(run.model, graph)[test, 0]
    true, predicted = true.numpy(), predicted.double().numpy()
    assert run.test_r2 == pytest.approx(metrics.r2_score(true, predicted), abs=1e-5)
    assert run.test_mae == pytest.approx(metrics.mean_absolute_error(true, predicted), 1e-4)
    assert run.test_rmse**2 == pytest.approx(metrics.mean_squared_error(true, predicted), 1e-4)
    assert run.test_r2 > 0.8
    assert evaluate(run.model, graph)["r2"] == pytest.approx(run.test_r2)
    assert {"val_r2", "val_mae", "val_rmse"} < {*run.history, "x"} & {*run.summary(), "x"}


def test_calling_the_model_gives_those_units_too(tmp_path):
    graph = measured()
    run = fit(graph, task="regression", **SMALL, out=tmp_path)
    expected = predict(run.model, graph)
    for model in run.model, load_model(tmp_path), pickle.loads(pickle.dumps(run.model)):
        assert is_plain(model)
        assert_close(model(graph, graph.ndata["feat"]).detach(), expected)
        assert_close(predict(model, graph, batch_size=50), expected)
    assert load_run(tmp_path).summary() == run.summary()
    with pytest.raises(AttributeError, match="r2, mae, rmse"):
        _ = run.val_accuracy


def test_a_module_of_the_users_own_and_further_training():
    graph, model = measured(), GCNII(8, 16, 1, 2, dropout=0.1)
    first = fit(graph, model, task="regression", epochs=80)
    assert first.test_r2 > 0.7
    assert fit(graph, model, epochs=1, lr=0).test_r2 == pytest.approx(first.test_r2)
    with pytest.raises(InputError, match=r"needs \(nodes, 1\)"):
        fit(graph, GCNII(8, 16, 3, 2), task="regression")


@pytest.mark.parametrize("units", [lambda s: (3 * s).exp(), lambda s: 7 - (3 * s).exp()])
def test_skewed_targets_are_learned_on_a_logarithmic_scale(units):
    graph = measured(lambda signal: units(signal + 0.3 * signal * signal))
    run, test = fit(graph, task="regression", **SMALL), graph.ndata["test_mask"]
    true, predicted = graph.ndata["label"][test], predict(run.model, graph)[test, 0]
    assert run.metric == "mae"
    assert pd.Series(true).corr(pd.Series(predicted), "spearman") > 0.9


@pytest.mark.parametrize("draw", ["normal", "lognormal", "standard_cauchy"])
def test_units_are_undone_exactly(draw):
    values = getattr(np.random.default_rng(0), draw)(size=2000) ** (1 + 2 * (draw == "lognormal"))
    units = Units.fitted(values)
    encoded = units.encoded(torch.tensor(values))
    assert bool(units.knee) == (draw != "normal")
    assert_close(torch.stack([encoded.mean(), encoded.std()]), [0, 1], 1e-3)
    torch.testing.assert_close(units.decoded(encoded), torch.tensor(values))


def test_test_labels_change_no_weight():
    graph = measured()
    expected = fit(graph, task="regression", **SMALL).model
    graph.ndata["label"][graph.ndata["test_mask"]] *= 1e6
    model = fit(graph, task="regression", **SMALL).model
    assert same_weights(model, expected)
    assert predict(model, graph).equal(predict(expected, graph))


def test_several_numbers_with_gaps_through_the_command(gcnii, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, nodes = priced()
    nodes.loc[:19, "price"], nodes.loc[10:29, "age"] = np.nan, np.nan
    edges.to_csv("edges.csv"), nodes.to_csv("nodes.csv")
    files = "--edges", "edges.csv", "--nodes", "nodes.csv"
    how = "--task", "regression", "--label", "price,age", "--epochs", 80
    assert json.loads(gcnii("info", *files, *how[:4], "--json")[1])["labelled nodes"] == 110
    summary = json.loads(gcnii("train", *files, *how, "--out", "run", "--json")[1])
    figures = json.loads(gcnii("evaluate", "run", *files, "--json")[1])
    assert figures["r2"] == pytest.approx(summary["test_r2"])
    assert min(figures["targets"][name]["r2"] for name in ("price", "age")) > 0.7
    assert "RMSE" in gcnii("evaluate", "run", *files, "--smoothing")[1]
    assert gcnii("plot", "predictions", "run", *files, "--out", "p.png")[0] == 0
    nodes.drop(columns=["price", "age"]).to_csv("nodes.csv")
    assert gcnii("predict", "run", *files, "--out", "p.csv")[0] == 0
    table = pd.read_csv("p.csv")
    assert list(table) == ["id", "label_price", "label_age"]
    assert (table.label_price - priced()[1].price).abs().mean() < 30


def test_a_loaded_graph_remembers_its_task():
    edges, nodes = priced()
    graph = load_graph(edges, nodes=nodes.drop(columns="age"), label="price", task="regression")
    assert graph.ndata["label"].shape == (120,)
    assert describe(load_graph(graph))["targets"]["price"]["nodes"] == 120
    run = fit(graph.subgraph(range(10, 120)), **SMALL)
    assert list(predict_table(run.model, graph)) == ["id", "label"]
    assert "r2" in accuracy_by_degree(run.model, graph)
    graph.ndata["label"] = (graph.ndata["label"] > 50).long()
    assert fit(graph, **SMALL).val_accuracy > 0.8


def test_classes_that_are_numbers_count_by_their_names():
    edges, nodes = tables()
    nodes["label"] = nodes.label.map({"red": 10, "green": 50, "blue": 200}).mask(nodes.index < 9)
    graph = load_graph(edges, nodes=nodes)
    predicted = predict(fit(graph, task="regression", **SMALL).model, graph)[9:, 0]
    assert np.abs(predicted.numpy() - nodes.label[9:]).mean() < 20
    with pytest.raises(InputError, match="loaded as classes"):
        fit(load_graph(edges, nodes=tables()[1]), task="regression")


def test_marks_and_copies_among_numbers():
    edges, nodes = priced()
    nodes = nodes.drop(columns="age").assign(price=nodes.price.abs().mask(nodes.index < 9, -999))

    def load(table=nodes, **options):
        return load_graph(edges, nodes=table, label="price", task="regression", **options)

    known = [describe(load(**each))["labelled nodes"] for each in remedies(load, "stands apart")]
    assert known == [111, 120]
    with pytest.raises(InputError, match="'logged' only restates"):
        load(nodes.assign(logged=np.log(nodes.price.clip(1e-9))), unlabelled=-999)


def test_targets_are_matched_by_name_or_refused():
    edges, nodes = priced()

    def load(label):
        return load_graph(
            edges, nodes=nodes, label=label, task="regression", feature_columns="town"
        )

    model = fit(load("price,age"), **SMALL).model
    assert evaluate(model, load(["age", "price"])) == evaluate(model, load("price,age"))
    with pytest.raises(InputError, match="predicts price, age, and the labels are score, price"):
        evaluate(model, load("score,price"))


def test_further_training_can_leave_the_first_range():
    graph = measured(lambda signal: (3 * signal + signal * signal).exp())
    model, highest = fit(graph, task="regression", **SMALL).model, graph.ndata["label"].max()
    graph.ndata["label"] *= 100
    assert predict(fit(graph, model, epochs=60, lr=0.05).model, graph).max() > 3 * highest


def test_a_mark_in_a_plain_graph_is_refused():
    graph = measured()
    graph.ndata["label"][:9] = -1
    with pytest.raises(InputError, match="load_graph with --unlabelled '-1'"):
        fit(graph, task="regression")


def test_resuming_and_tuning(tmp_path):
    graph, options = measured(), SMALL | {"task": "regression", "epochs": 12}

    def interrupt(figures):
        if figures["epoch"] == 5:
            raise KeyboardInterrupt

    assert fit(graph, **options, out=tmp_path, callbacks=[interrupt]).interrupted
    resumed = fit(graph, **options, out=tmp_path, resume=True)
    assert same_weights(resumed.model, fit(graph, **options).model)
    run = tune(graph, trials=3, metric="mae", **options)
    assert run.val_mae == run.trials.score.min()
    assert run.tuning["test_mae"] == pytest.approx(evaluate(run.model, graph)["mae"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--task regression"),
        ({"task": "regression", "metric": "accuracy"}, "no metric accuracy"),
        ({"task": "regression", "class_weight": "balanced"}, "needs classes"),
        ({"task": "regression", "threshold": 0.5}, "needs two classes"),
        ({"task": "regression", "consistency": 1}, "one class for each node"),
    ],
)
def test_options_that_do_not_suit_numbers(options, message):
    with pytest.raises(InputError, match=message):
        fit(measured(), **options)
