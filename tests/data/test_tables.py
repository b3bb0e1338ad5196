import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from data_helpers import EDGES, NODES, content
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import InputError, describe, load_graph
from gcnii_dgl.data.graph.lookup import numbers_of
from gcnii_dgl.data.meaning.origin import origin_of


def test_a_clean_file(load):
    ids, labels, edges, feat = content(load())
    assert ids == ["007", "7", "NA", "12345678901234567890"]
    assert labels == ["cat", "dog", None, "cat"]
    assert len(edges) == 6
    assert {("7", "007", 1.5), ("007", "7", 1.5), (ids[3], "NA", 0)} < set(edges)
    spread = np.std([1.5, 2.5, 5])
    expected = [
        [-1.5 / spread, 0, 1, 0],
        [-0.5 / spread, 0, 0, 1],
        [0, 1, 1, 0],
        [2 / spread, 0, 0, 0],
    ]
    assert_close(torch.tensor(feat), expected)


def header(change):
    return lambda text: change(text.split("\n")[0]) + text[text.index("\n") :]


SAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "header case": header(lambda line: " " + line.title().replace(",", " , ")),
    "commented header": lambda text: "# " + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "rows of delimiters": lambda text: text.replace("\n", "\n,,\n  \n"),
    "title": lambda text: "Export of 3 May, final\n\n" + text,
    "padded title": lambda text: "Export" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quotes": lambda text: "\n".join('"' + row.replace(",", '","') + '"' for row in text.split()),
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "index column": lambda text: "".join(
        f"{n or ''},{row}\n" for n, row in enumerate(text.split())
    ),
    "category with a stop": lambda text: text.replace("Oslo", "Oslo.", 1),
    "category case": lambda text: text.replace("Oslo", "OSLO", 1),
    "repeated row": lambda text: text + text.split()[1],
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(load, save):
    assert content(load(save(EDGES), save(NODES))) == content(load())


def test_gzip_parquet_and_frames(load, tmp_path):
    expected, frames = content(load()), {}
    for name, text in {"edges": EDGES, "nodes": NODES}.items():
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
        ids = dict.fromkeys(["id", "source", "target"], str)
        frames[name] = pd.read_csv(
            tmp_path / f"{name}.csv", dtype=ids, keep_default_na=False, na_values=[""]
        )
        frames[name].to_parquet(tmp_path / f"{name}.parquet")
    for suffix in "csv.gz", "parquet":
        assert content(load_graph(**{n: tmp_path / f"{n}.{suffix}" for n in frames})) == expected
    assert content(load_graph(**frames)) == expected
    assert (
        content(load_graph(edges=frames["edges"], nodes=frames["nodes"].set_index("id")))
        == expected
    )


@pytest.mark.parametrize(
    "edges",
    [
        "1,2\n2,9\n",
        "1 2\n2   9 \n",
        "# A graph\n# From\tTo\n1\t2\n2\t9\n",
        "% x\n1 2\n2 9\n",
        "u,v\n1,2\n2,9\n",
    ],
)
@pytest.mark.parametrize("nodes", [None, "id,label\n1,a\n2,b\n9,a\n", "1,a\n2,b\n9,a\n"])
def test_with_and_without_headers(load, edges, nodes):
    ids, labels, pairs, _ = content(load(edges, nodes))
    assert ids == ["1", "2", "9"]
    assert labels == (["a", "b", "a"] if nodes else [None] * 3)
    assert [pair[:2] for pair in pairs] == [("1", "2"), ("2", "1"), ("2", "9"), ("9", "2")]


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3)), min_size=1),
    st.booleans(),
)
def test_edges_are_merged_with_their_largest_weight(rows, directed):
    graph = load_graph(edges=pd.DataFrame(rows, columns=["a", "b", "weight"]), directed=directed)
    largest = {
        pair: w for u, v, w in sorted(rows, key=lambda row: row[2]) for pair in [(u, v), (v, u)]
    }
    expected = rows if directed else [(*pair, weight) for pair, weight in largest.items()]
    assert content(graph)[2] == sorted((str(u), str(v), w) for u, v, w in expected)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([True, False, None], {}, [["True"], ["False"], []]),
        ([10.0, 2.0, None], {}, [["10"], ["2"], []]),
        (["NA", "EU", ""], {}, [["NA"], ["EU"], []]),
        (["Paris, FR", "Lyon, FR", "Lyon, FR"], {}, [["Paris, FR"], ["Lyon, FR"], ["Lyon, FR"]]),
        (["a;b", "b; c", ""], {}, [["a", "b"], ["b", "c"], []]),
        (["['a', 'b']", '["c"]', "[]"], {}, [["a", "b"], ["c"], []]),
        (["a,b", "c", ""], {"multilabel": True}, [["a", "b"], ["c"], []]),
        (["a;b", "a", "b"], {"multilabel": False}, [["a;b"], ["a"], ["b"]]),
        ([[1, 0, 1], [0, 0, 0], [0, 1, 0]], {}, [["0", "2"], [], ["1"]]),
        (["1,0,1", "", "0,1,0"], {}, [["0", "2"], [], ["1"]]),
        ([["a", "b"], ["b"], None], {}, [["a", "b"], ["b"], []]),
    ],
)
def test_labels(labels, options, expected):
    nodes = pd.DataFrame({"id": [1, 2, 3], "label": labels})
    graph = load_graph(edges=pd.DataFrame([[1, 2]]), nodes=nodes, **options)
    classes, label = np.array(origin_of(graph).classes), graph.ndata["label"].numpy()
    chosen = label > 0 if label.ndim == 2 else label[:, None] == np.arange(len(classes))
    assert [sorted(classes[row]) for row in chosen] == expected


