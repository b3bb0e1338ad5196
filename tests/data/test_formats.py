"""Each file format gives the graph that was written, or a refusal whose remedy works."""

import gzip
import io
import os
import subprocess
import sys
import tempfile
import threading
import uuid
import zipfile
from pathlib import Path

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from data_helpers import content, remedies
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from gcnii_dgl import InputError, describe, load_graph
from gcnii_dgl.data.meaning.origin import ids_of


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def matrix_of(graph):
    return nx.to_pandas_adjacency(graph)


def edges_of(graph):
    return pd.DataFrame(graph.edges(data="weight"), columns=["source", "target", "weight"])


def neo4j(graph, path):
    table = edges_of(graph).set_axis([":START_ID", ":END_ID", "weight:float"], axis=1)
    table.assign(**{":TYPE": "KNOWS"}).iloc[:, ::-1].to_csv(path, index=False)


WRITERS = {
    "g.csv": lambda graph, path: edges_of(graph).to_csv(path, index=False),
    "g.tsv.gz": lambda graph, path: edges_of(graph).to_csv(path, sep="\t"),
    "g.parquet": lambda graph, path: edges_of(graph).to_parquet(path),
    "g.xlsx": lambda graph, path: edges_of(graph).to_excel(path, index=False, startrow=2),
    "g.zip": lambda graph, path: zipped(path, {"a/g.csv": edges_of(graph).to_csv(), "README": "."}),
    "neo4j.csv": neo4j,
    "g.edgelist": nx.write_edgelist,
    "g.graphml": nx.write_graphml,
    "g.gexf": nx.write_gexf,
    "g.gml": nx.write_gml,
    "g.gml.gz": nx.write_gml,
    "graphml.txt": nx.write_graphml,
    "g.net": nx.write_pajek,
    "g.mtx": lambda graph, path: scipy.io.mmwrite(path, sp.coo_matrix(matrix_of(graph))),
    "g.mat": lambda graph, path: scipy.io.savemat(path, {"A": sp.csc_matrix(matrix_of(graph))}),
    "g.npz": lambda graph, path: sp.save_npz(path, sp.csr_matrix(matrix_of(graph))),
    "plain.txt": lambda graph, path: np.savetxt(path, matrix_of(graph)),
    "named.csv": lambda graph, path: matrix_of(graph).iloc[:, ::-1].to_csv(path),
    "top.csv": lambda graph, path: matrix_of(graph).to_csv(path, index=False),
    "side.csv": lambda graph, path: matrix_of(graph).to_csv(path, header=False),
    "named.xlsx": lambda graph, path: matrix_of(graph).to_excel(path),
    "g.adjlist": nx.write_adjlist,
}


@settings(max_examples=12)
@given(st.integers(6, 12), st.integers(0, 999), st.booleans(), st.sampled_from(["{}", "n{}"]))
def test_a_random_graph_is_the_same_in_every_format(count, seed, directed, name):
    rng = np.random.default_rng(seed)
    graph = nx.gnm_random_graph(count, count + 2, seed, directed)
    graph = nx.relabel_nodes(graph, name.format)
    for *_, data in graph.edges(data=True):
        data["weight"] = float(rng.choice([0.5, 2, 7.25]))
    nodes = pd.DataFrame(
        {"id": list(graph), "size": rng.random(count), "label": list("ab" * 6)[:count]}
    )
    expected = sorted(graph.to_directed().edges(data="weight"))
    with tempfile.TemporaryDirectory() as folder:
        for file, write in WRITERS.items():
            write(graph, path := str(Path(folder, file)))
            ids, labels, edges, _ = content(load_graph(path, nodes=nodes, directed=directed))
            assert (ids, labels) == (list(graph), nodes.label.tolist()), file
            is_weighted = file != "g.adjlist"
            assert edges == [(u, v, w if is_weighted else 1) for u, v, w in expected], file


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf, nx.write_gml])
def test_a_graph_files_attributes_are_its_columns(tmp_path, write):
    karate = nx.relabel_nodes(nx.karate_club_graph(), "member {}".format)
    nx.set_node_attributes(karate, dict(karate.degree), "friends")
    write(karate, path := tmp_path / "graph")
    expected = content(load_graph(karate, label="club"))
    assert content(load_graph(path, label="club")) == expected
    assert content(load_graph(edges=path, nodes=path, label="club")) == expected


