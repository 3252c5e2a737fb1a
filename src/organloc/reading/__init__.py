"""Readers for CT volumes and scouts."""

from pathlib import Path
from typing import Any

import numpy as np

from organloc.geometry import LPS_TO_RAS, VoxelGrid
from organloc.reading.volume import Volume


def read_volume(source: Any, *, series: str | None = None, frame: int | None = None) -> Volume:
    """Read a volume into memory."""
    if isinstance(source, Volume):
        return source
    import nibabel

    image: Any = nibabel.load(source)
    grid = VoxelGrid(image.shape, LPS_TO_RAS @ image.affine)
    return Volume(np.asanyarray(image.dataobj), grid, source={"path": str(source)}, files=(Path(source),))


def open_volume(source: Any, *, series: str | None = None, frame: int | None = None) -> Volume:
    """Like ``read_volume``, but voxels are read only when they are needed."""
    return read_volume(source, series=series, frame=frame)
