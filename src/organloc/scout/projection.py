"""Line integrals with a CT scanner's geometry: a fan across the table, parallel along it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from organloc.core.raster import Raster
from organloc.core.scout import ACROSS_AXIS, View

SLICES_AT_ONCE = 64  # bounds the float copy of a full-size volume


@dataclass(frozen=True, eq=False)
class Fan:
    """The rays of one view. Each passes from the tube through one of ``columns``."""

    view: View
    isocentre: tuple[float, float]  # x and y of the centre of rotation
    source_distance: float
    source_side: int  # as in ``Scout``
    columns: np.ndarray  # `across` of each ray, in the plane through the centre of rotation

    def project(self, volume: Raster) -> np.ndarray:
        """Integrate along each ray, in value × mm. A row per slice, from head to feet."""
        rays = self._ray_weights(volume)
        rows = []
        for start in range(0, volume.shape[2], SLICES_AT_ONCE):
            slab = np.ascontiguousarray(volume.values[:, :, start : start + SLICES_AT_ONCE], np.float32)
            rows.append((rays @ slab.reshape(-1, slab.shape[2])).T)
        return np.concatenate(rows)[::-1]

    def _ray_weights(self, volume: Raster) -> sparse.csr_array:
        """(rays, voxels of a slice): each ray takes two neighbours from every layer that it crosses."""
        across = ACROSS_AXIS[self.view]
        along = 1 - across
        slopes = (self.columns - self.isocentre[across]) / self.source_distance
        from_tube = self.source_distance - self.source_side * (volume.centres(along) - self.isocentre[along])
        crossings = self.isocentre[across] + slopes[:, None] * from_tube
        index = (crossings - volume.centres(across)[0]) / volume.spacing[across]
        neighbours = np.floor(index)[..., None] + (0, 1)
        inside = (neighbours >= 0) & (neighbours < volume.shape[across])
        steps = volume.spacing[along] * np.hypot(1, slopes)
        weights = (1 - np.abs(index[..., None] - neighbours)) * steps[:, None, None]
        strides = (volume.shape[1], 1)
        voxels = neighbours * strides[across] + np.arange(volume.shape[along])[:, None] * strides[along]
        starts = np.concatenate([[0], inside.sum(axis=(1, 2)).cumsum()])
        return sparse.csr_array(
            (weights[inside].astype(np.float32), voxels[inside].astype(np.int32), starts),
            shape=(len(slopes), volume.shape[0] * volume.shape[1]),
        )
