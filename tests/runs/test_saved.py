import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dgl
import pandas as pd
import pytest
import torch
from helpers import communities, same_weights, tables

from gcnii_dgl import (
    GCNII,
    InputError,
    evaluate,
    fit,
    load_graph,
    load_model,
    predict,
    predict_table,
)
from gcnii_dgl.training import checkpoint
from gcnii_dgl.training.loop import Trainer

SMALL = {"layers": 3, "hidden": 16, "epochs": 12}
FORMATS = Path(__file__).parents[1] / "saved_runs"


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("format_*")), ids=lambda path: path.name)
def test_runs_of_every_released_format_open(folder):
    graph = load_graph(edges=FORMATS / "edges.csv", nodes=FORMATS / "nodes.csv")
    table = predict_table(load_model(folder), graph, probabilities=True)
    assert evaluate(load_model(folder), graph)["nodes"] == 3  # It knows its training nodes.
    pd.testing.assert_frame_equal(
        table, pd.read_csv(folder / "expected.csv"), check_dtype=False, atol=1e-5
    )


@pytest.mark.parametrize("options", [{}, {"model": "gcnii-star", "residual": True, "alpha": 0.4}])
def test_a_loaded_model_predicts_the_same(tmp_path, options):
    edges, nodes = tables()
    graph = load_graph(edges=edges, nodes=nodes)
    run = fit(graph, **SMALL, **options)
    run.save(tmp_path / "a" / "b")
    model = load_model(tmp_path / "a" / "b")
    assert predict_table(model, graph).equals(predict_table(run.model, graph))
    assert all(weight.requires_grad for weight in model.parameters())


def test_a_model_of_the_users_own_class(tmp_path):
    class Own(GCNII):
        pass

    run = fit(communities(), Own(8, 8, 3, 2), epochs=2, out=tmp_path)
    with pytest.raises(InputError, match=r"load_model\(folder, Own"):
        load_model(tmp_path)
    assert same_weights(load_model(tmp_path, Own(8, 8, 3, 2)), run.model)


def test_a_run_is_replaced_only_when_asked(tmp_path):
    graph = communities()
    first, second = fit(graph, **SMALL, out=tmp_path), fit(graph, **SMALL, seed=1)
    (tmp_path / "notes.txt").write_text("mine")
    for write in lambda: second.save(tmp_path), lambda: fit(graph, **SMALL, out=tmp_path):
        with pytest.raises(InputError, match="overwrite"):
            write()
    assert same_weights(load_model(tmp_path), first.model)
    second.save(tmp_path, overwrite=True)
    assert same_weights(load_model(tmp_path), second.model)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


def test_a_failed_write_keeps_the_old_run(tmp_path, monkeypatch):
    first, second = fit(communities(), **SMALL, out=tmp_path), fit(communities(), **SMALL, seed=1)

    def disk_full(path, text):
        path.write_bytes(text[:9].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", disk_full)
    with pytest.raises(InputError, match="No space"):
        second.save(tmp_path, overwrite=True)
    assert same_weights(load_model(tmp_path), first.model)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit(folder, change):
    description = json.loads((folder / "run.json").read_text())
    change(description)
    (folder / "run.json").write_text(json.dumps(description))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: halve(run / "run.json"), "run.json is cut off"),
        (lambda run: halve(next(run.glob("weights*"))), "safetensors is cut off"),
        (lambda run: next(run.glob("weights*")).unlink(), "does not exist"),
        (lambda run: (run / "run.json").unlink(), "no finished run"),
        (lambda run: edit(run, lambda d: d.update(format_version=99)), "newer format 99.*Upgrade"),
        (lambda run: edit(run, lambda d: d["model"].update({"class": "os.system"})), "run.json"),
        (
            lambda run: edit(run, lambda d: d["model"]["settings"].update(num_layers=10**9)),
            "layers",
        ),
        (
            lambda run: edit(run, lambda d: d["model"]["settings"].update(in_feats=10**12)),
            "run.json",
        ),
    ],
)
def test_damaged_runs_are_refused(tmp_path, damage, message):
    run = shutil.copytree(FORMATS / "format_1", tmp_path / "run")
    damage(run)
    with pytest.raises(InputError, match=message):
        load_model(run)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize(
    ("options", "at"),
    [
        ({}, 5),
        ({"fanouts": [3], "batch_size": 30}, 7),
        ({"batch_size": 60}, 3),
        ({"runs": 3}, 13),
        ({"runs": 2}, 20),
        ({"model": "resgcnii"}, 5),
        ({"model": "resgcnii", "batch_size": 60}, 3),
    ],
)
def test_resuming_ends_with_the_same_weights(tmp_path, monkeypatch, options, at, stop):
    graph, calls, advance = communities(), [], Trainer.advance
    expected = fit(graph, **SMALL, **options)

    def stopping(trainer):
        advance(trainer)
        calls.append(trainer.epoch)
        if len(calls) == at:
            raise stop

    monkeypatch.setattr(Trainer, "advance", stopping)
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MAX_SHARE_OF_TIME", 1e9)
    try:
        assert fit(graph, **SMALL, **options, out=tmp_path).interrupted
        assert predict(load_model(tmp_path), graph).shape == (240, 3)
    except SystemExit:
        assert not (tmp_path / "run.json").exists()
    with pytest.raises(InputError, match="--resume or --overwrite"):
        fit(graph, **SMALL, **options, out=tmp_path)
    with pytest.raises(InputError, match=r"lr=0.0\d+, not 0.5"):
        fit(graph, **SMALL, **options, out=tmp_path, resume=True, lr=0.5)
    with pytest.raises(InputError, match="other data"):
        fit(communities(seed=1), **SMALL, **options, out=tmp_path, resume=True)

    for _ in "unfinished", "finished":
        run = fit(graph, **SMALL, **options, out=tmp_path, resume=True)
        assert same_weights(run.model, expected.model)
        assert run.history["val_loss"].equals(expected.history["val_loss"])
        assert run.test_accuracy == expected.test_accuracy
    assert len(calls) == 12 * options.get("runs", 1) + 1  # Only the stopped epoch ran twice.
    assert not (tmp_path / checkpoint.FILE).exists()


def test_resuming_after_a_real_kill(tmp_path, gcnii):
    dgl.save_graphs(str(tmp_path / "graph.bin"), communities())
    train = [
        "train",
        tmp_path / "graph.bin",
        "--layers",
        "3",
        "--epochs",
        "300",
        "--patience",
        "300",
    ]
    command = [sys.executable, "-m", "gcnii_dgl", *train, "--out", tmp_path / "killed"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / checkpoint.FILE).exists():
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "killed/run.json").exists()
    assert gcnii(*train, "--out", tmp_path / "killed", "--resume")[0] == 0
    assert gcnii(*train, "--out", tmp_path / "unbroken")[0] == 0
    assert same_weights(load_model(tmp_path / "killed"), load_model(tmp_path / "unbroken"))


def test_loading_leaves_the_generator_alone():
    state = torch.get_rng_state()
    load_model(FORMATS / "format_1")
    assert torch.equal(state, torch.get_rng_state())


def test_saving_over_a_linked_copy_leaves_the_original(tmp_path):
    first, second = (fit(communities(), layers=2, epochs=1, seed=seed) for seed in (0, 1))
    first.save(tmp_path / "original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy", copy_function=os.symlink)
    second.save(tmp_path / "copy", overwrite=True)
    assert same_weights(load_model(tmp_path / "original"), first.model)
