"""NIfTI files, plain or gzipped."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from organloc.core.errors import InputError
from organloc.core.geometry import VoxelGrid
from organloc.core.limits import check_shape
from organloc.core.source import Source
from organloc.core.volume import Volume, choose_frame, refuse_colour
from organloc.reading.nifti_header import LONGEST_HEADER, NiftiHeader
from organloc.reading.raw import Compression, RawSlabs, opened

GZIP_MAGIC = b"\x1f\x8b"


def open_nifti(path: Path, frame: int | None) -> Volume:
    header_path = _partner(path, ".img", ".hdr")
    with opened(header_path, _compression(header_path)) as stream:
        header = NiftiHeader.parse(stream.read(LONGEST_HEADER), str(path))
    shape = header.shape[:3]
    check_shape(shape, path)
    frames = frame_count(header.shape, header.dtype, path)
    voxel_path = _partner(header_path, ".hdr", ".img") if header.is_pair else path
    slabs = RawSlabs(
        files=(voxel_path,),
        compression=_compression(voxel_path),
        start=header.offset,
        shape=shape,
        stored=header.dtype,
        scaling=header.scaling,
        frames=frames,
        frame=choose_frame(frames, frame, path),
    )
    affine, findings = header.placement()
    source = Source("nifti", str(path), tuple(dict.fromkeys([header_path, voxel_path])), {"frame": frame})
    return Volume(slabs, VoxelGrid(shape, affine), findings, source)


def frame_count(shape: tuple[int, ...], dtype: np.dtype, name: object) -> int:
    refuse_colour(shape[4] if len(shape) == 5 else 1, dtype, name)
    return math.prod(max(size, 1) for size in shape[3:])


def _partner(path: Path, own: str, other: str) -> Path:
    """The other file of an .hdr and .img pair, if ``path`` ends as ``own``."""
    stem, found, ending = path.name.lower().rpartition(own)
    if not found or ending not in ("", ".gz"):
        return path
    other = other.upper() if path.name[len(stem) :].isupper() else other
    plain = path.with_name(path.name[: len(stem)] + other)
    packed = plain.with_name(plain.name + (".GZ" if other.isupper() else ".gz"))
    partner = next(
        (each for each in ((packed, plain) if ending else (plain, packed)) if each.is_file()), None
    )
    if partner is None:
        raise InputError(f"{path} is half of a NIfTI pair, and {plain.name} is missing.")
    return partner


def _compression(path: Path) -> Compression:
    """By its content, since downloads get unpacked under their old names."""
    with opened(path) as file:
        return "gzip" if file.read(2) == GZIP_MAGIC else None
