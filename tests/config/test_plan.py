import re

import pytest
from helpers import communities

from gcnii_dgl import GCNII, InputError, fit, tune

DEEP = {"layers": 64, "hidden": 16, "epochs": 1}


@pytest.fixture(scope="module")
def graph():
    return communities(6000)


@pytest.mark.parametrize(
    ("megabytes", "batching", "recompute"),
    [(100, "full", False), (20, "full", True), (9, "cluster", None)],
)
def test_takes_the_fastest_way_that_fits_and_says_so(graph, caplog, megabytes, batching, recompute):
    caplog.set_level("INFO", "gcnii_dgl")
    options = fit(graph, **DEEP, max_memory=megabytes / 1024).options
    assert (options.batching, options.recompute) == (batching, recompute)
    (line,) = (line for line in caplog.messages if line.startswith("Training"))
    assert batching in line
    assert ("recomputing" in line) == bool(recompute)


@pytest.mark.parametrize(
    ("asked", "megabytes"),
    [({"batching": "full"}, 20), ({"recompute": True}, 9), ({"batch_size": 6000}, 12)],
)
def test_a_refusal_names_options_that_fit(graph, asked, megabytes):
    with pytest.raises(InputError, match="needs about") as refusal:
        fit(graph, **DEEP, **asked, max_memory=megabytes / 1024)
    batching, size, recompute = re.search(
        r"Use --batching (\w+)(?: --batch-size (\d+))?( --recompute)?", str(refusal.value)
    ).groups()
    remedy = {"batching": batching, "batch_size": size and int(size), "recompute": bool(recompute)}
    assert len(fit(graph, **DEEP, **remedy, max_memory=megabytes / 1024).history) == 1


def test_a_huge_model_is_refused_without_being_built(graph):
    with pytest.raises(InputError, match="smaller --hidden"):
        fit(graph, layers=1000, hidden=65_536)


def test_a_memory_limit_drops_consistency_only_where_it_cannot_fit(tmp_path):
    graph = communities(6000)
    graph.ndata["train_mask"][180:] = False
    free, roomy, tight = (fit(graph, **DEEP, max_memory=gb).options for gb in (None, 1, 9 / 1024))
    assert free.consistency == roomy.consistency == 1
    assert (tight.batching, tight.consistency) == ("cluster", None)
    assert "consistency" not in tune(graph, **DEEP, max_memory=9 / 1024, trials=1).trials
    fit(graph, **DEEP, max_memory=9 / 1024, out=tmp_path)
    assert fit(graph, **DEEP, out=tmp_path, resume=True).options.consistency is None


def test_a_model_that_recomputes_still_falls_back_to_clusters(graph):
    run = fit(graph, GCNII(8, 16, 3, 64, recompute=True), epochs=1, max_memory=9 / 1024)
    assert (run.options.batching, run.model.recompute) == ("cluster", True)