def test_gml_as_it_is_published(tmp_path):
    nodes = "".join(f'node [ id {n} label "Né {n}" value "{"lc"[n % 2]}" ]\n' for n in range(3))
    edges = "edge [ source 0 target 1 value 2 ]\n" * 2
    zipped(tmp_path / "g.zip", {"g.gml": f'Creator "x"\ngraph\n[\n{nodes}{edges}]', "g.txt": "."})
    ids, labels, edges, _ = content(load_graph(tmp_path / "g.zip", label="value"))
    assert (ids, labels) == (["Né 0", "Né 1", "Né 2"], ["l", "c", "l"])
    assert edges == [("Né 0", "Né 1", 2), ("Né 1", "Né 0", 2)]


def test_graphml_defaults_and_an_attribute_of_ids(tmp_path):
    graph = nx.Graph([(0, 1), (1, 2)], node_default={"label": "a"}, edge_default={"weight": 3.0})
    nx.set_node_attributes(graph, {0: "x", 1: "y", 2: "z"}, "name")
    graph.nodes[1]["label"], graph.edges[0, 1]["weight"] = "b", 5.0
    nx.write_graphml(graph, tmp_path / "g.graphml")
    ids, labels, edges, _ = content(load_graph(tmp_path / "g.graphml", id="name"))
    assert (ids, labels, edges[0], edges[-1]) == (
        list("xyz"),
        list("aba"),
        ("x", "y", 5),
        ("z", "y", 3),
    )


def test_pajeks_sections(load):
    text = '% A note\n*Vertices 4\n1 "a b" 0.1 0.2 0.5\n*Arcs\n1 2\n*Edges\n2 3\n*Arcslist\n4 1 2\n'
    ids, _, edges, _ = content(load(text, None, directed=True))
    assert ids == ["a b", "2", "3", "4"]
    assert [f"{u}>{v}" for u, v, _ in edges] == ["2>3", "3>2", "4>2", "4>a b", "a b>2"]
    assert content(load("*Vertices 2\n1 O'Hara\n2 O'Hara\n*Edges\n1 2\n", None))[0] == ["1", "2"]
    edges = content(load("*Vertices 3 1\n1 a\n2 x\n3 y\n*Matrix\n0.000 1.000\n", None))[2]
    assert edges == [("a", "y", 1), ("y", "a", 1)]


def test_an_adjacency_list_with_spaces_in_its_names(tmp_path):
    graph = nx.davis_southern_women_graph()
    nx.write_adjlist(graph, tmp_path / "g.adjlist", delimiter="\t")
    assert describe(load_graph(tmp_path / "g.adjlist"))["edges"] == graph.number_of_edges()
    nx.write_multiline_adjlist(nx.karate_club_graph(), tmp_path / "g.adjlist")
    assert describe(load_graph(tmp_path / "g.adjlist"))["edges"] == 78


@pytest.mark.parametrize(
    ("text", "nodes", "edges"),
    [
        ("0,1,1\n1,0,0\n1,0,0\n", 3, 2),
        (",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", 3, 2),
        ('"a" "b" "c"\n"a" 0 1 0\n"b" 1 0 1\n"c" 0 1 0\n', 3, 2),
        (";a;b\na;;0,5\nb;0,5;\n", 2, 1),
        ("%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 0.5\n3 2 9\n", 4, 2),
        ("1\t2\n2\t3\n3\t4\n4 5\n", 5, 4),
        ("1 2\n# a comment\n2  3\n# end\n", 3, 2),
        ("1 2 1\n2 3 1\n", 3, 2),
        ("u,v,a,b\n1,7,1,2\n2,8,2,1\n", 4, 2),
        ("% sym\n1 2\t1\n2 3\t1\n", 3, 2),
        ("3 3 2\n5 6\n6 7\n", 3, 2),
        ('"from" "to"\n"1" 5 6\n"2" 6 7\n', 3, 2),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n% 4 4 2\n2 1\n3 2\n", 4, 2),
        ('source,target,note\na,b,"two\nlines"\nb,c,a 5" disk\n', 3, 2),
        (":START_ID,role,:END_ID,:TYPE\na,r,b,KNOWS\nb,r,c,KNOWS\n", 3, 2),
        ("follower_id,followee_id\n0,1\n1,2\n", 3, 2),
        ("user_id,item_id\nu0,i0\nu1,i0\n", 3, 2),
    ],
)
def test_text_with_one_reading(load, text, nodes, edges):
    facts = describe(load(text, None, edge_header="u0" in text or None))
    assert (facts["nodes"], facts["edges"]) == (nodes, edges)


