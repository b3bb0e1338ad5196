"""Ids, classes and the features' encoding, after whatever DGL does to a loaded graph."""

import copy
import gc
import pickle
import subprocess
import sys
import tempfile
from functools import cache

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close, assert_same_by_id, by_id, communities, tables
from hypothesis import given, settings
from hypothesis import strategies as st

from gcnii_dgl import InputError, describe, evaluate, fit, load_graph, predict, predict_table

SMALL = {"layers": 2, "hidden": 16, "epochs": 30}


@cache
def trained(featureless=False):
    edges, nodes = tables()
    return fit(load_graph(edges=edges, nodes=nodes), featureless=featureless, **SMALL).model


def only(edges, nodes):
    return edges[edges.source.isin(nodes.id) & edges.target.isin(nodes.id)], nodes


def new_tables():
    """They lack the first class, and so have other means too."""
    edges, nodes = tables(seed=1)
    return only(edges, nodes[nodes.label != "blue"])


def loaded(edges, nodes, **options):
    return load_graph(edges=edges, nodes=nodes, **options)


def with_copied_tensors(graph):
    graph = graph.local_var()
    for key, values in list(graph.ndata.items()):
        graph.ndata[key] = values.clone()
    return graph


def saved_and_loaded(graph):
    with tempfile.TemporaryDirectory() as folder:
        dgl.save_graphs(f"{folder}/graph.bin", graph)
        return dgl.load_graphs(f"{folder}/graph.bin")[0][0]


UNCHANGING = {
    "subgraph": lambda graph: graph.subgraph(graph.nodes()),
    "shuffled": lambda graph: graph.subgraph(torch.randperm(graph.num_nodes()).to(graph.idtype)),
    "reordered": lambda graph: dgl.reorder_graph(graph, "rcmk"),
    "clone": lambda graph: graph.clone(),
    "copied": with_copied_tensors,
    "deepcopy": copy.deepcopy,
    "pickled": lambda graph: pickle.loads(pickle.dumps(graph)),
    "int32": lambda graph: graph.int(),
    "unbatched": lambda graph: dgl.unbatch(dgl.batch([graph, graph]))[1],
    "saved": saved_and_loaded,
}


@pytest.mark.parametrize("like", [False, True])
@pytest.mark.parametrize("change", UNCHANGING)
def test_new_data_predicts_and_scores_the_same_after_any_copy(change, like):
    model, reference = trained(), loaded(*new_tables(), like=trained())
    graph = UNCHANGING[change](loaded(*new_tables(), like=model if like else None))
    gc.collect()
    assert_same_by_id(by_id(model, graph), by_id(model, reference))
    figures = evaluate(model, graph, subset="all")
    assert figures == evaluate(model, reference, subset="all")
    assert figures["accuracy"] > 0.9


@pytest.mark.parametrize("source", ["tables", "plain"])
def test_a_featureless_model_on_a_subgraph_that_lacks_node_0(source):
    whole = communities()
    if source == "tables":
        edges = pd.DataFrame(dict(zip(("source", "target"), whole.edges(), strict=True)))
        graph = loaded(edges, pd.DataFrame({"id": range(240), "label": whole.ndata["label"]}))
    else:
        graph = load_graph(whole)
    model = fit(graph, featureless=True, **SMALL).model
    rest = graph.subgraph(range(1, 240))
    table = predict_table(model, rest)
    assert table.id.astype(int).tolist() == list(range(1, 240))
    assert_close(predict(model, rest), model(rest, torch.eye(240)[1:]).detach())


def test_a_featureless_model_refuses_a_cut_graph_without_ids():
    graph = communities()
    model = fit(graph, featureless=True, **SMALL).model
    assert_close(predict(model, graph.clone()), predict(model, graph))
    for cut in graph.subgraph(range(1, 240)), dgl.remove_nodes(graph, [0]):
        with pytest.raises(InputError, match=r"load_graph\(graph, like=model\)"):
            predict(model, cut)
    rest = load_graph(graph, like=model).subgraph(range(1, 240))
    assert_close(predict(model, rest), model(rest, torch.eye(240)[1:]).detach())


@pytest.mark.parametrize("like", [False, True])
def test_predictions_come_from_the_features_that_the_graph_holds_now(like):
    model = trained()
    graph = loaded(*new_tables(), like=model if like else None)
    graph.ndata["feat"].zero_()
    zeros = torch.zeros(graph.num_nodes(), model.settings["in_feats"])
    assert_close(predict(model, graph), model(graph, zeros).detach())


def test_edited_features_are_used_if_they_are_the_models_and_else_refused():
    model = trained()
    graph = loaded(*new_tables(), like=model)
    graph.ndata["feat"][3, 0] += 2
    assert_close(predict(model, graph), model(graph, graph.ndata["feat"]).detach())
    graph = loaded(*new_tables())
    graph.ndata["feat"][3, 0] += 2
    with pytest.raises(InputError, match=r"node 3.*like=model"):
        predict(model, graph)


def test_a_model_that_was_trained_on_edited_features_takes_only_such():
    def edited(graph):
        graph.ndata["feat"] = 2 * graph.ndata["feat"] + 1
        return graph

    model = fit(edited(loaded(*tables())), **SMALL).model
    for wrong in loaded(*tables()), edited(loaded(*new_tables())):
        with pytest.raises(InputError, match=r"like=model\) and make the same edit"):
            predict(model, wrong)
    expected = edited(loaded(*new_tables(), like=trained()))
    actual = predict(model, edited(loaded(*new_tables(), like=model)))
    assert_close(actual, model(expected, expected.ndata["feat"]).detach())


