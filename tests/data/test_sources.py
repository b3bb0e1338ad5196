import http.server
import pickle
import threading
from functools import partial

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from helpers import communities

from gcnii_dgl import InputError, describe, load_graph
from gcnii_dgl.data.meaning.origin import ids_of
from gcnii_dgl.data.named import download, planetoid


def pairs(graph):
    return sorted(zip(*(ends.tolist() for ends in graph.edges()), strict=True))


def assert_same(graph, expected, keys=("feat", "label", "train_mask", "val_mask", "test_mask")):
    assert pairs(graph) == pairs(expected)
    for key in keys:
        assert graph.ndata[key].dtype == expected.ndata[key].dtype
        assert torch.equal(graph.ndata[key], expected.ndata[key])


def test_dgl_graphs_and_files(tmp_path):
    graph = communities()
    dgl.save_graphs(str(tmp_path / "graph.bin"), graph)
    for data in graph, graph.int(), [graph], tmp_path / "graph.bin":
        assert_same(load_graph(data), graph)


def test_csv_dataset_folders_are_read_afresh(tmp_path):
    meta = "dataset_name: d\nnode_data:\n- file_name: n.csv\nedge_data:\n- file_name: e.csv\n"
    (tmp_path / "meta.yaml").write_text(meta)
    (tmp_path / "n.csv").write_text(
        'node_id,label,train_mask,val_mask,feat\n0,1,True,False,"0.5, 1"\n'
        '1,0,False,True,"2, 3"\n2,0,True,False,"4, 5"\n'
    )
    for target in 1, 2:
        (tmp_path / "e.csv").write_text(f"src_id,dst_id\n0,{target}\n")
        graph = load_graph(tmp_path)
        assert pairs(graph) == [(0, target), (target, 0)]
    assert graph.ndata["feat"].tolist() == [[0.5, 1], [2, 3], [4, 5]]
    assert graph.ndata["val_mask"].tolist() == [False, True, False]
    assert len(list(tmp_path.iterdir())) == 3


def test_npz_layouts(tmp_path):
    graph = communities()
    edges, feat, label = (
        torch.stack(graph.edges(), 1).numpy(),
        graph.ndata["feat"],
        graph.ndata["label"],
    )
    masks = {
        f"{s}_masks": np.stack([graph.ndata[f"{s}_mask"].roll(1), graph.ndata[f"{s}_mask"]])
        for s in ("train", "val", "test")
    }
    np.savez(
        tmp_path / "a.npz",
        edges=edges[edges[:, 0] < edges[:, 1]],
        node_features=feat,
        node_labels=label,
        **masks,
    )
    assert_same(load_graph(tmp_path / "a.npz", split=1), graph)
    with pytest.raises(InputError, match="from 0 to 1"):
        load_graph(tmp_path / "a.npz", split=2)

    matrices = {"adj": graph.adj_external(scipy_fmt="csr"), "attr": sp.csr_matrix(feat)}
    arrays = {
        f"{k}_{p}": getattr(m, p)
        for k, m in matrices.items()
        for p in ("data", "indices", "indptr", "shape")
    }
    np.savez(tmp_path / "b.npz", **arrays, labels=label, metadata=np.array([{}], object))
    assert_same(load_graph(tmp_path / "b.npz"), graph, ("feat", "label"))

    np.savez(tmp_path / "c.npz", edges=[[0, 10**12]], node_features=feat)
    with pytest.raises(InputError, match=r"c.npz: edge 0 names the unknown node 1000000000000"):
        load_graph(tmp_path / "c.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.bin"])
