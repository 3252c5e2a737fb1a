"""Values on an axis-aligned grid in patient space: working images and confidence maps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.geometry import Box, VoxelGrid, covering_slices
from organloc.threads import thread_map

WORTH_THREADS = 500_000  # voxels
PLANES_AT_ONCE = 4  # in resampling, so that the work stays in the cache


@dataclass(frozen=True, eq=False)
class Raster:
    """``values[x, y, z]``, whose voxels fill ``box`` exactly. Indices grow with the LPS coordinates."""

    values: np.ndarray
    box: Box

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def spacing(self) -> np.ndarray:
        return self.box.size / self.shape

    @property
    def affine(self) -> np.ndarray:
        """Index to voxel centre, in LPS."""
        affine = np.diag([*self.spacing, 1.0])
        affine[:3, 3] = self.box.min + self.spacing / 2
        return affine

    @property
    def grid(self) -> VoxelGrid:
        return VoxelGrid(self.shape, self.affine)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def centres(self, axis: int) -> np.ndarray:
        """The voxel centres along one axis, in millimetres."""
        return self.box.min[axis] + (np.arange(self.shape[axis]) + 0.5) * self.spacing[axis]

    def slices_of(self, box: Box) -> tuple[slice, ...]:
        """The smallest block of voxels that covers ``box``."""
        return covering_slices((box.walls - self.box.min) / self.spacing, self.shape)

    def values_at(self, points: np.ndarray) -> np.ndarray:
        """The value of the voxel nearest to each of ``points`` (n, 3)."""
        cells = ((points - self.box.min) / self.spacing).astype(int)
        return self.values[tuple(np.clip(cells, 0, np.subtract(self.shape, 1)).T)]

    def cropped(self, box: Box) -> Raster:
        """A view of the voxels that cover ``box``."""
        block = self.slices_of(box)
        faces = np.array([(part.start, part.stop) for part in block]).T
        return Raster(self.values[block], Box.from_walls(self.box.min + faces * self.spacing))

    def resampled(self, box: Box, shape: ArrayLike, *, fill: float = 0.0) -> Raster:
        """Fill ``box`` with ``shape`` float32 voxels; those centred outside this raster get ``fill``.

        Interpolates linearly, and averages where the new voxels are larger than the old.
        """
        target = Raster(np.broadcast_to(np.float32(0), tuple(np.asarray(shape, int))), box)
        source = self.cropped(box.grown(np.maximum(self.spacing, target.spacing)))
        x, y, z = (_weights(source, target, axis) for axis in range(3))
        values = np.zeros(target.shape, np.float32)

        def fill_planes(first: int) -> None:
            rows = x[first : first + PLANES_AT_ONCE]
            if len(used := np.flatnonzero(rows.any(axis=0))):
                band = slice(used[0], used[-1] + 1)
                part = np.subtract(source.values[band], fill, dtype=np.float32, order="C")
                part = (rows[:, band] @ part.reshape(len(part), -1)).reshape(len(rows), *part.shape[1:])
                np.matmul(y @ part, z.T, out=values[first : first + PLANES_AT_ONCE])

        firsts = range(0, len(x), PLANES_AT_ONCE)
        list((thread_map if source.values.size > WORTH_THREADS else map)(fill_planes, firsts))
        values += fill
        return Raster(values, box)

    def at_spacing(self, spacing: ArrayLike, *, fill: float = 0.0) -> Raster:
        """Resample to exactly ``spacing`` millimetres, about the same centre."""
        shape = np.maximum(np.round(self.box.size / spacing), 1)
        return self.resampled(self.box.grown((shape * spacing - self.box.size) / 2), shape, fill=fill)


def _weights(source: Raster, target: Raster, axis: int) -> np.ndarray:
    """The matrix (target, source) of overlaps along one axis. Rows outside the source are zero."""
    centres, step = target.centres(axis), source.spacing[axis]
    reach = (max(step, target.spacing[axis]) + step) / 2
    weights = np.clip(reach - np.abs(centres[:, None] - source.centres(axis)), 0, step)
    weights[(centres < source.box.min[axis]) | (centres > source.box.max[axis])] = 0
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)
