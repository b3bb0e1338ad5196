import tracemalloc
from unittest.mock import patch

import dgl.nn
import pytest
import torch
from helpers import assert_close, communities, dense_model, dense_operator, graphs
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNII, InputError, LayeredModel, predict
from gcnii_dgl.kernels.buffers import release_spares
from gcnii_dgl.propagation import Propagation


@given(graphs(), st.none() | st.integers(1, 13), st.booleans(), st.booleans(), st.booleans())
def test_layerwise_inference_equals_the_formula(case, batch_size, variant, residual, sparse):
    graph, weights = case
    feat = torch.randn(graph.num_nodes(), 3)
    graph.ndata["feat"] = feat.to_sparse() if sparse else feat
    if weights is not None:
        graph.edata["weight"] = weights
    model = GCNII(3, 9, 2, num_layers=3, variant=variant, residual=residual)
    expected = dense_model(model, dense_operator(graph, weights), feat, add=residual)
    assert_close(predict(model, graph, batch_size), expected)
    assert model.training


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_embeddings(dtype):
    graph, model = communities(), GCNII(8, 16, 3, num_layers=4).to(dtype).eval()
    expected = model.embed(graph, graph.ndata["feat"])
    assert_close(predict(model, graph, 50, embeddings=True), expected)


def test_features_of_a_large_graph_are_encoded_in_batches(monkeypatch):
    monkeypatch.setattr("gcnii_dgl.batching.inference.BATCH_ELEMENTS", 16 * 50)
    graph, model = communities(), GCNII(8, 16, 3, num_layers=4)
    graph.edata["weight"] = weights = torch.rand(graph.num_edges())
    expected = dense_model(model, dense_operator(graph, weights), graph.ndata["feat"])
    assert_close(predict(model, graph), expected)


def test_memory_does_not_grow_with_depth():
    graph, peaks = communities(3000), []
    for layers in 3, 3, 30:
        model = GCNII(8, 64, 3, num_layers=layers)
        release_spares()
        tracemalloc.start()  # The kernels' matrices come from NumPy, which reports to it.
        predict(model, graph, 500)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 3 * 3000 * 64 * 4 < peaks[2] < 1.2 * peaks[1]


def test_bad_arguments():
    graph = communities()
    with pytest.raises(InputError, match="batch_size"):
        predict(GCNII(8, 8, 3, 2), graph, 0)
    with pytest.raises(InputError, match=r"\(240, 8\).*5 features"):
        predict(GCNII(5, 8, 3, 2), graph)


class OwnSteps(LayeredModel):
    def __init__(self):
        super().__init__(2, 8, recompute=False)
        self.conv = dgl.nn.SAGEConv(8, 8, "mean")

    def encode(self, feat):
        return feat

    decode = encode

    def step(self, index, graph, hidden, initial, weight):
        return self.conv(graph, hidden) + initial


def test_steps_that_hold_dgls_layers_get_a_graph():
    graph, model = communities(), OwnSteps()
    feat = graph.ndata["feat"]
    expected = model.conv(graph, model.conv(graph, feat) + feat) + feat
    assert_close(predict(model, graph, 50), expected)


def test_a_subclass_with_our_layers_is_still_batched():
    model = type("Mine", (GCNII,), {})(8, 8, 3, 1)
    with patch.object(Propagation, "block", autospec=True, side_effect=Propagation.block) as block:
        predict(model, communities(), 100)
    assert [len(call.args[1]) for call in block.call_args_list] == [100, 100, 40]
