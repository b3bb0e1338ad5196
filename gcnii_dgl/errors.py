"""The errors that are the caller's to fix. The command prints them without a traceback."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class InputError(ValueError):
    """An argument, graph or file cannot be used. The message names the cause and the fix."""


class InputWarning(UserWarning):
    """The result is right, but better input would improve it."""


class DivergedError(InputError, FloatingPointError):
    """The loss stopped being a finite number."""


class PeerLostError(ConnectionError):
    """Another process of a distributed job died, or did not answer in time."""


@contextmanager
def needs_extra(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"This needs {package} ({error}). Run: pip install {package}") from None


def check_range(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse a `value` that is not a finite number from `low` to `high`, both included."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value != math.inf):  # type: ignore[operator]
        kind = "a whole number" if whole else "a number"
        bounds = f"of at least {low}" if high == math.inf else f"in the range [{low}, {high}]"
        raise InputError(f"{name} must be {kind} {bounds}, not {value!r}.")
