from types import SimpleNamespace

import dgl
import dgl.nn
import pytest
import torch
from helpers import assert_close, communities, same_weights
from sklearn.metrics import f1_score

from gcnii_dgl import GCNII, InputError, fit, load_graph, predict
from gcnii_dgl.training.loop import Trainer
from gcnii_dgl.training.optimizer import optimizer_for, take_step

SMALL = {"layers": 3, "hidden": 16, "epochs": 30}


def test_stops_early_and_restores_the_best_weights():
    graph = communities()
    run = fit(graph, **SMALL | {"epochs": 500, "patience": 4, "lr": 0.2})
    history, logits = run.history, predict(run.model, graph)
    assert len(history) == history["val_loss"].idxmin() + 1 + 4
    val, test, label = (graph.ndata[key] for key in ("val_mask", "test_mask", "label"))
    assert_close(
        torch.nn.functional.cross_entropy(logits[val], label[val]), history["val_loss"].min()
    )
    assert run.val_accuracy == pytest.approx(
        (logits.argmax(1) == label)[val].double().mean().item()
    )
    assert run.test_accuracy == pytest.approx(
        (logits.argmax(1) == label)[test].double().mean().item()
    )


def test_a_seed_fixes_the_weights_and_leaves_the_callers_generator():
    graph, state = communities(), torch.get_rng_state()
    first, again, other = (fit(graph, **SMALL, seed=seed).model for seed in (5, 5, 6))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_several_runs_report_the_mean_and_keep_the_best_on_validation():
    graph, options = communities(), SMALL | {"epochs": 3}
    singles = [fit(graph, **options, seed=seed) for seed in (4, 5, 6)]
    run = fit(graph, **options, seed=4, runs=3)
    scores = torch.tensor([single.test_accuracy for single in singles])
    assert run.test_accuracy == pytest.approx(scores.mean().item())
    assert run.summary()["test_accuracy_std"] == pytest.approx(scores.std().item(), abs=1e-6)
    assert same_weights(run.model, min(singles, key=lambda r: r.results[0].val_loss).model)


def test_test_labels_change_no_weight():
    graph = communities()
    expected = fit(graph, **SMALL).model
    graph.ndata["label"][graph.ndata["test_mask"]] = 7
    run = fit(graph, **SMALL)
    assert same_weights(run.model, expected)
    assert run.test_accuracy == 0


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_adam_equals_torchs(order):
    ours, theirs = (
        torch.nn.Parameter(torch.linspace(-1, 1, 12).view(3, 4).permute(order)) for _ in "ab"
    )
    settings = SimpleNamespace(lr=0.05, weight_decay=0.1)
    own = optimizer_for(torch.nn.ParameterList([ours]), settings)
    plain = torch.optim.Adam([theirs], 0.05, weight_decay=0.1)
    for _ in range(45):
        ours.grad = torch.randn(ours.shape)
        theirs.grad = 2 * ours.grad
        take_step(own, gradient_scale=2)
        plain.step()
    assert_close(ours, theirs)


def test_weights_that_decay_away_become_zero():
    weight = torch.nn.Parameter(torch.full((3,), 1e-20))
    optimizer = optimizer_for(
        torch.nn.ParameterList([weight]), SimpleNamespace(lr=0, weight_decay=0)
    )
    for _ in range(20):
        assert weight.all()
        weight.grad = torch.zeros(3)
        take_step(optimizer, 1)
    assert not weight.any()


def test_a_loss_that_turns_nan_stops():
    with pytest.raises(InputError, match=r"loss became (NaN|infinite) in epoch \d.*learning rate"):
        fit(communities(), **SMALL, lr=1e30)


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = dgl.nn.SAGEConv(8, 3, "mean")

    def forward(self, graph, feat):
        return self.conv(graph[0] if isinstance(graph, list) else graph, feat)


@pytest.mark.parametrize("options", [{}, {"fanouts": [4]}, {"batch_size": 80}, {"runs": 2}])
@pytest.mark.parametrize("make", [Sage, lambda: GCNII(8, 16, 3, 2)])
def test_trains_a_given_module_in_place(make, options):
    model = make()
    run = fit(communities(), model, epochs=20, lr=0.05, **options)
    assert run.model is model
    assert run.val_accuracy > 0.85


def test_a_graph_without_masks_gets_a_split():
    graph = communities()
    for name in "train", "val", "test":
        del graph.ndata[f"{name}_mask"]
    assert fit(graph, **SMALL).test_accuracy > 0.9
    assert set(graph.ndata) == {"feat", "label"}


