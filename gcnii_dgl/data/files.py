"""Reading and writing files, with errors that name the file."""

import csv
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gcnii_dgl.errors import InputError

RUN_FILE, PARTITION_FILE = "run.json", "partition.json"


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about this file into an InputError."""
    damage: tuple[type[Exception], ...]
    damage = *errors, OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (CSV UTF-8 in Excel)."
        ) from None
    except damage as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        raise InputError(f"Cannot read {path}: {reason}") from error


def writable_folder(out: Any) -> Path:
    """Checked without creating it."""
    if not is_path(out):
        raise InputError(f"out must be a folder's path, not {out!r}.")
    folder = Path(out)
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {folder}: {existing} is not a writable folder.")
    return folder


@contextmanager
def replacing(path: Path, *, named_by_user: bool = False) -> Iterator[Path]:
    """A temporary path that becomes `path` in one step, once it is written in full.

    A link, pipe or device that the user named stays one, and is given the content.
    """
    try:
        is_kept = named_by_user and (path.is_symlink() or (path.exists() and not path.is_file()))
        path.parent.mkdir(parents=True, exist_ok=True)
        beside = None if is_kept else path.parent
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=beside) as folder:
            partial = Path(folder, path.name)
            yield partial
            if is_kept:
                path.write_bytes(partial.read_bytes())
                return
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
