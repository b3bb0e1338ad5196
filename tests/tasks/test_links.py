"""Links: the split, what may reach the weights, the scores, and recommendations."""

import json

import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close, graphs, same_weights
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gcnii_dgl import (
    GCN,
    InputError,
    LinkGCNII,
    describe,
    evaluate,
    fit,
    load_graph,
    load_model,
    load_run,
    node_numbers,
    predict,
    predict_table,
    recommend,
    score_links,
    tune,
)
from gcnii_dgl.config.options import Options
from gcnii_dgl.data.meaning.pairs import Pairs
from gcnii_dgl.tasks.link_data import adamic_adar
from gcnii_dgl.tasks.links import Links
from gcnii_dgl.training.fit import data_for

QUICK = {"epochs": 30, "hidden": 16, "lr": 0.02}
WAYS = [{}, {"batch_size": 100}, {"fanouts": [4, 4], "batch_size": 256}, {"fanouts": [4]}]


def ring(nodes=300, seed=0):
    """An edge table in which each node links to five of the next eight."""
    steps = np.random.default_rng(seed).permuted(np.tile(np.arange(1, 9), (nodes, 1)), axis=1)
    sources = np.arange(nodes).repeat(5)
    return pd.DataFrame({"source": sources, "target": (sources + steps[:, :5].ravel()) % nodes})


def purchases(users=200, items=60):
    """Each user buys from one of six shelves. Both kinds are numbered from 0."""
    user = np.arange(users).repeat(5)
    item = user % 6 + 6 * np.random.default_rng(0).integers(items // 6, size=len(user))
    return pd.DataFrame({"user_id": user, "item_id": item})


def data_of(graph):
    return data_for(graph, None, None, None, Options(task="links")).graphs[0]


def links_in(data, split):
    rows = data.nodes[split]
    return {tuple(pair) for pair in data.pairs[rows][data.label[rows, 0] > 0].tolist()}


@given(graphs(), st.data())
def test_pairs_merge_edges_into_their_earliest_split(drawn, data):
    graph, weights = drawn
    edges = list(zip(*(ends.tolist() for ends in graph.edges()), strict=True))
    split = np.array([data.draw(st.integers(0, 2)) for _ in edges], int)
    first = {}
    for edge, own in zip(edges, split, strict=True):
        first[frozenset(edge)] = min(own, first.get(frozenset(edge), 2))
    counted = {e for e, own in zip(edges, split, strict=True) if own == first[frozenset(e)]}
    pairs = Pairs.of(graph, weights, split)
    assert sorted(map(tuple, pairs.edges())) == sorted(e for e in counted if e[0] != e[1])
    assert pairs.split.tolist() == [first[frozenset(ends)] for ends in pairs.ends.tolist()]


def test_adamic_adar_equals_networkxs():
    peer = nx.gnm_random_graph(30, 90, seed=0)
    pairs = np.array(list(nx.non_edges(peer)))
    expected = [score for *_, score in nx.adamic_adar_index(peer, pairs.tolist())]
    assert adamic_adar(Pairs.of(dgl.from_networkx(peer), None), pairs) == pytest.approx(expected)


@given(st.integers(0, 99))
def test_scores_equal_their_definitions(seed):
    generator = np.random.default_rng(seed)
    scores, true = generator.integers(40, size=300).astype(float), np.arange(300) < 120
    label = torch.tensor(np.stack([true, scores], 1))
    found = Links(1).scores(Links(1).judged(torch.tensor(scores), label))
    present, absent = scores[true, None], scores[~true]
    ranks = 1 + (absent > present).sum(1) + (absent == present).sum(1) / 2
    assert found["hits_at_100"] == (present > np.sort(absent)[-100]).mean()
    assert found["mrr"] == found["adamic_adar_mrr"] == pytest.approx((1 / ranks).mean())
    assert found["roc_auc"] == pytest.approx(roc_auc_score(true, scores))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_it_learns_and_no_scored_link_is_a_message(way, directed):
    graph, calls = load_graph(edges=ring(), task="links", directed=directed), []
    held_out = links_in(data_of(graph), "val") | links_in(data_of(graph), "test")
    real = Links.batch_loss

    def watched(task, outputs, batch, schema):
        blocks = batch.graph if isinstance(batch.graph, list) else [batch.graph]
        messages = set()
        for each in blocks:
            ids = (side.get(dgl.NID, torch.arange(300)) for side in (each.srcdata, each.dstdata))
            ends = (own[at.long()].tolist() for own, at in zip(ids, each.edges(), strict=True))
            messages |= set(map(frozenset, zip(*ends, strict=True)))
        asked = blocks[-1].dstdata.get(dgl.NID, torch.arange(300))[batch.rows[:, :2]].tolist()
        assert messages.isdisjoint(map(frozenset, [*asked, *held_out]))
        assert graph.has_edges_between(*zip(*asked, strict=True)).all()
        if "_gcnii_node" in blocks[0].srcdata:  # Degrees that count hidden links give them away.
            assert blocks[0].srcdata["_gcnii_node"][:, 1].float().mean() < 0.85 * 0.7 * 10
        calls.append(len(asked))
        return real(task, outputs, batch, schema)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Links, "batch_loss", watched)
        run = fit(graph, **QUICK, **way)
    assert len(calls) >= 30
    assert run.test_roc_auc > 0.93


