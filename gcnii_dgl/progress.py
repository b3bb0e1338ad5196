"""Lines about steps that take long. They go to the "gcnii_dgl" logger, which the command shows."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

logger = logging.getLogger("gcnii_dgl")
SECONDS_BETWEEN_LINES = 10.0
_MANY = 5_000_000  # Nodes or edges, of which a step takes seconds.
_sayer: ContextVar[Callable[[str], None]] = ContextVar("sayer", default=logger.info)


def say(line: str) -> None:
    _sayer.get()(line)


def announce(step: str, count: int, what: str) -> None:
    """Name a step over so many nodes or edges, if there are enough to make someone wait."""
    if count >= _MANY:
        say(f"{step} {count:,} {what}.")


@contextmanager
def saying_with(sayer: Callable[[str], None]) -> Iterator[None]:
    """Send the lines elsewhere, such as beside a notebook's progress bar."""
    token = _sayer.set(sayer)
    try:
        yield
    finally:
        _sayer.reset(token)


def reported(items: Iterable[Item], what: str) -> Iterator[Item]:
    """The items, with a line now and then if the loop over them is slow."""
    last, total = time.monotonic(), f" of {len(items):,}" if isinstance(items, Sized) else ""
    for done, item in enumerate(items):
        if done and time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            say(f"Done with {done:,}{total} {what}.")
            last = time.monotonic()
        yield item
