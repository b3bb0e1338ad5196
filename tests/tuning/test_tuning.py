import json

import pytest
import torch
from helpers import communities, same_weights
from sklearn.metrics import roc_auc_score

from gcnii_dgl import InputError, evaluate, fit, load_model, predict, tune
from gcnii_dgl.training.loop import Trainer

QUICK = {"epochs": 6, "hidden": 8}


def test_the_result_is_no_worse_than_the_defaults_and_is_saved(tmp_path):
    graph = communities()
    run = tune(graph, trials=7, out=tmp_path, **QUICK)
    assert run.trials.score[0] == fit(graph, **QUICK).val_accuracy
    assert run.val_accuracy == run.trials.score.max()
    assert "hidden" not in run.trials
    assert evaluate(load_model(tmp_path), graph)["accuracy"] == pytest.approx(run.test_accuracy)
    again = fit(graph, **run.tuning["settings"])
    assert same_weights(again.model, run.model)
    with pytest.raises(InputError, match="--resume or --overwrite"):
        tune(graph, trials=1, out=tmp_path)
    with pytest.raises(InputError, match="epochs=6"):
        tune(graph, trials=1, out=tmp_path, resume=True, epochs=7, hidden=8)


def test_test_labels_choose_nothing():
    graph, other = communities(), communities()
    other.ndata["label"] = graph.ndata["label"].where(~graph.ndata["test_mask"], 0)
    runs = [tune(each, "gcn", trials=3, **QUICK) for each in (graph, other)]
    assert same_weights(runs[0].model, runs[1].model)
    assert runs[0].test_accuracy != runs[1].test_accuracy
    assert same_weights(fit(graph, **runs[0].tuning["settings"]).model, runs[0].model)


def test_a_search_replaces_no_other_run(tmp_path):
    graph, options = communities(), QUICK | {"trials": 1, "out": tmp_path}
    with pytest.raises(InputError, match="batch"):  # Leaves nothing in the corrected call's way.
        tune(graph, batching="full", batch_size=9, **options)
    tune(graph, **options)
    other = fit(graph, "gcn", epochs=1, out=tmp_path, overwrite=True)
    with pytest.raises(InputError, match="already holds a run"):
        tune(graph, resume=True, **options)
    assert same_weights(load_model(tmp_path), other.model)
    (checkpoint := tmp_path / "checkpoint.safetensors").touch()
    with pytest.raises(InputError, match="unfinished run"):
        tune(graph, **options)
    tune(graph, overwrite=True, **options)
    assert not checkpoint.exists()


def test_an_interrupted_search_goes_on_as_an_unbroken_one(tmp_path, monkeypatch):
    graph, advance, epochs = communities(), Trainer.advance, []

    def interrupted(trainer):
        epochs.append(trainer.epoch)
        if len(epochs) == 15:
            raise KeyboardInterrupt
        advance(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", interrupted)
        run = tune(graph, trials=8, out=tmp_path, **QUICK)
    assert (run.interrupted, len(run.trials)) == (True, 2)
    runs = tune(graph, trials=8, out=tmp_path, resume=True, **QUICK), tune(graph, trials=8, **QUICK)
    assert runs[0].trials.drop(columns="seconds").equals(runs[1].trials.drop(columns="seconds"))


def test_hopeless_trials_are_pruned(monkeypatch):
    monkeypatch.setattr("gcnii_dgl.tuning.search._REPORT_EVERY", 2)
    monkeypatch.setattr("gcnii_dgl.tuning.search._WARM_UP_EPOCHS", 2)
    assert tune(communities(), trials=10, **QUICK).trials.score.isna().any()


def test_two_classes_are_tuned_by_roc_auc():
    graph = communities(classes=2)
    run, test = tune(graph, trials=2, **QUICK), graph.ndata["test_mask"]
    chances = predict(run.model, graph).double().softmax(1)[test, 1]
    assert run.tuning["test_roc_auc"] == pytest.approx(
        roc_auc_score(graph.ndata["label"][test], chances)
    )
    with pytest.raises(InputError, match="no metric r2"):
        tune(communities(), metric="r2", trials=1)
    with pytest.raises(InputError, match="model's name"):
        tune(graph, torch.nn.Linear(2, 2))


def test_the_command_stops_when_its_time_is_spent(gcnii, tmp_path):
    arguments = "--minutes", 0.001, "--layers", 2, "--epochs", 40, "--out", tmp_path, "--json"
    status, out, err = gcnii("tune", *arguments, "--trials", 50)
    assert status == 0
    assert 1 <= len(json.loads(out)["tuning"]["trials"]) < 50
    assert "Trial 1" in err


def test_both_layers_are_searched_and_the_first_trial_is_what_fit_trains():
    graph = communities(1800)
    run = tune(graph, trials=9, **QUICK)
    assert run.trials.model[:2].tolist() == ["resgcnii", "gcnii"]
    assert run.trials.score[0] == fit(graph, **QUICK).val_accuracy
    assert same_weights(fit(graph, **run.tuning["settings"]).model, run.model)
    assert set(tune(graph, trials=3, bins=4, **QUICK).trials.model) == {"resgcnii"}
    assert "resgcnii" not in set(tune(graph, trials=3, lambda_=1.0, **QUICK).trials.model)