@pytest.mark.parametrize("way", WAYS[:3])
def test_no_test_edge_changes_a_weight(way):
    edges = ring().assign(split=np.resize(["train"] * 7 + ["val", "test", "test"], 1500))
    others, is_test = edges.copy(), edges.split == "test"
    others.loc[is_test, "target"] = (others.source[is_test] + 150) % 300
    tables = edges, others, edges[~is_test]
    runs = [fit(load_graph(edges=each, task="links"), epochs=4, **way) for each in tables]
    assert all(same_weights(runs[0].model, run.model) for run in runs[1:])
    assert runs[0].val_mrr == runs[1].val_mrr
    assert runs[1].test_roc_auc < 0.6 < runs[0].test_roc_auc
    assert runs[2].test_roc_auc is None


def test_a_random_graph_scores_at_chance():
    torch.manual_seed(0)
    graph = dgl.to_bidirected(dgl.graph(tuple(torch.randint(1000, (2, 10_000)))))
    run = fit(graph, task="links", **QUICK)
    assert run.test_roc_auc == pytest.approx(0.5, abs=0.04)
    assert "chance" in run.warning


def test_the_random_split_of_a_link_depends_on_its_ids_and_the_seed_alone():
    def tested(edges, seed=0):
        return links_in(data_of(load_graph(edges=edges, task="links", seed=seed)), "test")

    whole = tested(ring())
    assert 260 < len(whole) < 340
    assert tested(ring().sample(frac=1, random_state=0)) == whole != tested(ring(), seed=1)
    assert tested(ring()[::2]) < whole


def test_a_split_in_time_tests_the_latest_links_that_are_new(tmp_path):
    edges = ring().sample(frac=1, random_state=0)
    edges["day"] = pd.date_range("2020-01-01", periods=len(edges)).astype(str)
    again = edges[:1].rename(columns={"source": "target", "target": "source"})
    pd.concat([edges, again.assign(day="2030-01-01")]).to_csv(
        path := tmp_path / "e.csv", index=False
    )
    graph = load_graph(edges=path, task="links", split_by="day")
    latest = {tuple(sorted(pair)) for pair in edges[1201:][["source", "target"]].values}
    assert links_in(data_of(graph), "test") == latest
    assert describe(graph)["split"] == {"train": 1051, "val": 150, "test": 299}
    run = fit(graph, epochs=2)
    assert evaluate(run.model, load_graph(edges=path, like=run.model))["mrr"] == run.test_mrr


@pytest.mark.parametrize("directed", [False, True])
def test_score_links_and_evaluate_give_the_runs_figures_after_saving(tmp_path, directed):
    edges = ring().assign(weight=np.arange(1500) % 3 + 1)
    graph = load_graph(edges=edges, task="links", directed=directed)
    run, data = fit(graph, out=tmp_path, **QUICK), data_of(graph)
    model, rows = load_model(tmp_path), data.nodes["test"]
    scores = score_links(model, graph, data.pairs[rows])
    assert roc_auc_score(data.label[rows, 0], scores) == pytest.approx(run.test_roc_auc)
    assert evaluate(model, graph)["hits_at_100"] == run.test_hits_at_100
    assert evaluate(model, graph, 50, subset="val")["roc_auc"] == pytest.approx(run.val_roc_auc)
    assert load_run(tmp_path).summary() == run.summary()
    onward, back = (
        score_links(model, graph, p) for p in (data.pairs[:99], data.pairs[:99].flip(1))
    )
    assert torch.allclose(onward, back, atol=1e-4) != directed


