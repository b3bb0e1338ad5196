"""Checks that every process runs. Each compares its share with one process's result."""

import sys
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import gcnii_dgl  # noqa: F401  Lets DGL import.

import dgl  # isort: skip
from helpers import assert_close, communities, same_weights, tables

from gcnii_dgl import (
    APPNP,
    GCN,
    GCNII,
    ChebNet,
    InputError,
    ResGCNII,
    evaluate,
    fit,
    load_graph,
    load_model,
    load_part,
    partition,
    predict,
    predict_table,
)
from gcnii_dgl.batching.clusters import cluster_feed
from gcnii_dgl.batching.neighbors import neighbor_feed
from gcnii_dgl.processes import Team
from gcnii_dgl.tasks.training_data import training_data

TEAM, FOLDER = Team.current(), Path(sys.argv[-1])


def alone():
    return patch.object(Team, "current", Team)


def cut(graph, name):
    TEAM.lead(lambda: partition(graph, TEAM.size, FOLDER / name))
    return load_part(FOLDER / name)


def example(directed, weighted):
    torch.manual_seed(0)
    graph = communities(90)
    if directed:  # With loops and parallel edges.
        graph = dgl.add_edges(graph, *torch.randint(90, (2, 200)))
    if weighted:
        graph.edata["weight"] = torch.randint(4, [graph.num_edges()]) / 2
    return graph


def logits_and_gradients(directed, weighted):
    graph = example(directed, weighted)
    part = cut(graph, f"{directed}-{weighted}")
    nodes, direction = part.ndata["node"], torch.randn(90, 3)
    for model in (
        GCNII(8, 16, 3, 5, dropout=0),
        GCNII(8, 16, 3, 5, dropout=0, variant=True, recompute=True),
        GCNII(8, 16, 3, 3, dropout=0).double(),
        ResGCNII(8, 16, 3, 5, dropout=0),
        ResGCNII(8, 16, 3, 5, dropout=0, recompute=True).double(),
        GCN(8, 16, 3, 3, dropout=0, bias=True),
        ChebNet(8, 16, 3, order=3, dropout=0, recompute=True),
        APPNP(8, 16, 3, dropout=0),
    ):
        expected = model(graph, graph.ndata["feat"], graph.edata.get("weight"))
        actual = model(part, part.ndata["feat"], part.edata.get("weight"))
        assert_close(actual, expected[nodes])
        whole = torch.autograd.grad((expected * direction).sum(), list(model.parameters()))
        (actual * direction[nodes]).sum().backward()
        for weight, gradient in zip(model.parameters(), whole, strict=True):
            torch.distributed.all_reduce(weight.grad)
            assert_close(weight.grad, gradient)


def training_when_a_part_has_no_training_node():
    graph = example(directed=True, weighted=True)
    last = TEAM.each(lambda: load_part(FOLDER / "True-True").ndata["node"])[-1]
    graph.ndata["train_mask"][last] = graph.ndata["val_mask"][last] = False
    part = cut(graph, "unlabelled")
    assert not TEAM.each(lambda: part.ndata["train_mask"].any())[-1]
    for more in {"consistency": 0}, {"recompute": True, "consistency": 20}:
        options = {"layers": 4, "dropout": 0, "epochs": 6} | more
        run = fit(part, **options, out=FOLDER / "run", overwrite=True)
        with alone():
            expected = fit(graph, **options)
        for column in "train_loss", "val_loss", "val_accuracy":
            assert run.history[column].tolist() == pytest.approx(expected.history[column], rel=1e-4)
        assert run.test_accuracy == expected.test_accuracy
        assert_close(
            predict(load_model(FOLDER / "run"), graph), predict(expected.model, graph), 1e-3
        )
    for name, hashes in vars(load_model(FOLDER / "run").gcnii_schema.seen).items():
        assert (hashes == getattr(expected.model.gcnii_schema.seen, name)).all()
    with pytest.raises(InputError, match="already holds a run"):
        fit(part, out=FOLDER / "run")
    with pytest.raises(InputError, match="not on its parts"):
        fit(part, "spectral")


def labels_as_inputs_on_parts():
    graph = communities()
    graph.ndata["label"][:5] = -1
    part = cut(graph, "known")
    run = fit(part, "resgcnii", layers=3, bins=4, epochs=40)
    assert run.model.label_feats == 3
    assert run.test_accuracy > 0.9
    own = predict(run.model, part)
    with alone():
        assert_close(own, predict(run.model, graph)[part.ndata["node"]], 1e-4)
        assert evaluate(run.model, graph)["accuracy"] == pytest.approx(run.test_accuracy)
        assert_close(
            run.model.ramps.start, fit(graph, "resgcnii", bins=4, epochs=1).model.ramps.start
        )
    graph.ndata["label"][graph.ndata["test_mask"] & (graph.ndata["label"] >= 0)] = 0
    assert same_weights(
        fit(cut(graph, "relabelled"), "resgcnii", layers=3, bins=4, epochs=40).model, run.model
    )


def predictions_under_the_users_ids():
    edges, nodes = tables()
    graph = load_graph(edges=edges, nodes=nodes)
    part = cut(graph, "tables")
    model = fit(part, epochs=5).model
    table, expected = predict_table(model, part), predict_table(model, graph)
    if TEAM.is_lead:
        assert table[["id", "label"]].values.tolist() == expected[["id", "label"]].values.tolist()
    changed = cut(load_graph(edges=edges, nodes=nodes[["id", "label", "score"]]), "changed")
    with pytest.raises(InputError, match="--like"):
        predict(model, changed)


