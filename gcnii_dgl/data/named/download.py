"""Find the files of a named data set, and download those that are missing."""

import os
from collections.abc import Sequence
from pathlib import Path

import pooch

from gcnii_dgl.errors import InputError

_CHECKSUMS = Path(__file__).with_name("checksums.txt")


def data_folder() -> Path:
    return Path(os.environ.get("GCNII_DATA") or pooch.os_cache("gcnii_dgl")).expanduser()


def fetch(folder: str, names: Sequence[str], base_url: str) -> list[Path]:
    """Paths of these files in a subfolder of `data_folder()`, each with the right checksum."""
    checksums = dict(line.split() for line in _CHECKSUMS.read_text().splitlines())
    target = data_folder() / folder
    expected = {name: checksums[f"{folder}/{name}"] for name in names}
    missing = [name for name in names if not (target / name).is_file()]
    for name in names:
        # The file may be the user's own edit, so it is not replaced.
        if name not in missing and pooch.file_hash(target / name) != expected[name]:
            raise InputError(
                f"{target / name} has the wrong checksum. Delete it to have it downloaded, or "
                f"replace it with {base_url}{name}"
            )
    for done, name in enumerate(missing):
        try:
            pooch.retrieve(base_url + name, expected[name], name, target)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Could not download {name} ({type(error).__name__}). Put "
                f"{', '.join(missing[done:])} from {base_url} into {target}, or set GCNII_DATA to "
                f"a folder that has them under {folder}/."
            ) from error
    return [target / name for name in names]
