"""Zip and tar archives of DICOM files. Each is opened on first use, in each process that it is sent to."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import tempfile
import weakref
import zipfile
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import IO, Any

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.limits import MAX_FILES, MAX_UNPACKED_BYTES

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz")
# By a file's first bytes.
UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}


@dataclass(frozen=True)
class Archive:
    path: Path

    def check_size(self, size: int) -> None:
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{self.path} claims to unpack to {size / 2**30:.0f} GiB; the limit is "
                f"{MAX_UNPACKED_BYTES // 2**30} GiB. Unpack the scan that you need."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


class Zip(Archive):
    @cached_property
    def _contents(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    def names(self) -> list[str]:
        members = self._contents.infolist()
        self.check_size(sum(member.file_size for member in members))
        if any(member.flag_bits & 1 for member in members):
            raise InputError(f"{self.path} needs a password. Unpack it first.")
        return [member.filename for member in members if not member.is_dir()]

    def size(self, name: str) -> int:
        return self._contents.getinfo(name).file_size

    def open(self, name: str) -> IO[bytes]:
        return self._contents.open(name)


class Tar(Archive):
    """A compressed one cannot be sought in, so it is unpacked once, to an unnamed temporary file."""

    @cached_property
    def _contents(self) -> tuple[tarfile.TarFile, dict[str, tarfile.TarInfo], Lock]:
        file: IO[bytes] = self.path.open("rb")
        weakref.finalize(self, file.close)
        unpacker = UNPACKERS.get(file.read(2))
        if unpacker:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, file.close)
            with unpacker(self.path) as stream:
                while file.write(stream.read(2**22)):
                    self.check_size(file.tell())
        file.seek(0)
        archive = tarfile.TarFile(fileobj=file)
        members = {
            each.name: each for each in islice(archive, 2 * MAX_FILES) if each.isfile() or each.islnk()
        }
        self.check_size(sum(member.size for member in members.values()))
        if file.seek(0, os.SEEK_END) <= archive.offset:  # a whole one ends with empty blocks
            raise EOFError("it is cut short")
        return archive, members, Lock()

    def names(self) -> list[str]:
        return list(self._contents[1])

    def size(self, name: str) -> int:
        return self._contents[1][name].size

    def open(self, name: str) -> IO[bytes]:
        archive, members, lock = self._contents
        with lock:
            return io.BytesIO((archive.extractfile(members[name]) or io.BytesIO()).read())


def archive_at(path: Path) -> Zip | Tar:
    return Zip(path) if path.name.lower().endswith(".zip") else Tar(path)


def is_archive(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith((".zip", *TAR_ENDINGS))
