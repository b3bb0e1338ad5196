"""The trials of `tune`, on Optuna. The folder holds the study and the best trial's run."""

import math
import shutil
import sqlite3
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from gcnii_dgl.config.models import STEADY, Values
from gcnii_dgl.config.options import Options, TuneOptions, possible_models
from gcnii_dgl.config.resolved import Reasons, Settings
from gcnii_dgl.config.resolving import consistency_fits, resolved
from gcnii_dgl.errors import InputError
from gcnii_dgl.tasks.metrics import goodness
from gcnii_dgl.tasks.training_data import TrainingData
from gcnii_dgl.training.callbacks import Figures, Progress
from gcnii_dgl.training.folder import check_same_start
from gcnii_dgl.training.job import Job
from gcnii_dgl.tuning.space import nearest, open_names, starts_after, suggested

STORAGE_ERRORS = (DBAPIError, optuna.exceptions.StorageInternalError)
_DEFAULT_MINUTES = 10
_REPORT_EVERY, _WARM_UP_EPOCHS = 20, 60
_MOST_EPOCHS = 3000  # Patience, pruning and the clock end most trials long before.
_LONGEST_TRIAL = 0.3  # Of the time budget.


class _Family(NamedTuple):
    """One kind of model in the search."""

    defaults: Settings
    reasons: Reasons | None
    open: list[str]  # The options to search.
    longer: Values  # What later trials have in place of the defaults.

    @classmethod
    def of(cls, model: str, given: Options, data: TrainingData) -> "_Family":
        defaults, reasons = resolved(
            replace(given, model=model, out=None, resume=False), None, data
        )
        if model == "resgcnii" or data.subject != "nodes":
            return cls(defaults, reasons, open_names(given, defaults), {})
        if defaults.consistency is None and consistency_fits(defaults, data):
            defaults = replace(defaults, consistency=0.0)
        longer = {"epochs": _MOST_EPOCHS} | STEADY
        longer = {name: value for name, value in longer.items() if getattr(given, name) is None}
        names = open_names(given, defaults) + ["model"] * (given.model is None)
        return cls(defaults, reasons, names, {} if given.schedule == "decay" else longer)


