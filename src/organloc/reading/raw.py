"""Voxels in a row in a file, plain or compressed, as NIfTI, NRRD and MetaImage keep them."""

from __future__ import annotations

import bz2
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from isal import igzip, igzip_lib, isal_zlib

from organloc.core.errors import InputError
from organloc.core.limits import MAX_FILES
from organloc.core.slabs import Batches, Jobs, rescale, rescaled_type

Compression = Literal["gzip", "zlib", "bzip2"] | None
BEST_RATIOS = {None: 1, "gzip": 1032, "zlib": 1032, "bzip2": 10**8}
CHUNK = 2**20  # bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class RawSlabs:
    """One of the ``frames`` volumes in ``files``, which hold equal shares of the slices."""

    files: tuple[Path, ...]
    compression: Compression
    skipped: int = 0  # bytes of each file before its stream
    start: int = 0  # bytes of each stream before its voxels
    shape: tuple[int, ...]
    stored: np.dtype
    scaling: tuple[float, float] = (1, 0)
    frames: int = 1
    frame: int = 0
    interleaved: bool = False  # each voxel holds all frames, rather than each frame all voxels
    axes = (2, 1, 0)

    def __post_init__(self) -> None:
        if self._slices % len(self.files):
            raise InputError(f"The {len(self.files)} files beside {self.files[0]} do not hold equal slices.")
        for path in self.files:
            with opened(path, self.compression, self.skipped):
                if (path.stat().st_size - self.skipped) * BEST_RATIOS[self.compression] < self._end:
                    raise EOFError(f"it is too small for the {self._end:,} bytes that its header promises")

    @property
    def dtype(self) -> np.dtype:
        is_plain = self.scaling == (1, 0)
        return self.stored.newbyteorder("=") if is_plain else rescaled_type(self.stored, *self.scaling)

    @property
    def _slices(self) -> int:
        return self.shape[2] * (1 if self.interleaved else self.frames)

    @property
    def _slice_bytes(self) -> int:
        return math.prod(self.shape[:2]) * self.stored.itemsize * (self.frames if self.interleaved else 1)

    @property
    def _end(self) -> int:
        return self.start + self._slices // len(self.files) * self._slice_bytes

    def jobs(self, batches: Batches) -> Jobs:
        first = 0 if self.interleaved else self.frame * self.shape[2]
        stacks = (np.empty((len(batch), self._slice_bytes), np.uint8) for batch in batches)
        reader = self._reader()
        next(reader)
        for batch, stack in zip(batches, stacks, strict=True):
            for number, place in zip(batch.tolist(), stack, strict=True):
                reader.send((first + number, place))
            yield partial(self._values, stack)
        reader.send(None)

    def _reader(self) -> Any:
        """Is sent each slice's number and the place for it, in order, and at last None."""
        each, wanted = self._slices // len(self.files), (yield)
        while wanted:
            part = wanted[0] // each
            with opened(self.files[part], self.compression, self.skipped) as stream:
                origin = stream.tell() + self.start
                while wanted and wanted[0] // each == part:
                    stream.seek(origin + wanted[0] % each * self._slice_bytes)
                    if stream.readinto(wanted[1]) < self._slice_bytes:
                        raise EOFError("its voxels end early")
                    wanted = yield
                if self.compression:  # its checksum comes at the very end
                    stream.seek(self._end + CHUNK)
                    if stream.read(1):
                        raise EOFError("it unpacks to more than its header promises")
        yield

    def _values(self, stack: np.ndarray) -> np.ndarray:
        stored = stack.view(self.stored).reshape(len(stack), *self.shape[1::-1], -1)
        stored = stored[..., self.frame if self.interleaved else 0]
        stored = stored.astype(self.stored.newbyteorder("="), copy=False)
        return stored if self.scaling == (1, 0) else rescale(stored, *self.scaling)


@contextmanager
def opened(path: Path, compression: Compression = None, skipped: int = 0) -> Iterator[Any]:
    """The stream that starts ``skipped`` bytes into a file.

    Whatever goes wrong with it is refused by cause.
    """
    try:
        with path.open("rb") as file:
            file.seek(skipped)
            if compression is None:
                yield file
            elif compression == "zlib":
                yield io.BufferedReader(_Inflating(file))
            else:
                yield igzip.IGzipFile(fileobj=file) if compression == "gzip" else bz2.BZ2File(file)
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except FileNotFoundError:
        raise InputError(f"The data file {path} is missing.") from None
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path} is damaged or cut short: {error}. Copy or export it again.") from None


class _Inflating(io.RawIOBase):
    """A zlib stream, which can only be gone through forwards."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._at = file, 0
        self._inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, place: Any) -> int:
        data = b""
        while not data and not self._inflater.eof:
            is_hungry = self._inflater.needs_input
            packed = self._file.read(CHUNK // 8) if is_hungry else b""
            if is_hungry and not packed:
                raise EOFError("it ends early")
            data = self._inflater.decompress(packed, len(place))
        place[: len(data)] = data
        self._at += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        goal = offset + (self._at if whence == io.SEEK_CUR else 0)
        while self._at < goal and self.read(min(goal - self._at, CHUNK)):
            pass
        return self._at


def data_files(header: Path, stated: str, listed: list[str]) -> tuple[Path, ...]:
    """The files that a detached header names: one, a LIST, or a pattern with a range of numbers."""
    words = stated.split()
    if words[:1] == ["LIST"]:
        names = listed
    elif "%" in stated and len(words) >= 4:
        first, last, step = map(int, words[1:4])
        names = [words[0] % number for number in range(first, last + step // abs(step), step)[:MAX_FILES]]
    else:
        names = [stated]
    if not names:
        raise ValueError("it names no data file")
    return tuple(header.parent / name.strip().replace("\\", "/") for name in names)
