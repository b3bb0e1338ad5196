"""Callbacks, files of options, cross-validation, and a task of someone's own."""

import json
from dataclasses import fields

import dgl
import pytest
import torch
from helpers import communities, same_weights, tables

from gcnii_dgl import GCNII, InputError, evaluate, fit, load_graph, load_model, load_run
from gcnii_dgl.batching.batch import Batch
from gcnii_dgl.config.options import Options
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.tasks.one_label import OneLabel
from gcnii_dgl.training.loop import Trainer

SMALL = {"layers": 2, "hidden": 16, "epochs": 12}


def test_callbacks_get_each_epoch_and_can_stop_the_run():
    graph, seen = communities(3000), []
    graph.ndata["train_mask"][30:] = False
    run = fit(graph, **SMALL, fanouts=[2, 2], callbacks=[seen.append, lambda figures: 7])
    assert [figures["epoch"] for figures in seen] == list(range(1, 13))
    assert [each["val_loss"] for each in seen if "val_loss" in each] == [
        *run.history.val_loss.dropna()
    ]
    steady = SMALL | {"schedule": "constant"}
    stopped = fit(graph, **steady, callbacks=[lambda figures: figures["epoch"] == 4])
    assert not stopped.interrupted
    assert same_weights(stopped.model, fit(graph, **steady | {"epochs": 4}).model)


def test_a_redirected_run_says_a_line_now_and_then(gcnii, monkeypatch):
    monkeypatch.setattr("gcnii_dgl.progress.SECONDS_BETWEEN_LINES", 0)
    train = "train", "--layers", 2, "--epochs", 3
    assert "Epoch 2 of at most 3: val loss" in gcnii(*train)[2]
    assert "Epoch" not in gcnii(*train, "--no-progress")[2]


