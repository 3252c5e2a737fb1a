"""Finding DICOM files, and opening them alike on disk, in an archive and in memory."""

from __future__ import annotations

import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Protocol

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.limits import MAX_FILES
from organloc.core.walk import list_tree
from organloc.dicom.archives import archive_at, is_archive

# zipfile raises RuntimeError for a password or a compression method that it lacks.
READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    UnicodeError,
)


class Container(Protocol):
    """Holds files that are not on disk by themselves."""

    @property
    def path(self) -> Path | str:
        """Its own file, a name for messages, or as text the address of a series on a server."""

    def size(self, name: str) -> int: ...

    def open(self, name: str) -> IO[bytes]: ...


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
    def path(self) -> Path | str:
        """The file on disk: the archive, for one of its members. For one on a server, its series' address."""
        return self.container.path if self.container else Path(self.name)

    @property
    def folder(self) -> str:
        return os.path.dirname(str(self))  # noqa: PTH120 (pathlib would double the cost of a header)

    @property
    def is_remote(self) -> bool:
        return self.container is not None and isinstance(self.container.path, str)

    @property
    def is_plain(self) -> bool:
        """Whether it is cheap to seek in."""
        return self.container is None and not self._is_gzipped

    @property
    def _is_gzipped(self) -> bool:
        return self.name.endswith((".gz", ".GZ"))

    def size(self) -> int:
        """0 if only unpacking would tell."""
        if self._is_gzipped:
            return 0
        return self.container.size(self.name) if self.container else os.stat(self.name).st_size  # noqa: PTH116

    def open(self) -> IO[bytes]:
        stream = self.container.open(self.name) if self.container else open(self.name, "rb", buffering=0)  # noqa: PTH123, SIM115
        if not self._is_gzipped:
            return stream
        is_packed = stream.read(2) == b"\x1f\x8b"  # downloads get unpacked under their old names
        stream.seek(0)
        if not is_packed:
            return stream
        unpacked: Any = gzip.GzipFile(fileobj=stream)
        unpacked.myfileobj = stream  # so that it is closed too
        return unpacked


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


def _encoded(dataset: Any) -> bytes:
    file = io.BytesIO()
    has_syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    dataset.save_as(file, implicit_vr=None if has_syntax else True)
    return file.getvalue()


def _members(path: Path) -> list[DicomFile]:
    archive = archive_at(path)
    try:
        names = archive.names()
    except READ_ERRORS as error:
        raise InputError(f"Cannot read the archive {path}: {error}. Is it complete?") from None
    # macOS leaves a ._name beside each file that it packs.
    return [DicomFile(name, archive) for name in names if not name.rpartition("/")[2].startswith("._")]
