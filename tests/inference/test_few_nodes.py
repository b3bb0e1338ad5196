"""Some nodes' rows, from their neighbourhoods alone."""

from functools import cache
from unittest.mock import patch

import dgl
import pandas as pd
import pytest
import torch
from helpers import assert_close, communities, tables
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNII, InputError, fit, load_graph, node_numbers, predict, predict_table
from gcnii_dgl.batching.features import Features

NODES = 1500


@cache
def trained(name, form="dense"):
    graph = communities(NODES)
    graph.ndata["label"][::7] = -1
    if form == "sparse":
        graph.ndata["feat"] = graph.ndata["feat"].relu().to_sparse()
    if form == "weighted and directed":
        graph = dgl.remove_edges(graph, torch.arange(0, graph.num_edges(), 3))
        graph.edata["weight"] = torch.rand(graph.num_edges())
    return fit(graph, name, layers=2, hidden=8, epochs=3).model, graph


@pytest.mark.parametrize("form", ["dense", "sparse", "weighted and directed"])
@pytest.mark.parametrize("name", ["gcnii", "resgcnii", "gcn", "chebnet", "appnp"])
@given(nodes=st.lists(st.integers(0, NODES - 1), max_size=4), embeddings=st.booleans())
def test_the_rows_are_the_whole_graphs(name, form, nodes, embeddings):
    model, graph = trained(name, form)
    whole = predict(model, graph, embeddings=embeddings)
    rows = predict(model, graph, nodes=nodes * 2, embeddings=embeddings)
    assert_close(rows, whole[nodes * 2])


def test_a_few_nodes_read_their_neighbourhoods_and_many_read_the_graph():
    model, graph = trained("gcnii")
    with patch.object(Features, "rows", autospec=True, side_effect=Features.rows) as rows:
        predict(model, graph, nodes=[5])
        reached = dgl.khop_in_subgraph(graph, [5], 2)[0].ndata[dgl.NID]
        assert rows.call_args.args[1].sort().values.tolist() == sorted(reached.tolist())
        mask = graph.ndata["train_mask"]
        assert_close(predict(model, graph, nodes=mask), predict(model, graph)[mask])
        assert rows.call_count == 1


def test_edits_between_calls_count():
    model, graph = trained("resgcnii")
    graph = graph.clone()
    graph.ndata["label"] = graph.ndata["label"].clone()
    before, neighbours = predict(model, graph, nodes=[0]), graph.predecessors(0)
    graph.ndata["label"].numpy()[neighbours] = 2  # In place, and unseen by torch.
    assert not torch.allclose(predict(model, graph, nodes=[0]), before)
    graph.add_nodes(1, {"feat": torch.ones(1, 8), "label": torch.tensor([-1])})
    graph.add_edges([NODES, 0], [0, NODES])
    assert_close(predict(model, graph, nodes=[NODES, 0]), predict(model, graph.clone())[[NODES, 0]])


def test_a_changed_model_and_batches_give_the_same_rows():
    model, graph = GCNII(8, 8, 3, 2), communities(NODES)
    assert_close(predict(model, graph, 400, nodes=3), predict(model, graph)[3:4])
    model.output.register_forward_hook(lambda _, inputs, out: out - out.mean(0))
    assert_close(predict(model, graph, nodes=[3]), predict(model, graph)[3:4])


@pytest.mark.parametrize("nodes", [[-1], [NODES], [0.5], ["a"], [[1, 2]], [True, False]])
def test_anything_but_node_numbers_is_refused(nodes):
    with pytest.raises(InputError, match="node numbers from 0 to 1499"):
        predict(*trained("gcnii"), nodes=nodes)


def test_a_feature_within_reach_must_be_finite():
    graph = communities(NODES)
    graph.ndata["feat"][9, 2] = torch.nan
    with pytest.raises(InputError, match="feature 2 in row 9"):
        predict(GCNII(8, 8, 3, 2), graph, nodes=[9])


def test_ids_choose_the_rows_in_python_and_in_the_command(gcnii, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table, name in zip(tables(), ("edges.csv", "nodes.csv"), strict=True):
        table.to_csv(name, index=False)
    graph, ids = load_graph(edges="edges.csv", nodes="nodes.csv"), ["n077", "n003"]
    model = fit(graph, layers=1, epochs=3, out="run").model
    expected = predict_table(model, graph).set_index("id").loc[ids].reset_index()
    pd.testing.assert_frame_equal(
        predict_table(model, graph, nodes=node_numbers(graph, ids)), expected
    )

    (tmp_path / "ids.txt").write_bytes("n077\r\nn003\r\n\r\n".encode("utf-8-sig"))
    command = "predict", "run", "--edges", "edges.csv", "--nodes", "nodes.csv", "--only"
    for only in "n077, n003", "@ids.txt":
        assert gcnii(*command, only)[0] == 0
        written = pd.read_csv("predictions.csv")
        assert (written.id.tolist(), written.label.tolist()) == (ids, expected.label.tolist())
    for arguments, cause in {
        ("n077,n999",): "No node has the id 'n999'",
        ("@absent.txt",): "no file of ids",
        (",",): "names no node",
        ("@ids.txt", "--out", "ids.txt"): "one of the inputs",
    }.items():
        status, _, said = gcnii(*command, *arguments)
        assert (status, cause in said) == (2, True)
