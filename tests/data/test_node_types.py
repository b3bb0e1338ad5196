"""Several node and edge types, joined in one graph."""

import json

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close

from gcnii_dgl import (
    InputError,
    describe,
    evaluate,
    fit,
    load_graph,
    load_model,
    partition,
    predict,
    predict_table,
)
from gcnii_dgl.data.meaning.origin import ids_of

QUICK = {"model": "gcnii", "layers": 2, "hidden": 16, "epochs": 60, "lr": 0.03}


def library(books=300):
    """A book's shelf shows in its author's column. Its twelve readers are random."""
    generator, book = np.random.default_rng(0), np.arange(books)
    author = book % 60
    return {
        "books": pd.DataFrame(
            {"id": book, "pages": generator.normal(size=books), "shelf": author % 3}
        ),
        "authors": pd.DataFrame({"id": range(60), "school": np.resize(list("abc"), 60)}),
        "readers": pd.DataFrame({"id": range(90), "school": generator.choice(list("abc"), 90)}),
        "wrote": pd.DataFrame({"author_id": author, "book_id": book}),
        "read": pd.DataFrame(
            {"reader": generator.integers(90, size=12 * books), "book": book.repeat(12)}
        ),
    }


def loaded(tables, **options):
    nodes = {name: tables[name] for name in ("books", "authors", "readers") if name in tables}
    options = options or {"label": "shelf"}
    return load_graph(edges=[tables["wrote"], tables["read"]], nodes=nodes, **options)


def heterograph(tables):
    wrote, read = (tuple(torch.tensor(tables[name].values).T) for name in ("wrote", "read"))
    graph = dgl.heterograph(
        {
            ("author", "wrote", "book"): wrote,
            ("book", "by", "author"): wrote[::-1],
            ("reader", "read", "book"): read,
        }
    )
    graph.nodes["book"].data["label"] = torch.tensor(tables["books"].shelf)
    graph.nodes["author"].data["feat"] = torch.eye(3).repeat(20, 1)
    return graph


def test_each_type_has_its_own_ids_and_columns():
    tables = library()
    del tables["readers"]
    graph = loaded(tables)
    ids, feat = ids_of(graph), graph.ndata["feat"]
    assert describe(graph)["node types"] == {"book": 300, "author": 60, "reader": 90}
    edges = {(ids[source], ids[target]) for source, target in zip(*graph.edges(), strict=True)}
    expected = {(f"author:{a}", f"book:{b}") for a, b in tables["wrote"].values}
    expected |= {(f"reader:{r}", f"book:{b}") for r, b in tables["read"].values}
    assert edges == expected | {edge[::-1] for edge in expected}
    assert graph.ndata["label"].tolist() == [*tables["books"].shelf, *[-1] * 150]
    assert (feat[[0, 301, 360]] != 0).int().tolist() == [
        [1, 0, 0, 0, 1, 0, 0],
        [0, 0, 1, 0, 0, 1, 0],
        [0, 0, 0, 0, 0, 0, 1],
    ]


@pytest.mark.parametrize("way", [{}, {"batch_size": 200}, {"fanouts": [-1, -1]}])
def test_labels_on_one_type_are_learned_from_another(way, tmp_path):
    graph = loaded(tables := library())
    run = fit(graph, out=tmp_path, **QUICK, **way)
    assert run.test_accuracy > 0.95
    model = load_model(tmp_path)
    assert evaluate(model, graph)["accuracy"] == run.test_accuracy
    table = predict_table(model, graph)
    assert table.id.tolist() == list(map(str, range(300)))
    tables["books"] = tables["books"].drop(columns="shelf")[::-1]
    again = predict_table(model, loaded(tables, like=model))[::-1]
    assert_close(torch.tensor(again.confidence.values.copy()), table.confidence.tolist())


def test_a_relation_that_is_noise_is_turned_down_in_every_way_of_running(tmp_path):
    tables = library()
    tables["books"]["hint"] = tables["books"].shelf + np.random.default_rng(1).normal(size=300)
    del tables["authors"]
    fit(graph := loaded(tables), out=tmp_path, **QUICK)
    reading = (model := load_model(tmp_path)).gcnii_schema.reading
    weights = dict(zip(reading["relations"], reading["relation_weights"], strict=True))
    assert weights["reader-book"] < weights["author-book"] == 1
    logits = predict(model, graph)
    assert_close(model(graph, graph.ndata["feat"]), logits)
    assert_close(model(graph=graph, feat=graph.ndata["feat"], edge_weight=None), logits)
    assert_close(predict(model, graph, 50, nodes=[3]), logits[3:4])
    from_reader = (graph.ndata["gcnii_type"][torch.stack(graph.edges())] == 2).any(0)
    by_hand = torch.where(from_reader, weights["reader-book"], 1.0)
    assert_close(model.forward(graph, graph.ndata["feat"], by_hand), logits)
    assert fit(graph, model, epochs=1).val_accuracy >= fit(graph, **QUICK).val_accuracy - 0.05


