import copy
import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import dgl
import pytest
import torch
from helpers import (
    assert_close,
    assert_same_with_gradients,
    dense_model,
    dense_operator,
    graphs,
    random_graph,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNII, InputError


@pytest.fixture
def case():
    return GCNII(6, 20, 3, num_layers=5, dropout=0.3), random_graph(70, 200), torch.randn(70, 6)


def seeded(model, *inputs):
    torch.manual_seed(1)
    return model(*inputs)


@given(graphs(), st.booleans())
def test_equals_the_formula(case, variant):
    graph, weights = case
    model = GCNII(3, 9, 2, num_layers=4, variant=variant).eval()
    feat = torch.randn(graph.num_nodes(), 3, requires_grad=True)
    expected = dense_model(model, dense_operator(graph, weights), feat)
    assert_same_with_gradients(model(graph, feat, weights), expected, [feat, *model.parameters()])


@pytest.mark.parametrize(
    ("switch", "formula"),
    [
        ({"beta_schedule": "linear"}, {"beta": lambda layer: 0.5 / layer}),
        ({"initial_residual": False}, {"alpha": 0}),
        ({"identity_mapping": False}, {"beta": lambda layer: 1}),
        ({"residual": True}, {"add": 1}),
        ({"residual": True, "variant": True}, {"add": 1}),
    ],
)
def test_switches(case, switch, formula):
    _, graph, feat = case
    model = GCNII(6, 20, 3, num_layers=3, **switch).eval()
    expected = dense_model(model, dense_operator(graph), feat, **formula)
    assert_same_with_gradients(model(graph, feat), expected, model.parameters())


@pytest.mark.parametrize("variant", [False, True])
def test_the_fused_and_plain_paths_agree_under_dropout(case, variant):
    _, graph, feat = case
    model = GCNII(6, 20, 3, num_layers=5, dropout=0.3, variant=variant)
    plain = copy.deepcopy(model).double()
    for each in model, plain:
        seeded(each, graph, feat).square().sum().backward()
    assert_close(seeded(model, graph, feat), seeded(plain, graph, feat))
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layout", ["to_dense", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc"])
def test_sparse_features_equal_dense_ones_under_dropout(case, layout, dtype):
    model, graph = GCNII(150, 70, 3, num_layers=2).to(dtype), case[1]
    feat = (torch.rand(70, 150) * (torch.rand(70, 150) < 0.05)).to(dtype)
    expected = seeded(model, graph, feat.clone().requires_grad_())  # Takes the dense product.
    actual = seeded(model, graph, getattr(feat, layout)())
    assert_same_with_gradients(actual, expected, model.parameters())


def test_sparse_features_with_stray_indices_are_refused(case):
    starts = torch.arange(71).clamp(max=1)
    feat = torch.sparse_csr_tensor(starts, [900], [1.0], (70, 6), check_invariants=False)
    with pytest.raises(InputError, match="indices outside"):
        case[0](case[1], feat)


def test_hooks_see_each_layer_and_change_nothing(case):
    model, graph, feat = case
    expected, outputs, gradients = seeded(model, graph, feat), [], []
    for conv in model.layers:
        conv.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    model.layers[2].register_full_backward_hook(lambda *seen: gradients.append(seen[2][0]))
    assert_same_with_gradients(seeded(model, graph, feat), expected, model.parameters())
    assert (len(outputs), len(gradients)) == (5, 1)
    assert torch.equal(outputs[-1], seeded(model.embed, graph, feat))


def test_copies_and_seeds(case):
    model, graph, feat = case
    expected = seeded(model, graph, feat)
    loaded = GCNII(6, 20, 3, num_layers=5, dropout=0.3)
    loaded.load_state_dict(model.state_dict())
    for other in loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(seeded(other, graph, feat), expected)
    assert not torch.equal(model(graph, feat), expected)


