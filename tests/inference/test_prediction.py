import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import communities, same_weights, tables
from sklearn import metrics

from gcnii_dgl import InputError, evaluate, fit, load_graph, predict, predict_table

SMALL = {"layers": 2, "hidden": 16, "epochs": 15}


@pytest.fixture(scope="module")
def trained():
    edges, nodes = tables()
    nodes.loc[::10, "score"] = np.nan
    return fit(load_graph(edges=edges, nodes=nodes), **SMALL), edges, nodes


@pytest.mark.parametrize("like", [False, True])
def test_order_and_new_nodes_do_not_change_predictions(trained, like):
    run, edges, nodes = trained
    expected = predict_table(run.model, load_graph(edges=edges, nodes=nodes), probabilities=True)
    new = pd.DataFrame({"id": ["x", "y"], "height": [9e4, None], "score": 1.0, "town": "Agra"})
    grown = pd.concat([new, nodes]).sample(frac=1, random_state=0).drop(columns="label")
    graph = load_graph(
        edges=edges.sample(frac=1, random_state=0).iloc[:, ::-1],
        nodes=grown.iloc[:, ::-1].assign(extra=2.0).rename(columns=str.upper),
        like=run.model if like else None,
    )
    table = predict_table(run.model, graph, batch_size=50, probabilities=True).set_index("id")
    assert len(table) == 122
    pd.testing.assert_frame_equal(table.loc[expected["id"]].reset_index(), expected, atol=1e-5)


def test_the_table_follows_the_logits(trained):
    run, edges, nodes = trained
    graph = load_graph(edges=edges, nodes=nodes)
    table = predict_table(run.model, graph, probabilities=True, embeddings=True)
    chances = predict(run.model, graph).softmax(1).numpy()
    assert list(table)[:7] == [
        "id",
        "label",
        "confidence",
        "p_blue",
        "p_green",
        "p_red",
        "embedding_0",
    ]
    np.testing.assert_allclose(table.iloc[:, 3:6], chances, atol=1e-6)
    np.testing.assert_allclose(table["confidence"], chances.max(1), atol=1e-6)
    assert (table["label"] == nodes["label"]).mean() > 0.9


def test_a_missing_column_or_other_features_are_refused(trained):
    run, edges, nodes = trained
    with pytest.raises(InputError, match=r"no column 'town'.*trained on"):
        predict(run.model, load_graph(edges=edges, nodes=nodes.drop(columns="town")))
    with pytest.raises(InputError, match="trained with the node table's columns"):
        predict(run.model, load_graph(edges=edges, nodes=nodes, features=np.ones((120, 6))))


def test_evaluation_leaves_out_the_training_nodes_in_any_order(trained):
    run, edges, nodes = trained
    shuffled = load_graph(edges=edges, nodes=nodes.sample(frac=1, random_state=1), seed=9)
    figures = evaluate(run.model, shuffled)
    assert (figures["nodes"], figures["accuracy"]) == (24, pytest.approx(run.test_accuracy))
    assert evaluate(run.model, shuffled, subset="all")["nodes"] == 120
    other = nodes.assign(label=np.roll(nodes["label"], 1))  # The same ids, but other nodes.
    assert evaluate(run.model, load_graph(edges=edges, nodes=other))["nodes"] == 120