def test_links_that_were_learned_are_never_tested_later():
    edges = ring().assign(split=np.resize(["train", "train", "val", "test"], 1500))
    model = fit(load_graph(edges=edges, task="links"), epochs=2).model
    unsplit = load_graph(edges=ring(), like=model)
    assert 40 < evaluate(model, unsplit)["links"] < 110  # A fifth of a quarter.
    further = fit(unsplit, model, epochs=2)
    assert evaluate(further.model, unsplit)["mrr"] == further.test_mrr


@pytest.mark.parametrize("directed", [False, True])
def test_recommendations_are_the_best_scores_among_new_links(directed, monkeypatch):
    monkeypatch.setattr("gcnii_dgl.inference.links._SCORES_AT_A_TIME", 1)
    graph = load_graph(edges=ring(70), task="links", directed=directed)
    model = fit(graph, **QUICK).model
    table = recommend(model, graph, top=3)
    assert list(table) == ["id", "other", "score"]
    assert table.id.tolist() == [str(node) for node in range(70) for _ in range(3)]
    for node in 0, 41, 69:
        new = [(node, n) for n in range(70) if n != node and n not in graph.successors(node)]
        new = [pair for pair in new if not graph.has_edges_between(*pair[::-1])]
        own = table[(table.id == str(node)) & table.other.isin([str(n) for _, n in new])]
        best = score_links(model, graph, new).topk(len(own))
        assert own.other.tolist() == [str(new[at][1]) for at in best.indices]
        assert_close(torch.tensor(own.score.values), best.values)
    assert recommend(model, graph, 3, nodes=[41, 0]).other.tolist() == [
        *table.other[123:126],
        *table.other[:3],
    ]
    assert len(recommend(model, graph, 999, nodes=[0])) == 69 - graph.out_degrees(0)


@pytest.mark.parametrize("form", ["shared numbers", "own ids", "heterograph"])
def test_users_are_offered_items(form):
    edges = purchases()
    if form == "heterograph":
        ends = torch.tensor(edges.values).T
        graph = dgl.heterograph({("user", "buys", "item"): (ends[0], ends[1])})
    else:
        edges = edges + [0, 1200] * np.array(form == "own ids")
        graph = load_graph(edges=edges, task="links")
    run = fit(graph, task="links", **QUICK)
    assert run.test_roc_auc > 0.85 > 0.5 >= run.test_adamic_adar_roc_auc
    table = recommend(run.model, graph, top=2)
    if form == "own ids":
        assert ((table.id.astype(int) < 1200) != (table.other.astype(int) < 1200)).all()
    else:
        assert (table.type != table.other_type).all()
    assert (table.id.astype(int) % 6 == table.other.astype(int) % 6).mean() > 0.9
    if form == "heterograph":
        users = table[table.type == "user"]
        scores = score_links(run.model, graph, users[["id", "other"]].values.astype(int))
        assert_close(scores, torch.tensor(users.score.values))


def test_embeddings_need_no_labels_and_ignore_any():
    graph = load_graph()
    relabelled = graph.local_var()
    relabelled.ndata["label"] = graph.ndata["label"].flip(0)
    first, second = (fit(each, task="links", epochs=3).model for each in (graph, relabelled))
    assert same_weights(first, second)
    embeddings = predict(first, graph, embeddings=True)
    assert_close(embeddings[:, :-3].norm(dim=1), torch.ones(graph.num_nodes()), 1e-3)
    assert_close(predict(first, graph, 100, nodes=[5, 2]), embeddings[[5, 2]])
    assert_close(
        torch.tensor(predict_table(first, graph, embeddings=True).values[:, 1:]), embeddings
    )


