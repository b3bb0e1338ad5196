"""The branch for a device that DGL does not support, on the CPU and on a GPU if there is one."""

from dataclasses import replace
from unittest.mock import patch

import dgl
import pytest
import torch
from helpers import (
    assert_close,
    assert_same_with_gradients,
    communities,
    dense_model,
    dense_operator,
    graphs,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    APPNP,
    GCN,
    GCNII,
    ChebNet,
    InputError,
    ResGCNII,
    fit,
    load_graph,
    load_model,
    predict,
    prepare,
)
from gcnii_dgl.batching import batch
from gcnii_dgl.config import plan
from gcnii_dgl.config.building import shape_of
from gcnii_dgl.config.devices import device_named
from gcnii_dgl.config.options import Options
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation import Propagation, messages, propagation_of
from gcnii_dgl.propagation.adjacency import Adjacency
from gcnii_dgl.tasks.training_data import training_data
from gcnii_dgl.training import feeds

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
MODELS = [
    lambda: GCNII(8, 8, 3, 3),
    lambda: ResGCNII(8, 8, 3, 3, ramp_feats=2),
    lambda: GCN(8, 8, 3, 3),
    lambda: ChebNet(8, 8, 3),
    lambda: APPNP(8, 8, 3),
]


def without_dgl():
    """In float64, which the fused CPU kernels leave to the device-neutral path."""
    return patch.multiple(messages, dgl_runs_on=lambda device: False, _COPY=None, _WEIGH=None)


@pytest.mark.parametrize("device", DEVICES)
@given(graphs(), st.booleans())
def test_the_sparse_product_equals_the_formula(device, case, learned):
    graph, weights = case
    model, feat = GCNII(3, 5, 2, 3, variant=True).double().eval(), torch.randn(graph.num_nodes(), 3)
    inputs = list(model.parameters())
    if learned and weights is not None:
        inputs.append(weights := (weights + 1).requires_grad_())
    expected = dense_model(model, dense_operator(graph, weights), feat)
    moved = {name: weight.to(device) for name, weight in model.named_parameters()}
    with without_dgl():
        actual = torch.func.functional_call(model, moved, (graph, feat.to(device), weights))
        assert_same_with_gradients(actual.cpu(), expected, inputs, 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", MODELS)
def test_the_sparse_product_on_blocks(device, make):
    graph, model = communities(), make().double().eval()
    sampler = dgl.dataloading.NeighborSampler([3] * model.num_steps)
    inputs, _, blocks = sampler.sample(prepare(graph), torch.arange(9))
    expected = model(blocks, graph.ndata["feat"][inputs])
    with without_dgl():
        assert_close(
            model.to(device)(blocks, graph.ndata["feat"][inputs].to(device)).cpu(), expected
        )


@pytest.mark.parametrize("make", MODELS)
def test_layers_never_read_a_value_or_mix_devices(make):
    # Meta tensors hold no values and combine with no CPU tensor, but have no sparse product.
    def product(adjacency, feat):
        return feat.new_empty(adjacency.num_targets, feat.shape[1])

    graph, model = communities(), make().to("meta")
    with without_dgl(), patch.object(Adjacency, "fixed_sum", product):
        model(
            graph, torch.empty(240, 8, device="meta"), torch.rand(graph.num_edges())
        ).sum().backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options", [{"mixed_precision": True}, {"batch_size": 120}, {"fanouts": (4, 4)}]
)
@pytest.mark.parametrize("model", ["gcnii", "resgcnii"])
def test_fit_on_the_device(device, options, model, tmp_path):
    graph = communities(900)
    run = fit(graph, model, layers=3, hidden=16, epochs=50, device=device, out=tmp_path, **options)
    assert run.test_accuracy > 0.9
    assert_close(
        predict(load_model(tmp_path).to(device), graph, 100), predict(run.model, graph), 1e-3
    )


def test_a_gpu_whose_driver_is_too_old_does_not_count():
    with patch.multiple(torch.cuda, device_count=lambda: 1, is_available=lambda: False):
        assert device_named(None).type == "cpu"
        with pytest.raises(InputError, match="sees 0 GPUs"):
            device_named("cuda")