@pytest.mark.parametrize(
    ("text", "cause", "readings"),
    [
        ("3 2\n10 11\n11 12\n", "counts the nodes", [(3, 2, False), (5, 3, False)]),
        ("0 1 0.1\n1 2 9\n2 3 4\n", "numbers in column 3", [(4, 3, True), (4, 3, False)]),
        ("0 1 2 3\n1 0 2\n2 0 1\n3 0 4 5\n4 3 5\n5 3 4\n", "has 4 cells", [(6, 7, False)]),
        ("source,target\nJosé,Ana\n".encode("cp1252"), "not UTF-8", [(2, 1, False)]),
        ("user_id,item_id\n0,1\n1,2\n", "two kinds", [(3, 2, False)]),
        ("% bip unweighted\n1 2\n2 3\n", "two kinds", [(3, 2, False)]),
        ("type,source_node,target_node\nr,1,2\nr,2,3\n", "may not be the ends", [(3, 2, False)]),
        ("1\tpp\t2\n2\tpp\t3\n3\tpp\t4\n", "may not be the ends", [(4, 3, False)]),
        ("actor,movie\n0,1\n1,2\n", "two kinds", [(3, 2, False)]),
        (":START_ID(A),:END_ID(B)\n0,1\n1,2\n", "two kinds", [(3, 2, False)]),
        (",e1,e2,e3,e4\nann,0,1,1,0\nbo,1,0,0,1\ncy,1,0,1,1\n", "not square", [(2, 1, False)]),
    ],
)
def test_text_with_two_readings_is_refused_and_each_remedy_works(load, text, cause, readings):
    suggested = remedies(lambda: load(text, None), cause)
    for options, expected in zip(suggested[: len(readings)], readings, strict=True):
        facts = describe(load(text, None, **options))
        assert (facts["nodes"], facts["edges"], facts["weighted"]) == expected


@pytest.mark.parametrize("rest", ["c,d,ok\nd,e,ok\n", 'c,d,ok\nd,e,"so-so\ne,a,ok\n'])
def test_a_quote_that_is_never_closed_is_refused_with_its_line(load, rest):
    with pytest.raises(InputError, match="line 3: a quote is never closed"):
        load(f'source,target,comment\na,b,ok\nb,c,"great film\n{rest}', None)


@pytest.mark.parametrize("ids", [(2, 0, 1), (3, 1, 2), ("c", "a", "b")])
def test_an_unnamed_matrix_meets_its_node_table(load, ids):
    nodes = "id,label\n" + "".join(f"{node},a\n" for node in ids)
    first, second = ids[:2] if "a" in ids else ids[1:]
    edges = content(load("0,1,0\n0,0,0\n0,0,0\n", nodes, directed=True))[2]
    assert edges == [(str(first), str(second), 1)]


def test_neo4j_nodes(load):
    nodes = "name:IGNORE,age:int,pid:ID(P),:LABEL\nAnn,30,a,X\nBo,40,b,X\nCy,50,c,Y\n"
    graph = load(":TYPE,:START_ID(P),:END_ID(P)\nK,a,b\n", nodes)
    assert content(graph)[:2] == (["a", "b", "c"], ["X", "X", "Y"])
    assert describe(graph)["feature columns"] == {"age:int": "number"}


def test_a_workbook_or_a_zip_with_both_tables(tmp_path):
    edges = pd.DataFrame({"source": ["007"], "target": ["NA"]})
    days = pd.to_datetime(["2020-01-02", "2021-03-04"])
    nodes = pd.DataFrame({"id": ["007", "NA"], "since": days, "label": [True, False]})
    with pd.ExcelWriter(tmp_path / "g.xlsx") as book:
        nodes.to_excel(book, sheet_name="Nodes", index=False)
        edges.to_excel(book, sheet_name="Edges", index=False)
    zipped(tmp_path / "g.zip", {"my_nodes.csv": nodes.to_csv(), "my_edges.csv": edges.to_csv()})
    for path in tmp_path / "g.xlsx", tmp_path / "g.zip":
        assert content(load_graph(edges=path, nodes=path)) == content(
            load_graph(edges, nodes=nodes)
        )
    zipped(tmp_path / "g.zip", {"a.csv": "1,2", "b.csv": "3,4"})
    with pytest.raises(InputError, match=r"2 files: a.csv, b.csv"):
        load_graph(tmp_path / "g.zip")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_and_standard_input(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(b"1,2\n2,3\n")]).start()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id,label\n1,a\n2,b\n3,\n")))
    assert content(load_graph(edges=pipe, nodes="-"))[1] == ["a", "b", None]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"from,to\n1,2\n\n,3\n")))
    with pytest.raises(InputError, match="Standard input, line 4"):
        load_graph("-")


