"""Lines about long steps."""

import logging

import numba
from helpers import communities

from gcnii_dgl import fit, progress
from gcnii_dgl.kernels import launch


def test_only_a_slow_loop_says_how_far_it_is(monkeypatch):
    lines = []
    with progress.saying_with(lines.append):
        assert list(progress.reported("abc", "letters")) == ["a", "b", "c"]
        assert lines == []
        monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
        list(progress.reported("abc", "letters"))
    assert lines == ["Done with 1 of 3 letters.", "Done with 2 of 3 letters."]


def test_a_large_fit_names_its_steps_unless_it_is_asked_not_to(monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(progress, "_MANY", 100)
    caplog.set_level(logging.INFO, "gcnii_dgl")
    for shown in None, False:
        caplog.clear()
        fit(communities(), layers=2, epochs=1, batch_size=100, progress=shown)
        steps = "Normalising", "Grouping 240 nodes", "2 batches of epoch 1", "1 of 2 layers"
        assert [step in caplog.text for step in steps] == [shown is None] * 4


def test_compiling_is_explained_once_and_for_our_kernels_alone():
    lines, ours = [], numba.njit(launch.share.py_func)
    with (
        progress.saying_with(lines.append),
        numba.core.event.install_listener("numba:compile", launch._CompilingNotice()),
    ):
        numba.njit(lambda: 1)()
        assert lines == []
        ours(10, 0, 2)
        said = len(lines)
        ours(10.0, 0, 2)
    assert len(lines) == said >= 1
    assert "Compiling" in lines[0]
