"""A label for each of many graphs."""

import json

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close, communities, same_weights

from gcnii_dgl import (
    InputError,
    PooledGCNII,
    describe,
    evaluate,
    fit,
    load_graph,
    load_model,
    predict,
    predict_table,
    tune,
)

QUICK = {"epochs": 25, "hidden": 16, "layers": 2, "lr": 0.02, "batch_size": 16}


def chains(count=80, seed=0):
    """Rings, labelled 1, and paths, whose nodes are of random kinds."""
    generator, items = np.random.default_rng(seed), []
    for index in range(count):
        size = int(generator.integers(4, 10))
        sources = torch.arange(size - 1 + index % 2)
        graph = dgl.to_bidirected(dgl.graph((sources, (sources + 1) % size)))
        graph.ndata["feat"] = torch.eye(3)[generator.integers(3, size=size)]
        items.append((graph, torch.tensor(index % 2)))
    return items


def tables(items):
    """The edges, the nodes and the graphs, with the nodes of each graph numbered from 0."""
    edges, nodes = [], []
    for index, (graph, _) in enumerate(items):
        edges += [(f"g{index}", *ends) for ends in torch.stack(graph.edges(), 1).tolist()]
        nodes += [(f"g{index}", n, "CNO"[k]) for n, k in enumerate(graph.ndata["feat"].argmax(1))]
    return (
        pd.DataFrame(edges, columns=["graph", "source", "target"]),
        pd.DataFrame(nodes, columns=["graph", "id", "element"]),
        pd.DataFrame({"graph": f"g{i}", "label": int(y)} for i, (_, y) in enumerate(items)),
    )


def write_tu(folder, items):
    joint = dgl.batch([graph for graph, _ in items])
    files = {
        "A": torch.stack(joint.edges(), 1) + 1,
        "graph_indicator": torch.repeat_interleave(joint.batch_num_nodes()) + 1,
        "node_labels": joint.ndata["feat"].argmax(1),
        "graph_labels": [label for _, label in items],
    }
    for name, values in files.items():
        np.savetxt(folder / f"CHAINS_{name}.txt", values, "%d", ", ")
    return folder


def write_csv_dataset(folder, items):
    names = {"graph": "graph_id", "source": "src_id", "target": "dst_id", "id": "node_id"}
    for name, table in zip(("edges", "nodes", "graphs"), tables(items), strict=True):
        table.rename(columns=names).to_csv(folder / f"{name}.csv", index=False)
    (folder / "meta.yaml").write_text(
        "dataset_name: chains\nedge_data: [{file_name: edges.csv}]\n"
        "node_data: [{file_name: nodes.csv}]\ngraph_data: {file_name: graphs.csv}\n"
    )
    return folder


def test_every_form_of_the_data_gives_the_same_graphs(tmp_path_factory):
    items = chains(20)
    edges, nodes, graphs = tables(items)
    by_node = nodes.merge(graphs).sort_values("id", kind="stable")
    distinct = edges.assign(source=edges.graph + "-" + edges.source.astype(str))
    distinct = distinct.assign(target=edges.graph + "-" + edges.target.astype(str))
    forms = [
        load_graph(items),
        load_graph(write_tu(tmp_path_factory.mktemp("tu"), items)),
        load_graph(write_csv_dataset(tmp_path_factory.mktemp("csv"), items)),
        load_graph(edges=edges, nodes=nodes, graphs=graphs),
        load_graph(edges=edges, nodes=by_node, graph_column="graph"),
        load_graph(
            edges=distinct[["source", "target"]],
            nodes=nodes.assign(id=nodes.graph + "-" + nodes.id.astype(str)),
            graphs=graphs,
        ),
    ]
    for joint in forms:
        assert describe(joint)["labelled graphs"] == 20
        for own, (graph, label) in zip(dgl.unbatch(joint), items, strict=True):
            assert torch.equal(own.ndata["feat"], graph.ndata["feat"])
            assert set(zip(*map(torch.Tensor.tolist, own.edges()), strict=True)) == set(
                zip(*map(torch.Tensor.tolist, graph.edges()), strict=True)
            )
            assert own.ndata["label"][0] == label


def test_the_model_pools_each_graph_by_itself():
    graphs, model = [graph for graph, _ in chains(5)], PooledGCNII(3, 8, 2, 2).eval()
    together = model(joint := dgl.batch(graphs), joint.ndata["feat"])
    for graph, row in zip(graphs, together, strict=True):
        hidden = model.through_steps(graph, graph.ndata["feat"], None, 2)
        rows = torch.nn.functional.layer_norm(hidden, [8])
        pooled = torch.cat([rows.mean(0), rows.sum(0) / 30, rows.amax(0) / 2])
        assert_close(row, model.output(model.pooled(pooled[None]).relu())[0], 1e-4)


class MeanOfNodes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = dgl.nn.GINConv(torch.nn.Linear(3, 16)), torch.nn.Linear(16, 2)

    def forward(self, graph, feat):
        graph.ndata["h"] = self.first(graph, feat).relu()
        return self.last(dgl.mean_nodes(graph, "h"))