def further_training_tests_no_seen_node():
    edges, nodes = tables()
    model = fit(cut(load_graph(edges=edges, nodes=nodes), "first"), epochs=30).model
    other_split = load_graph(edges=edges, nodes=nodes, seed=5)
    with alone():
        expected = fit(other_split, deepcopy(model), epochs=1, lr=0)
    run = fit(cut(other_split, "second"), model, epochs=1, lr=0)
    assert (run.val_accuracy, run.test_accuracy) == (expected.val_accuracy, expected.test_accuracy)
    assert len(model.gcnii_schema.seen.tested) == 24


def numbers_and_rare_classes():
    graph = communities()
    label, noise = graph.ndata["label"], graph.ndata["feat"][:, 7]
    for task, target in ("regression", 100 * label + noise), (None, (label + noise > 2).long()):
        graph.ndata["label"] = target
        loaded, options = load_graph(graph, task=task), {"layers": 2, "dropout": 0, "epochs": 9}
        with alone():
            expected = fit(loaded, **options, callbacks=[lambda figures: figures["epoch"] == 7])
        part = cut(loaded, str(task))
        run = fit(part, **options, callbacks=[lambda figures: figures["epoch"] == 7])
        assert run.kept.scores == pytest.approx(expected.kept.scores, rel=1e-3)
        assert task or run.threshold == pytest.approx(expected.threshold, rel=1e-2)
        assert_close(
            predict(run.model, part), predict(expected.model, loaded)[part.ndata["node"]], 1e-3
        )


def statistics_are_shared_or_refused():
    class Normed(GCNII):
        def __init__(self, norm):
            super().__init__(8, 8, 3, 2)
            self.norm = norm

        def step(self, *arguments):
            return self.norm(super().step(*arguments))

    part = load_part(FOLDER / "False-False")
    with pytest.raises(InputError, match="BatchNorm"):
        fit(part, Normed(torch.nn.BatchNorm1d(8)), epochs=1)
    model = fit(part, Normed(torch.nn.LayerNorm(8)), epochs=2).model
    assert_close(predict(model, part), predict(model, example(False, False))[part.ndata["node"]])
    run = fit(graph := communities(), Normed(torch.nn.BatchNorm1d(8)), batch_size=40, epochs=3)
    val = graph.ndata["val_mask"]
    loss = torch.nn.functional.cross_entropy(
        predict(run.model, graph)[val], graph.ndata["label"][val]
    )
    assert loss.item() == pytest.approx(run.kept.val_loss, rel=1e-4)


def every_process_has_the_same_data_and_model():
    parts, graph = (
        [load_part(FOLDER / name) for name in ("False-False", "True-False")],
        communities(),
    )
    torch.manual_seed(TEAM.rank)
    model, options = GCNII(8, 8, 3, 2), {"epochs": 2, "out": FOLDER / "own", "resume": True}
    for attempt in partial(fit, epochs=1), partial(predict, model):
        with pytest.raises(InputError, match="different sets of parts"):
            attempt(parts[TEAM.is_lead])
    with pytest.raises(InputError, match="different models"):
        predict(model, parts[0])
    graph.ndata["feat"] = graph.ndata["feat"] + TEAM.rank
    with pytest.raises(InputError, match="different data"):
        fit(graph, batching="cluster", epochs=1)
    fit(parts[0], model, **options)
    assert fit(parts[0], again := GCNII(8, 8, 3, 2), **options).model is again
    assert same_weights(again, model)


def batches_are_shared_out():
    graph = communities()
    graph.ndata["feat"] = torch.arange(240.0)[:, None]
    data = training_data(graph).graphs[0]
    for feed in (
        neighbor_feed(data, [2], 1, 7, 0, TEAM),
        neighbor_feed(data, [2], 1, 1, 0, TEAM),
        cluster_feed(data, 50, TEAM),
        cluster_feed(data, 1, TEAM),
    ):
        shares = []
        for epoch in range(2):
            torch.manual_seed(epoch)
            batches = list(feed())
            shares.append([int(node) for batch in batches for node in batch.feat[batch.rows]])
            assert sorted(sum(TEAM.each(lambda: shares[-1]), [])) == data.nodes["train"].tolist()  # noqa: B023, RUF017
            assert len(set(TEAM.each(lambda: tuple(b.ends_step for b in batches)))) == 1  # noqa: B023
        assert set(shares[0]) != set(shares[1])


def data_parallel_training():
    graph = communities()
    graph.ndata["train_mask"][graph.ndata["train_mask"].nonzero()[0]] = False  # 79: uneven.
    options = {"layers": 2, "dropout": 0, "epochs": 4, "consistency": 0}
    run = fit(graph, fanouts=(-1, -1), **options)
    with alone():
        expected = fit(graph, **options)
    for column in "train_loss", "val_loss", "val_accuracy":
        assert run.history[column].tolist() == pytest.approx(expected.history[column], rel=1e-4)
    assert run.test_accuracy == expected.test_accuracy
    for batching in {"batch_size": 4}, {"fanouts": (3, 3), "batch_size": 13}:
        run = fit(graph, layers=2, epochs=12, **batching)
        assert run.test_accuracy > 0.85
        assert same_weights(run.model, TEAM.lead(lambda: run.model))  # noqa: B023
    with pytest.raises(InputError, match="gcnii partition"):
        fit(graph)


if __name__ == "__main__":
    with TEAM.connected(torch.device("cpu"), 120):
        for kind in (False, False), (True, False), (True, True):
            logits_and_gradients(*kind)
        training_when_a_part_has_no_training_node()
        labels_as_inputs_on_parts()
        predictions_under_the_users_ids()
        further_training_tests_no_seen_node()
        numbers_and_rare_classes()
        statistics_are_shared_or_refused()
        every_process_has_the_same_data_and_model()
        batches_are_shared_out()
        data_parallel_training()
    print("checked")
