"""What keeps a run from being lost: the folder's lock, checksums, and a full disk."""

import errno
import json
import shutil
import signal
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from helpers import communities, same_weights

from gcnii_dgl import (
    InputError,
    evaluate,
    fit,
    load_graph,
    load_model,
    load_part,
    partition,
    predict_table,
    tune,
)
from gcnii_dgl.training import checkpoint
from gcnii_dgl.training.loop import Trainer

SMALL = {"layers": 2, "hidden": 16, "epochs": 6}
SAVED = Path(__file__).parents[1] / "saved_runs"


def saved_graph():
    return load_graph(edges=SAVED / "edges.csv", nodes=SAVED / "nodes.csv")


@contextmanager
def at_epoch(epoch, action):
    """Checkpoint after every epoch, and call `action` once, when that many are done."""
    advance, actions = Trainer.advance, [action]

    def advancing(trainer):
        if trainer.epoch == epoch and actions:
            actions.pop()()
        advance(trainer)

    often = patch.multiple(checkpoint, _SECONDS_BETWEEN=0, _MAX_SHARE_OF_TIME=1e9)
    with often, patch.object(Trainer, "advance", advancing):
        yield


@pytest.mark.parametrize("first", [fit, partial(tune, trials=1)], ids=["fit", "tune"])
def test_a_folder_takes_one_job_at_a_time(tmp_path, first):
    graph, other, refused = communities(), fit(communities(), **SMALL), []
    options = SMALL | {"out": tmp_path, "overwrite": True}

    def others():
        for attempt in (
            lambda: fit(graph, **options),
            lambda: fit(graph, **options, resume=True),
            lambda: tune(graph, **options, trials=1),
            lambda: other.save(tmp_path, overwrite=True),
            lambda: partition(graph, 2, tmp_path, overwrite=True),
        ):
            with pytest.raises(InputError, match="Another job is writing") as refusal:
                attempt()
            refused.append(refusal)

    with at_epoch(0, others):
        run = first(graph, **options, seed=1)
    assert len(refused) == 5
    assert same_weights(load_model(tmp_path), run.model)
    assert not list(tmp_path.rglob(".*"))


def test_a_refused_job_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="needs about"):
        fit(communities(), max_memory=1e-6, out=tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", [0.01, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("kind", ["checkpoint", "part"])
def test_zeroed_bytes_are_noticed(tmp_path, kind, place):
    graph, options = communities(), SMALL | {"hidden": 64, "out": tmp_path}
    if kind == "part":
        partition(graph, 1, tmp_path)
    else:
        with at_epoch(3, sys.exit), pytest.raises(SystemExit):
            fit(graph, **options)
    content = bytearray((path := next(tmp_path.glob("*.safetensors"))).read_bytes())
    start, count = int(place * len(content)), len(content) // 12
    content[start : start + count] = bytes(count)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_part(tmp_path) if kind == "part" else fit(graph, **options, resume=True)
    if kind == "checkpoint":
        assert len(fit(graph, **options, overwrite=True).history) == 6


@pytest.mark.parametrize(
    "change",
    [
        {"features": 3},
        {"features": []},
        {"features": {}},
        {"features": {"kind": "columns"}},
        {"features": {"kind": "columns", "columns": [{"name": "height", "type": "number"}]}},
        {"features": {"kind": "tokens", "vocabulary": ["a"]}},
        {"features": {"kind": "embedding", "ids": None}},
        {"classes": "abc"},
        {"classes": list("abcdefg")},
        {"reading": None},
        {"target": {"kind": "no"}},
        {"target": {"kind": "one label", "threshold": "high"}},
        {"model": {"class": "GCNII", "settings": 5}},
    ],
    ids=str,
)
def test_a_malformed_description_is_refused(tmp_path, change):
    path = shutil.copytree(SAVED / "format_2", tmp_path / "run") / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=r"run\.json"):
        load_model(path.parent)


@contextmanager
def files_limited_to():
    """Gives a function after which the system refuses to let any file grow past a size."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_failed_write_in_training_keeps_the_last_checkpoint(tmp_path):
    graph = communities()
    expected = fit(graph, **SMALL)
    with (
        pytest.raises(InputError, match=r"Cannot write .*checkpoint"),
        files_limited_to() as limit,
        at_epoch(3, lambda: limit(100)),
    ):
        fit(graph, **SMALL, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [checkpoint.FILE]
    assert same_weights(fit(graph, **SMALL, out=tmp_path, resume=True).model, expected.model)


@pytest.mark.parametrize("size", [100, 20_000])
def test_a_failed_write_in_a_search_is_a_message_and_can_be_resumed(tmp_path, size):
    graph, options = communities(), SMALL | {"out": tmp_path}
    tune(graph, **options, trials=1)
    with (
        pytest.raises(InputError, match="Cannot write"),
        files_limited_to() as limit,
        at_epoch(3, lambda: limit(size)),
    ):
        tune(graph, **options, trials=3, resume=True)
    assert len(tune(graph, **options, trials=3, resume=True).trials) == 3


def test_a_full_disk_anywhere_ends_the_command_with_a_message(gcnii):
    full = OSError(errno.ENOSPC, "No space left on device", "cache")
    with patch.object(Trainer, "advance", side_effect=full):
        status, _, err = gcnii("train", "--layers", 2)
    assert (status, "Cannot write cache: No space left on device. Free some" in err) == (2, True)


@pytest.mark.parametrize("folder", sorted(SAVED.glob("checkpoint_*")), ids=lambda path: path.name)
def test_checkpoints_of_every_released_format_resume(folder, tmp_path):
    options = {"layers": 2, "hidden": 4, "epochs": 6}
    out = shutil.copytree(folder, tmp_path / "run")
    resumed = fit(saved_graph(), **options, out=out, resume=True).history
    assert resumed.val_loss.tolist() == pytest.approx(
        [1.126762, 1.114529, 1.103176, 1.092242, 1.081844, 1.071550], rel=1e-4
    )


@pytest.mark.parametrize("run", sorted(SAVED.glob("format_*")), ids=lambda path: path.name)
@pytest.mark.parametrize("folder", sorted(SAVED.glob("parts_*")), ids=lambda path: path.name)
def test_parts_of_every_released_format_predict_and_train(folder, run):
    table = predict_table(load_model(run), load_part(folder), probabilities=True)
    expected = pd.read_csv(run / "expected.csv")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-5)
    model = fit(load_part(folder), **SMALL).model
    assert evaluate(model, saved_graph())["nodes"] == 3
    assert fit(load_part(folder), start_from=run, epochs=1).test_accuracy is not None
