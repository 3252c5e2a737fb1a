"""Finding the files of a DICOM folder or zip, and opening either kind alike."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

from organloc.errors import InputError
from organloc.files import PathLike
from organloc.reading.limits import MAX_FILES, MAX_UNPACKED_BYTES

# zipfile raises RuntimeError for a password or a compression method that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Archive:
    """A zip. It is opened on first use, in each process that it is sent to."""

    path: Path

    @cached_property
    def contents(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


@dataclass(frozen=True, slots=True)
class DicomFile:
    """A file on disk, or the member ``name`` of a zip. It may turn out not to be DICOM."""

    name: str
    archive: Archive | None = None

    def __str__(self) -> str:
        return f"{self.archive.path}{os.sep}{self.name}" if self.archive else self.name

    @property
    def path(self) -> Path:
        """The file on disk: the zip, for one of its members."""
        return self.archive.path if self.archive else Path(self.name)

    @property
    def folder(self) -> str:
        return os.path.dirname(str(self))  # noqa: PTH120 (pathlib would double the cost of a header)

    def size(self) -> int:
        if self.archive:
            return self.archive.contents.getinfo(self.name).file_size
        return os.stat(self.name).st_size  # noqa: PTH116

    def open(self) -> IO[bytes]:
        if self.archive:
            return self.archive.contents.open(self.name)
        return open(self.name, "rb", buffering=0)  # noqa: PTH123


def find_files(paths: Iterable[PathLike], *, nested: bool = True) -> list[DicomFile]:
    """List ``paths``, with folders and zips replaced by what is in them."""
    found: list[DicomFile] = []
    for path in (os.path.expanduser(given) for given in paths):  # noqa: PTH111
        if os.path.isdir(path):  # noqa: PTH112
            found += map(DicomFile, islice(_walk(path, nested, set()), MAX_FILES + 1))
        elif not os.path.exists(path):  # noqa: PTH110
            raise InputError(f"There is no file or folder {path}.")
        else:
            found += _members(Archive(Path(path))) if is_zip(path) else [DicomFile(path)]
        if len(found) > MAX_FILES:
            raise InputError(
                f"{path} holds more than {MAX_FILES:,} files. Give the folder of one scan, or use "
                "`organloc index` for an archive."
            )
    return sorted(set(found), key=str)


def is_zip(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".zip")


def _walk(folder: str, nested: bool, seen: set[Path]) -> Iterator[str]:
    """Follows links, but enters each folder once."""
    real = Path(folder).resolve()
    if real in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        if len(seen) > 1:  # such as lost+found
            return
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.is_file():
            if not _is_sidecar(entry.name):
                yield entry.path
        elif nested and entry.is_dir():
            yield from _walk(entry.path, nested, seen)


def _members(archive: Archive) -> list[DicomFile]:
    try:
        members = archive.contents.infolist()
    except READ_ERRORS as error:
        raise InputError(f"Cannot read the zip {archive.path}: {error}. Is it complete?") from None
    size = sum(member.file_size for member in members)
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{archive.path} claims to unpack to {size / 2**30:.0f} GiB; the limit is "
            f"{MAX_UNPACKED_BYTES // 2**30} GiB. Unpack the scan that you need."
        )
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{archive.path} needs a password. Unpack it first.")
    names = (member.filename for member in members if not member.is_dir())
    return [DicomFile(name, archive) for name in names if not _is_sidecar(name.rpartition("/")[2])]


def _is_sidecar(name: str) -> bool:
    """macOS leaves a ``._name`` beside each file that it zips or copies to another system."""
    return name.startswith("._")