@pytest.mark.parametrize("model", ["gcnii", "recomputed", "own"])
def test_a_given_model_learns_links(model):
    torch.manual_seed(0)
    built = {"recomputed": LinkGCNII(300, 16, 18, recompute=True), "own": GCN(300, 32, 17)}
    graph = load_graph(edges=ring(), task="links")
    assert fit(graph, built.get(model, model), lr=0.02, epochs=100).val_roc_auc > 0.8


def test_a_resumed_run_equals_an_unbroken_one_and_tune_runs(tmp_path):
    graph = load_graph(edges=ring(), task="links")

    def interrupt(figures):
        if figures["epoch"] == 10:
            raise KeyboardInterrupt

    assert fit(graph, out=tmp_path, callbacks=[interrupt], **QUICK).interrupted
    assert same_weights(
        fit(graph, out=tmp_path, resume=True, **QUICK).model, fit(graph, **QUICK).model
    )
    tuned = tune(graph, trials=3, epochs=5)
    assert len(tuned.trials) == 3
    assert evaluate(tuned.model, graph)["mrr"] == tuned.test_mrr


def test_the_command(gcnii, tmp_path):
    purchases().to_csv(edges := tmp_path / "edges.csv", index=False)
    data, run, out = ("--edges", edges), tmp_path / "run", tmp_path / "out.csv"
    said = gcnii("train", *data, "--task", "links", "--epochs", 3, "--out", run, "--json")[1]
    scored = json.loads(gcnii("evaluate", run, *data, "--json")[1])
    assert scored["roc_auc"] == json.loads(said)["test_roc_auc"]
    assert "Adamic-Adar" in gcnii("evaluate", run, *data)[1]
    assert gcnii("predict", run, *data, "--top", 4, "--only", "user:7", "--out", out)[0] == 0
    assert (
        pd.read_csv(out)[["id", "type", "other_type"]].values.tolist() == [[7, "user", "item"]] * 4
    )
    assert gcnii("predict", run, *data, "--embeddings", "--out", out)[0] == 0
    assert list(pd.read_csv(out))[:3] == ["id", "type", "embedding_0"]


@pytest.mark.parametrize(
    ("edges", "name", "text", "ids"),
    [
        (
            purchases,
            "",
            "item_id,user_id\n3,150\n59,3\n",
            ["item:3", "user:150", "item:59", "user:3"],
        ),
        (purchases, "user:item=", "150,3\n3,59\n", ["user:150", "item:3", "user:3", "item:59"]),
        (ring, "", "target;note;source\n7;a;250\n1;b;0\n", [250, 7, 0, 1]),
        (ring, "", "250 7\n0 1\n", [250, 7, 0, 1]),
    ],
)
def test_the_command_scores_a_table_of_pairs(gcnii, tmp_path, edges, name, text, ids):
    edges().to_csv(path := tmp_path / "edges.csv", index=False)
    graph, out = load_graph(edges=path, task="links"), tmp_path / "out.csv"
    model = fit(graph, epochs=3, out=tmp_path / "run").model
    (asked := tmp_path / "asked.csv").write_text(text)
    command = "predict", tmp_path / "run", "--edges", path, "--pairs", f"{name}{asked}", "--out"
    assert gcnii(*command, out)[0] == 0
    table, pairs = pd.read_csv(out), node_numbers(graph, ids).reshape(2, 2)
    assert_close(torch.tensor(table.score.values), score_links(model, graph, pairs))
    assert table[["id", "other"]].values.ravel().tolist() == [
        int(str(i).split(":")[-1]) for i in ids
    ]
    assert "one of the inputs" in gcnii(*command, asked)[2]
    asked.write_text(text.replace("50", "5000"))
    assert "5000'. Add it" in gcnii(*command, out)[2]