@pytest.mark.parametrize("gap", ["NA", "nan", "#N/A", "Null", "?", "None", "unknown", "-1", "-"])
def test_an_exported_gap_among_text_labels_is_no_silent_class(load, gap):
    with pytest.raises(InputError, match=r"line 4.*a class or no label"):
        load("1,2\n", f"id,label\n1,YES\n2,no\n3,{gap}\n")


def test_ids_labels_and_splits_never_become_features(load):
    rows = "".join(
        f"{n},{n % 2},{['train', 'val', 'test'][n % 3]},{n},name {n},{n % 4}\n" for n in range(12)
    )
    nodes = "key,kind,part,user_id,name,zone\n" + rows
    options = {"id": "key", "label": "kind", "split_column": "part"}
    facts = describe(load("0,1\n", nodes, **options))
    assert facts["feature columns"] == {"zone": "number"}
    assert facts["ignored node columns"].keys() == {"user_id", "name"}
    assert facts["split"] == {"train": 4, "val": 4, "test": 4}
    assert load("0,1\n", nodes, **options, categorical="zone").ndata["feat"].shape == (12, 4)
    with pytest.raises(InputError, match="cannot be a feature"):
        load("0,1\n", nodes, **options, feature_columns=["zone", "kind"])


@given(
    st.lists(st.text("ab0é ", min_size=1, max_size=4), min_size=1),
    st.integers(0, 40),
    st.integers(0, 30),
)
def test_id_lookup_equals_a_dictionary(texts, known, shared):
    texts = ["x" * shared + text for text in texts]
    ids = list(dict.fromkeys(texts[:known]))
    ends = pa.chunked_array([pa.array(texts * 60)[1:], pa.array(texts)[:0], texts])
    expected = [ids.index(text) if text in ids else -1 for text in ends.to_pylist()]
    assert numbers_of(ends, pa.array(ids, pa.string())).tolist() == expected


def test_other_names_for_masks_and_an_edge_id(load):
    nodes = "id,label,train_mask,valid_mask,old_mask\n1,a,1,0,1\n2,b,0,1,0\n3,b,1,0,1\n"
    graph = load("id,u,v\n1,2,3\n", nodes)
    assert graph.ndata["val_mask"].tolist() == [False, True, False]
    assert describe(graph)["ignored node columns"] == {"old_mask": "a mask"}
    assert [edge[:2] for edge in content(graph)[2]] == [("2", "3"), ("3", "2")]


def test_a_first_row_is_no_title_without_a_header(load):
    assert content(load("bob,cy\n", "ann,\nbob,a\ncy,a\n"))[0] == ["ann", "bob", "cy"]
    with pytest.raises(InputError, match="'ann,bob' has 2 cells"):
        load("ann,bob\nbob,cy,2\ncy,ann,3\n", None, edge_header=False)


def test_made_splits_are_stratified_and_seeded(load):
    nodes = "id,label\n" + "".join(
        f"{n},{'a' if n < 100 else 'b' * (n < 110)}\n" for n in range(120)
    )

    def counts(graph):
        masks = (graph.ndata[f"{name}_mask"] for name in ("train", "val", "test"))
        return [graph.ndata["label"][mask].bincount().tolist() for mask in masks]

    assert counts(load("0,1\n", nodes)) == [[60, 6], [20, 2], [20, 2]]
    assert counts(load("0,1\n", nodes, labels_per_class=4)) == [[4, 4], [30, 3], [66, 3]]
    first, again, other = (
        load("0,1\n", nodes, seed=s).ndata["val_mask"].tolist() for s in (1, 1, 2)
    )
    assert first == again != other


