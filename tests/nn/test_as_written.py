"""Overrides, hooks, parametrisations and normalisation take effect in every way of running."""

import copy
import functools
from unittest.mock import patch

import dgl
import pytest
import torch
from helpers import assert_close, assert_same_with_gradients, communities
from torch import nn
from torch.nn.utils import parametrizations, prune

from gcnii_dgl import (
    APPNP,
    GCN,
    GCNII,
    ChebNet,
    GCNIIConv,
    InputError,
    SpectralCNN,
    energy_by_layer,
    fit,
    frequency_response,
    load_model,
    predict,
    predict_table,
    prepare,
)
from gcnii_dgl.nn.plain import is_plain

WAYS = [{}, {"recompute": True}, {"batch_size": 80}, {"fanouts": (3, 3), "batch_size": 40}]


class Normed(GCNII):
    def __init__(self, norm=nn.BatchNorm1d, **options):
        super().__init__(8, 8, 3, 4, dropout=0, **options)
        self.norms = nn.ModuleList(norm(8) for _ in range(4))

    def step(self, index, *arguments):
        return self.norms[index](super().step(index, *arguments))


@pytest.mark.parametrize("kind", [GCNII, GCN, ChebNet, APPNP, SpectralCNN])
def test_our_models_are_plain_also_after_training(kind):
    assert is_plain(kind(8, 8, 3, 2))
    assert is_plain(fit(communities(), kind.__name__.lower().removesuffix("cnn"), epochs=1).model)


@pytest.mark.parametrize("where", ["subclass", "instance", "class"])
def test_an_overridden_step_runs(where, monkeypatch):
    graph, model, step = communities(), GCNII(8, 8, 3, 3).eval(), GCNII.step
    hidden = initial = model.input(feat := graph.ndata["feat"]).relu()
    for layer in model.layers:
        hidden = 2 * layer(graph, hidden, initial)
    doubled = functools.wraps(step)(lambda *arguments: 2 * step(*arguments))
    if where == "subclass":
        model.__class__ = type("Doubled", (GCNII,), {"step": doubled})
    elif where == "instance":
        model.step = functools.partial(doubled, model)
    else:
        monkeypatch.setattr(GCNII, "step", doubled)
    assert_close(model(graph, feat), model.output(hidden))
    assert_close(predict(model, graph, 50), model.output(hidden).detach())


@pytest.mark.parametrize("method", ["forward", "embed", "encode", "decode", "hook"])
@pytest.mark.parametrize("kind", [GCNII, GCN, ChebNet, APPNP])
def test_predicting_in_batches_equals_calling_the_model(kind, method):
    def centred(self, *arguments):
        out = getattr(kind, method)(self, *arguments)
        return out - out.mean(0)

    graph = communities()
    model = type("Own", (kind,), {} if method == "hook" else {method: centred})(8, 8, 3, 2).eval()
    if method == "hook":
        model.register_forward_hook(lambda _, __, out: out - out.mean(0))
    expected = model(graph, graph.ndata["feat"]).detach()
    assert_close(predict(model, graph, 50), expected)
    with patch("gcnii_dgl.batching.inference.BATCH_ELEMENTS", 400):  # As on a large graph.
        assert_close(predict(model, graph), expected)
    table = predict_table(model, graph, embeddings=True)
    assert table.label.astype(int).tolist() == expected.argmax(1).tolist()


CHANGES = {
    "spectral_norm": nn.utils.spectral_norm,
    "parametrised": parametrizations.spectral_norm,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "hook": lambda layer: layer.register_forward_hook(lambda _, __, out: out.tanh()),
    "pre_hook": lambda layer: layer.register_forward_pre_hook(
        lambda _, inputs: (inputs[0], inputs[1] * 3, *inputs[2:])
    ),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("layers", "index"), [(3, 0), (3, 1), (3, 2), (1, 0)])
@pytest.mark.parametrize("kind", [GCN, ChebNet])
def test_a_changed_layer_runs_as_when_it_is_called(kind, layers, index, change, sparse):
    graph, model = communities(), kind(8, 6, 3, layers, recompute=sparse).eval()
    CHANGES[change](model.layers[index])
    expected = feat = graph.ndata["feat"].to_sparse() if sparse else graph.ndata["feat"]
    for layer in model.layers:
        expected = layer(graph, expected)
    assert_same_with_gradients(model(graph, feat), expected, model.parameters(), 1e-4)
    assert_close(list(model.layer_outputs(graph, feat))[-1], expected, 1e-4)
    assert_close(predict(model, graph, 50), expected.detach(), 1e-4)


@pytest.mark.parametrize("options", WAYS)
@pytest.mark.parametrize("kind", [GCNII, GCN, ChebNet])
def test_fit_trains_layers_under_spectral_norm(kind, options):
    if kind is ChebNet and "fanouts" in options:
        options = options | {"fanouts": (3,)}
    model = kind(8, 8, 3, 2)
    for layer in model.layers:
        nn.utils.spectral_norm(layer)
    before = [layer.weight_orig.clone() for layer in model.layers]
    fit(communities(), model, epochs=10, weight_decay=0, layer_decay=0, runs=2, **options)
    assert not any(map(torch.equal, before, (layer.weight_orig for layer in model.layers)))