@pytest.mark.parametrize("model", [None, "resgcnii", "own"])
def test_it_learns_and_every_way_to_predict_agrees(model, tmp_path):
    items, new = chains(300), chains(30, seed=1)
    if model == "own":
        torch.manual_seed(0)
        run = fit(items, MeanOfNodes(), epochs=40, lr=0.03, batch_size=16, out=tmp_path)
    else:
        run = fit(items, model, out=tmp_path, **QUICK)
    saved = load_model(tmp_path, MeanOfNodes() if model == "own" else None)
    assert evaluate(saved, items)["accuracy"] == run.test_accuracy
    logits, graphs = predict(saved, new), [graph for graph, _ in new]
    assert (logits.argmax(1) == torch.arange(30) % 2).float().mean() > 0.85
    assert_close(predict(saved, dgl.batch(graphs), 7), logits)
    assert_close(predict(saved, graphs[3]), logits[3:4])
    assert_close(predict(saved, dgl.data.utils.Subset(new, range(9)), nodes=[8, 1]), logits[[8, 1]])
    assert predict_table(saved, graphs).id.tolist() == list(range(30))
    if model != "resgcnii":
        assert_close(saved(joint := dgl.batch(graphs), joint.ndata["feat"]), logits)


def test_a_number_for_each_graph_without_features():
    items = [(dgl.graph(graph.edges()), 1000.0 + graph.num_nodes()) for graph, _ in chains()]
    run = fit(items, task="regression", **QUICK)
    assert run.test_r2 > 0.9
    assert_close(predict(run.model, items)[:, 0], [label for _, label in items], 2e-3)


def test_given_splits_are_kept_and_test_labels_change_no_weight():
    items = chains()
    flipped = [(graph, 1 - label) for graph, label in items[60:]]
    first, second = (
        fit(items[:40], val_graphs=items[40:60], test_graphs=test, **QUICK)
        for test in (items[60:], flipped)
    )
    assert same_weights(first.model, second.model)
    assert first.test_accuracy == pytest.approx(1 - second.test_accuracy)
    shuffled = items[:30:-1]
    assert evaluate(first.model, shuffled)["nodes"] == 20


def test_folds_tuning_and_resuming(tmp_path):
    items, options = chains(), QUICK | {"epochs": 4}
    assert len(fit(items, folds=3, **options).results) == 3
    assert len(tune(items, trials=2, **options).trials) == 2

    def interrupt(figures):
        if figures["epoch"] == 2:
            raise KeyboardInterrupt

    assert fit(items, out=tmp_path, callbacks=[interrupt], **options).interrupted
    resumed = fit(items, out=tmp_path, resume=True, **options)
    assert same_weights(resumed.model, fit(items, **options).model)


def test_the_command(gcnii, tmp_path):
    folder, run, out = write_tu(tmp_path, chains()), tmp_path / "run", tmp_path / "out.csv"
    trained = json.loads(gcnii("train", folder, "--epochs", 3, "--out", run, "--json")[1])
    scored = json.loads(gcnii("evaluate", run, folder, "--json")[1])
    assert (scored["accuracy"], scored["nodes"]) == (trained["test_accuracy"], 16)
    (folder / "CHAINS_graph_labels.txt").unlink()
    assert gcnii("predict", run, folder, "--only", "7,3", "--embeddings", "--out", out)[0] == 0
    assert pd.read_csv(out).id.tolist() == [7, 3]


def test_mistakes_are_named():
    items = chains(20)
    edges, nodes, graphs = tables(items)
    model, labeller = fit(items, epochs=1).model, fit(load_graph(), layers=1, epochs=1).model
    mixed = nodes.assign(label=np.arange(len(nodes)) % 2)
    reordered = dgl.reorder_graph(joint := load_graph(items), "custom", permute_config={
        "nodes_perm": torch.randperm(joint.num_nodes())
    })  # fmt: skip
    for attempt, message in [
        (lambda: load_graph(edges=edges, nodes=mixed, graph_column="graph"), "differ in their"),
        (lambda: load_graph(edges=edges, nodes=nodes, graphs=graphs[1:]), "graph is not in"),
        (lambda: load_graph(edges=edges, nodes=nodes, graphs=pd.concat([graphs] * 2)), "twice"),
        (lambda: load_graph(edges=edges, graphs=graphs), "table of nodes"),
        (lambda: fit([*items, (dgl.graph(([], [])), 0)]), "Graph 20 has no nodes"),
        (lambda: fit([*items, (dgl.graph(([0], [1])), 0)]), "same fields"),
        (lambda: fit([(graph, None) for graph, _ in items]), "Each graph needs a number"),
        (lambda: fit([*items, items[0][0]]), "all of them without"),
        (lambda: fit(items, batching="cluster"), "Leave out --batching"),
        (lambda: fit(items, task="links"), "one graph"),
        (lambda: fit(load_graph(), batching="graphs"), "many graphs"),
        (lambda: predict(model, reordered), "reordered"),
        (lambda: predict(labeller, joint), "labels nodes|features"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_small_graphs_of_a_node_task_share_their_steps(monkeypatch):
    small, steps = [communities(30, seed=seed) for seed in range(100)], []
    small[3].edata["weight"] = torch.rand(small[3].num_edges())
    monkeypatch.setattr("gcnii_dgl.training.loop.take_step", lambda *_: steps.append(1))
    run = fit(small[:90], val_graphs=small[90:], test_graphs=small[:9], layers=2, epochs=1)
    assert len(steps) == 2
    for graph in small[:9]:
        graph.edata.setdefault("weight", torch.ones(graph.num_edges()))
    right = [predict(run.model, each).argmax(1) == each.ndata["label"] for each in small[:9]]
    assert run.test_accuracy == pytest.approx(torch.cat(right).float().mean().item())
