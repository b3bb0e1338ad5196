import csv
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers import tables

SMALL = "--layers", 2, "--hidden", 16, "--epochs", 15


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table, name in zip(tables(), ("edges.csv", "nodes.csv"), strict=True):
        table.to_csv(name, index=False)
    return "--edges", "edges.csv", "--nodes", "nodes.csv"


def python(tmp_path, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "DGLBACKEND"}
    environment["DGLDEFAULTDIR"] = str(tmp_path / "dgl")
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def test_json_is_one_object_and_the_import_is_silent(tmp_path):
    result = python(tmp_path, "-m", "gcnii_dgl", "train", "--epochs", "40", "--runs", "2", "--json")
    figures = json.loads(result.stdout)
    assert (figures["epochs"], len(figures["runs"])) == (40, 2)
    assert figures["val_accuracy"] > 0.88
    assert all(line.startswith(("Training on", "Seed")) for line in result.stderr.splitlines())
    assert not (tmp_path / "dgl").exists()


def test_help_imports_nothing_heavy(tmp_path):
    result = python(tmp_path, "-X", "importtime", "-m", "gcnii_dgl", "train", "--help")
    assert "--batch-size" in result.stdout
    assert not {"torch", "numpy"} & {line.split()[-1] for line in result.stderr.splitlines()}


def test_from_tables_to_predictions(gcnii, files):
    pd.read_csv("nodes.csv").rename(columns={"id": "key", "label": "colour"}).iloc[:, ::-1].to_csv(
        "nodes.csv", index=False
    )
    status, summary, _ = gcnii(
        "train", *files, "--id", "key", "--label", "colour", *SMALL, "--out", "run"
    )
    assert status == 0
    assert "Validation accuracy: " in summary
    figures = json.loads(gcnii("evaluate", "run", *files, "--json")[1])
    assert f"Test accuracy: {figures['accuracy']:.2%}" in summary
    assert "macro-F1" in gcnii("evaluate", "run", *files)[1]

    nodes = pd.read_csv("nodes.csv")
    nodes.drop(columns="colour").to_csv("nodes.csv", index=False)
    assert gcnii("predict", "run", *files, "--out", "out.csv")[:2] == (0, "")
    table = pd.read_csv("out.csv")
    assert list(table) == ["id", "label", "confidence"]
    assert table["id"].equals(nodes["key"])
    assert (table["label"] == nodes["colour"]).mean() > 0.9
    gcnii("predict", "run", *files, "--out", "out.parquet", "--probabilities", "--embeddings")
    assert pd.read_parquet("out.parquet").shape == (120, 3 + 3 + 16)


def test_formulas_are_written_as_text(gcnii, files):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "-5", "007", 'a,"b"', "+x", "NA", "a\r=1", "é"]
    nodes = pd.DataFrame({"id": ids, "x": range(10), "label": ["=cmd|x", "-y"] * 5})
    nodes.to_csv("nodes.csv", index=False, quoting=csv.QUOTE_ALL)
    pd.DataFrame({"source": ids, "target": ids[::-1]}).to_csv(
        "edges.csv", index=False, quoting=csv.QUOTE_ALL
    )
    gcnii("train", *files, *SMALL, "--out", "run")
    gcnii("predict", "run", *files)
    table = pd.read_csv("predictions.csv", dtype=str, keep_default_na=False)
    assert table["id"].tolist() == ["'" * (n in (0, 1, 2, 6)) + text for n, text in enumerate(ids)]
    assert set(table["label"]) <= {"'=cmd|x", "'-y"}


