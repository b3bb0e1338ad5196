"""The bytes behind a path: a file, a pipe or standard input, unpacked if they are compressed."""

import codecs
import os
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import pyarrow as pa

from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import available_bytes, check_fits, size_text

STANDARD_INPUT = "-"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_ALWAYS_UNPACKED, _MOST_COMPRESSION = 256 << 20, 100
_NOT_DATA = ("readme", "license", "licence", "__macosx", ".")
_GRAPH_SUFFIXES = (".gml", ".graphml", ".gexf", ".net", ".mtx", ".mat")


class File(NamedTuple):
    """A file that can be read again and again.

    Arrow owns its memory, because Arrow's threads abort a program that exits while they hold
    one of Python's objects.
    """

    where: str
    suffix: str  # In lower case, and without that of a compression.
    source: str | pa.Buffer  # A regular file's path, or the bytes.
    encoding: str | None = None

    def open(self) -> pa.NativeFile:
        return pa.input_stream(self.source, compression=None)

    def start(self) -> bytes:
        """The first bytes, by which a format is known."""
        with self.open() as stream:
            return stream.read(2048).removeprefix(codecs.BOM_UTF8)

    def utf8(self) -> pa.Buffer:
        """The text in UTF-8, with no byte-order mark."""
        with self.open() as stream:
            check_fits(stream.size(), self.where)
            content = stream.read_buffer()
        if self.encoding:
            content = owned(str(content, self.encoding).encode())
        return content[3:] if content[:3].to_pybytes() == codecs.BOM_UTF8 else content

    def text(self) -> str:
        return str(self.utf8(), "utf-8")


def owned(content: bytes) -> pa.Buffer:
    """A copy in Arrow's own memory."""
    stream = pa.BufferOutputStream()
    stream.write(content)
    return stream.getvalue()


def opened(path: str | os.PathLike, role: str, encoding: str | None) -> File:
    """The file itself, or what it packs. From a zip of several, that named for the `role`."""
    path, where = Path(path), str(path)
    source: str | pa.Buffer = where
    if where == STANDARD_INPUT:
        where, source = "Standard input", owned(sys.stdin.buffer.read())
    elif not path.is_file():
        source = owned(path.read_bytes())
    file = File(where, path.suffix.lower(), source, encoding)
    if codec := _CODECS.get(file.suffix, file.start().startswith(b"\x1f\x8b") and "gzip"):
        with pa.CompressedInputStream(file.open(), codec) as stream:
            file = _unpacked(file, stream, path.stem if file.suffix in _CODECS else path.name)
    if not file.start().startswith(b"PK\3\4"):
        return file
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
        if file.suffix in (".xlsx", ".ods", ".npz"):
            return file
        if "xl/workbook.xml" in names or all(name.endswith(".npy") for name in names):
            return file._replace(suffix=".xlsx" if "xl/workbook.xml" in names else ".npz")
        name = named_for(role, _data_files(names), where, "files")
        with archive.open(name) as member:
            return _unpacked(file._replace(where=f"{where}: {name}"), member, name)


def _data_files(names: list[str]) -> list[str]:
    """A zip's members without the notes beside them. Beside a graph file, all others are notes."""
    paths = [path for path in map(PurePosixPath, names) if "__MACOSX" not in path.parts]
    paths = [path for path in paths if not path.name.lower().startswith(_NOT_DATA)]
    graphs = [path for path in paths if path.suffix.lower() in _GRAPH_SUFFIXES]
    return list(map(str, graphs or paths))


def named_for(role: str, names: Iterable[str], where: str, kind: str) -> str:
    """The only one of several files or sheets, or else the one that is named for the `role`."""
    names, words = list(names), ("node", "vertices") if role == "node" else (role,)
    fitting = [n for n in names if any(word in PurePosixPath(n).name.lower() for word in words)]
    fitting = [
        n for n in fitting if PurePosixPath(n).stem.lower() in (*words, f"{role}s")
    ] or fitting
    if len(names) != 1 and len(fitting) != 1:
        raise InputError(
            f"{where} holds {len(names)} {kind}: {', '.join(names[:10])}. Keep one, or give "
            f"exactly one a name with {role!r} in it."
        )
    return (fitting or names)[0]


def _unpacked(packed: File, stream: IO[bytes], name: str) -> File:
    with packed.open() as source:
        limit = min(max(_ALWAYS_UNPACKED, _MOST_COMPRESSION * source.size()), available_bytes() / 2)
    content = pa.BufferOutputStream()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        if content.tell() > limit:
            raise InputError(
                f"{packed.where} unpacks to over {size_text(limit)}: more than there is room for, "
                f"or than {_MOST_COMPRESSION} times its size. If that is right, unpack it first."
            )
    return packed._replace(suffix=Path(name).suffix.lower(), source=content.getvalue())
