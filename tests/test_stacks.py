"""Other versions of DGL and torch, and what importing and using the package leaves alone."""

import csv
import os
import subprocess
import sys
from unittest.mock import patch

import dgl
import pytest
import torch
from helpers import assert_same_with_gradients, communities, dense_model, dense_operator, graphs
from hypothesis import given

from gcnii_dgl import GCNII, InputError, _dgl_compat, attach_degrees, fit, load_graph, prepare
from gcnii_dgl.propagation import messages


def printed(code, *paths):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_graphbolt(folder, source, code):
    """Run code beside a mock DGL whose GraphBolt has this source."""
    (package := folder / "dgl" / "graphbolt").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("from . import graphbolt")
    (package / "__init__.py").write_text(source)
    (package / "impl.py").write_text("ItemSet = 'real'")
    (package / "libgraphbolt_pytorch_0.1.so").touch()
    hook = f"import runpy; runpy.run_path({_dgl_compat.__file__!r})['install']()\n"
    return printed(hook + code, folder)


def test_a_graphbolt_that_imports_is_left_as_it_is(tmp_path):
    code = "import dgl; print(dgl.graphbolt.ItemSet)"
    assert with_graphbolt(tmp_path, "from .impl import ItemSet", code) == "real\n"


@pytest.mark.parametrize(
    "use",
    ["dgl.graphbolt.ItemSet", "from dgl.graphbolt import ItemSet", "import dgl.graphbolt.impl"],
)
def test_a_graphbolt_that_fails_says_why_when_it_is_used(tmp_path, use):
    source = "from .impl import ItemSet\nimport absent_torchdata.datapipes"
    code = f"import dgl\ntry: {use}\nexcept (AttributeError, ImportError) as error: print(error)"
    assert "No module named 'absent_torchdata'" in with_graphbolt(tmp_path, source, code)


def test_importing_changes_no_warning_filter_or_csv_limit():
    code = """
import csv, warnings
state = lambda: (list(warnings.filters), csv.field_size_limit())
before = state()
import gcnii_dgl
print(state() == before)
import dgl, numba, pandas, pyarrow, pymetis, scipy.sparse, sympy, torch  # They set filters.
before = state()
gcnii_dgl.fit, gcnii_dgl.load_graph
print(state() == before)
"""
    assert printed(code) == "True\nTrue\n"


def test_a_long_cell_is_read_and_the_csv_limit_stays(tmp_path):
    limit = csv.field_size_limit()
    (path := tmp_path / "edges.csv").write_text(f"source,target,note\n1,2,{'x' * 200_000}\n")
    assert load_graph(edges=path).num_edges() == 2
    assert csv.field_size_limit() == limit


def test_this_dgl_takes_the_quick_block():
    assert messages._quickener() is not None


@pytest.mark.parametrize("lacking", ["a module", "a method"])
@given(case=graphs())
def test_plain_update_all_serves_where_an_internal_is_lacking(lacking, case):
    graph, weights = case
    if lacking == "a module":
        absent = patch.dict(sys.modules, {"gcnii_dgl.propagation.fixed_block": None})
    else:
        absent = patch("gcnii_dgl.propagation.fixed_block._FixedBlock._set_n_repr", None)
    with absent:
        quickener = messages._quickener.__wrapped__()
    assert quickener is None
    with patch.object(messages, "_quickener", lambda: quickener):
        for dtype in torch.float32, torch.float64:
            model, feat = GCNII(3, 5, 2, 3).to(dtype).eval(), torch.randn(graph.num_nodes(), 3)
            expected = dense_model(model, dense_operator(graph, weights), feat)
            assert_same_with_gradients(model(graph, feat, weights), expected, model.parameters())


def test_an_error_in_training_stays_what_it_is():
    failing = patch("gcnii_dgl.training.loop.Trainer.advance", side_effect=RuntimeError("mine"))
    with failing, pytest.raises(RuntimeError, match="mine"):
        fit(communities())


def check_exact(graph, blocks, seeds):
    model, inputs = GCNII(8, 8, 3, 2).eval(), blocks[0].srcdata[dgl.NID].long()
    with pytest.raises(InputError, match="attach_degrees"):
        model(blocks, graph.ndata["feat"][inputs])
    actual = model(attach_degrees(blocks, prepare(graph)), graph.ndata["feat"][inputs])
    expected = dense_model(model, dense_operator(graph), graph.ndata["feat"])[seeds]
    assert_same_with_gradients(actual, expected, model.parameters())


def test_blocks_of_which_only_the_first_has_ids():
    graph, seeds = communities(), torch.tensor([7, 3, 90])
    inputs, _, sampled = dgl.dataloading.NeighborSampler([-1, -1]).sample(graph, seeds)
    blocks = [dgl.create_block(b.edges(), b.num_src_nodes(), b.num_dst_nodes()) for b in sampled]
    blocks[0].srcdata[dgl.NID] = inputs
    check_exact(graph, blocks, seeds)


def test_graphbolts_own_blocks():
    if not hasattr(gb := getattr(dgl, "graphbolt", None), "from_dglgraph"):
        pytest.skip("needs a DGL whose GraphBolt loads")
    graph, seeds = communities(), torch.tensor([7, 3, 90])
    items = gb.ItemSampler(gb.ItemSet(seeds, names="seeds"), batch_size=3)
    (batch,) = items.sample_neighbor(gb.from_dglgraph(graph, is_homogeneous=True), [-1, -1])
    check_exact(graph, batch.blocks, seeds)


def test_dgl_sums_into_a_lent_matrix_and_never_gets_it_again():
    messenger = messages.Messenger(torch.tensor([0, 2]), torch.tensor([0, 1]), 2)
    out = torch.full((1, 3), 7.0)
    assert messenger.sum(torch.ones(2, 3), None, out).data_ptr() == out.data_ptr()
    assert messenger.sum(torch.full((2, 3), 5.0), None).tolist() == [[10] * 3]
    assert out.tolist() == [[2] * 3]