def test_mistakes_are_named():
    graph = load_graph(edges=ring(), task="links")
    model, labeller = fit(graph, epochs=1).model, fit(load_graph(), layers=1, epochs=1).model
    complete = dgl.from_networkx(nx.complete_graph(12))
    for attempt, message in [
        (lambda: score_links(model, graph, [(0, 300)]), "from 0 to 299"),
        (lambda: score_links(model, graph, [0.5, 1]), "a row for each pair"),
        (lambda: recommend(labeller, load_graph()), "not trained for links"),
        (lambda: predict_table(model, graph), "recommend"),
        (lambda: evaluate(model, graph, subset="all"), "held out"),
        (lambda: fit(graph, folds=3), "several seeds"),
        (lambda: fit(graph, "gcn"), "predicts nodes, not links"),
        (lambda: fit(graph, "pooled"), "predicts graphs, not links"),
        (lambda: fit(load_graph(), "links"), "predicts links, not nodes"),
        (lambda: fit(graph, metric="accuracy"), "no metric accuracy"),
        (lambda: fit(dgl.graph(([0], [1])), task="links"), "some of each"),
        (lambda: fit(dgl.graph(([], []), num_nodes=3), task="links"), "some of each"),
        (lambda: fit(complete, task="links"), "Nearly all pairs"),
        (lambda: load_graph(edges=ring(), task="links", split_by="day"), "no column 'day'"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_later_repeat_of_a_link_leaves_its_weight_alone():
    edges = ring().assign(weight=1.0, split=np.resize(["train", "val", "test", "predict"], 1500))
    again = edges[:1].assign(weight=99.0, split="test")
    data = data_of(load_graph(edges=pd.concat([edges, again]), task="links"))
    assert data.known_at_test.weights.tolist() == [1] * 750  # Nor is an edge of no split known.


def test_several_tables_are_split_at_the_same_times():
    early = purchases().drop_duplicates()[:400].assign(time=range(400))
    late = early.assign(item_id=early.item_id + 60, time=range(400, 800))
    graph = load_graph(edges=[early, late], task="links", split_by="time")
    assert describe(graph)["relations"] == ["user-1-item", "user-2-item"]
    assert describe(graph)["split"] == {"train": 560, "val": 80, "test": 160}
    assert graph.edata["train_mask"][graph.edata["gcnii_relation"] == 1].all()


def test_a_heterograph_keeps_its_masks_its_directions_and_its_ids():
    users, items = torch.tensor(purchases().drop_duplicates().values).T
    relations = {("user", "buys", "item"): (users, items), ("item", "b", "user"): (items, users)}
    graph = dgl.heterograph(relations)
    graph.edges["buys"].data["test_mask"] = torch.arange(len(users)) % 5 == 0
    model = fit([graph], task="links", **QUICK).model
    assert evaluate(model, graph)["links"] == graph.edges["buys"].data["test_mask"].sum()
    onward = score_links(model, graph, [(150, 1)], relation="buys")
    assert_close(onward, score_links(model, graph, [(1, 150)], relation="b"))
    with pytest.raises(InputError, match="relation="):
        score_links(model, graph, [(0, 1)])
    table = recommend(model, graph.subgraph({"user": range(101, 200), "item": range(60)}), 1)
    assert (table.id.astype(int) % 6 == table.other.astype(int) % 6).mean() > 0.9
    with pytest.raises(InputError, match="has fewer"):
        recommend(model, dgl.remove_nodes(graph, [0], "user"))


@pytest.mark.parametrize(
    ("header", "given", "expected"),
    [
        ("time,user_id,city_id", None, {"user": 200, "city": 60}),
        (",employee_id,project_id", None, {"employee": 200, "project": 60}),
        ("time,item_id,user_id", "user:item", {"user": 60, "item": 200}),
        ("time,part,party", "part:party", {"part": 200, "party": 60}),
        ("order_id,user_id,item_id", None, "any two of"),
        (",user,anime", None, "one type of node or two"),
        ("label,user_id,item_id", None, "no link"),
    ],
)
def test_the_ends_are_found_by_their_names(tmp_path, header, given, expected):
    (path := tmp_path / "e.csv").write_text(header + "\n" + purchases().to_csv(header=False))
    edges = f"{given}={path}" if given else path
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load_graph(edges=edges, task="links")
    else:
        assert describe(load_graph(edges=edges, task="links"))["node types"] == expected


def test_a_model_remembers_that_it_links_two_types():
    edges = purchases() + np.array([0, 1200])
    model = fit(load_graph(edges=edges, task="links"), epochs=1).model
    edges.loc[len(edges)] = [0, 1]
    with pytest.raises(InputError, match="both ends"):
        recommend(model, load_graph(edges=edges, like=model))