def test_the_cpu_kernels_never_get_an_operator_from_another_device():
    operator, feat = propagation_of(communities()), torch.ones(240, 4)
    elsewhere = operator.source_scale.to("meta")
    assert operator.covers(feat)
    assert not Propagation(operator.adjacency, elsewhere, elsewhere).covers(feat)


@needs_gpu
@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_graph_on_the_gpu_serves_a_model_on_either_device(device, batch_size):
    if not messages.dgl_runs_on(torch.device("cuda")):
        pytest.skip("needs a CUDA build of DGL")
    graph = communities().to("cuda")
    model = fit(graph, layers=3, epochs=5).model
    expected = predict(model, graph.cpu())
    assert_close(predict(model.to(device), graph, batch_size).cpu(), expected, 1e-3)


def test_training_builds_no_bfloat16_autocast_unless_asked():
    with patch.object(torch, "autocast", wraps=torch.autocast) as autocast:
        fit(communities(), layers=2, epochs=1, device="cpu")
    assert not [call for call in autocast.call_args_list if torch.bfloat16 in call.args]


def test_messages_are_summed_in_float32_under_autocast():
    star = dgl.graph((range(1, 5001), [0] * 5000))
    operator, seen, summed = propagation_of(star, torch.rand(5000)), [], messages.Messenger.sum

    def recording(*arguments):
        seen.append((torch.ones(1, 1) @ torch.ones(1, 1)).dtype)
        return summed(*arguments)

    with patch.object(messages.Messenger, "sum", recording), torch.autocast("cpu", torch.bfloat16):
        assert operator.adjacency.sum(torch.ones(5001, 1)).dtype == torch.float32
    assert seen == [torch.float32]


class OwnSteps(GCNII):
    def step(self, index, graph, hidden, initial, weight):
        return hidden


@pytest.mark.parametrize(
    ("model", "moves"),
    [(GCNII(8, 8, 3, 2), 0), (OwnSteps(8, 8, 3, 2), 1), (torch.nn.Linear(8, 3), 1)],
)
def test_the_graph_goes_once_to_other_peoples_layers_and_the_features_once_to_all(model, moves):
    task = training_data(communities(), compress=False)
    options = Options(batching="full", device=torch.device("meta"))
    shape = shape_of(model, options, task)
    with (
        patch.object(batch, "dgl_runs_on", lambda device: True),
        patch.object(dgl.DGLGraph, "to", return_value="moved") as to,
        patch.object(feeds, "within_reach", return_value=None),
    ):
        feed = feeds.feed_for(task, options, shape, Team())[0]
        (first,), (second,) = feed(), feed()
        assert (to.call_count, first.graph == "moved") == (moves, bool(moves))
        validation = feeds._full_batch(task.graphs[0], "val", options, shape)
    assert first.feat.is_meta
    assert first.feat is second.feat is validation.feat


def test_the_plan_counts_nine_matrices_for_inference_on_a_gpu():
    task, shape = training_data(communities(6000)), plan.Shape(2, 64, 0)
    options = Options(batching="cluster", batch_size=64, device=torch.device("cpu"))
    on_gpu = plan.estimate(replace(options, device=torch.device("cuda")), task, shape)
    assert on_gpu - plan.estimate(options, task, shape) == (9 - 4) * 6000 * 64 * 4


def test_weights_that_were_copied_are_compared_once():
    graph = prepare(communities(), torch.rand(communities().num_edges()))
    graph.edata["weight"] = graph.edata["weight"].clone()  # As `graph.to(device)` does.
    with patch.object(torch, "equal", wraps=torch.equal) as equal:
        for _ in range(3):
            dgl.dataloading.NeighborSampler([2]).sample(graph, torch.arange(3))
    assert equal.call_count == 1


@needs_gpu
def test_a_step_never_waits_for_the_gpu():
    graph, model = communities(), GCNII(8, 16, 3, 8).cuda()
    feat = graph.ndata["feat"].cuda()
    model(graph, feat).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = model(graph, feat)
        logits.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isfinite().all()


@needs_gpu
def test_cora_on_a_gpu(real_data):
    assert fit(load_graph("cora"), runs=3).test_accuracy > 0.845
