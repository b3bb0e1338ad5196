import copy
import json

import dgl
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from helpers import assert_close, communities, random_graph, same_weights
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gcnii_dgl import GCNII, InputError, evaluate, fit, load_model, predict
from gcnii_dgl.config import traits
from gcnii_dgl.config.options import Options
from gcnii_dgl.config.rules import for_gcnii
from gcnii_dgl.nn.scaling import SPREAD, FeatureScaling
from gcnii_dgl.training.loop import Trainer


def with_random_edges(graph):
    other = dgl.to_bidirected(random_graph(graph.num_nodes(), 4 * graph.num_nodes()))
    other.ndata.update(graph.ndata)
    return other


@given(st.integers(0, 99), st.sampled_from([1e-3, 7.0, 1e5]), st.booleans())
def test_scaling_forgets_units_and_layout(seed, unit, sparse):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.2, (80, 12))
    raw = np.c_[counts, rng.normal(50, 3, 80), rng.lognormal(0, 3, 80), np.ones(80), np.zeros(80)]
    outputs = []
    for values in raw.astype(np.float32), (raw * unit).astype(np.float32):
        scaling = FeatureScaling.fitted(sp.csr_matrix(values) if sparse else values)
        outputs.append(scaling(torch.tensor(values)))
        assert_close(scaling(torch.tensor(values).to_sparse()).to_dense(), outputs[-1])
    assert_close(*outputs, 1e-3)
    assert outputs[0].var(0, correction=0).sum().item() == pytest.approx(SPREAD**2, rel=1e-3)
    assert ((outputs[0][:, :12] == 0) == torch.tensor(counts == 0)).all()
    assert abs(outputs[0][:, 12].mean()) < 1e-3
    assert outputs[0][:, 13].abs().median() > 0.1  # The heavy tail does not flatten the rest.


def amounts(rng, label):
    """Mostly zero, and with three huge ones."""
    values = np.exp(3 * label + rng.normal(0, 0.3, 600)) * (rng.random(600) < 0.45)
    return np.r_[[1e7] * 3, values[3:]]


def years(missing):
    return lambda rng, label: rng.normal(2000 + 10 * label) * (rng.random(600) > missing)


@pytest.mark.parametrize("column", [amounts, years(0.005), years(0.3)])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_zeros_and_outliers_leave_a_columns_classes_apart(column, layout):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 3, 600)
    raw = np.c_[column(rng, label), rng.random((600, 100)) < 0.02].astype(np.float32)
    scaled = FeatureScaling.fitted(layout(raw))(torch.tensor(raw))[:, 0].numpy()
    medians = [np.median(scaled[(label == each) & (raw[:, 0] != 0)]) for each in range(3)]
    assert np.diff(medians).min() > 0.5
    assert np.abs(scaled).max() < 50


def test_a_bag_of_words_is_scaled_alike_at_any_length():
    counts = torch.poisson(torch.full((50, 300), 0.1)) * (torch.arange(50) > 0)[:, None]
    scaling = FeatureScaling.fitted(sp.csr_matrix(counts.numpy()))
    expected = counts / counts.norm(dim=1, keepdim=True).clamp(min=1) * scaling.factor
    assert_close(scaling(3 * counts), expected)
    assert_close(scaling(counts.to_sparse()).to_dense(), expected)


def test_unscaled_columns_train_as_well_and_the_model_takes_them_raw(tmp_path):
    graph = communities()
    graph.ndata["feat"] = graph.ndata["feat"] * torch.logspace(-3, 5, 8) + torch.logspace(-1, 6, 8)
    run = fit(graph, epochs=40, out=tmp_path)
    assert run.test_accuracy > 0.95
    logits = run.model(graph, graph.ndata["feat"])
    assert_close(predict(load_model(tmp_path), graph, 50), logits)
    assert_close(copy.deepcopy(run.model)(graph, graph.ndata["feat"]), logits)
    assert GCNII(8, 8, 3).scaling is None