def test_figures_match_classes_by_name(trained):
    run, edges, nodes = trained
    nodes = nodes.assign(label=nodes["label"].replace("green", "amber"))
    graph = load_graph(edges=edges, nodes=nodes)
    figures, chosen = (
        evaluate(run.model, graph, subset="all"),
        predict_table(run.model, graph)["label"],
    )
    report = metrics.classification_report(
        nodes["label"], chosen, output_dict=True, zero_division=0
    )
    assert figures["accuracy"] == pytest.approx(report["accuracy"])
    assert figures["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])
    for name, own in figures["classes"].items():
        assert list(own.values()) == pytest.approx(list(report[name].values()))


def test_roc_auc_for_two_classes():
    graph = communities(classes=2)
    model, test = fit(graph, **SMALL | {"epochs": 1}).model, graph.ndata["test_mask"]
    logits, label = predict(model, graph)[test], graph.ndata["label"][test]
    margin = logits[:, 1] - logits[:, 0]
    expected = (margin[label == 1][:, None] > margin[label == 0]).double().mean().item()
    assert evaluate(model, graph)["roc_auc"] == pytest.approx(expected)


@pytest.mark.parametrize("several", [False, True])
def test_test_labels_in_a_table_change_no_weight(several):
    edges, nodes = tables()
    nodes["split"] = ["train", "train", "val", "test"] * 30
    nodes["label"] += ";dark" * several
    first = fit(load_graph(edges=edges, nodes=nodes), **SMALL)
    nodes.loc[nodes["split"] == "test", "label"] = "amber"
    graph = load_graph(edges=edges, nodes=nodes)
    second = fit(graph, **SMALL)
    assert same_weights(first.model, second.model)
    assert second.test_accuracy == 0
    with pytest.raises(InputError, match="none of the model's classes"):
        evaluate(second.model, graph)


def test_several_labels():
    edges, nodes = tables()
    nodes["label"] = nodes["label"].replace({"red": "blue;green"})
    graph = load_graph(edges=edges, nodes=nodes)
    run = fit(graph, **SMALL | {"epochs": 60})
    assert (predict_table(run.model, graph)["label"] == nodes["label"]).mean() > 0.9
    assert evaluate(run.model, graph)["accuracy"] == pytest.approx(run.test_accuracy)


def test_learned_embeddings_follow_their_ids():
    edges, nodes = tables()
    nodes = nodes[["id", "label"]]
    graph = load_graph(edges=edges, nodes=nodes)
    run = fit(graph, **SMALL | {"epochs": 40})
    assert run.test_accuracy > 0.9
    backwards = predict(run.model, load_graph(edges=edges, nodes=nodes[::-1]))
    np.testing.assert_allclose(backwards.flip(0), predict(run.model, graph), atol=1e-5)
    with pytest.raises(InputError, match="none of those ids"):
        predict(run.model, load_graph(edges=edges + "x"))


def test_new_data_is_numbered_and_spelt_as_the_model_knows_it():
    edges, nodes = tables()
    nodes = nodes.assign(zone=np.arange(120) % 3, member=np.arange(120) % 2 == 0)
    graph = load_graph(edges=edges, nodes=nodes, categorical="zone")
    model = fit(graph, **SMALL).model
    nodes = nodes.assign(zone=nodes["zone"].map("{}.0".format), member=nodes["member"].astype(int))
    again = load_graph(edges=edges, nodes=nodes.replace({"label": {"blue": ""}}), like=model)
    assert again.ndata["feat"].equal(graph.ndata["feat"])
    assert again.ndata["label"].equal(
        graph.ndata["label"].masked_fill(graph.ndata["label"] == 0, -1)
    )


def test_weights_and_given_features_are_repeated_or_asked_for():
    graph, features = communities(), np.random.default_rng(0).random((240, 8))
    graph.edata["w"] = graph.edges()[0] % 7 + 1.0
    loaded = load_graph(graph, weight="w", features=features)
    model = fit(loaded, **SMALL).model
    assert predict(model, load_graph(graph, like=model, features=features)).equal(
        predict(model, loaded)
    )
    with pytest.raises(InputError, match="trained with --features"):
        load_graph(graph, like=model)
    with pytest.raises(InputError, match="edge weights 'w'"):
        predict(model, load_graph(graph, features=features, ignore_columns="w"))
    unweighted = fit(graph, **SMALL).model
    expected, graph.edata["weight"] = predict(unweighted, graph), graph.edata["w"]
    assert predict(unweighted, graph).equal(expected)


def test_renumbered_labels_carry_no_stale_names():
    edges, nodes = tables()
    graph = load_graph(edges=edges, nodes=nodes)
    graph.ndata["label"] = graph.ndata["label"] + 2
    assert set(predict_table(fit(graph, **SMALL).model, graph)["label"]) == {"2", "3", "4"}


def test_an_unrelated_unbalanced_graph_is_scored_whole():
    graphs = [communities(600, seed=seed) for seed in (0, 1)]
    for shift, graph in enumerate(graphs):
        graph.ndata["label"] = ((graph.nodes() + shift) % 30 == 0).long()
        del graph.ndata["test_mask"]
    assert evaluate(fit(graphs[0], **SMALL).model, graphs[1])["nodes"] == 600


@pytest.mark.parametrize("given", [",", None])
def test_new_data_keeps_the_decimal_mark_or_asks_for_it(given):
    edges, nodes = tables()
    nodes["height"] = (nodes["height"] * 100).round().map("{:,.0f}".format).str.replace(",", ".")
    nodes["score"] = 1.0
    first = nodes.assign(height=nodes["height"] + ("" if given else ",0"))
    graph = load_graph(edges=edges, nodes=first, decimal=given)
    model = fit(graph, **SMALL).model
    if not given:
        with pytest.raises(InputError, match=r"could group thousands.*--decimal"):
            load_graph(edges=edges, nodes=nodes, like=model)
    again = load_graph(edges=edges, nodes=nodes, like=model, decimal=None if given else ",")
    assert again.ndata["feat"].equal(graph.ndata["feat"])
    nodes["height"] = nodes["height"].str.replace(".", "") + ".0"
    again = load_graph(edges=edges, nodes=nodes, like=model, decimal=given and ".")
    assert again.ndata["feat"].equal(graph.ndata["feat"])


def test_numbers_as_labels_are_names_or_places_and_never_a_guess():
    edges, nodes = tables()
    nodes["label"] = nodes["label"].map({"red": 1, "green": 2, "blue": 3})
    graph = load_graph(edges=edges, nodes=nodes)
    model = fit(graph, **SMALL).model
    expected, plain = evaluate(model, graph, subset="all"), graph.subgraph(graph.nodes())
    assert evaluate(model, plain, subset="all") == expected
    plain.ndata["label"] = torch.tensor(nodes["label"].to_numpy())
    assert evaluate(model, plain, subset="all") == expected
    plain.ndata["label"] = plain.ndata["label"].clamp(max=2)
    with pytest.raises(InputError, match="count them from 0"):
        evaluate(model, plain, subset="all")


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("edges", ["one way", "repeated", "both ways"])
def test_a_graph_is_read_again_as_it_was_trained_on(edges, loaded):
    graph = load_graph(communities()) if loaded else communities()
    sources, targets = graph.edges()
    halved = dgl.remove_edges(graph, (sources < targets).nonzero().flatten())
    if edges == "one way":
        graph = halved
    elif edges == "repeated":
        graph = dgl.add_edges(graph, [0, 1, 0, 1], [1, 0, 1, 0])
    model = fit(graph, **SMALL).model
    again = load_graph(graph, like=model)
    np.testing.assert_allclose(predict(model, again), predict(model, graph), atol=1e-5)
    expected = halved.num_edges() * (1 if edges == "one way" else 2)
    assert load_graph(halved, like=model).num_edges() == expected


@pytest.mark.parametrize(
    ("trained_on", "unclear"),
    [
        (["\N{MINUS SIGN}2,5", "3"], "1.250"),
        (["2,5", "."], "1.250"),
        (["2,5", "3"], "\N{MINUS SIGN}1.250"),
    ],
)
def test_a_typeset_minus_or_a_missing_value_does_not_hide_decimal_commas(trained_on, unclear):
    edges, nodes = tables()
    first = nodes.assign(height=np.resize(trained_on, len(nodes)))
    model = fit(load_graph(edges=edges, nodes=first), **SMALL).model
    with pytest.raises(InputError, match="could group thousands"):
        load_graph(edges=edges, nodes=nodes.assign(height=unclear), like=model)


def test_weights_that_had_decimal_commas_are_not_guessed():
    edges, nodes = tables()
    model = fit(load_graph(edges=edges.assign(weight="2,5"), nodes=nodes), **SMALL).model
    with pytest.raises(InputError, match="could group thousands"):
        load_graph(edges=edges.assign(weight="1.250"), nodes=nodes, like=model)
    clear = load_graph(edges=edges.assign(weight="2.5"), nodes=nodes, like=model)
    assert (clear.edata["weight"] == 2.5).all()


def test_the_model_settles_that_na_is_no_label(trained):
    run, edges, nodes = trained
    graph = load_graph(edges=edges, nodes=nodes.replace({"label": {"red": "NA"}}), like=run.model)
    assert (graph.ndata["label"] < 0).tolist() == (nodes["label"] == "red").tolist()


def test_new_data_takes_the_models_split_where_it_has_it():
    graph, single = communities(), communities()
    places = (graph.nodes()[:, None] // 3 + torch.arange(3)) % 3
    graph.ndata.update({"train_mask": places > 0, "test_mask": places == 0})
    del graph.ndata["val_mask"]
    loaded = load_graph(graph, split=2, seed=5)
    model = fit(loaded, **SMALL).model
    for data, expected in (graph, loaded), (single, single):
        again = load_graph(data, like=model)
        for name in "train_mask", "val_mask", "test_mask":
            assert again.ndata[name].equal(expected.ndata[name])


def test_like_takes_only_a_model(trained):
    with pytest.raises(InputError, match=r"run\.model.*not a Run"):
        load_graph(communities(), like=trained[0])
