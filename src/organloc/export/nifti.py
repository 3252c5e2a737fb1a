"""Writing NIfTI files slice by slice, so that a volume on the input's grid is never held whole."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip
from numpy.typing import DTypeLike

from organloc.core.errors import Finding
from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.core.seals import BLANK

EVEN_MM = 0.1  # slices this close to even spacing count as evenly spaced
RIGHT_ANGLE_TOLERANCE = 1e-4  # the cosine between two axes, above which a qform cannot describe them


def uneven_findings(grid: VoxelGrid) -> list[Finding]:
    """What is lost when ``grid`` is written with one affine."""
    misplacement = grid.evened()[1]
    if misplacement <= EVEN_MM:
        return []
    message = (
        "The slices are unevenly spaced, which this file format cannot express. The output matches the "
        f"input voxel for voxel, but its header places some slices up to {misplacement:.1f} mm off."
    )
    return [Finding("uneven_output", message)]


def write_nifti(
    path: Path,
    planes: Iterable[np.ndarray],
    grid: VoxelGrid,
    dtype: DTypeLike,
    *,
    description: str,
    slope: float = 1.0,
    notes: dict[str, Any] | None = None,
) -> None:
    """Write ``planes``, one ``[j, i]`` array for each slice of ``grid``, under a fresh header.

    ``notes`` go into a comment extension as JSON, with the true positions of uneven slices.
    """
    header: Any = nibabel.Nifti1Header()
    header.set_data_shape(grid.shape)
    header.set_data_dtype(np.dtype(dtype).newbyteorder("="))
    header.set_slope_inter(slope, 0)
    header.set_xyzt_units("mm")
    compressed = path.name.lower().endswith(".gz")
    header["descrip"] = description if compressed else f"{description}, {BLANK.decode()}"
    affine, misplacement = grid.evened()
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    is_sheared = np.abs(directions.T @ directions - np.eye(3)).max() > RIGHT_ANGLE_TOLERANCE
    header.set_qform(LPS_TO_RAS @ affine, "unknown" if is_sheared else "scanner")
    header.set_sform(LPS_TO_RAS @ affine, "scanner")
    if misplacement > EVEN_MM:
        origins = grid.index_to_world([(0, 0, k) for k in range(grid.shape[2])])
        notes = {**(notes or {}), "slice_origins_lps": origins.round(3).tolist()}
    if notes:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", json.dumps(notes).encode()))

    with path.open("wb") as file, gzipped(file, BLANK) if compressed else nullcontext(file) as stream:
        header.write_to(stream)
        for plane in planes:
            stream.write(np.ascontiguousarray(plane, header.get_data_dtype()).data.cast("B"))


@contextmanager
def gzipped(file: IO[bytes], comment: bytes = b"") -> Iterator[Any]:
    """A gzip stream, whose header can hold a comment."""
    start = file.tell()
    file.write(bytes(len(comment) + bool(comment)))
    with igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        yield stream
    if comment:  # the ten bytes that the stream began with become the end of a longer header
        file.seek(start)
        file.write(b"\x1f\x8b\x08\x10\0\0\0\0\0\xff" + comment + b"\0")
        file.seek(0, os.SEEK_END)