def test_features_that_were_copied_without_their_stamps_are_right_or_refused():
    def bare(graph):
        return dgl.batch([graph], ndata=["feat", "label"])

    with pytest.raises(InputError, match=r"copied from one.*like=model"):
        predict(trained(), bare(loaded(*new_tables())))
    graph = loaded(*new_tables(), like=trained())
    assert_close(predict(trained(), bare(graph)), predict(trained(), graph))


def test_class_names_outlast_corrections_and_not_a_renumbering():
    edges, nodes = new_tables()
    nodes = pd.concat([nodes[nodes.label == "red"], nodes[nodes.label == "green"][:1]])
    graph = loaded(*only(edges, nodes))
    graph.ndata["label"][:2] = graph.ndata["label"][-1].item()
    assert describe(graph)["classes"] == {"green": 3, "red": 38}
    graph.ndata["label"] = 1 - graph.ndata["label"]
    assert describe(graph)["classes"] == {"0": 38, "1": 3}


def test_seen_nodes_are_known_in_a_cut_graph_without_ids():
    graph = communities()
    model, test = fit(graph, **SMALL).model, graph.ndata["test_mask"]
    for split in "train", "val", "test":
        del graph.ndata[f"{split}_mask"]
    assert evaluate(model, graph.subgraph(range(1, 240)))["nodes"] == test[1:].sum()
    one_class = graph.subgraph(graph.ndata["label"] == 1)
    one_class.ndata["label"][:4] = 0
    assert evaluate(model, one_class)["nodes"] == test[1::3].sum()


def test_old_nodes_keep_their_ids_when_one_is_removed_and_one_added():
    edges, nodes = tables()
    graph = loaded(edges, nodes)
    graph.remove_nodes([0])
    graph.add_nodes(1)
    assert predict_table(trained(), graph).id.tolist() == [*nodes.id[1:], "added-119"]
    assert evaluate(trained(), graph, subset="all")["nodes"] == 119


def test_a_model_that_was_trained_on_a_subgraph_reads_new_tables():
    edges, nodes = tables()
    graph = loaded(edges, nodes)
    model = fit(graph.subgraph(range(20, 120)), **SMALL).model
    assert loaded(edges, nodes[::-1], like=model).ndata["feat"].equal(graph.ndata["feat"].flip(0))
    assert (predict_table(model, graph).label == nodes.label).mean() > 0.9


def test_graphs_that_were_loaded_apart_are_encoded_for_the_model_or_refused():
    first, second = loaded(*tables(seed=2)), loaded(*new_tables())
    both = dgl.batch([first, second])
    expected = torch.cat([predict(trained(), first), predict(trained(), second)])
    assert_close(predict(trained(), both), expected)
    assert evaluate(trained(), both, subset="all")["accuracy"] > 0.9
    for graphs in both, [first, second]:
        with pytest.raises(InputError, match="loaded one by one"):
            fit(graphs, **SMALL)


def test_long_and_unusual_ids_survive():
    edges, nodes = tables()
    names = dict(
        zip(nodes.id, ["é" * 30 + "1", "é" * 30 + "2", "007", "7", "x" * 40], strict=False)
    )
    edges, nodes = edges.replace(names), nodes.replace({"id": names})
    graph = loaded(edges, nodes).subgraph([4, 3, 2, 1, 0])
    assert predict_table(trained(), graph).id.tolist() == nodes.id[4::-1].tolist()


def test_a_graph_that_another_program_saved_is_right_or_refused(tmp_path):
    run = fit(loaded(*tables()), **SMALL, out=tmp_path / "run")
    for name, like in ("like", run.model), ("unlike", None):
        dgl.save_graphs(str(tmp_path / f"{name}.bin"), loaded(*new_tables(), like=like))

    def predicted(name):
        files = [tmp_path / "run", tmp_path / f"{name}.bin", "--out", tmp_path / "out.csv"]
        command = [sys.executable, "-m", "gcnii_dgl", "predict", *files]
        return subprocess.run(command, capture_output=True, text=True)

    assert predicted("like").returncode == 0
    expected = predict_table(run.model, loaded(*new_tables()))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected, check_dtype=False)
    refused = predicted("unlike")
    assert (refused.returncode, "like=model" in refused.stderr) == (2, True)


STEPS = st.tuples(st.sampled_from([*UNCHANGING, "cut", "remove", "add"]), st.integers(0, 999))


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=1, max_size=5), st.booleans(), st.booleans())
def test_any_chain_of_operations_predicts_as_the_same_tables_do(steps, like, featureless):
    model, (edges, nodes) = trained(featureless), new_tables()
    graph = loaded(edges, nodes, like=model if like else None)
    if featureless:  # DGL can neither add rows to a sparse field, nor split or save one.
        graph.ndata["feat"] = graph.ndata["feat"].to_dense()
    graph.ndata["row"] = torch.arange(1, len(nodes) + 1)  # The test's own record. 0 is added.
    for name, seed in steps:
        torch.manual_seed(seed)
        some = torch.randperm(graph.num_nodes()).to(graph.idtype)
        if name == "cut":
            graph = graph.subgraph(some[5:])
        elif name == "remove":
            graph.remove_nodes(some[:3])
        elif name == "add":
            graph.add_nodes(2)
        else:
            graph = UNCHANGING[name](graph)
    rows = graph.ndata["row"].numpy()
    expected = by_id(
        model, loaded(*only(edges, nodes.iloc[np.sort(rows[rows > 0]) - 1]), like=model)
    )
    actual = by_id(model, graph)
    assert actual.index.str.startswith("added-").sum() == (rows == 0).sum()
    assert_same_by_id(actual.loc[expected.index], expected)
