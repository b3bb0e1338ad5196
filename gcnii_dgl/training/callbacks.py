"""Callbacks get each epoch's figures. Ours show a person how `fit` is getting on."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from gcnii_dgl import progress
from gcnii_dgl.processes import Team
from gcnii_dgl.progress import logger
from gcnii_dgl.tasks.base import Task

Figures = dict[str, Any]
"""An epoch's number, seed, train_loss and seconds and, if it was validated, its val_<metric>."""
Callback = Callable[[Figures], object]
"""Called after each epoch. If it returns True, that run stops and keeps its best weights."""


def asks_to_stop(callbacks: Sequence[Callback], epochs: Sequence[Figures], team: Team) -> bool:
    """Give each callback these epochs. Under torchrun, the first process calls and decides."""
    answers = [
        callback({name: value for name, value in figures.items() if value is not None})
        for figures in (epochs if team.is_lead else ())
        for callback in callbacks
    ]
    return team.sum(any(map(_is_true, answers)))[0] > 0


def _is_true(answer: Any) -> bool:
    """Whether it is Python's, NumPy's or torch's True. A call like file.write returns a number."""
    return (answer.tolist() if hasattr(answer, "tolist") else answer) is True


class Progress:
    """A bar in terminals and notebooks. Lines also go to the "gcnii_dgl" logger."""

    def __init__(self, shown: bool | None, silent: bool = False) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.shown = not silent and (is_watched if shown is None else shown)
        self.silent, self.has_lines = silent, shown is None

    def say(self, line: str) -> None:
        if self.silent:
            return
        if self.shown and not logger.isEnabledFor(logging.INFO):
            tqdm.write(line, sys.stderr)
        logger.info(line)

    def say_meanwhile(self, line: str) -> None:
        """A line on a long step, unless the user asked for no progress."""
        if self.shown or self.has_lines:
            self.say(line)

    def warn(self, line: str) -> None:
        if not self.silent:
            logger.warning(line)

    @contextmanager
    def following(
        self, task: Task, done: int, epochs: int, title: str | None
    ) -> Iterator[Callback]:
        """A callback that moves a bar or, where nobody watches, says a line now and then."""
        if not self.shown:  # Even a disabled bar starts a thread.
            yield self._lines(task, epochs)
            return
        with tqdm(desc=title, total=epochs, initial=done, unit="epoch") as bar:

            def move(figures: Figures) -> None:
                if "val_loss" in figures:
                    bar.set_postfix_str(_scores_text(figures, task), refresh=False)
                bar.update()

            yield move
            bar.total = bar.n  # Stopping early is a finish, not a failure.

    def _lines(self, task: Task, epochs: int) -> Callback:
        last = time.monotonic()

        def say(figures: Figures) -> None:
            nonlocal last
            is_due = time.monotonic() - last >= progress.SECONDS_BETWEEN_LINES
            if self.has_lines and is_due and "val_loss" in figures:
                self.say(
                    f"Epoch {figures['epoch']} of at most {epochs}: {_scores_text(figures, task)}."
                )
                last = time.monotonic()

        return say


def _scores_text(figures: Figures, task: Task) -> str:
    score = figures.get(f"val_{task.metric}")
    shown = "" if score is None else f", {task.title(task.metric)} {task.formatted(score)}"
    return f"val loss {figures['val_loss']:.3f}{shown}"