@pytest.mark.parametrize("smoothed", [False, True])
def test_where_few_labels_show_nothing_unrelated_neighbours_are_left_aside(smoothed):
    torch.manual_seed(0)
    graph, feat = with_random_edges(communities(3000)), torch.randn(3000, 64)
    graph.ndata["feat"] = dgl.ops.copy_u_mean(graph, feat) + feat if smoothed else feat
    graph.ndata["train_mask"][400:] = False
    run = fit(graph, epochs=1)
    ends = (graph.ndata["feat"][each] for each in graph.edges())
    expected = torch.cosine_similarity(*ends).mean().item()
    assert run.defaults["from"]["likeness"] == pytest.approx(expected, abs=0.02)
    assert (run.options.alpha == 0.9) != smoothed


def test_own_features_that_say_nearly_as_much_keep_their_share():
    def alpha(own, labels_per_class):
        explained = {"own": own, "one_hop": 0.79, "two_hops": 0.8, "far": 0.7}
        seen = traits.Traits(9000, 8.0, 500, 5 * labels_per_class, labels_per_class, explained, 0.2)
        return for_gcnii(seen, Options())["alpha"]

    assert (alpha(0.75, 500), alpha(0.6, 500), alpha(0.75, 20)) == (0.5, 0.05, 0.05)


def test_the_probe_equals_refitting_without_each_label(monkeypatch):
    monkeypatch.setattr(traits, "_RIDGES", [0.7])
    inputs = np.random.default_rng(0).normal(size=(30, 4))
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    targets = np.eye(2)[(inputs[:, 0] > 0).astype(int)]
    errors = [
        ((cross_val_predict(Ridge(ridge), inputs, targets, cv=LeaveOneOut()) - targets) ** 2).sum()
        for ridge in (0.7, 1e12)
    ]
    assert traits._left_out_fit(inputs, targets) == pytest.approx(
        1 - errors[0] / errors[1], abs=1e-3
    )


def test_edges_that_say_nothing_are_not_trusted():
    helpful = communities(600)
    runs = [fit(graph, epochs=60) for graph in (helpful, with_random_edges(helpful))]
    assert [run.defaults["from"]["reach"] for run in runs] == ["far", "own"]
    assert runs[0].test_accuracy > 0.95
    assert runs[1].test_accuracy > 0.68  # The features alone allow about 0.76.


def test_a_rare_class_is_learned():
    graph = communities(900)
    graph.ndata["train_mask"] &= (graph.ndata["label"] > 0) | (torch.arange(900) % 30 == 0)
    assert evaluate(fit(graph, epochs=80).model, graph)["classes"]["0"]["recall"] > 0.7


def test_choices_ignore_validation_and_test_labels():
    graph, other = communities(), communities()
    other.ndata["label"] = graph.ndata["label"].where(
        graph.ndata["train_mask"], torch.randint(3, [240])
    )
    assert fit(graph, epochs=1).defaults == fit(other, epochs=1).defaults


def test_the_command_prints_and_saves_its_choices_and_owns_up_to_failure(gcnii, tmp_path):
    graph = communities()
    graph.ndata["label"] = (torch.rand(240) < 0.1).long()
    dgl.save_graphs(str(tmp_path / "graph.bin"), graph)
    status, out, err = gcnii(
        "train", tmp_path / "graph.bin", "--epochs", 9, "--out", tmp_path / "run"
    )
    assert status == 0
    assert "labels per class" in err
    assert "no better than always naming the largest class" in out
    record = json.loads((tmp_path / "run/run.json").read_text())["training"]
    assert f"layers={record['defaults']['settings']['layers']}" in err
    assert fit(communities(), epochs=30).warning is None


def test_keep_best():
    for criterion, best in ("loss", "idxmin"), ("accuracy", "idxmax"):
        run = fit(with_random_edges(communities()), epochs=40, keep_best=criterion)
        column = run.history[f"val_{criterion}"]
        assert column[run.results[0].best_epoch - 1] == column[getattr(column, best)()]


