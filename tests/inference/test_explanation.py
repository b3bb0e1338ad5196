"""What a prediction owes to neighbours and columns."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import communities, dense_operator

from gcnii_dgl import GCN, InputError, explain, fit, load_graph, predict, predict_table


def people(count=200):
    """Each person has one friend, whose `age` alone decides the label."""
    generator, names = np.random.default_rng(0), np.array([f"p{n}" for n in range(count)])
    age = generator.normal(size=count)
    columns = {"id": names, "age": age, "noise": generator.normal(size=count)}
    columns |= {"town": generator.choice(list("xyz"), count)}
    nodes = pd.DataFrame(
        columns | {"label": np.where(age[np.arange(count) ^ 1] > 0, "old", "young")}
    )
    return pd.DataFrame({"source": names[::2], "target": names[1::2]}), nodes


def test_a_linear_models_effects_are_its_terms():
    graph, model = communities(30), GCN(8, 4, 3, 1).eval()
    found, feat = explain(model, graph, 4, top=99), graph.ndata["feat"]
    weight, chosen = model.layers[0].weight.detach(), predict(model, graph)[4].argmax()
    direction = weight[:, chosen] - (weight.sum(1) - weight[:, chosen]) / 2
    terms = (dense_operator(graph)[4, :, None] * feat * direction).numpy()
    assert found.neighbours.effect.values == pytest.approx(
        terms.sum(1)[found.neighbours.id], abs=1e-5
    )
    assert len(found.neighbours) == np.count_nonzero(terms.sum(1))
    by_name = found.columns.set_index("column").effect
    assert [by_name[f"feature {n}"] for n in range(8)] == pytest.approx(terms.sum(0), abs=1e-5)


@pytest.mark.parametrize("options", [{"bins": 3, "label_inputs": False}, {"label_inputs": True}])
def test_the_friend_and_the_column_that_decide_come_first(options):
    edges, nodes = people()
    graph = load_graph(edges=edges, nodes=nodes)
    model = fit(graph, "resgcnii", layers=2, **options).model
    node = int(nodes.age[nodes.age[np.arange(200) ^ 1].abs().values < 0.3].abs().idxmax()) ^ 1
    found = explain(model, graph, f"p{node}")
    assert found.prediction == pytest.approx(
        predict_table(model, graph).iloc[node].to_dict(), abs=1e-5
    )
    assert found.neighbours[["id", "hops"]].values.tolist()[0] == [f"p{node ^ 1}", 1]
    assert found.columns.column[0] == "age"
    assert set(found.columns.column) <= {"age", "noise", "town", "(known labels)"}
    assert found.neighbours.effect.sum() == pytest.approx(found.columns.effect.sum(), rel=1e-4)


@pytest.mark.parametrize("model", ["gcnii", "resgcnii", "gcn", "chebnet", "appnp"])
@pytest.mark.parametrize("varied", [16, 1 << 24])
def test_effects_add_up_to_the_distance_from_zeros(model, varied, monkeypatch):
    monkeypatch.setattr("gcnii_dgl.inference.explanation._VARIED_ELEMENTS", varied)
    graph = communities()
    model = fit(graph, model, layers=2, epochs=20, scale_features=False, label_inputs=False).model
    found, blank = explain(model, graph, 7, top=999), graph.local_var()
    blank.ndata["feat"] = graph.ndata["feat"].index_fill(0, torch.tensor(found.neighbours.id), 0)
    own, start = predict(model, graph)[7], predict(model, blank)[7]
    lead = 1.5 * ((own - start)[own.argmax()] - (own - start).mean())
    assert found.neighbours.effect.sum() == pytest.approx(lead.item(), rel=0.05, abs=0.02)


def test_the_command_and_its_refusals(gcnii, tmp_path):
    for name, table in zip(("edges", "nodes"), people(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    data = ("--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv")
    gcnii("train", *data, "--epochs", 5, "--out", run := tmp_path / "run")
    found = json.loads(gcnii("explain", run, *data, "--node", "p4", "--json")[1])
    assert {row["id"] for row in found["neighbours"]} == {"p4", "p5"}
    assert "town" in gcnii("explain", run, *data, "--node", "p4")[1]
    assert "No node has the id 'q'" in gcnii("explain", run, *data, "--node", "q")[2]
    with pytest.raises(InputError, match="GNNExplainer"):
        explain(torch.nn.Linear(8, 3), communities(), 0)
