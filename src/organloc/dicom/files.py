"""Finding DICOM files, and opening them alike on disk, in an archive and in memory."""

from __future__ import annotations

import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Protocol

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.limits import MAX_FILES, MAX_UNPACKED_BYTES
from organloc.core.walk import list_tree

# zipfile raises RuntimeError for a password or a compression method that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Container(Protocol):
    """Holds files that are not on disk by themselves."""

    @property
    def path(self) -> Path:
        """Its own file, or a name for messages."""

    def size(self, name: str) -> int: ...

    def open(self, name: str) -> IO[bytes]: ...


@dataclass(frozen=True)
class Zip:
    """It is opened on first use, in each process that it is sent to."""

    path: Path

    @cached_property
    def contents(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    def names(self) -> list[str]:
        members = self.contents.infolist()
        size = sum(member.file_size for member in members)
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{self.path} claims to unpack to {size / 2**30:.0f} GiB; the limit is "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB. Unpack the scan that you need."
            )
        if any(member.flag_bits & 1 for member in members):
            raise InputError(f"{self.path} needs a password. Unpack it first.")
        return [member.filename for member in members if not member.is_dir()]

    def size(self, name: str) -> int:
        return self.contents.getinfo(name).file_size

    def open(self, name: str) -> IO[bytes]:
        return self.contents.open(name)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Files as bytes, named by their place in the list."""

    contents: Sequence[bytes]
    path = Path("<memory>")

    def size(self, name: str) -> int:
        return len(self.contents[int(name)])

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self.contents[int(name)])


@dataclass(frozen=True, slots=True)
class DicomFile:
    """A file on disk, or the member ``name`` of a container. It may turn out not to be DICOM."""

    name: str
    container: Container | None = None

    def __str__(self) -> str:
        return f"{self.container.path}{os.sep}{self.name}" if self.container else self.name

    @property
    def path(self) -> Path:
        """The file on disk: the archive, for one of its members."""
        return self.container.path if self.container else Path(self.name)

    @property
    def folder(self) -> str:
        return os.path.dirname(str(self))  # noqa: PTH120 (pathlib would double the cost of a header)

    def size(self) -> int:
        return self.container.size(self.name) if self.container else os.stat(self.name).st_size  # noqa: PTH116

    def open(self) -> IO[bytes]:
        return self.container.open(self.name) if self.container else open(self.name, "rb", buffering=0)  # noqa: PTH123


def find_files(paths: Iterable[PathLike], *, nested: bool = True) -> list[DicomFile]:
    """List ``paths``, with folders and archives replaced by what is in them."""
    found: list[DicomFile] = []
    for path in (Path(given).expanduser() for given in paths):
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some names)
            raise InputError(f"There is no file or folder {path}.")
        if path.is_dir():
            listed = list(islice(chain.from_iterable(list_tree(path, nested=nested)), MAX_FILES + 1))
            if listed and listed[0].path == str(path):
                raise InputError(f"{path}: {listed[0].problem}")
            found += [DicomFile(file.path) for file in listed if not file.problem]
        else:
            found += _members(path) if is_archive(path) else [DicomFile(str(path))]
        if len(found) > MAX_FILES:
            raise InputError(
                f"{path} holds more than {MAX_FILES:,} files. Give the folder of one scan, or use "
                "`organloc index` for an archive."
            )
    return sorted(set(found), key=str)


def files_in_memory(items: Iterable[Any]) -> list[DicomFile]:
    """From the bytes of DICOM files, or from pydicom data sets."""
    memory = InMemory([item if isinstance(item, bytes) else _encoded(item) for item in items])
    return [DicomFile(str(number), memory) for number in range(len(memory.contents))]


def is_archive(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".zip")


def _encoded(dataset: Any) -> bytes:
    file = io.BytesIO()
    has_syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    dataset.save_as(file, implicit_vr=None if has_syntax else True)
    return file.getvalue()


def _members(path: Path) -> list[DicomFile]:
    archive = Zip(path)
    try:
        names = archive.names()
    except READ_ERRORS as error:
        raise InputError(f"Cannot read the archive {path}: {error}. Is it complete?") from None
    # macOS leaves a ._name beside each file that it packs.
    return [DicomFile(name, archive) for name in names if not name.rpartition("/")[2].startswith("._")]
