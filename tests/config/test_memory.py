"""The memory plan against measured peaks, and the limits that it must know of."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import communities, tables

from gcnii_dgl import GCNII, InputError, evaluate, fit, load_graph, memory, predict
from gcnii_dgl.kernels.buffers import new_matrix, release_spares, shared_pool

MB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def measured(*arguments):
    script = Path(__file__).with_name("peak_memory.py")
    command = [sys.executable, script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@on_linux
@pytest.mark.parametrize(
    "options",
    [
        {"batching": "full"},
        {"recompute": True},
        {"batching": "cluster", "batch_size": 4000},
        {"fanouts": [5, 5], "batch_size": 256},
    ],
    ids=["full", "recompute", "cluster", "neighbor"],
)
@pytest.mark.parametrize("model", ["gcnii", "resgcnii"])
def test_the_plan_is_close_to_the_measured_peak(options, model):
    figures = measured("one", json.dumps(options | {"model": model}))
    assert 0.5 * figures["planned"] < figures["peak"] < 1.25 * figures["planned"], figures


@on_linux
def test_many_graphs_of_distinct_sizes_share_their_memory_and_free_it():
    figures = measured("many", '{"model": "gcnii"}')
    assert figures["peak"] < 1.25 * figures["planned"], figures
    assert figures["spare"] == 0
    assert figures["kept"] < figures["planned"], figures


@on_linux
@pytest.mark.parametrize("mode", ["r", "c"])
def test_inference_gives_back_mapped_pages_but_no_edits(tmp_path, mode):
    import psutil

    np.save(path := tmp_path / "feat.npy", np.ones((3000, 1000), np.float32))
    feat, model = np.load(path, mmap_mode=mode), GCNII(1000, 8, 3, 2)
    if mode == "c":
        feat[5] = 2
    graph = load_graph(communities(3000), features=feat)
    first = predict(model, graph, 500)
    (resident,) = (each.rss for each in psutil.Process().memory_maps() if each.path == str(path))
    assert (resident == 0) == (mode == "r")
    assert feat[5, 0] == 1 + (mode == "c")
    assert torch.equal(predict(model, graph, 500), first)


def test_all_spare_matrices_together_are_bounded():
    pool = shared_pool()
    release_spares()
    matrices = [new_matrix(1000 + 37 * size, 256) for size in range(300)]
    largest = matrices[-1].nbytes
    matrices.clear()
    assert 100 * MB < pool.bytes < 128 * MB + 3.2 * largest
    assert pool.bytes == sum(spare.size for spare in pool.spares)


def test_a_matrix_is_recycled_only_after_its_last_view():
    pool = shared_pool()
    release_spares()
    view = new_matrix(100, 10)[5:]
    assert not pool.spares
    address = view.ctypes.data - 200
    del view
    assert new_matrix(10, 100).ctypes.data == address


@pytest.mark.parametrize(
    ("line", "folder", "limit", "stat"),
    [
        ("0::/slurm/job/step", "slurm/job", "memory.max", "anon {}\nfile {}\nshmem 0\n"),
        ("0::/elsewhere", "", "memory.max", "anon {}\nfile {}\nshmem 0\n"),
        (
            "4:cpu,memory:/slurm/job/step",
            "memory/slurm/job",
            "memory.limit_in_bytes",
            "total_rss {}\ntotal_cache {}\n",
        ),
    ],
)
def test_any_enclosing_cgroup_limits_and_mapped_pages_are_free(
    tmp_path, monkeypatch, line, folder, limit, stat
):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / limit).write_text("max\n")
    (tmp_path / folder / limit).write_text(f"{300 * MB}\n")
    (tmp_path / folder / "memory.stat").write_text(stat.format(100 * MB, 190 * MB))
    (tmp_path / "membership").write_text(f"7:pids:/other\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    assert memory.available_bytes() == 200 * MB


@on_linux
def test_the_plan_knows_ulimit():
    import psutil

    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    graph = communities(20_000)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 1024 * MB, before[1]))
    try:
        assert 900 * MB < memory.available_bytes() <= 1100 * MB
        with pytest.raises(InputError, match=r"needs about.*--recompute"):
            fit(graph, GCNII(8, 256, 3, 64), batching="full")
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_is_a_message(gcnii, allocate):
    with patch("gcnii_dgl.training.loop.Trainer.advance", lambda _: allocate(2**50)):
        status, _, err = gcnii("train", "--layers", 2)
    assert (status, "Memory ran out" in err) == (2, True)


def test_very_wide_features_are_refused_before_anything_is_fitted_to_them():
    feat = sp.csr_matrix((np.ones(240), (range(240), np.arange(240) << 16)), (240, 1 << 24))
    graph = load_graph(communities(), features=feat)
    with (
        patch("gcnii_dgl.nn.scaling.FeatureScaling.fitted", None),
        pytest.raises(InputError, match=r"16,777,216 features needs about 32.0 GB, and 1.0 GB"),
    ):
        fit(graph, max_memory=1)


def test_a_huge_class_number_is_refused():
    graph = communities()
    model = fit(graph, layers=1, epochs=1).model
    graph.ndata["label"][graph.ndata["test_mask"].nonzero()[0]] = 999_999_999
    for attempt in lambda: evaluate(model, graph), lambda: fit(graph), lambda: load_graph(graph):
        with pytest.raises(InputError, match=r"999999999.*below 100,000"):
            attempt()


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path):
    (path := tmp_path / "edges.csv.gz").write_bytes(gzip.compress(b"1,2\n" * (4 * MB)) * 160)
    with pytest.raises(InputError, match="100 times its size"):
        load_graph(edges=path)


def test_archives_and_tables_beyond_the_free_memory_are_refused(tmp_path):
    np.savez_compressed(tmp_path / "graph.npz", edges=[[0, 1]], node_features=np.zeros((2, 999)))
    tables()[0].to_parquet(tmp_path / "edges.parquet")
    with patch.object(memory, "available_bytes", lambda: 1000):
        for source in {"data": tmp_path / "graph.npz"}, {"edges": tmp_path / "edges.parquet"}:
            with pytest.raises(InputError, match="is free"):
                load_graph(**source)
