"""Confidence maps and the label map as NIfTI, on exactly the input's grid."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from organloc.core.errors import Finding
from organloc.core.files import Writer
from organloc.core.geometry import VoxelGrid
from organloc.core.raster import Raster
from organloc.core.results import Result
from organloc.export import map_name
from organloc.export.nifti import uneven_findings, write_nifti
from organloc.export.sampling import SampledMap, label_planes, label_values, mapped_organs

LEVELS = 128  # a map is stored as bytes; a power of two reads back as exactly 0 to 1
MAP_DESCRIPTION = "organloc confidence map"
HEADER_BYTES = 348


def confidence_maps(result: Result, findings: list[Finding]) -> dict[str, Writer]:
    maps = mapped_organs(result)
    findings += uneven_findings(result.grid) if maps else []
    return {map_name(name): partial(write_map, raster, result.grid) for name, raster in maps.items()}


def label_map(result: Result, findings: list[Finding]) -> dict[str, Writer]:
    findings += uneven_findings(result.grid)
    return {"organ_labels.nii.gz": partial(write_labels, result)}


def write_map(confidence: Raster, grid: VoxelGrid, path: Path) -> None:
    write_nifti(
        path, _map_planes(confidence, grid), grid, np.uint8, description=MAP_DESCRIPTION, slope=1 / LEVELS
    )


def _map_planes(confidence: Raster, grid: VoxelGrid) -> Iterator[np.ndarray]:
    sampled = SampledMap(confidence, grid)
    whole = np.zeros((grid.shape[1], grid.shape[0]), np.uint8)
    for k in range(grid.shape[2]):
        plane = sampled.plane(k)
        whole[sampled.window] = 0 if plane is None else plane * LEVELS + 0.5
        yield whole


def is_our_map(path: Path) -> bool:
    """Whether ``path`` is a .nii.gz file that ``write_map`` wrote."""
    try:
        with gzip.open(path) as file:
            return MAP_DESCRIPTION.encode() in file.read(HEADER_BYTES)
    except (OSError, EOFError, zlib.error):
        return False


def write_labels(result: Result, path: Path) -> None:
    values = label_values(result)
    write_nifti(
        path,
        label_planes(result, values),
        result.grid,
        np.min_scalar_type(max(values.values(), default=0)),
        description="organloc label map",
        notes={"labels": values},
    )
