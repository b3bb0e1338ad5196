import json

import numpy as np
import pytest
import torch
from helpers import communities, tables
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

import gcnii_dgl
from gcnii_dgl import (
    APPNP,
    GCNII,
    ChebNet,
    InputError,
    SpectralCNN,
    energy_by_layer,
    fit,
    frequency_response,
    load_graph,
    load_run,
    predict,
)

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore:::matplotlib._fontconfig_pattern",
    "ignore:::matplotlib._mathtext",
    "ignore:::pyparsing.util",
)


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def trained():
    edges, nodes = tables()
    names = {"red": "$\\nonsense{$", "green": "_hidden", "blue": "<b>" + "long " * 30}
    graph = load_graph(edges=edges, nodes=nodes.replace({"label": names}))
    return fit(graph, epochs=8, runs=2), graph


def test_a_run_displays_as_escaped_html_and_loads_again(trained, tmp_path):
    run = trained[0]
    run.save(tmp_path)
    assert repr(load_run(tmp_path)) == repr(run)
    assert load_run(tmp_path).history.equals(run.history)
    record = json.loads((tmp_path / "run.json").read_text())
    record["training"]["options"]["model"] = "<script>"
    (tmp_path / "run.json").write_text(json.dumps(record))
    page = load_run(tmp_path)._repr_html_()
    assert "&lt;script&gt;" in page
    assert f"{run.test_accuracy:.2%}" in page


def test_history(trained, ax):
    run = trained[0]
    assert gcnii_dgl.plot_history(run, ax=ax) is ax
    training, validation, kept = ax.lines
    assert list(training.get_ydata()) == run.history.train_loss.tolist()
    assert validation.get_ydata()[kept.get_xdata()[0] - 1] == run.kept.val_loss


def test_depth(ax):
    runs = [fit(communities(), "gcn", layers=layers, epochs=2, runs=2) for layers in (4, 2)]
    (line,) = gcnii_dgl.plot_depth(runs, ax).lines
    np.testing.assert_allclose(
        line.get_xydata(), [[2, runs[1].test_accuracy], [4, runs[0].test_accuracy]]
    )
    assert gcnii_dgl.plot_depth({"one": runs[0]}, ax).lines[-1].get_xdata() == [4]
    with pytest.raises(InputError, match="what fit or load_run returns"):
        gcnii_dgl.plot_depth([runs[0].model], ax)


def test_energy(trained, ax):
    run, graph = trained
    (line,) = gcnii_dgl.plot_energy({"_$x^$": run}, graph, ax).lines
    assert list(line.get_ydata()) == energy_by_layer(run.model, graph).relative.tolist()
    ax.figure.draw_without_rendering()


def test_confusion_shows_users_names_as_text(trained, ax):
    run, graph = trained
    gcnii_dgl.plot_confusion(run, graph, ax, subset="all").figure.draw_without_rendering()
    counts = confusion_matrix(graph.ndata["label"], predict(run.model, graph).argmax(1))
    assert [int(text.get_text()) for text in ax.texts] == counts[counts > 0].tolist()


@pytest.mark.parametrize("method", ["tsne", "pca"])
def test_embeddings_name_every_class(trained, ax, method):
    gcnii_dgl.plot_embeddings(*trained, ax, method=method).figure.draw_without_rendering()
    assert [len(points.get_offsets()) for points in ax.collections] == [40] * 3
    assert len(ax.get_legend().texts) == 3


def peaked(values):
    return np.abs(values) / np.abs(values).max()


def test_responses_equal_their_polynomials():
    eigenvalues, gains = frequency_response(APPNP(4, 4, 2, num_layers=5, alpha=0.2))
    kept = 0.8 * (1 - eigenvalues)
    expected = peaked(0.2 * sum(kept**k for k in range(5)) + kept**5)
    np.testing.assert_allclose(gains, expected, atol=1e-6)
    gains = frequency_response(GCNII(4, 4, 2, 5, alpha=0.2, lambda_=0))[1]
    np.testing.assert_allclose(gains, expected, atol=1e-6)
    cheb = ChebNet(1, 1, 1, num_layers=1, order=3, bias=True)
    coefficients = cheb.layers[0].weight.detach().flatten().numpy()
    expected = peaked(np.polynomial.chebyshev.chebval(eigenvalues - 1, coefficients))
    np.testing.assert_allclose(frequency_response(cheb)[1], expected, atol=1e-6)

    spectral = SpectralCNN(8, 1, 1, num_layers=1, eigenvectors=9)
    theta = torch.nn.init.normal_(spectral.layers[0].weight).detach().flatten().numpy()
    with pytest.raises(InputError, match="on its graph first"):
        frequency_response(spectral)
    predict(spectral, communities())
    np.testing.assert_allclose(frequency_response(spectral)[1], peaked(theta), atol=1e-6)


def test_the_command_saves_each_plot(gcnii, tmp_path):
    runs, data = [tmp_path / "one", tmp_path / "two"], []
    for name, table in zip(("edges", "nodes"), tables(), strict=True):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        data += f"--{name}", tmp_path / f"{name}.csv"
    for layers, run in enumerate(runs, 1):
        gcnii("train", *data, "--layers", layers, "--epochs", 2, "--out", run)
    arguments = {"history": runs[:1], "depth": runs, "filter": runs, "energy": runs + data}
    for kind in (*arguments, "confusion", "embeddings"):
        out = tmp_path / f"{kind}.png"
        assert gcnii("plot", kind, *arguments.get(kind, runs[:1] + data), "--out", out)[0] == 0
        assert out.read_bytes().startswith(b"\x89PNG")
    for wrong, message in (
        (["histroy", runs[0]], "Did you mean 'history'"),
        (["history", *runs], "takes one run"),
        (["confusion", runs[0]], "Name the graph"),
        (["history", runs[0], "--out", tmp_path / "plot.doc"], "image format"),
        (["confusion", runs[0], *data, "--out", data[1]], "one of the inputs"),
    ):
        status, _, err = gcnii("plot", *wrong)
        assert (status, message in err) == (2, True), err
