import dgl
import numpy as np
import pytest
import torch
from helpers import assert_close, communities, graphs, same_weights, undirected
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNII, ChebNet, fit, load_graph, predict, prepare
from gcnii_dgl.batching.clusters import cluster_feed
from gcnii_dgl.batching.features import Features
from gcnii_dgl.batching.neighbors import NeighborSampler, neighbor_feed
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.subgraphs import Subgraphs
from gcnii_dgl.tasks.training_data import training_data

WAYS = {
    "blocks": {"fanouts": [3, 3, 3], "batch_size": 30},
    "neighbourhood": {"fanouts": "3,3", "batch_size": 30},
    "cluster": {"batching": "cluster", "batch_size": 60},
}


def numbered():
    graph = communities()
    graph.ndata["feat"][:, 0] = torch.arange(240)
    return training_data(graph).graphs[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda data: cluster_feed(data, 50, Team()),
        lambda data: cluster_feed(data, 1, Team()),
        lambda data: cluster_feed(data, 1000, Team()),
        lambda data: neighbor_feed(data, [2, 2], 2, 32, 0, Team()),
        lambda data: neighbor_feed(data, [2], 64, 32, 0, Team()),
    ],
)
def test_every_training_node_comes_once_an_epoch_with_its_label(make):
    data = numbered()
    batches = list(make(data)())
    nodes = torch.cat([batch.feat[batch.rows, 0] for batch in batches]).long()
    assert nodes.sort().values.tolist() == data.nodes["train"].tolist()
    assert torch.equal(torch.cat([batch.label for batch in batches]), nodes % 3)


def test_a_deep_batch_does_not_grow_with_depth():
    batches = neighbor_feed(numbered(), [2, 2], 64, 4, 0, Team())()
    assert max(len(batch.feat) for batch in batches) <= 4 * 3 * 3


def test_clusters_bring_their_neighbours_up_to_a_limit():
    data = numbered()
    for batch in cluster_feed(data, 120, Team())():
        inside = batch.graph.in_degrees(batch.rows.int())
        assert inside.tolist() == data.graph.in_degrees(batch.feat[batch.rows, 0].long()).tolist()
    assert max(len(batch.feat) for batch in cluster_feed(data, 16, Team())()) <= 4 * 16


def test_clusters_with_few_labels_add_up_to_the_full_graphs_step():
    """Without edges no batch misses anything, so only the order of a sum differs."""
    graph = communities()
    graph.remove_edges(torch.arange(graph.num_edges()))
    options = {"layers": 2, "epochs": 5, "dropout": 0, "weight_decay": 0.1}
    full, clusters = fit(graph, **options), fit(graph, **options, batch_size=50)
    torch.testing.assert_close(predict(clusters.model, graph), predict(full.model, graph))


def test_workers_draw_new_samples_in_each_epoch():
    feed = neighbor_feed(numbered(), [2], 1, 1000, 2, Team())
    first, second = ({int(n) for batch in feed() for n in batch.feat[:, 0]} for _ in range(2))
    assert first != second


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_learns_and_repeats(way, weighted):
    graph = communities()
    if weighted:
        graph.edata["weight"] = torch.rand(graph.num_edges()) + 0.5
    first, second = (fit(graph, layers=3, hidden=16, epochs=25, **WAYS[way]) for _ in range(2))
    assert first.val_accuracy > 0.85
    assert same_weights(first.model, second.model)


def test_workers_do_not_change_the_weights():
    graph = communities(3000)
    runs = [
        fit(graph, layers=2, epochs=2, fanouts=[4, 4], batch_size=400, workers=n) for n in (0, 2, 2)
    ]
    assert same_weights(runs[0].model, runs[1].model)
    assert same_weights(runs[1].model, runs[2].model)


def test_a_costly_validation_waits_for_several_epochs():
    graph = communities(3000)
    graph.ndata["train_mask"][30:] = False
    history = fit(graph, layers=2, epochs=40, patience=99, fanouts=[2, 2]).history
    assert 2 <= history["val_loss"].count() <= 5
    assert history["epoch"].tolist() == list(range(1, 41))
    assert history["val_loss"].notna().iloc[-1]


@pytest.mark.parametrize(("options", "validations"), [({}, 20), ({"fanouts": [1]}, 2)])
def test_very_few_labels_are_still_validated(options, validations):
    graph = communities(3000)
    graph.ndata["train_mask"] = graph.ndata["train_mask"] & (graph.nodes() < 20)
    history = fit(graph, "gcn", layers=1, epochs=20, **options).history
    assert history["val_loss"].count() == validations


@given(graphs(), st.data())
def test_a_cut_subgraph_is_the_prepared_graphs(case, data):
    graph, weights = case
    nodes = data.draw(st.lists(st.integers(0, graph.num_nodes() - 1), min_size=1, unique=True))
    samples = (
        Subgraphs(graph, weights).of(torch.tensor(nodes)),
        prepare(graph, weights).subgraph(nodes),
    )
    for model in GCNII(3, 4, 2, 2).eval(), ChebNet(3, 4, 2).eval():
        feat = torch.randn(len(nodes), 3)
        assert_close(*(model(each, feat, each.edata.get("weight")) for each in samples))
    ours, theirs = (sorted(torch.stack(each.edges(), 1).tolist()) for each in samples)
    assert ours == theirs


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_mapped_features_are_read_in_batches(tmp_path, monkeypatch, dtype):
    graph, path = communities(), tmp_path / "features.npy"
    np.save(path, graph.ndata["feat"].numpy().astype(dtype))
    graph = load_graph(graph, features=path)
    with path.open("r+b") as file:  # A mapping sees the file change, and a copy does not.
        file.seek(-np.dtype(dtype).itemsize, 2)
        file.write(dtype(3).tobytes())
    assert graph.ndata["feat"][-1, -1] == 3

    sizes, rows = [], Features.rows
    monkeypatch.setattr(Features, "rows", lambda *a: sizes.append(len(rows(*a))) or rows(*a))
    monkeypatch.setattr("gcnii_dgl.batching.inference.BATCH_ELEMENTS", 16 * 80)
    monkeypatch.setattr("gcnii_dgl.batching.features._SAMPLED_ELEMENTS", 8 * 100)
    monkeypatch.setattr("gcnii_dgl.batching.features._MIN_SAMPLED_ROWS", 1)
    run = fit(graph, layers=2, hidden=16, epochs=25, batching="cluster", batch_size=60)
    assert run.val_accuracy > 0.85
    assert predict(run.model, graph, 50).shape == (240, 3)
    assert max(sizes) <= 200


def test_neighbour_batches_leave_dgls_generator_alone():
    draws = []
    for trains in False, True:
        dgl.seed(1)
        if trains:
            fit(communities(), layers=2, epochs=1, fanouts=(3, 3), batch_size=20)
        draws.append(dgl.random.choice(10**6, 5).tolist())
    assert draws[0] == draws[1]


@pytest.mark.parametrize("as_blocks", [False, True])
def test_each_set_of_neighbours_is_equally_likely(as_blocks):
    stars = prepare(dgl.batch([undirected([0] * 5, [1, 2, 3, 4, 5])] * 4000))
    sampler, hubs = NeighborSampler(stars, [2], as_blocks), torch.arange(4000) * 6
    inputs = sampler.sample(hubs, np.random.default_rng(0))[0]
    assert inputs[:4000].equal(hubs)
    counts = (inputs[4000:].sort().values.view(4000, 2) % 6).unique(dim=0, return_counts=True)[1]
    assert len(counts) == 10
    assert (counts - 400).abs().max() < 4 * 19  # The deviation of a binomial count.