def test_hooked_layers_on_blocks_take_effect_or_are_refused():
    graph, gcn, cheb = communities(), GCN(8, 8, 3).eval(), ChebNet(8, 8, 3, 1).eval()
    for layer in *gcn.layers, *cheb.layers:
        CHANGES["hook"](layer)
    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(2)
    inputs, _, blocks = sampler.sample(prepare(graph), torch.arange(9))
    feat = graph.ndata["feat"]
    assert_close(gcn(blocks, feat[inputs].to_sparse_csr()), gcn(graph, feat)[:9])
    with pytest.raises(InputError, match="runs whole"):
        cheb(blocks, feat[inputs])


def test_a_global_hook_sees_every_layer():
    graph, seen = communities(), []
    with nn.modules.module.register_module_forward_hook(lambda each, *_: seen.append(each)):
        for model in GCNII(8, 8, 3, 2), GCN(8, 8, 3), ChebNet(8, 8, 3):
            model(graph, graph.ndata["feat"])
            assert set(model.layers) <= set(seen)


@pytest.mark.parametrize("recompute", [False, True])
def test_batch_norm_gets_the_statistics_of_a_plain_loop(recompute):
    graph = communities(900)
    graph.ndata["train_mask"] &= graph.nodes() < 30  # Most nodes are then out of the labels' reach.
    model = Normed()
    plain, train = copy.deepcopy(model), graph.ndata["train_mask"]
    run = fit(graph, model, epochs=8, lr=0.01, weight_decay=0, layer_decay=0, recompute=recompute)
    assert run.kept.best_epoch > 1
    optimizer = torch.optim.Adam(plain.parameters(), lr=0.01)
    for _ in range(run.kept.best_epoch):
        optimizer.zero_grad()
        logits = plain(graph, graph.ndata["feat"])
        nn.functional.cross_entropy(logits[train], graph.ndata["label"][train]).backward()
        optimizer.step()
    for name, buffer in plain.named_buffers():
        assert_close(model.get_buffer(name), buffer, 1e-3)


def test_batch_norm_keeps_weights_and_statistics_of_one_step():
    model, states = Normed(), []

    def record(module, _):
        if not module.training:  # A validation.
            states.append(copy.deepcopy(module.state_dict()))

    last_steps = []
    model.register_forward_pre_hook(record)
    with patch("gcnii_dgl.training.loop.take_step") as step:

        def nudged(*_, **__):
            model.output.bias.data += torch.tensor([1.0, 0, 0])
            last_steps.append(model.output.bias.detach().clone())

        step.side_effect = nudged
        fit(communities(), model, epochs=1, fanouts=(3,), batch_size=20)
    assert len(last_steps) == 4
    assert states[1]["output.bias"].equal(last_steps[-1])


def test_recomputing_repeats_the_power_iteration_of_spectral_norm():
    graph, model = communities(), GCNII(8, 8, 3, 4, dropout=0)
    for layer in model.layers:
        nn.utils.spectral_norm(layer)
    start, results = copy.deepcopy(model.state_dict()), []
    for model.recompute in False, True:
        model.load_state_dict(start)
        loss = model(graph, graph.ndata["feat"]).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        results.append([*gradients, *(buffer.clone() for buffer in model.buffers())])
    for kept, recomputed in zip(*results, strict=True):
        assert_close(recomputed, kept)


def test_measures_follow_an_overridden_forward_or_refuse():
    class Tripled(GCNII):
        def forward(self, graph, feat):
            return super().forward(graph, 3 * feat)

    graph, model, same = communities(), Tripled(8, 8, 3, 2), GCNII(8, 8, 3, 2)
    same.load_state_dict(model.state_dict())
    energies = energy_by_layer(model, graph).energy.tolist()
    graph.ndata["feat"] *= 3
    assert energies == pytest.approx(energy_by_layer(same, graph).energy[1:].tolist())
    with pytest.raises(InputError, match="overridden"):
        frequency_response(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: CHANGES["hook"](model.layers[0]),
        lambda model: CHANGES["parametrised"](model.layers[0]),
        lambda model: setattr(model.layers[0], "alpha", 0.7),
        lambda model: model.layers.__setitem__(1, GCNIIConv(8, 2, activation=torch.tanh)),
    ],
)
def test_a_changed_model_is_never_loaded_as_the_unchanged_one(change, tmp_path):
    graph, models = communities(), [GCNII(8, 8, 3, 2) for _ in range(2)]
    for model in models:
        change(model)
    fit(graph, models[0], epochs=2, out=tmp_path)
    with pytest.raises(InputError, match="pass one to fill"):
        load_model(tmp_path)
    assert_close(predict(load_model(tmp_path, models[1]), graph), predict(models[0], graph))


@pytest.mark.parametrize("layers", [9, 64, 160])
@pytest.mark.parametrize("model", ["gcnii", "gcnii-star", "gcn", "chebnet", "appnp", "spectral"])
def test_defaults_do_not_overflow_at_any_depth(model, layers):
    small = {"eigenvectors": 8} if model == "spectral" else {}
    run = fit(communities(600, features=6), model, layers=layers, epochs=12, **small)
    assert run.history.train_loss.max() < 10
    assert run.val_accuracy > 0.95 or not model.startswith("gcnii")