def test_other_encodings(load):
    text = "source\ttarget\nJosé\tΩ\n"
    assert content(load(text.encode("utf-16"), None, encoding="utf-16")) == content(
        load(text, None)
    )
    with pytest.raises(InputError, match="Unknown encoding 'latin-99'"):
        load(encoding="latin-99")


def test_parquet_columns_of_uuids_and_tensors(tmp_path):
    keys, values = (
        [uuid.UUID(int=n) for n in (1, 2)],
        np.arange(8, dtype=np.float32).reshape(2, 2, 2),
    )
    ids = pa.array([key.bytes for key in keys], pa.uuid() if hasattr(pa, "uuid") else pa.binary(16))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    columns = {"id": ids, "other": ids, "x": tensors, "about": [{"a": 1}, {"a": 2}]}
    parquet.write_table(pa.table(columns), tmp_path / "nodes.parquet")
    graph = load_graph(pd.DataFrame([list(map(str, keys))]), nodes=tmp_path / "nodes.parquet")
    assert content(graph)[0] == list(map(str, keys))
    assert graph.ndata["feat"][:, -4:].tolist() == values.reshape(2, 4).tolist()


def test_a_csv_dataset_gives_what_dgls_reader_gives(tmp_path):
    files = {
        "meta.yaml": "dataset_name: d\nseparator: '|'\nnode_data:\n- file_name: n.csv\n"
        "edge_data:\n- file_name: e.csv\ngraph_data:\n  file_name: g.csv\n",
        "g.csv": "graph_id\n1\n0\n",
        "n.csv": "graph_id|node_id|label|feat\n0|10|0|12,34\n0|9|1|5,6\n1|9|1|7,8\n1|10|0|1,250\n",
        "e.csv": "graph_id|src_id|dst_id|weight\n0|9|10|2.5\n1|10|9|4\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    graph = load_graph(tmp_path, directed=True)
    expected = dgl.batch(list(dgl.data.CSVDataset(str(tmp_path), verbose=False).graphs))
    assert ids_of(graph).tolist() == ["1/9", "1/10", "0/9", "0/10"]
    for key in "feat", "label":
        assert graph.ndata[key].tolist() == expected.ndata[key].tolist()
    ours, theirs = (
        sorted(torch.stack([*each.edges(), each.edata["weight"]], 1).tolist())
        for each in (graph, expected)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "suffix", ["graphml", "gexf", "gml", "mat", "xlsx", "zip", "parquet", "gz"]
)
@pytest.mark.parametrize("start", [b"", b"PK\3\4", b"<?xml?><graphml><", b"graph [ node 1 ]"])
def test_a_damaged_file_is_a_message(tmp_path, suffix, start):
    (path := tmp_path / f"g.{suffix}").write_bytes(start + b"\xff\x00 damaged" * 20)
    with pytest.raises(InputError, match=f"g.{suffix}"):
        load_graph(path)


def test_a_script_keeps_its_exit_status_after_a_refusal(tmp_path):
    (tmp_path / "edges.csv").write_text("a,b\n" + "1,2\n" * 999 + "3\n" + "1,2\n" * 999)
    code = (
        "import gcnii_dgl as g\ntry: g.load_graph('edges.csv')\n"
        "except g.InputError: raise SystemExit(7)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (7, b"")


@pytest.mark.parametrize("rows", [[[1, 2]], [[1, 2, 1], [2, 3, 1]]])
def test_a_frame_with_numbered_columns_is_no_matrix(rows):
    assert ids_of(load_graph(pd.DataFrame(rows))).tolist() == ["1", "2", "3"][: len(rows) + 1]
