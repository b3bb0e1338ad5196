"""What a person sees while `fit` runs."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from gcnii_dgl.runs.run import Result
from gcnii_dgl.training.loop import Trainer

logger = logging.getLogger("gcnii_dgl")


class Progress:
    """A bar in terminals and notebooks. Lines also go to the "gcnii_dgl" logger."""

    def __init__(self, shown: bool | None, runs: int, silent: bool = False) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.shown = not silent and (is_watched if shown is None else shown)
        self.runs, self.silent = runs, silent

    def say(self, line: str) -> None:
        if self.silent:
            return
        if self.shown and not logger.isEnabledFor(logging.INFO):
            tqdm.write(line, sys.stderr)
        logger.info(line)

    def warn(self, line: str) -> None:
        if not self.silent:
            logger.warning(line)

    def finished(self, result: Result) -> None:
        if self.runs > 1 and not self.shown:
            self.say(f"Seed {result.seed}: {result.epochs} epochs in {result.seconds:.1f} s.")

    @contextmanager
    def bar(self, trainer: Trainer, number: int) -> Iterator[Callable[[], None]]:
        """Gives the function to call after each validation."""
        if not self.shown:  # Even a disabled bar starts a thread.
            yield lambda: None
            return
        title = f"Run {number}/{self.runs}" if self.runs > 1 else None
        with tqdm(desc=title, total=trainer.epochs, initial=trainer.epoch, unit="epoch") as bar:

            def update() -> None:
                loss, score = (trainer.history[-1][key] for key in ("val_loss", "val_accuracy"))
                bar.set_postfix_str(f"val loss {loss:.3f}, score {score:.1%}", refresh=False)
                bar.update(trainer.epoch - bar.n)

            yield update
            bar.total = bar.n  # Stopping early is a finish, not a failure.