def test_damaged_archives(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\3\4 not an archive")
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        load_graph(tmp_path / name)


def test_scipy():
    matrix = sp.csr_array([[0, 2.0, 0], [0, 0, 3], [0, 0, 0]])
    graph = load_graph(matrix, directed=True, features=np.eye(3))
    assert (pairs(graph), graph.edata["weight"].tolist()) == ([(0, 1), (1, 2)], [2, 3])
    graph = load_graph(matrix, nodes=pd.DataFrame({"id": [0, 1, 2], "label": list("aba")}))
    assert (graph.num_edges(), graph.ndata["label"].tolist()) == (4, [0, 1, 0])


def test_networkx():
    karate = nx.karate_club_graph()
    graph = load_graph(karate, label="club")
    assert describe(graph)["classes"] == {"Mr. Hi": 17, "Officer": 17}
    assert graph.edata["weight"].sum() == 2 * karate.size("weight")
    assert load_graph(nx.Graph([("a", "b")]), directed=True).num_edges() == 2


def test_describe():
    edges = pd.DataFrame([[1, 2], [2, 3], [3, 4], [4, 4], [1, 3]])
    nodes = pd.DataFrame({"id": [1, 2, 3, 4, 9], "label": ["a", "a", "b", "", "b"]})
    facts = describe(load_graph(edges=edges, nodes=nodes))
    keys = "nodes", "edges", "self-loops", "isolated nodes", "classes", "homophily"
    assert [facts[key] for key in keys] == [5, 4, 1, 1, {"a": 2, "b": 2}, pytest.approx(1 / 3)]


def test_the_built_in_graph():
    graph = load_graph()
    assert graph.ndata["label"][graph.ndata["train_mask"]].bincount().tolist() == [5] * 10
    assert graph.ndata["feat"].shape == (1797, 64)
    assert describe(graph)["homophily"] > 0.9


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves one file on this machine, and lists its checksum."""
    (tmp_path / "file").write_text("abc")
    digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    (tmp_path / "sums").write_text(f"set/file {digest}\nset/absent {digest}\n")
    monkeypatch.setattr(download, "_CHECKSUMS", tmp_path / "sums")
    monkeypatch.setenv("GCNII_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


def test_downloads_are_checked_and_kept(server, tmp_path):
    (path,) = download.fetch("set", ["file"], server)
    (tmp_path / "file").write_text("tampered")
    assert download.fetch("set", ["file"], server)[0].read_text() == "abc"
    path.write_text("edited")
    with pytest.raises(InputError, match="wrong checksum"):
        download.fetch("set", ["file"], server)
    path.unlink()
    with pytest.raises(InputError, match=f"Put file, absent from {server} into .*set.*GCNII_DATA"):
        download.fetch("set", ["file", "absent"], server)
    assert not path.exists()


def test_other_pickled_types_are_refused(tmp_path):
    (tmp_path / "file").write_bytes(pickle.dumps(print))
    with pytest.raises(pickle.UnpicklingError, match="print"):
        planetoid.unpickle(tmp_path / "file")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cora", (2708, 5278, 1433, 7, 140)),
        ("citeseer", (3327, 4552, 3703, 6, 120)),
        ("pubmed", (19717, 44324, 500, 3, 60)),
    ],
)
def test_planetoid(real_data, name, counts):
    facts = describe(load_graph(name))
    assert (facts["nodes"], facts["edges"], facts["features"], len(facts["classes"])) == counts[:4]
    assert facts["split"] == {"train": counts[4], "val": 500, "test": 1000}
    assert facts["homophily"] > 0.73


def test_cora_as_first_published_is_planetoids_cora(real_data):
    folder = real_data / "cora_linqs"
    both = (
        load_graph(edges=folder / "cora.cites", nodes=folder / "cora.content"),
        load_graph("cora"),
    )
    assert ids_of(both[0])[0] == "31336"
    coloured = []
    for graph in both:
        network, sizes = nx.Graph(pairs(graph)), graph.ndata["label"].bincount()
        feat = graph.ndata["feat"].to_dense()
        for node, words in enumerate(feat[:, feat.any(0)]):  # One word occurs in no paper.
            # The classes are numbered in other ways, but each has a size of its own.
            size = int(sizes[graph.ndata["label"][node]])
            network.nodes[node]["colour"] = str((words.nonzero().flatten().tolist(), size))
        coloured.append(network)
    assert nx.vf2pp_is_isomorphic(*coloured, node_label="colour")
