"""NIfTI files, plain or gzipped, and nibabel images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from organloc.errors import InputError
from organloc.geometry import LPS_TO_RAS, VoxelGrid
from organloc.reading.limits import check_shape
from organloc.reading.nifti_header import LONGEST_HEADER, NiftiHeader, no_orientation
from organloc.reading.slabs import Batches, Jobs, rescale, rescaled_type
from organloc.reading.volume import Volume, choose_frame

GZIP_MAGIC = b"\x1f\x8b"
BEST_GZIP_RATIO = 1032


@dataclass(frozen=True, eq=False)
class NiftiSlabs:
    path: Path
    start: int
    shape: tuple[int, ...]
    stored: np.dtype
    scaling: tuple[float, float]
    is_last_frame: bool
    axes = (2, 1, 0)

    @property
    def dtype(self) -> np.dtype:
        return (
            self.stored.newbyteorder("=")
            if self.scaling == (1, 0)
            else rescaled_type(self.stored, *self.scaling)
        )

    def jobs(self, batches: Batches) -> Jobs:
        slice_bytes = math.prod(self.shape[:2]) * self.stored.itemsize
        with _opened(self.path) as stream:
            for batch in batches:
                stack = np.empty((len(batch), slice_bytes), np.uint8)
                for number, place in zip(batch.tolist(), stack, strict=True):
                    stream.seek(self.start + number * slice_bytes)
                    if stream.readinto(place) < slice_bytes:
                        raise EOFError("its voxels end early")
                yield partial(self._values, stack)
            if self.is_last_frame:  # read on to gzip's checksum
                stream.seek(self.start + self.shape[2] * slice_bytes)
                stream.read(1)

    def _values(self, stack: np.ndarray) -> np.ndarray:
        stored = stack.view(self.stored).reshape(-1, *self.shape[1::-1])
        stored = stored.astype(self.stored.newbyteorder("="), copy=False)
        return stored if self.scaling == (1, 0) else rescale(stored, *self.scaling)


def open_nifti(path: Path, frame: int | None) -> Volume:
    header_path = _partner(path, ".img", ".hdr")
    with _opened(header_path) as stream:
        header = NiftiHeader.parse(stream.read(LONGEST_HEADER), str(path))
    shape, dtype = header.shape[:3], header.dtype
    check_shape(shape, path)
    frames = _frame_count(header.shape, dtype, path)
    chosen = choose_frame(frames, frame, path)
    voxel_path = _partner(header_path, ".hdr", ".img") if header.is_pair else path
    frame_bytes = math.prod(shape) * dtype.itemsize
    start = header.offset + chosen * frame_bytes
    with _opened(voxel_path) as stream:
        room = voxel_path.stat().st_size * (BEST_GZIP_RATIO if isinstance(stream, igzip.IGzipFile) else 1)
        if room < start + frame_bytes:
            raise EOFError(f"it is too small for the {start + frame_bytes:,} bytes that its header promises")
    affine, findings = header.placement()
    return Volume(
        NiftiSlabs(voxel_path, start, shape, dtype, header.scaling, chosen == frames - 1),
        VoxelGrid(shape, affine),
        findings,
        {"path": str(path), "format": "nifti", "frame": frame},
        dict.fromkeys([header_path, voxel_path]),
    )


def from_nibabel(image: Any, frame: int | None) -> Volume:
    path = image.get_filename()
    name = path or "The nibabel image"
    if image.affine is None or "Analyze" in type(image).__name__:
        raise InputError(no_orientation(name))
    affine, findings = LPS_TO_RAS @ image.affine, ()
    if hasattr(image, "get_sform"):
        header = NiftiHeader.parse(image.header.binaryblock, name)
        affine, findings = header.to_lps @ image.affine, header.placement()[1]  # type: ignore[assignment]
    shape = (*image.shape, 1, 1)[: max(3, len(image.shape))]
    check_shape(shape[:3], name)
    chosen = choose_frame(_frame_count(shape, image.get_data_dtype(), name), frame, name)
    if math.prod(shape[3:]) > 1:
        voxels = image.dataobj[(..., *np.unravel_index(chosen, shape[3:], order="F"))]
    else:
        voxels = np.asanyarray(image.dataobj).reshape(shape[:3], order="A")
    source = {"path": path, "format": "nibabel", "frame": frame}
    return Volume(
        np.asarray(voxels), VoxelGrid(shape[:3], affine), findings, source, [Path(path)] if path else []
    )


def _frame_count(shape: tuple[int, ...], dtype: np.dtype, name: object) -> int:
    if len(shape) == 5 and shape[4] in (3, 4) and dtype == np.uint8:
        raise InputError(f"{name} has colour (RGB) voxels, not Hounsfield units.")
    return math.prod(max(size, 1) for size in shape[3:])


def _partner(path: Path, own: str, other: str) -> Path:
    """The other file of an .hdr and .img pair, if ``path`` ends as ``own``."""
    stem, found, ending = path.name.lower().rpartition(own)
    if not found or ending not in ("", ".gz"):
        return path
    other = other.upper() if path.name[len(stem) :].isupper() else other
    partner = path.with_name(path.name[: len(stem)] + other + path.name[len(stem) + len(own) :])
    if not partner.is_file():
        raise InputError(f"{path} is half of a NIfTI pair, and {partner.name} is missing.")
    return partner


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a file, through gzip if its content says so: downloads get unpacked under their old names."""
    try:
        with path.open("rb") as file:
            yield igzip.IGzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{path} is damaged or cut short: {error}. Copy or export it again.") from None
