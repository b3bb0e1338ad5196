"""Columns that carry signal are used, and those that leak or say nothing are not."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import torch
from data_helpers import content, remedies
from helpers import assert_close, tables
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import InputError, describe, fit, load_graph, load_model, predict

SMALL = {"layers": 2, "hidden": 16, "epochs": 30}


def column(values, name="x", **options):
    """A graph whose nodes have this one column."""
    nodes = pd.DataFrame({"id": range(len(values)), name: values})
    return load_graph(pd.DataFrame([[0, 1]]), nodes=nodes, **options)


def standardised(values):
    values = np.array(values, float)
    return ((values - values.mean()) / values.std())[:, None]


SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y"),
    *("%d-%m-%Y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y", "%d%b%Y"),
    *(
        "%a %b %d 08:04:42 +0000 %Y",
        "%Y%m%dT100000Z",
        "%Y-%m-%d 10:00:00,123 EST",
        "%Y\u5e74%m\u6708%d\u65e5",
    ),
    *("%Y-%m-%d 10:15:00", "%Y-%m-%dT23:59:59.5Z", "%m/%d/%Y 9:05 PM", "%d.%m.%Y, 08:00"),
]


@given(st.lists(st.integers(0, 9000), min_size=1, max_size=9), st.sampled_from(SPELLINGS))
def test_dates_give_the_same_numbers_in_each_spelling(days, spelling):
    days = [30, 400, *days]  # The first is a 31st, which settles the order.
    moments = [datetime(2001, 1, 1) + timedelta(each) for each in days]
    for values in (
        [each.strftime(spelling) for each in moments],
        moments,
        [m.date() for m in moments],
    ):
        assert_close(column(values).ndata["feat"], standardised(days))


def test_times_within_a_day_count_in_utc():
    times = ["2024-01-01T12:30+02:00", "1 Jan 2024 12:15 am", "2024-01-01 12:00:36 PM"]
    assert_close(column(times).ndata["feat"], standardised([10.5, 0.25, 12.01]))


def test_dates_that_could_start_with_the_day_or_the_month():
    texts = ["01/02/2024", "02/01/2024", "03/01/2024"]
    suggested = remedies(lambda: column(texts), "'01/02/2024', which could start")
    for options, days in zip(suggested, ([31, 1, 2], [1, 31, 60]), strict=True):
        assert_close(column(texts, **options).ndata["feat"], standardised(days))
    with pytest.raises(InputError, match=r"row 2.*'31/02/2024', not a date"):
        column(["13/01/2024", "14/01/2024", "31/02/2024"])
    with pytest.raises(InputError, match="'25/06/50', not a date, or not a clear one"):
        column(["25/06/89", "25/06/50"])


def test_a_model_remembers_its_dates_and_words(tmp_path):
    edges, nodes = tables()
    days = pd.Series(pd.date_range("2020-01-01", periods=120, freq="5D"))
    words = (
        nodes.label + " " + np.random.default_rng(0).choice(["aa", "bb", "cc"], 120).astype(object)
    )
    nodes = nodes[["id", "label"]].assign(
        day=days.dt.strftime("%d/%m/%Y"), text=words + " " + nodes.id
    )
    graph = load_graph(edges, nodes=nodes)
    assert describe(graph)["feature columns"] == {"day": "date", "text": "words"}
    assert fit(graph, **SMALL, out=tmp_path).test_accuracy > 0.9
    model, unclear = load_model(tmp_path), (days.dt.day <= 12).to_numpy(copy=True)
    few = nodes[unclear].assign(text=nodes.text.str.upper() + " unheard")
    again = load_graph(pd.DataFrame([few.id[:2].tolist()]), nodes=few, like=model)
    assert again.ndata["feat"].equal(graph.ndata["feat"][unclear])


def test_words_are_those_that_some_texts_share():
    texts = ["Red apple", "red, wine", "green apple!", "中国 x", "国 y", "one", "two", ""]
    feat = column(texts).ndata["feat"]  # apple, red, and one Chinese character.
    assert feat[:5].tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 1]]
    assert not feat[5:].any()
    assert column([text.split() for text in texts]).ndata["feat"].equal(feat)


def test_a_split_in_time():
    edges, nodes = tables()
    days = np.random.default_rng(0).permutation(120) // 2
    nodes["seen"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    graph = load_graph(edges, nodes=nodes, split_by="seen")
    part = graph.ndata["val_mask"] + 2 * graph.ndata["test_mask"]
    assert part.tolist() == np.digitize(days, [36, 48]).tolist()
    assert graph.ndata["train_mask"].sum() == 72
    assert "seen" not in describe(graph)["feature columns"]
    with pytest.raises(InputError, match="row 0: 'seen' is empty"):
        load_graph(edges, nodes=nodes.assign(seen=nodes.seen[1:]), split_by="seen")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["3\u00a0001,46", "2,5", "17"], standardised([3001.46, 2.5, 17])),
        (["1 200 300", "12 000", "5"], standardised([1200300, 12000, 5])),
        (["1'200.5", "7", "5"], standardised([1200.5, 7, 5])),
        (["0.1 0.2 0.3", "1 2 3", ""], [[0.1, 0.2, 0.3], [1, 2, 3], [0, 0, 0]]),
        (["[1. 2.\n 3.]", "[4. 5. 6.]"], [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_numbers_and_vectors_as_people_write_them(typed, expected):
    assert_close(column(typed).ndata["feat"], expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_feature_file_joins_the_columns_that_are_named(tmp_path, sparse):
    edges, nodes = tables()
    own = np.random.default_rng(0).random((120, 4))
    own = {node: [row] for row, node in enumerate(nodes.id)} if sparse else own
    parts = [
        load_graph(edges, nodes=nodes, **o)
        for o in ({"feature_columns": "score"}, {"features": own})
    ]
    graph = load_graph(edges, nodes=nodes, feature_columns="score", features=own)
    assert graph.ndata["feat"].equal(torch.cat([each.ndata["feat"] for each in parts], 1))
    run = fit(graph, **SMALL, out=tmp_path)
    again = load_graph(edges, nodes=nodes, features=own, like=load_model(tmp_path))
    assert predict(run.model, again).equal(predict(run.model, graph))
    with pytest.raises(InputError, match="columns and a feature file"):
        load_graph(edges, nodes=nodes, like=run.model)


def test_nodes_that_a_feature_file_lacks_are_counted(load, tmp_path, caplog):
    (path := tmp_path / "x.json").write_text(json.dumps({"7": [0.5, 2], "NA": [1, 3.5]}))
    graph = load(features=path)
    assert content(graph)[3] == [[0, 0], [0.5, 2], [1, 3.5], [0, 0]]
    assert describe(graph)["nodes that the feature file lacks"] == 2
    assert "lacks 2 of the 4 nodes" in caplog.text


def test_keys_and_constant_columns_change_nothing():
    edges, nodes = tables()
    scattered = np.random.default_rng(0).permutation(9999)[:120]
    useless = {name: np.arange(120) // 2 for name in ("rowId", "userId", "PaperID", "ID_user")}
    useless |= dict.fromkeys(["userid", "order no", "row_index"], scattered)
    useless |= {"n": np.arange(1, 121), "hash": [f"a-{n:x}-{n % 7}0" for n in scattered]}
    useless |= {"kind": "person", "year": 2024, "flags": "[1, 2]", "day": "2024-01-31"}
    graph = load_graph(edges, nodes=nodes.assign(**useless))
    assert content(graph) == content(load_graph(edges, nodes=nodes))
    useful = {"paid": scattered % 50, "price_index": scattered / 7, "income": scattered}
    assert (
        useful.keys()
        < describe(load_graph(edges, nodes=nodes.assign(**useful)))["feature columns"].keys()
    )


@pytest.mark.parametrize("copy", [str.upper, {"red": 7, "green": 0.5, "blue": None}, len])
def test_a_copy_of_the_labels_is_refused(copy):
    edges, nodes = tables()
    leaking = nodes.assign(outcome=nodes.label.map(copy))
    options = remedies(lambda: load_graph(edges, nodes=leaking), "'outcome' only restates")[0]
    assert content(load_graph(edges, nodes=leaking, **options)) == content(
        load_graph(edges, nodes=nodes)
    )
    assert describe(load_graph(edges, nodes=leaking, feature_columns="outcome"))["features"] < 4


def test_a_column_that_holds_the_split_is_no_feature():
    edges, nodes = tables()
    nodes["set"] = ["train"] * 70 + ["valid"] * 30 + ["test"] * 20
    options = remedies(lambda: load_graph(edges, nodes=nodes), "looks like a split")[0]
    assert describe(load_graph(edges, nodes=nodes, **options))["split"]["val"] == 30


def test_a_column_whose_categories_are_all_new_is_refused():
    edges, nodes = tables()
    model = fit(load_graph(edges, nodes=nodes), **SMALL).model
    with pytest.raises(InputError, match=r"none of the categories in 'town'.*'lima'.*empty"):
        load_graph(edges, nodes=nodes.assign(town=nodes.town.str[:2]), like=model)
    for town in "", nodes.town.replace("Oslo", "Bern"):
        assert (
            load_graph(edges, nodes=nodes.assign(town=town), like=model).ndata["feat"].shape[1] == 5
        )


def test_ids_in_a_frames_unnamed_index():
    edges, nodes = tables()
    indexed = nodes.set_index("id").rename_axis(None)
    assert content(load_graph(edges, nodes=indexed)) == content(load_graph(edges, nodes=nodes))
    edges = pd.DataFrame([[0, 1], [1, 2]])
    assert describe(load_graph(edges, nodes=pd.DataFrame({"age": [30, 40, 50]})))["features"] == 1
    both = pd.DataFrame({"rank": [0, 1, 2]}, index=[2, 0, 1])
    with pytest.raises(InputError, match=r"id='rank'.*rename_axis\('id'\)"):
        load_graph(edges, nodes=both)
    assert content(load_graph(edges, nodes=both, id="rank"))[0] == ["0", "1", "2"]
    assert content(load_graph(edges, nodes=both.rename_axis("id")))[0] == ["2", "0", "1"]


def test_page_names_alone_are_no_worse_than_no_features(real_data):
    folder = real_data / "musae_facebook"
    nodes = folder / "facebook_target.csv"
    graph = load_graph(folder / "facebook_edges.csv", nodes=nodes, label="page_type")
    assert describe(graph)["feature columns"] == {"page_name": "words"}
    assert fit(graph, epochs=50).test_accuracy > 0.942