class Dataset(dgl.data.DGLDataset):
    def __init__(self, graphs):
        self.graphs = graphs

    def __len__(self):
        return len(self.graphs)

    def __getitem__(self, index):
        return self.graphs[index]


@pytest.mark.parametrize("options", [{}, {"batch_size": 60}])
@pytest.mark.parametrize("container", [list, Dataset])
def test_many_graphs_with_several_labels(container, options):
    graphs = [communities(90 + 30 * seed, seed=seed) for seed in range(5)]
    for graph in graphs:
        graph.ndata["label"] = (graph.ndata["label"][:, None] != torch.arange(3)).float()
    train, val, test = map(container, (graphs[:2], graphs[2:3], graphs[3:]))
    run = fit(train, val_graphs=val, test_graphs=test, **SMALL, residual=True, **options)
    chosen = torch.cat([predict(run.model, graph) > 0 for graph in graphs[3:]])
    true = torch.cat([graph.ndata["label"] for graph in graphs[3:]])
    assert run.metric == "micro-F1"
    assert run.test_accuracy == pytest.approx(f1_score(true, chosen, average="micro"))
    assert run.test_accuracy > 0.9


def test_an_interrupt_keeps_the_best_model(monkeypatch):
    graph, advance = communities(), Trainer.advance
    expected = fit(graph, **SMALL | {"epochs": 6}, schedule="constant")

    def interrupted(trainer):
        if trainer.epoch == 6:
            trainer.model.input.weight.data.zero_()
            raise KeyboardInterrupt
        advance(trainer)

    monkeypatch.setattr(Trainer, "advance", interrupted)
    run = fit(graph, **SMALL, schedule="constant")
    assert run.interrupted
    assert same_weights(run.model, expected.model)


def test_the_progress_bar(capsys):
    fit(communities(), **SMALL, progress=True)
    output, progress = capsys.readouterr()
    assert not output
    assert "full graph" in progress
    assert "30/30" in progress


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 3}, "Did you mean 'layers'"),
        ({"model": "gcniii"}, "Did you mean 'gcnii'"),
        ({"dropout": 1.5}, r"dropout.*\[0, 1\]"),
        ({"epochs": 2.5}, "whole number"),
        ({"fanouts": "10,x"}, "whole numbers"),
        ({"fanouts": [0]}, "at least 1"),
        ({"fanouts": [2, 2, 2], "layers": 2}, "3 fan-outs for 2 layers"),
        ({"fanouts": [2], "batching": "cluster"}, "needs --batching neighbor"),
        ({"resume": True}, "needs --out"),
        ({"model": GCNII(8, 8, 3, 2), "layers": 4}, "your own model"),
        ({"model": Sage(), "layer_decay": 0.1}, "decay of its own"),
        ({"model": Sage(), "recompute": True}, "LayeredModel"),
        ({"model": GCNII(8, 8, 2, 2)}, "3 classes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        fit(communities(), **options)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("feat", torch.full((240, 8), torch.inf), "finite"),
        ("label", torch.zeros(240), "single class"),
        ("label", torch.full((240,), -1), "no labelled nodes"),
        ("label", torch.rand(240), "class number"),
        ("label", torch.arange(240) * 10**9, "Number the classes"),
        ("val_mask", torch.ones(240), "overlap"),
        ("train_mask", torch.zeros(240), "no labelled training nodes"),
    ],
)
def test_bad_graphs(key, value, message):
    graph = communities()
    graph.ndata[key] = value
    with pytest.raises(InputError, match=message):
        fit(graph)


def test_named_sets_take_their_published_settings(real_data):
    options = fit(load_graph("citeseer"), epochs=1, layers=2).options
    assert (options.layers, options.hidden, options.lambda_, options.dropout) == (2, 256, 0.6, 0.7)
    assert (options.layer_decay, options.weight_decay, options.patience) == (0.01, 5e-4, 100)


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Linear(8, 8).requires_grad_(False)
        self.weight = torch.nn.Parameter(torch.zeros(8, 3))

    def forward(self, graph, feat):
        return self.frozen(feat) @ self.weight


def test_later_runs_of_a_given_module_start_untrained_and_keep_frozen_layers():
    results = fit(communities(), Probe(), epochs=5, runs=3).results
    assert len({result.val_loss for result in results}) == 1  # Nothing in it is random.


def test_a_given_model_keeps_its_recompute():
    run = fit(communities(), GCNII(8, 8, 3, 4, recompute=True), epochs=1)
    assert run.model.recompute is run.options.recompute is True