def test_a_heterograph_is_taken_as_it_is():
    graph = heterograph(library())
    run = fit(graph, **QUICK)
    logits = predict(run.model, graph)
    assert (logits.argmax(1) == graph.nodes["book"].data["label"]).float().mean() > 0.95
    assert evaluate(run.model, graph)["accuracy"] == run.test_accuracy
    assert_close(predict(run.model, graph, nodes=torch.arange(300) < 2), logits[:2])
    del graph.nodes["book"].data["label"]
    assert_close(predict(run.model, graph), logits)


def test_numbers_on_one_type():
    tables = library()
    tables["books"]["shelf"] *= 10.5
    assert fit(loaded(tables, label="shelf", task="regression"), **QUICK).test_r2 > 0.8


def test_the_command_with_one_table_or_several(gcnii, tmp_path):
    for name, table in library().items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    library()["read"].to_csv(tmp_path / "bare.csv", index=False, header=False)
    one = ("--edges", tmp_path / "wrote.csv", "--nodes", tmp_path / "books.csv")
    data = (*one, "--edges", f"reader:book={tmp_path / 'bare.csv'}")
    data = (*data, "--nodes", f"author={tmp_path / 'authors.csv'}")
    facts = json.loads(gcnii("info", *one, "--label", "shelf", "--json")[1])
    assert facts["node types"] == {"book": 300, "author": 60}
    run, out = tmp_path / "run", tmp_path / "out.csv"
    assert gcnii("train", *data, "--label", "shelf", "--epochs", 2, "--out", run)[0] == 0
    assert gcnii("predict", run, *data, "--out", out)[0] == 0
    assert pd.read_csv(out).id.tolist() == list(range(300))
    assert gcnii("predict", run, *data, "--only", "5,book:3", "--out", out)[0] == 0
    assert pd.read_csv(out).id.tolist() == [5, 3]
    assert "only the type book" in gcnii("predict", run, *data, "--only", "author:5")[2]
    assert "one of the inputs" in gcnii("predict", run, *data, "--out", tmp_path / "bare.csv")[2]
    assert "author, reader" in gcnii("predict", run, *one, "--out", out)[2]


def test_mistakes_are_named(tmp_path):
    tables = library()
    plain = tables["read"].set_axis(["source", "target"], axis=1)
    both = {"authors": tables["authors"].assign(shelf=np.arange(60) % 2)}
    for attempt, message in [
        (lambda: loaded(tables | {"read": plain}), "do not name the types"),
        (lambda: loaded(tables | {"books": tables["books"][1:]}), "row 0: the book '0' is not in"),
        (lambda: loaded(tables | both), "author and book both have labels"),
        (lambda: loaded(tables, label="shelve"), "No table has the column 'shelve'"),
        (lambda: loaded(tables, features=np.ones((450, 2))), "its own columns"),
        (
            lambda: load_graph(edges=[tables["read"]], nodes={"film": tables["books"]}),
            "one of the node",
        ),
        (lambda: partition(loaded(tables), 2, tmp_path), "one type of node"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_saved_heterograph_loads(tmp_path):
    dgl.save_graphs(str(path := tmp_path / "graph.bin"), [graph := heterograph(library())])
    assert describe(load_graph(path))["node types"] == describe(graph)["node types"]


def test_one_table_that_lists_both_ends_stays_one_type(tmp_path):
    nodes = pd.DataFrame({"x": np.arange(6) / 7, "id": list("abcdef"), "label": list("xyxyxy")})
    nodes.to_csv(path := tmp_path / "users.csv", index=False)
    edges = pd.DataFrame({"user_id": list("abc"), "item_id": list("def")})
    assert load_graph(edges=edges, nodes=path).num_nodes() == 6


def test_a_first_row_of_names_is_not_taken_for_a_header(tmp_path):
    (path := tmp_path / "read.csv").write_text("alice,dune\nbob,emma\ncy,ulysses\n")
    with pytest.raises(InputError, match="--no-edge-header"):
        load_graph(edges=f"user:book={path}")
    assert load_graph(edges=f"user:book={path}", edge_header=False).num_edges() == 6
