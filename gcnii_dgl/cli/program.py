"""Start the commands, and end on one message and the right status."""

import errno
import gc
import logging
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import typer

from gcnii_dgl.cli import text
from gcnii_dgl.cli.commands import app
from gcnii_dgl.data.files import cannot_write
from gcnii_dgl.errors import InputError, InputWarning, PeerLostError
from gcnii_dgl.memory import explaining_shortage

_TERMINATED = 143


def run_command(arguments: list[str]) -> None:
    logger, handler = logging.getLogger("gcnii_dgl"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with explaining_shortage(), warnings.catch_warnings():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = _show_warning
            app(arguments, prog_name="gcnii")
    except (InputError, PeerLostError) as error:
        typer.echo(text.printable(f"Error: {error}"), err=True)  # It may be this process's alone.
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        typer.echo(
            text.printable(f"Error: {cannot_write(error.filename or 'a file', error)}"), err=True
        )
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    text.show(f"Warning: {message}", err=True)


def _stopped_by_torchrun(*_: Any) -> NoReturn:
    typer.echo(
        f"Process {os.environ['RANK']} was stopped by torchrun, because another one died or the "
        "job was ended. Training with --out goes on from its last checkpoint if you add --resume.",
        err=True,
    )
    os._exit(_TERMINATED)  # An orderly exit would wait for the others.


def main() -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        signal.signal(signal.SIGTERM, _stopped_by_torchrun)
    try:
        run_command(sys.argv[1:])
    finally:
        # Collecting torch's and Numba's objects at exit takes most of a second. But Triton, which a
        # CUDA build of torch imports, prints each one of its own that is left as a leak.
        if "triton" not in sys.modules:
            gc.freeze()