def test_info(gcnii, files):
    lines = dict(line.split("  ", 1) for line in gcnii("info", *files)[1].splitlines())
    assert lines["classes"].strip() == "blue (40), green (40), red (40)"
    assert lines["feature columns"].strip() == "height (number), score (number), town (category)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train coar", "Did you mean 'cora'"),
        ("train --alpha 2", "alpha must be"),
        ("train --layers x", "--layers"),
        ("train --nodes nodes.csv", "--edges"),
        ("train --label x", "--label"),
        ("train --edges absent.csv", "absent.csv does not exist"),
        ("train --edges edges.csv --out run", "no labelled nodes"),
        ("train --edges edges.csv --nodes nodes.csv --label twon --out run", "Did you mean 'town'"),
        ("train --out nodes.csv/run", "not a writable folder"),
        ("predict run digits", "no finished run"),
        ("predict run", "Name the graph"),
        ("predict run --edges edges.csv --out edges.csv", "one of the inputs"),
    ],
)
def test_mistakes_exit_with_status_2_and_write_nothing(gcnii, files, arguments, message):
    status, output, errors = gcnii(*arguments.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert sorted(os.listdir()) == ["edges.csv", "nodes.csv"]


GEOM = "--edges geom_gcn/{0}/out1_graph_edges.txt --nodes geom_gcn/{0}/out1_node_feature_label.txt"


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("cora", (2708, 5278, 1433, 7)),
        ("citeseer", (3327, 4552, 3703, 6)),
        ("pubmed", (19717, 44324, 500, 3)),
        (GEOM.format("cornell"), (183, 277, 1703, 5)),
        (GEOM.format("texas"), (183, 279, 1703, 5)),
        (GEOM.format("wisconsin"), (251, 450, 1703, 5)),
        ("heterophilous/chameleon_directed.npz", (2277, 31371, 2325, 5)),
        ("heterophilous/chameleon_filtered.npz --split 9", (890, 8854, 2325, 5)),
        ("heterophilous/actor.npz", (7600, 26659, 932, 5)),
        ("heterophilous/minesweeper.npz", (10000, 39402, 7, 2)),
        ("gnn_benchmark/amazon_cs.npz", (13752, 245861, 767, 10)),
        ("gnn_benchmark/coauthor_cs.npz", (18333, 81894, 6805, 15)),
        (
            "--edges musae_facebook/facebook_edges.csv --nodes musae_facebook/facebook_target.csv "
            "--features musae_facebook/facebook.json --label page_type",
            (22470, 170823, 4714, 4),
        ),
        (
            "--edges musae_twitch/ENGB_edges.csv --nodes musae_twitch/ENGB_target.csv "
            "--features musae_twitch/ENGB.json --id new_id --label mature",
            (7126, 35324, 3170, 2),
        ),
        ("--edges cora_linqs/cora.cites --nodes cora_linqs/cora.content", (2708, 5278, 1432, 7)),
        (
            "--edges blogcatalog/edges.csv --nodes blogcatalog/group-edges.csv --multilabel",
            (10312, 333983, 10312, 39),
        ),
    ],
)
def test_every_real_graph_trains_by_one_command(gcnii, real_data, monkeypatch, arguments, counts):
    monkeypatch.chdir(real_data)
    facts = json.loads(gcnii("info", *arguments.split(), "--json")[1])
    assert (facts["nodes"], facts["edges"], facts["features"], len(facts["classes"])) == counts
    status, output, _ = gcnii("train", *arguments.split(), "--layers", 2, "--epochs", 3, "--json")
    assert (status, json.loads(output)["epochs"]) == (0, 3)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_predictions_go_through_pipes_and_links(gcnii, files, tmp_path):
    gcnii("train", *files, *SMALL, "--out", "run")
    os.mkfifo("pipe")
    os.symlink("target.csv", "link.csv")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for out in "pipe", "link.csv":
        assert gcnii("predict", "run", *files, "--out", out)[0] == 0
    with open(reader) as pipe:
        assert pipe.read() == (tmp_path / "target.csv").read_text()
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "link.csv").is_symlink()


def test_the_confusion_plot_takes_a_subset(gcnii, files, tmp_path):
    gcnii("train", *files, *SMALL, "--out", "run")
    assert gcnii("plot", "confusion", "run", *files, "--subset", "all", "--out", "c.svg")[0] == 0
    assert "120 labelled nodes" in (tmp_path / "c.svg").read_text()


def test_the_packages_help_needs_no_extra(tmp_path):
    script = "import sys, gcnii_dgl; sys.modules['matplotlib'] = None; print(dir(gcnii_dgl))"
    names = python(tmp_path, "-c", script).stdout
    assert "'fit'" in names
    assert "plot_" not in names


def test_predict_says_where_it_guarded_an_id(gcnii, tmp_path):
    edges, nodes = (table.replace("n007", "=1+1") for table in tables())
    edges.to_csv(tmp_path / "e.csv"), nodes.to_csv(tmp_path / "n.csv")
    files = tmp_path / "e.csv", "--nodes", tmp_path / "n.csv"
    gcnii("train", *files, *SMALL, "--out", tmp_path / "run")
    said = gcnii("predict", tmp_path / "run", *files, "--out", tmp_path / "p.csv")[2]
    assert "1 ids or labels got a ' in front" in said
    said = gcnii("predict", tmp_path / "run", *files, "--out", tmp_path / "p.parquet")[2]
    assert "in front" not in said
    assert pd.read_parquet(tmp_path / "p.parquet").id[7] == "=1+1"
