"""Putting a volume on the working grid: axis-aligned, about 3 mm."""

from dataclasses import dataclass

import numpy as np

from organloc.errors import Finding
from organloc.raster import Raster
from organloc.reading.volume import Volume

AIR = -1000
DENSEST = 2000


@dataclass(frozen=True, eq=False)
class WorkingImage:
    hu: Raster  # int16, C order, clamped to AIR..DENSEST
    findings: tuple[Finding, ...]  # those of the volume, and those about its intensities


def working_image(volume: Volume) -> WorkingImage:
    order = np.abs(volume.grid.affine[:3, :3]).argmax(axis=1)
    flipped = np.flatnonzero(volume.grid.affine[range(3), order] < 0)
    values = np.flip(volume.voxels.transpose(order), tuple(flipped)).clip(AIR, DENSEST)
    return WorkingImage(Raster(np.ascontiguousarray(values, np.int16), volume.grid.box), volume.findings)