def test_feature_files(load, tmp_path):
    matrix = sp.random(4, 100_000, density=1e-4, format="csr", random_state=0)
    sp.save_npz(tmp_path / "x.npz", matrix)
    feat = load(features=tmp_path / "x.npz").ndata["feat"]
    assert feat.is_sparse
    assert_close(feat.to_dense(), matrix.toarray())
    lists = {"7": [2, 2], "NA": [], "007": [0, 10**15], "12345678901234567890": [2]}
    (tmp_path / "x.json").write_text(json.dumps(lists))
    assert content(load(features=tmp_path / "x.json"))[3] == [
        [1, 0, 1],
        [0, 1, 0],
        [0, 0, 0],
        [0, 1, 0],
    ]
    np.save(tmp_path / "x.npy", np.ones((3, 2)))
    with pytest.raises(InputError, match=r"x.npy.*\(3, 2\).*4 nodes"):
        load(features=tmp_path / "x.npy")
    np.save(tmp_path / "y.npy", np.full((4, 2), np.inf))
    with pytest.raises(InputError, match=r"y.npy: feature 0 in row 0 is inf"):
        load(features=tmp_path / "y.npy")


def test_grouped_digits_need_the_decimal_mark(load):
    edges = 'source,target,weight\n007,7,"1,250"\n'
    with pytest.raises(InputError, match=r"line 2.*1,250.*--decimal"):
        load(edges)
    assert [load(edges, "id\n007\n7\n", decimal=mark).edata["weight"][0] for mark in ".,"] == [
        1250,
        1.25,
    ]
    for typed in "1,250.5", "1.250,5":
        assert load(edges.replace("1,250", typed)).edata["weight"][0] == 1250.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": EDGES + "\n7,07,1\n"}, "edges.csv, line 6: .*unknown node '07'.*nodes.csv"),
        ({"edges": "8,7\n7,NA\n"}, "line 1: .*unknown node '8'"),
        ({"edges": EDGES + "7,,1\n"}, "line 5: 'target' is empty"),
        ({"edges": EDGES + "7,NA,-2\n"}, "line 5: .*negative"),
        ({"edges": EDGES + "7,NA,\n"}, "line 5: .*missing"),
        ({"edges": EDGES + "7,NA\n"}, "'7,NA' has 2 cells"),
        ({"edges": "a,b\nc,d\n", "nodes": None}, "--edge-header"),
        ({"edges": "7\nNA\n"}, "a source and a target"),
        ({"edges": ""}, "edges.csv is empty"),
        ({"nodes": "id,label\n"}, "a header and no nodes"),
        (
            {"nodes": NODES + "7,2.5,Rome,cat\n"},
            "nodes.csv, line 6: the id '7' is repeated.*'label'",
        ),
        ({"nodes": NODES + "8,inf,Rome,cat\n"}, "line 6: 'size' is inf"),
        ({"nodes": NODES + "8,1e60,Rome,cat\n"}, "line 6: 'size' is 1e"),
        ({"nodes": NODES + "8,big,Rome,cat\n"}, "line 6: 'size' is 'big'.*--categorical"),
        ({"nodes": NODES + "1.23457E+19,1,Rome,cat\n"}, "rounded by a spreadsheet"),
        ({"nodes": NODES.replace("Oslo", "Tromsø").encode("cp1252")}, "not UTF-8"),
        ({"nodes": NODES.encode("utf-16")}, "not UTF-8"),
        ({"nodes": "id,label\n007,1\n7,NA\n"}, "line 3: the label 'NA'"),
        ({"nodes": "id,label,split\n007,a,train\n7,b,trian\n"}, "line 3: 'split' is 'trian'"),
        ({"nodes": "id,label,train_mask,test_mask\n007,a,1,0\n7,b,1,1\n"}, "overlap.*node 7"),
        ({"nodes": NODES + "Total,9,,\n"}, "row of totals"),
        ({"nodes": NODES + "8,1,Rome,Cat\n"}, "'Cat' and 'cat' differ only in letter case"),
        ({"decimal": ","}, "line 2: 'weight' is '1.5'|line 2: 'size' is '1.5'"),
        ({"label": "lable"}, "no column 'lable'. Did you mean 'label'"),
        ({"split": 2}, "no split number 2"),
    ],
)
def test_bad_input_names_the_place(load, change, message):
    with pytest.raises(InputError, match=message):
        load(**change)
