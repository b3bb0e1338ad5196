"""Reading and writing files, with errors that name the file."""

import csv
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import check_fits

RUN_FILE, PARTITION_FILE = "run.json", "partition.json"
_LOCK_FILE = ".lock"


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
            f"{path} is not UTF-8 text, or not in the encoding that was named. Use --encoding "
            "cp1252 for Excel's plain CSV in Western Europe and America, or name another, such as "
            "utf-16."
        ) from None
    except damage as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        raise InputError(f"Cannot read {path}: {reason}") from error


def check_archive_fits(file: Any, where: str) -> None:
    """Refuse a zip archive, given by its path or open, that would fill the memory if unpacked."""
    with zipfile.ZipFile(file) as archive:
        check_fits(sum(member.file_size for member in archive.infolist()), where)


def writable_folder(out: str | os.PathLike) -> Path:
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
        raise cannot_write(path, error) from error


def cannot_write(path: Any, error: BaseException) -> InputError:
    reason = getattr(error, "strerror", None) or str(error)
    is_full = any(words in reason.lower() for words in ("no space", "is full", "quota"))
    remedy = " Free some space, or choose another folder. What was saved before is whole."
    return InputError(f"Cannot write {path}: {reason}.{remedy * is_full}")


@contextmanager
def claimed(out: str | os.PathLike) -> Iterator[Path]:
    """A folder for this job alone. If it had to be made and is left empty, it is removed again."""
    import filelock

    folder = writable_folder(out)
    absent = list(takewhile(lambda path: not path.exists(), (folder, *folder.absolute().parents)))
    lock = filelock.FileLock(folder / _LOCK_FILE, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another job is writing to {folder}. Choose another folder, or wait until it ends."
        ) from None
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield folder
    finally:
        with suppress(OSError):  # filelock tries again if it locks a file that was just unlinked.
            (folder / _LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for path in absent:
                path.rmdir()


def named_tables(given: Any) -> list[tuple[Any, Any]]:
    """Each table in `edges` or `nodes`, after any name that it has as a key or in NAME=FILE."""
    several = given.values() if isinstance(given, Mapping) else given
    is_several = isinstance(given, Mapping | list | tuple) and all(
        is_path(each) or hasattr(each, "columns") for each in several
    )
    if isinstance(given, Mapping) and is_several:
        return list(given.items())
    tables = given if is_several else [] if given is None else [given]
    return list(map(_split_name, tables))


def _split_name(table: Any) -> tuple[Any, Any]:
    named = isinstance(table, str) and re.fullmatch(r"([\w:-]+)=(.+)", table)
    return (named[1], named[2]) if named and not os.path.exists(table) else (None, table)


def are_several(given: Any) -> bool:
    """Whether `edges` or `nodes` lists tables, or names the type of one."""
    return any(table is not given for _, table in named_tables(given))