def test_consistency_sharpens_predictions_and_resumes_exactly(tmp_path, monkeypatch):
    graph, options = (
        communities(),
        {"layers": 2, "epochs": 30, "keep_best": "loss", "weight_decay": 0.05},
    )
    runs = [fit(graph, consistency=weight, **options) for weight in (0, 10)]
    plain, sharp = (predict(run.model, graph).softmax(1).max(1)[0].mean() for run in runs)
    assert sharp > plain

    advance = Trainer.advance

    def interrupted(trainer):
        if trainer.epoch == 5:
            raise KeyboardInterrupt
        advance(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", interrupted)
        assert fit(graph, consistency=10, out=tmp_path, **options).interrupted
    resumed = fit(graph, consistency=10, out=tmp_path, resume=True, **options)
    assert same_weights(resumed.model, runs[1].model)
    with pytest.raises(InputError, match="--batching full"):
        fit(graph, consistency=1, batch_size=50)


def grid(side):
    ids = torch.arange(side * side).view(side, side)
    ends = ((ids[:-1], ids[:, :-1]), (ids[1:], ids[:, 1:]))
    pairs = tuple(torch.cat([each.flatten() for each in end]) for end in ends)
    graph = dgl.to_bidirected(dgl.graph(pairs))
    graph.ndata.update(communities(side * side).ndata)
    return graph


@pytest.mark.parametrize(
    ("nodes", "options", "model"),
    [
        (1800, {}, "resgcnii"),
        (1800, {"layers": 3, "label_inputs": False}, "resgcnii"),
        (1800, {"lambda_": 1.0}, "gcnii"),
        (1800, {"consistency": 1}, "gcnii"),
        (1800, {"model": "gcnii"}, "gcnii"),
        (900, {}, "gcnii"),
        (900, {"label_inputs": False}, "gcnii"),
        (900, {"label_inputs": True}, "resgcnii"),
    ],
)
def test_a_table_with_enough_labels_gets_resgcnii_unless_the_options_say_otherwise(
    nodes, options, model
):
    run = fit(communities(nodes), epochs=1, **options)
    assert (run.options.model, type(run.model).__name__.lower()) == (model, model)


def test_a_bag_of_words_keeps_gcnii_and_options_of_both_are_refused():
    graph = communities(6600)
    graph.ndata["feat"] = (torch.rand(6600, 300) < 0.05).float()
    assert fit(graph, epochs=1).options.model == "gcnii"
    with pytest.raises(InputError, match="--label-inputs applies to resgcnii, not to gcnii"):
        fit(graph, lambda_=1.0, label_inputs=True)


def test_a_wide_graph_gets_more_layers_than_a_small_world():
    wide = grid(110)
    runs = [fit(graph, epochs=1) for graph in (wide, with_random_edges(wide))]
    assert 110 / 2 < runs[0].defaults["from"]["distance"] < 110
    assert runs[0].options.layers == 24
    assert runs[1].options.layers == pytest.approx(3 * runs[1].defaults["from"]["distance"], abs=1)
    assert runs[1].options.layers < 16


@pytest.mark.parametrize("options", [{}, {"batch_size": 150, "fanouts": (2,)}])
def test_the_rate_warms_up_holds_and_falls_to_nothing(options, monkeypatch):
    rates, step = [], torch.optim.Adam.step

    def recorded(optimizer):
        rates.append(optimizer.param_groups[1]["lr"])
        return step(optimizer)

    recorded.hooked = True  # Keeps torch from wrapping it for good.
    monkeypatch.setattr(torch.optim.Adam, "step", recorded)
    run = fit(communities(1800), layers=1, lr=0.01, patience=1000, **options)
    assert run.options.epochs == run.defaults["settings"]["epochs"] == (100 if options else 200)
    expected = np.interp(np.linspace(0, 1, len(rates)), [0, 0.05, 0.5, 1], [0, 0.01, 0.01, 0])
    assert rates == pytest.approx(expected.tolist(), abs=0.0011)
    assert run.history.val_loss.notna().tolist()[:10] == [False] * 4 + [True] + [False] * 4 + [True]


def test_a_resumed_run_keeps_the_length_that_was_paced(tmp_path, monkeypatch):
    graph, options, advance = communities(1800), {"layers": 1, "batch_size": 450}, Trainer.advance

    def interrupted(trainer):
        if trainer.epoch:
            raise KeyboardInterrupt
        advance(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", interrupted)
        fit(graph, **options, out=tmp_path)
    assert same_weights(
        fit(graph, **options, out=tmp_path, resume=True).model, fit(graph, **options).model
    )
