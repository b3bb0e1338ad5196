"""`tune`: search for settings on the validation nodes, and score the test nodes once."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gcnii_dgl.config.devices import device_named
from gcnii_dgl.config.files import with_config
from gcnii_dgl.config.options import NOT_TUNED, Options, TuneOptions
from gcnii_dgl.data.files import RUN_FILE, cannot_write, claimed
from gcnii_dgl.declare import checked, documented
from gcnii_dgl.distributed.part import Part
from gcnii_dgl.errors import InputError, needs_extra
from gcnii_dgl.nn.base import label_feats_of
from gcnii_dgl.processes import Team
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.run import Run, load_run
from gcnii_dgl.tasks.table import give_schema
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.checkpoint import Checkpoint
from gcnii_dgl.training.fit import checked_options, data_for, joined
from gcnii_dgl.training.job import scores_on_test

_STUDY = "tuning"


@documented(TuneOptions)
def tune(
    graph: Any,
    model: str | None = None,
    *,
    val_graphs: Any = None,
    test_graphs: Any = None,
    **options: Any,
) -> Run:
    """Train with many settings, and return the run that is best on the validation nodes.

    The first trial is `fit`'s defaults, and the result is never worse than that on validation.

    Args:
        graph: As for `fit`, with `val_graphs` and `test_graphs`.
        model: A model's name. By default GCNII, GCNII* and ResGCNII are tried.
        options: Those below, and those of `fit`, which then stay fixed. `metric` picks the best.

    Interrupting it returns the best run so far, with `run.interrupted` set.

    Example:
        >>> from gcnii_dgl import load_graph
        >>> run = tune(load_graph(), trials=3, layers=2, epochs=10)
        >>> len(run.trials)
        3
    """
    with needs_extra("optuna"):
        from gcnii_dgl.tuning.search import STORAGE_ERRORS, Search

    asked = {name for name, value in options.items() if value is not None}
    merged = with_config(options | {"model": model}, Options, TuneOptions)
    options = {
        name: each for name, each in merged.items() if name in asked or name not in NOT_TUNED
    }
    model = options.pop("model", None)
    if not isinstance(model, str | None):
        raise InputError("tune takes a model's name, as it builds the model anew for each trial.")
    if Team.current().size > 1 or isinstance(graph, Part):
        raise InputError("tune runs in one process. Give it the whole graph, without torchrun.")
    for name in NOT_TUNED:
        if options.get(name) is not None:
            raise InputError(f"tune takes no {name}. Pass it to fit, with the tuned settings.")
    budget = checked(TuneOptions, {name: options.pop(name, None) for name in vars(TuneOptions())})
    given = checked_options(model, options)
    data = data_for(*joined(graph, val_graphs, test_graphs, None, given), None, given)
    with _out_folder(given) as out:
        folder = _study_folder(out, given)
        try:
            search = Search(data.without_test_nodes(), given, folder)
            interrupted = search.run(budget)
        except STORAGE_ERRORS as error:
            cause = error.__cause__ or error
            raise cannot_write(folder / "trials.db", getattr(cause, "orig", cause)) from error
        run = _tested(search.best_folder(), data, given, search.report())
        run.interrupted = interrupted
        if given.out is not None:
            run.write(out)
            Checkpoint(out).remove()  # Resuming it would replace this run.
    if run.warning:
        search.progress.warn(run.warning)
    return run


@contextmanager
def _out_folder(options: Options) -> Iterator[Path]:
    if options.out is None and options.resume:
        raise InputError("--resume needs --out, the folder of the search to go on with.")
    with tempfile.TemporaryDirectory() if options.out is None else claimed(options.out) as folder:
        yield Path(folder)


def _study_folder(out: Path, options: Options) -> Path:
    folder = out / _STUDY
    has_study = (folder / "trials.db").exists()
    if not options.overwrite:
        _check_holds_no_other_run(out, has_study and options.resume)
    try:
        if has_study and not options.resume:
            (folder / "trials.db").unlink()
            for trial in folder.glob("trial-[0-9]*"):
                shutil.rmtree(trial)
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    return folder


def _check_holds_no_other_run(out: Path, is_resumed: bool) -> None:
    if Checkpoint(out).path.exists():
        raise InputError(
            f"{out} holds an unfinished run of train. Choose another folder, or use --overwrite."
        )
    if not is_resumed and any((out / _STUDY).glob("trial-[0-9]*")):
        raise InputError(f"{out} holds a search. Use --resume or --overwrite.")
    if (out / RUN_FILE).exists() and not (is_resumed and load_run(out).tuning):
        saved.check_free(out)


def _tested(folder: Path, data: TrainingData, given: Options, report: dict[str, Any]) -> Run:
    run = load_run(folder)
    data = data.with_label_inputs(label_feats_of(run.model))
    give_schema(run.model, data.trained_schema(run.task.saved()))
    run.options = replace(run.options, device=device_named(given.device))
    scores = scores_on_test(run.model.to(run.options.device), run.task, data, run.options, Team())
    run.results = [replace(run.kept, scores=run.kept.scores | scores)]
    name = f"test_{report['metric']}"
    return replace(run, model=run.model.cpu(), tuning=report | {name: scores.get(name)})
