"""ResGCNII against a dense float64 formula, in each way of running it."""

import copy
from unittest.mock import patch

import dgl
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import (
    assert_close,
    assert_same_with_gradients,
    communities,
    dense_operator,
    graphs,
    random_graph,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    InputError,
    ResGCNII,
    ResGCNIIConv,
    fit,
    frequency_response,
    load_model,
    predict,
    prepare,
)
from gcnii_dgl.nn.ramps import Ramps
from gcnii_dgl.propagation import tiles


def normalised(rows):
    centred = rows.double() - rows.double().mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()


def dense_layer(conv, operator, feat, feat_0):
    support = (1 - conv.alpha) * operator @ normalised(feat) + conv.alpha * feat_0.double()
    own = normalised(feat) @ conv.own_weight.double()
    return feat + (support @ conv.weight.double() + own + conv.bias).relu()


def dense_model(model, graph, feat, known):
    degrees = graph.in_degrees().double()[:, None] + 1  # These graphs have no loops of their own.
    total = feat.double() @ model.input.weight.double().T + model.input.bias
    total = total + (degrees.log() - 1.5) * model.degree_weight
    hidden = initial = normalised((total + known.double() @ model.label_weight.double()).relu())
    for conv in model.layers:
        hidden = dense_layer(conv, dense_operator(graph), hidden, initial)
    return normalised(hidden) @ model.output.weight.double().T + model.output.bias


def with_biases(module):
    for name, weight in module.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    return module


def case(layers=3, width=24, **options):
    torch.manual_seed(0)
    graph, model = communities(), ResGCNII(8, width, 3, layers, label_feats=3, **options)
    known = torch.eye(3)[graph.ndata["label"]] * graph.ndata["train_mask"][:, None]
    return with_biases(model), graph, graph.ndata["feat"].clone().requires_grad_(), known


@given(graphs(), st.sampled_from([3, 16, 32, 40, 64, 70, 130]), st.sampled_from([0, 0.1, 1]))
def test_the_layer_equals_the_formula(drawn, width, alpha):
    graph, weights = drawn
    conv = with_biases(ResGCNIIConv(width, alpha))
    feat, feat_0 = (torch.randn(graph.num_nodes(), width, requires_grad=True) for _ in range(2))
    expected = dense_layer(conv, dense_operator(graph, weights), feat, feat_0)
    inputs = feat, feat_0, *conv.parameters()
    assert_same_with_gradients(conv(graph, feat, feat_0, weights), expected, inputs, 1e-4)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("tile", [1 << 21, 1000])
def test_the_model_equals_the_formula(recompute, tile):
    model, graph, feat, known = case(5, recompute=recompute)
    expected = dense_model(model.eval(), graph, feat, known)
    with patch.object(tiles, "TILE_ELEMENTS", tile):
        actual = model(graph, feat, known=known)
        assert_same_with_gradients(actual, expected, [feat, *model.parameters()], 1e-4)
        with torch.no_grad():
            assert_close(model(graph, feat, known=known), expected)


def test_a_row_far_from_zero_is_normalised_without_cancellation():
    graph, conv, feat = random_graph(9, 20), ResGCNIIConv(20), torch.randn(9, 20) + 1000
    expected = dense_layer(conv, dense_operator(graph), feat, 0 * feat) - feat
    assert_close(conv(graph, feat, 0 * feat) - feat, expected, 1e-3)


@pytest.mark.parametrize("way", ["float64", "hooked", "recomputed"])
def test_dropout_is_the_same_on_every_path(way):
    model, graph, feat, known = case(4, dropout=0.4, input_dropout=0.3)
    other = copy.deepcopy(model).double() if way == "float64" else copy.deepcopy(model)
    other.recompute = way == "recomputed"
    if way == "hooked":
        other.layers[1].register_forward_hook(lambda *_: None)
    results = []
    for each in model, other:
        torch.manual_seed(1)
        out = each(graph, feat, known=known)
        results.append([out, *torch.autograd.grad(out.square().sum(), [feat, *each.parameters()])])
    assert not torch.allclose(results[0][0], model.eval()(graph, feat, known=known))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)


def test_second_derivatives():
    model, graph, feat, known = case(2)
    model.eval()
    slopes = (
        torch.autograd.grad(out.square().sum(), feat, create_graph=True)[0]
        for out in (model(graph, feat, known=known), dense_model(model, graph, feat, known))
    )
    assert_same_with_gradients(*slopes, model.layers.parameters(), 1e-3)


