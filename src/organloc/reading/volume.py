"""A CT volume, on the grid of its file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from organloc.errors import Finding
from organloc.geometry import VoxelGrid


@dataclass(frozen=True, eq=False)
class Volume:
    """``voxels[i, j, k]`` in HU, and where they lie."""

    voxels: np.ndarray
    grid: VoxelGrid
    findings: tuple[Finding, ...] = ()
    source: dict[str, Any] = field(default_factory=dict)  # for the result's JSON; names no patient
    files: tuple[Path, ...] = ()  # what it was read from; for DICOM, in slice order
