"""Two classes and rare ones: ranking metrics, thresholds and class weights."""

import json

import dgl
import numpy as np
import pytest
import torch
from helpers import communities
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

from gcnii_dgl import InputError, evaluate, fit, load_graph, load_model, predict, predict_table
from gcnii_dgl.tasks.metrics import Curve
from gcnii_dgl.tasks.one_label import OneLabel

SMALL = {"layers": 2, "hidden": 16, "epochs": 100}


def rare(shares=(0.98, 0.02), count=9000, distance=2.6):
    """Classes that are normal clouds, in a graph whose edges say nothing."""
    rng = np.random.default_rng(0)
    label = rng.choice(len(shares), count, p=shares)
    graph = dgl.graph(tuple(rng.integers(count, size=(2, count // 10))), num_nodes=count)
    feat = rng.normal(size=(count, 4)) + distance / 2**0.5 * np.eye(4)[label]
    graph.ndata["feat"], graph.ndata["label"] = torch.tensor(feat).float(), torch.tensor(label)
    for index, name in enumerate(["train", "val", "test"]):
        graph.ndata[f"{name}_mask"] = torch.arange(count) % 3 == index
    return graph


def on_test(model, graph, **options):
    table = predict_table(model, graph, probabilities=True, **options)
    test = graph.ndata["test_mask"].numpy()
    return graph.ndata["label"].numpy()[test], table.label[test].astype(int), table[test]


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=2))
def test_ranking_scores_equal_scikit_learns(pairs):
    scores, is_in = map(np.array, zip(*pairs, strict=True))
    assume(0 < is_in.sum() < len(is_in))
    assert Curve.of(scores, is_in).scores() == pytest.approx(
        {
            "roc_auc": metrics.roc_auc_score(is_in, scores),
            "average_precision": metrics.average_precision_score(is_in, scores),
        }
    )


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1))
def test_accuracy_and_macro_f1_equal_scikit_learns(pairs):
    (true, chosen), task = map(torch.tensor, zip(*pairs, strict=True)), OneLabel(4)
    assert task.scores(task.judged(torch.eye(4)[chosen], true)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, chosen),
            "macro_f1": metrics.f1_score(true, chosen, average="macro"),
        }
    )


@pytest.mark.parametrize("positive", [0, 1])
def test_a_rare_class_is_ranked_caught_and_calibrated(tmp_path, positive):
    graph = rare((0.98, 0.02) if positive else (0.02, 0.98), count=30_000)
    run = fit(graph, **SMALL, out=tmp_path)
    true, chosen, table = on_test(load_model(tmp_path), graph)
    is_in, chances = true == positive, table[f"p_{positive}"]
    precision, recall, _ = metrics.precision_recall_curve(is_in, chances)
    best = (2 * precision * recall / (precision + recall + 1e-9)).max()
    assert metrics.f1_score(is_in, chosen == positive) > best - 0.05
    assert ((chosen == positive) == (chances > run.threshold)).all()
    assert chances.mean() == pytest.approx(is_in.mean(), rel=0.3)
    assert run.val_average_precision >= 0.995 * run.history.val_average_precision.max()
    assert run.test_roc_auc == pytest.approx(metrics.roc_auc_score(is_in, chances), abs=1e-4)
    assert run.test_accuracy == evaluate(run.model, graph)["accuracy"] == (true == chosen).mean()
    assert run.warning is None


def test_test_labels_do_not_move_the_threshold():
    graph = rare(count=1500)
    expected = fit(graph, **SMALL).threshold
    graph.ndata["label"][graph.ndata["test_mask"]] = 1
    assert fit(graph, **SMALL).threshold == expected


def test_even_classes_are_kept_by_roc_auc_and_decided_by_the_larger_logit():
    run = fit(communities(classes=2), **SMALL)
    assert (run.metric, run.threshold) == ("roc_auc", None)
    assert run.val_roc_auc == run.history.val_roc_auc.max()


def test_a_rare_class_among_several_is_not_given_up():
    graph = rare((0.5, 0.485, 0.015), distance=2)
    plain, leaning = (fit(graph, "gcnii", **SMALL, metric=each) for each in ("accuracy", None))
    assert leaning.metric == "average_precision"
    assert leaning.test_macro_f1 > plain.test_macro_f1
    true, chosen, _ = on_test(leaning.model, graph)
    assert leaning.test_macro_f1 == pytest.approx(metrics.f1_score(true, chosen, average="macro"))


@pytest.mark.parametrize("weights", ["balanced", "1=49", {1: 49}])
def test_class_weights_move_the_decision_and_not_the_probabilities(weights):
    graph = rare()
    run = fit(graph, **SMALL, class_weight=weights, keep_best="loss")
    true, chosen, table = on_test(run.model, graph)
    assert run.threshold == pytest.approx(0.02, rel=0.2)
    assert metrics.recall_score(true, chosen) > 0.8
    assert table.p_1.mean() == pytest.approx(true.mean(), rel=0.5)


def test_the_command_takes_a_threshold_and_draws_the_curves(gcnii, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dgl.save_graphs("g.bin", graph := rare(count=1500))
    train = "train", "g.bin", "--epochs", 30, "--metric", "roc-auc", "--threshold", 0.25
    summary = json.loads(gcnii(*train, "--out", "run", "--json")[1])
    assert (summary["metric"], summary["threshold"]) == ("roc_auc", 0.25)
    chances = predict(load_model("run"), load_graph(graph)).softmax(1)[:, 1]
    assert gcnii("predict", "run", "g.bin", "--threshold", 0.01)[0] == 0
    written = np.loadtxt("predictions.csv", delimiter=",", skiprows=1)
    assert written[:, 1].tolist() == (chances > 0.01).tolist()
    figures = json.loads(gcnii("evaluate", "run", "g.bin", "--threshold", 0, "--json")[1])
    assert figures["classes"]["1"]["recall"] == 1
    for kind in "roc", "precision-recall":
        assert gcnii("plot", kind, "run", "g.bin", "--out", "c.svg")[0] == 0
    assert f"{summary['test_average_precision']:.3f}" in (tmp_path / "c.svg").read_text()


def test_several_labels_take_weights_a_threshold_and_a_ranking_metric():
    graph = communities()
    graph.ndata["label"] = (graph.ndata["label"][:, None] != torch.arange(3)).float()
    run = fit(load_graph(graph), **SMALL, class_weight="balanced", metric="roc_auc", threshold=0.9)
    test = graph.ndata["test_mask"]
    true, chances = graph.ndata["label"][test], predict(run.model, graph)[test].double().sigmoid()
    assert run.test_roc_auc == pytest.approx(metrics.roc_auc_score(true, chances))
    assert run.test_accuracy == pytest.approx(
        metrics.f1_score(true, chances > 0.9, average="micro")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.3}, "needs two classes"),
        ({"class_weight": "7=2"}, "names no class with '7'"),
        ({"class_weight": "heavy"}, "balanced, or weights above 0"),
        ({"class_weight": {0: -1}}, "balanced, or weights above 0"),
        ({"metric": "mae"}, "no metric mae"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        fit(communities(), **options)
