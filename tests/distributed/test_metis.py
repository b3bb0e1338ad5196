import dgl
import numpy as np
import pytest
import torch
from helpers import communities, random_graph

from gcnii_dgl.distributed.metis import metis_parts


@pytest.mark.parametrize(
    ("nodes", "edges", "count"), [(50, 200, 1), (50, 0, 4), (9, 30, 20), (300, 100, 64)]
)
def test_parts_hold_each_node_once_and_leave_no_trace(
    capfd, tmp_path, monkeypatch, nodes, edges, count
):
    monkeypatch.chdir(tmp_path)
    parts = metis_parts(random_graph(nodes, edges).int(), count)
    assert torch.cat(parts).sort().values.tolist() == list(range(nodes))
    assert all(len(part) for part in parts)
    assert (*capfd.readouterr(), list(tmp_path.iterdir())) == ("", "", [])


def test_parts_are_the_same_whatever_is_left_in_memory():
    graph, cuts = random_graph(3000, 6000), set()
    for seed in range(8):
        rng = np.random.default_rng(seed)
        assert [rng.integers(99, size=size) for size in rng.integers(9000, size=200)]
        cuts.add(tuple(torch.cat(metis_parts(graph, 200)).tolist()))
    assert len(cuts) == 1


def test_parts_follow_each_graph():
    for shift in 0, 1:
        order = torch.randperm(240)
        graph = dgl.graph(tuple(order[ends] for ends in communities(seed=shift).edges()))
        for part in metis_parts(graph, 3):
            assert (order.argsort()[part] % 3).bincount().max() > 0.9 * len(part)