def test_a_config_file_takes_any_options_and_flags_win(gcnii, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dgl.save_graphs("g.bin", communities())
    text = "data: g.bin\nlayers: 3\nlambda: 1\nweight-decay: 5e-4\nfanouts: [3, 3]\n"
    (tmp_path / "c.yaml").write_text(text + "epochs: 9\nout: run")
    summary = json.loads(gcnii("train", "--config", "c.yaml", "--epochs", 2, "--json")[1])
    expected = {"layers": 3, "lambda_": 1, "weight_decay": 5e-4, "fanouts": [3, 3], "epochs": 2}
    assert expected.items() <= summary["options"].items()
    assert gcnii("train", "g.bin", "--config", "run", "--out", "again")[0] == 0
    assert same_weights(load_model("again"), load_model("run"))
    (tmp_path / "c.yaml").write_text("layer: 3")
    status, _, said = gcnii("train", "--config", "c.yaml")
    assert (status, "Did you mean 'layers'" in said) == (2, True)


@pytest.mark.parametrize(
    "options", [{"model": "gcn"}, {"batch_size": 60}, {"class_weight": {1: 3}}]
)
def test_a_runs_options_can_be_passed_back(tmp_path, options):
    graph = communities(classes=2)
    run = fit(graph, **SMALL, **options, out=tmp_path)
    for again in run.summary()["options"], {"config": run.options}, {"config": tmp_path}:
        assert same_weights(fit(graph, **again).model, run.model)
    assert fit(graph, config=tmp_path, batching="full").options.batch_size is None
    assert fit(graph, "appnp", config=tmp_path, metric="accuracy").options.keep_best == "accuracy"


def test_a_saved_run_passes_back_its_choice_of_columns_and_split(gcnii, tmp_path):
    edges, nodes = tables()
    graph = load_graph(edges, nodes=nodes, ignore_columns="town", split_by="height")
    run = fit(graph, **SMALL, out=tmp_path)
    assert same_weights(
        fit(load_graph(edges, nodes=nodes, config=tmp_path), config=tmp_path).model, run.model
    )
    status, _, said = gcnii("train", "--config", tmp_path)
    assert (status, "Name the graph" in said) == (2, True)


def test_each_labelled_node_is_tested_in_one_fold(tmp_path):
    bare = communities()
    for split in "train", "val", "test":
        del bare.ndata[f"{split}_mask"]
    graph = load_graph(bare)
    run = fit(graph, **SMALL, folds=4, out=tmp_path)
    folds = [load_run(tmp_path / f"fold-{number}") for number in (1, 2, 3, 4)]
    tested = [set(fold.model.gcnii_schema.seen.tested) for fold in folds]
    assert sum(map(len, tested)) == len(set.union(*tested)) == 240
    assert run.scores("test") == [evaluate(fold.model, graph)["accuracy"] for fold in folds]
    assert same_weights(load_model(tmp_path), run.model)
    assert "4 folds" in repr(load_run(tmp_path))
    assert fit(graph, **SMALL, folds=4, out=tmp_path, resume=True).summary() == run.summary()
    with pytest.raises(InputError, match="already holds a run"):
        fit(graph, **SMALL, folds=4, out=tmp_path)


def test_folds_leave_the_datas_own_test_nodes_out():
    graph, models = communities(), [GCNII(8, 8, 3, 2)]
    models.append(GCNII(8, 8, 3, 2))
    models[1].load_state_dict(models[0].state_dict())
    assert fit(graph, models[0], epochs=5, folds=3).model is models[0]
    graph.ndata["label"][graph.ndata["test_mask"]] = 0
    assert same_weights(fit(graph, models[1], epochs=5, folds=3).model, models[0])


class SameClass(OneLabel):
    """Whether the two nodes of a pair are of one class."""

    def readout(self, outputs, asked):
        likeness = (outputs[asked[:, 0]] * outputs[asked[:, 1]]).sum(1)
        return torch.stack([-likeness, likeness], 1)


class WholeGraphs(OneLabel):
    """A class for each graph of a batch, which is asked for by its nodes."""

    def readout(self, outputs, asked):
        return outputs[asked].mean(1)


@pytest.mark.parametrize("task", [SameClass(2), WholeGraphs(3)])
def test_a_batch_can_ask_for_pairs_or_whole_graphs(task):
    graph, model = communities(), GCNII(8, 16, 3, 2, dropout=0)
    asked = torch.randint(240, (300, 2))
    label = (asked.diff()[:, 0] % 3 == 0).long()
    if isinstance(task, WholeGraphs):
        asked, label = torch.arange(240).view(80, 3).T, torch.arange(3)
    batch = Batch(graph, graph.ndata["feat"], None, asked, label)

    def validate(model):
        return task.readout(model(graph, batch.feat), asked), label

    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    trainer = Trainer(model, task, optimizer, lambda: iter([batch]), validate, 0, 60, 60)
    while not trainer.finished:
        trainer.advance()
    assert trainer.best["val_accuracy"] > 0.9


def test_help_lists_every_option(gcnii):
    for function, declared in (fit, Options), (load_graph, DataOptions):
        assert [
            each.name for each in fields(declared) if f"{each.name}:" not in function.__doc__
        ] == []
    said = gcnii("train", "--help")[1]
    assert said.index("Model options") < said.index("--layers") < said.index("Batch options")


def test_the_command_narrows_a_large_graph_and_still_resumes_pythons_run(
    gcnii, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gcnii_dgl.cli.inputs._MANY_EDGES", 1)
    dgl.save_graphs("g.bin", communities())

    def interrupt(figures):
        if figures["epoch"] == 3:
            raise KeyboardInterrupt

    graph = load_graph("g.bin")
    assert fit(graph, layers=2, epochs=6, out="run", callbacks=[interrupt]).interrupted
    assert gcnii("train", "g.bin", "--layers", 2, "--epochs", 6, "--out", "run", "--resume")[0] == 0
    assert same_weights(load_model("run"), fit(graph, layers=2, epochs=6).model)