def test_blocks_with_all_neighbours_equal_the_whole_graph():
    model, graph, feat, known = case(2)
    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(2)
    inputs, outputs, blocks = sampler.sample(prepare(graph), torch.tensor([5, 90, 7]))
    actual = model.eval()(blocks, feat[inputs], known=known[inputs])
    expected = dense_model(model, graph, feat, known)[outputs]
    assert_same_with_gradients(actual, expected, [feat, *model.parameters()], 1e-4)


def test_inference_in_batches_is_exact_and_steps_leave_their_input_alone():
    model, graph, *_ = case()
    assert_close(predict(model, graph, 50), predict(model, graph))
    hidden = torch.randn(240, 24)
    before = hidden.clone()
    with torch.no_grad():
        model.steps(0, [graph] * 3, hidden, hidden, [None] * 3)
    assert torch.equal(hidden, before)


def test_gradients_reach_edge_weights():
    graph, conv, feat = random_graph(9, 30), ResGCNIIConv(8), torch.randn(9, 8)
    weights = (torch.rand(30) + 0.1).requires_grad_()
    expected = dense_layer(conv, dense_operator(graph, weights), feat, feat)
    assert_same_with_gradients(conv(graph, feat, feat, weights), expected, [weights], 1e-4)


def test_without_known_no_label_is_an_input():
    model, graph, feat, known = case()
    assert_close(model.eval()(graph, feat), model(graph, feat, known=0 * known))
    with pytest.raises(InputError, match=r"needs \(240, 3\)"):
        model(graph, feat, known=known[:, :2])


def test_a_thousand_layers_stay_finite():
    model, graph, feat, _ = case(1000, 8)
    model(graph, feat).square().sum().backward()
    assert feat.grad.isfinite().all()


def test_it_has_no_frequency_response():
    with pytest.raises(InputError, match="--model gcnii"):
        frequency_response(case()[0])


@given(st.integers(0, 99), st.sampled_from([1, 4, 8]), st.booleans())
def test_ramps_add_up_to_a_numbers_rank_and_leave_flags_alone(seed, bins, is_sparse):
    rng = np.random.default_rng(seed)
    values = np.c_[rng.random(401) < 0.5, rng.lognormal(0, 3, 401)].astype(np.float32)
    ramps = Ramps.fitted(sp.csr_matrix(values) if is_sparse else values, bins)
    feat = torch.tensor(values)
    knots = np.sort(values[:, 1])[:: 400 // bins]
    expected = np.interp(values[:, 1], knots, np.arange(bins + 1) - bins / 2)
    assert ramps.column.tolist() == [1] * bins
    assert_close(ramps(feat.to_sparse() if is_sparse else feat).sum(1), expected, 1e-4)
    assert ramps(torch.tensor([[0, 1e30], [0, -1e30]])).tolist() == [[0.5] * bins, [-0.5] * bins]


def test_an_embedding_gets_no_ramps():
    assert not len(Ramps.fitted(np.random.default_rng(0).normal(size=(100, 65)), 8))


def test_a_band_in_a_skewed_column_is_learned_and_saved(tmp_path):
    graph, normal = communities(1800), torch.randn(1800, 3)
    graph.ndata["feat"] = (3 * normal).exp()
    graph.ndata["label"] = ((normal[:, 0] > -1.15) & (normal[:, 0] < -0.32)).long()
    run = fit(graph, out=tmp_path)
    assert run.test_roc_auc > 0.98
    assert torch.equal(predict(load_model(tmp_path), graph), predict(run.model, graph))


def test_a_head_may_edit_its_input_in_place():
    model, graph, feat, known = case(2)
    outputs = []
    for inplace in False, True:
        changed = copy.deepcopy(model).eval()
        changed.output = torch.nn.Sequential(torch.nn.ReLU(inplace), changed.output)
        outputs.append(changed(graph, feat, known=known))
    assert_same_with_gradients(*outputs, [feat])


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse])
def test_input_noise_is_a_share_of_each_columns_deviation_in_training_alone(layout):
    model, feat = ResGCNII(3, 3, 2, 1, input_noise=0.2), torch.randn(20_000, 3)
    feat *= torch.tensor([1.0, 50.0, 0.0])
    model.input.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    noise = model.encode(layout(feat)) - feat
    assert noise.std(0).tolist() == pytest.approx([0.2, 10, 0], rel=0.03)
    assert_close(model.eval().encode(layout(feat)), feat)