class Search:
    def __init__(self, data: TrainingData, given: Options, folder: Path) -> None:
        self.data, self.metric, self.folder = data, data.task.metric, folder
        unset = Options().recorded()
        self.fixed = {k: v for k, v in given.recorded().items() if v != unset[k]}
        self.progress, self.seed = Progress(given.progress), given.seed
        self.families = {
            name: _Family.of(name, given, data) for name in possible_models(given, data.subject)
        }
        model, family = next(iter(self.families.items()))
        # The first trial is what `fit` would train.
        default = resolved(given, None, data)[0].model if len(self.families) > 1 else model
        self.starts = starts_after(default, self.families.keys())
        identity = given.recorded() | {
            "model": model,
            "metric": self.metric,
            "data": data.fingerprint(str(family.open)),
        }
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(
            storage=optuna.storages.RDBStorage(
                "sqlite://",
                {"poolclass": NullPool, "creator": lambda: sqlite3.connect(folder / "trials.db")},
            ),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=_WARM_UP_EPOCHS),
            study_name="gcnii",
            direction="maximize",
            load_if_exists=True,
        )
        optuna.logging.set_verbosity(verbosity)
        if self._done():
            stored = self.study.user_attrs["identity"]
            stored["metric"] = stored["metric"].replace("-", "_")  # Format 1 has roc-auc.
            if given.metric is None:
                self.metric = identity["metric"] = stored["metric"]
                self.data = data.by(self.metric)
            check_same_start(stored, identity, f"search in {folder.parent}")
        self.study.set_user_attr("identity", identity)
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):  # Of a killed process.
            self.study.tell(trial.number, state=TrialState.FAIL)

    def _done(self) -> list[FrozenTrial]:
        return self.study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED])

    def run(self, budget: TuneOptions) -> bool:
        """Use what is left of the budget, which counts earlier trials. True if interrupted."""
        minutes = budget.minutes or (math.inf if budget.trials else _DEFAULT_MINUTES)
        spent = sum(trial.user_attrs["seconds"] for trial in self._done())
        deadline = time.monotonic() + 60 * minutes - spent
        try:
            if not self._done():
                self._try(math.inf)  # The defaults always finish: they are the mark to beat.
            while len(self._done()) < (budget.trials or math.inf) and time.monotonic() < deadline:
                self._try(min(deadline, time.monotonic() + 60 * minutes * _LONGEST_TRIAL))
        except KeyboardInterrupt:
            if not self._done():
                raise
            return True
        return False

    def _try(self, deadline: float) -> None:
        start, count = time.monotonic(), len(self._done())
        # A sampler for each trial, so that a resumed search goes on as an unbroken one would.
        seed, starts = (self.seed + count) % 2**32, self.starts
        self.study.sampler = optuna.samplers.TPESampler(n_startup_trials=len(starts) + 1, seed=seed)
        if count < len(starts):
            family = self.families[starts[count]["family"]]
            values = vars(family.defaults) | starts[count]
            nearby = {name: nearest(name, values[name]) for name in family.open}
            self.study.enqueue_trial(nearby | {"family": values["family"]})
        trial = self.study.ask()
        names = list(self.families)
        family = self.families[suggested(trial, "family") if names[1:] else names[0]]
        settings = family.longer | {name: suggested(trial, name) for name in family.open}
        is_default = count < len(starts) and len(starts[count]) == 1
        options = replace(family.defaults, metric=self.metric, **{} if is_default else settings)
        shown = dict.fromkeys(["model", *family.open])
        trial.set_user_attr("settings", {name: getattr(options, name) for name in shown})
        score = None
        try:
            score = self._train(trial, options, family.reasons, deadline, may_prune=count > 0)
        except optuna.TrialPruned:
            outcome = "pruned"
        except InputError as error:  # It diverged, or does not fit in memory.
            if not count or isinstance(error.__cause__, OSError):  # A full disk ends the search.
                raise
            outcome = f"failed: {error}"
        else:
            outcome = f"validation {self.data.task.title(self.metric)} {self._shown(score)}"
        trial.set_user_attr("seconds", round(time.monotonic() - start, 2))
        self.study.tell(trial, score, TrialState.PRUNED if score is None else None)
        for folder in set(self.folder.glob("trial-[0-9]*")) - {self.best_folder()}:
            shutil.rmtree(folder)
        self.progress.say(f"Trial {count + 1}: {outcome}. Best: {self._shown(self._best().value)}.")

    def _shown(self, value: float | None) -> str:
        return self.data.task.formatted(goodness(self.metric, value))

    def _train(
        self,
        trial: optuna.Trial,
        options: Settings,
        reasons: Reasons | None,
        deadline: float,
        may_prune: bool,
    ) -> float:
        """Train a trial, and return its `goodness`, which is what the study holds."""
        best, reported, key = -math.inf, 0, f"val_{self.metric}"

        def watch(figures: Figures) -> bool:
            nonlocal best, reported
            best = max(best, goodness(self.metric, figures.get(key)))
            if key in figures and figures["epoch"] // _REPORT_EVERY > reported:
                reported = figures["epoch"] // _REPORT_EVERY
                trial.report(best, reported * _REPORT_EVERY)
                if may_prune and trial.should_prune():
                    raise optuna.TrialPruned
            return time.monotonic() > deadline

        run = Job(self.data, options, None, reasons, callbacks=[watch], is_trial=True).run()
        run.defaults = None
        run.save(self.folder / f"trial-{trial.number}", overwrite=True)
        # With these, fit ends where the clock ended this trial. A decay needs its whole length.
        ending = {name: getattr(run.options, name) for name in ("epochs", *STEADY)}
        cut = {"epochs": run.kept.epochs} if options.schedule == "constant" else {}
        trial.set_user_attr("ending", ending | cut)
        return goodness(self.metric, getattr(run, key))

    def _best(self) -> FrozenTrial:
        """The best trial. The earlier one wins a tie."""
        return max(self.study.get_trials(False, [TrialState.COMPLETE]), key=lambda t: t.values)

    def best_folder(self) -> Path:
        return self.folder / f"trial-{self._best().number}"

    def report(self) -> dict[str, Any]:
        trials = [
            {"score": goodness(self.metric, t.value) if t.state == TrialState.COMPLETE else None}
            | {"seconds": t.user_attrs["seconds"], **t.user_attrs["settings"]}
            for t in self._done()
        ]
        best = self._best()
        scores = {
            "val_score": goodness(self.metric, best.value),
            "default_val_score": trials[0]["score"],
        }
        return {
            "metric": self.metric,
            **scores,
            "settings": self.fixed | best.user_attrs["settings"] | best.user_attrs["ending"],
            "trials": trials,
        }