def test_several_forward_passes_before_one_backward(case):
    model, graph, feat = case
    model.eval()
    others = [graph, random_graph(70, 300), graph]
    actual = sum(model(each, feat * scale) for scale, each in enumerate(others, 1))
    expected = sum(dense_model(model, dense_operator(g), feat * s) for s, g in enumerate(others, 1))
    actual.sum().backward(retain_graph=True)
    assert_same_with_gradients(actual, expected, model.parameters())


def test_second_derivatives(case):
    model, graph, feat = case
    gradients = []
    for each in model, copy.deepcopy(model).double():
        inputs = feat.clone().requires_grad_()
        (slope,) = torch.autograd.grad(
            seeded(each, graph, inputs).square().sum(), inputs, create_graph=True
        )
        gradients.append(torch.autograd.grad(slope.square().sum(), list(each.parameters())))
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("recompute", [False, True])
def test_learned_edge_weights(case, recompute):
    model, graph, feat = case
    model.eval().recompute, weights = recompute, torch.rand(200).add(0.1).requires_grad_()
    expected = dense_model(model, dense_operator(graph, weights), feat)
    assert_same_with_gradients(model(graph, feat, weights), expected, [weights])


def test_batched_graphs(case):
    model, graph, feat = case
    other, model = random_graph(70, 100), model.eval()
    expected = torch.cat([model(graph, feat), model(other, feat)])
    assert_close(model(dgl.batch([graph, other]), feat.repeat(2, 1)), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_bfloat16_autocast(case, weighted):
    model, graph, feat = case
    weights = torch.rand(200) if weighted else None
    with torch.autocast("cpu", torch.bfloat16):
        logits = seeded(model, graph, feat, weights)
    assert logits.dtype == torch.bfloat16
    assert_same_with_gradients(
        logits, seeded(model, graph, feat, weights), [model.output.weight], 0.03
    )


def test_training_after_inference_mode(case):
    model, graph, feat = case
    with torch.inference_mode():
        expected = seeded(model, graph, feat)
    logits = seeded(model.double(), graph, feat)
    logits.sum().backward()
    assert_close(logits, expected)


def test_nan_is_not_hidden(case):
    model, graph, feat = case
    feat[3, 0] = math.nan
    assert model.eval()(graph, feat)[3].isnan().all()


def test_python_threads_share_a_graph(case):
    model, graph, feat = case
    inputs = [feat * scale for scale in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: model.eval()(graph, x), inputs))
    assert all(torch.equal(r, model(graph, x)) for r, x in zip(results, inputs, strict=True))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_runs_in_a_forked_loader_worker(case):
    model, graph, feat = case
    expected = model.eval()(graph, feat)
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda _: model(graph, feat).detach(),
    )
    assert_close(next(iter(loader)), expected)


def test_parameter_groups_and_initial_weights():
    model = GCNII(10, 64, 3, variant=True)
    layers, linear = model.parameter_groups(0.02, 1e-3)
    assert (len(layers["params"]), layers["weight_decay"]) == (128, 0.02)
    assert (len(linear["params"]), linear["weight_decay"]) == (4, 1e-3)
    assert 0.124 < torch.stack(layers["params"]).abs().max() <= 1 / 8


def test_prints_briefly():
    text = str(GCNII(10, 64, 3, num_layers=64))
    assert "64" in text
    assert len(text) < 500


@pytest.mark.parametrize("layers", [1, 2, 7, 16])
@pytest.mark.parametrize("hooked", [False, True])
def test_recomputation_gives_the_same_gradients(case, layers, hooked):
    _, graph, feat = case
    model = GCNII(6, 20, 3, num_layers=layers)
    if hooked:
        model.layers[0].register_forward_hook(lambda *_: None)
    expected = seeded(model, graph, feat)
    model.recompute = True
    assert_same_with_gradients(seeded(model, graph, feat), expected, model.parameters(), 1e-6)


def test_recomputation_keeps_the_square_root_of_depth(case):
    _, graph, feat = case
    kept = set()

    def keep(tensor):
        if tensor.shape == (70, 32):
            kept.add(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        logits = GCNII(6, 32, 3, num_layers=100, recompute=True)(graph, feat)
    assert logits.requires_grad
    assert 10 <= len(kept) <= 23
