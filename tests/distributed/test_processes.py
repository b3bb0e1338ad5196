import json
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import assert_close, communities

from gcnii_dgl import GCNII, InputError, fit, load_graph, load_model, load_part, partition, predict


@pytest.mark.parametrize("size", [2, 3])
def test_several_processes_equal_one(size, start, tmp_path):
    processes = start(Path(__file__).with_name("together.py"), tmp_path, size=size)
    outputs = [process.communicate(timeout=280) for process in processes]
    assert [out for out, _ in outputs] == ["checked\n"] * size, "\n".join(err for _, err in outputs)


def wait_for(path, processes):
    while not path.exists():
        assert all(process.poll() is None for process in processes), processes[0].communicate()
        time.sleep(0.01)


def test_a_killed_process_stops_the_others_and_training_goes_on(start, environment, tmp_path):
    partition(communities(), 2, tmp_path / "parts")
    train = ["-m", "gcnii_dgl", "train", tmp_path / "parts", "--layers", 2, "--json"]
    train += ["--epochs", 120, "--patience", 120, "--out"]

    first, second = start(*train, tmp_path / "resumed", size=2)
    wait_for(tmp_path / "resumed/checkpoint.safetensors", [first, second])
    second.kill()
    message = first.communicate(timeout=60)[1]
    assert first.returncode == 1
    assert "another one died" in message
    assert "Traceback" not in message
    resumed = [
        process.communicate(timeout=200)
        for process in start(*train, tmp_path / "resumed", "--resume", size=2)
    ]
    assert resumed[1] == ("", ""), resumed

    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--max-restarts", 1]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", environment["MASTER_PORT"]]
    (torchrun,) = start(*launcher, *train, tmp_path / "restarted")
    wait_for(tmp_path / "restarted/checkpoint.safetensors", [torchrun])
    psutil.Process(torchrun.pid).children()[0].kill()
    out, err = torchrun.communicate(timeout=200)
    assert torchrun.returncode == 0, err
    assert "another one died" in err
    assert (
        json.loads(out)["runs"][0]["val_loss"] == json.loads(resumed[0][0])["runs"][0]["val_loss"]
    )
    assert json.loads(out)["epochs"] == 120


def test_the_commands_on_one_part(gcnii, tmp_path):
    parts, run, out = tmp_path / "parts", tmp_path / "run", tmp_path / "out.csv"
    assert json.loads(gcnii("partition", "--parts", 1, "--out", parts, "--json")[1])["nodes"] == [
        1797
    ]
    assert (
        json.loads(gcnii("train", parts, "--epochs", 2, "--out", run, "--json")[1])["options"][
            "layers"
        ]
        == 32
    )
    assert gcnii("predict", run, parts, "--out", out)[0] == 0
    assert (
        pd.read_csv(out).label.tolist() == predict(load_model(run), load_graph()).argmax(1).tolist()
    )
    assert "already holds parts" in gcnii("partition", "--parts", 2, "--out", parts)[2]
    assert gcnii("partition", "--parts", 2, "--out", parts, "--overwrite")[0] == 0
    assert len(list(parts.iterdir())) == 3
    status, _, message = gcnii("train", parts)
    assert status == 2
    assert "has 2 parts, but the number of processes is 1" in message


def test_no_part_is_empty_and_each_process_opens_its_own_alone(tmp_path, monkeypatch):
    graph = communities(12)
    graph.ndata["feat"] = graph.ndata["feat"].relu().to_sparse()
    assert sorted(partition(graph, 11, tmp_path)["nodes"]) == [1] * 10 + [2]
    for path in tmp_path.glob("part-[!3]*"):
        path.unlink()
    monkeypatch.setenv("WORLD_SIZE", "11")
    monkeypatch.setenv("RANK", "3")
    part = load_part(tmp_path)
    assert_close(part.ndata["feat"].to_dense(), graph.ndata["feat"].to_dense()[part.ndata["node"]])
    monkeypatch.setenv("RANK", "4")
    with pytest.raises(InputError, match="part-4"):
        load_part(tmp_path)
    with pytest.raises(InputError, match="cannot have 13 parts"):
        partition(graph, 13, tmp_path / "more")


def test_parts_without_labels_predict_but_do_not_train(tmp_path):
    graph, model = communities(), GCNII(8, 8, 3, 2)
    graph.ndata["label"][:] = -1
    partition(graph, 1, tmp_path)
    assert_close(predict(model, load_part(tmp_path)), predict(model, graph))
    with pytest.raises(InputError, match="no labelled nodes"):
        fit(load_part(tmp_path))


DIST_DGL = """
import sys, gcnii_dgl, dgl, torch
from helpers import assert_close, communities
graph, model = communities(), gcnii_dgl.GCNII(8, 8, 3, 2).eval()
graph.edata["w"] = torch.rand(graph.num_edges())
prepared = gcnii_dgl.prepare(graph)
prepared.ndata["expected"] = model(graph, graph.ndata["feat"], graph.edata["w"]).detach()
dgl.distributed.partition_graph(prepared, "g", 1, sys.argv[1])
dgl.distributed.initialize("")
whole = dgl.distributed.DistGraph("g", part_config=sys.argv[1] + "/g.json")
sampler = dgl.dataloading.NeighborSampler([-1, -1])
loader = dgl.dataloading.DistNodeDataLoader(whole, torch.arange(20), sampler, batch_size=7)
for inputs, outputs, blocks in loader:
    blocks = gcnii_dgl.attach_degrees(blocks, whole)
    logits = model(blocks, whole.ndata["feat"][inputs], [block.edata["w"] for block in blocks])
    assert_close(logits, whole.ndata["expected"][outputs])
    print("checked")
"""


def test_blocks_from_distdgl(start, tmp_path):
    out, err = start("-c", DIST_DGL, tmp_path)[0].communicate(timeout=120)
    assert out.count("checked") == 3, err


def test_a_missing_gpu_is_named():
    with pytest.raises(InputError, match="no device cuda:99"):
        fit(communities(), device="cuda:99")
    with pytest.raises(InputError, match="cpu, cuda or cuda:N"):
        fit(communities(), device="gpu")
