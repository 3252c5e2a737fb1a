"""Box-difference features on integral volumes.

A patch is a box at a fixed offset from a voxel. A feature is one patch's mean grey level less another's.
Patch 0 is empty and has the mean 0, so a feature may also be one patch's mean alone.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from organloc.core.compiled import kernel
from organloc.core.raster import Raster

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class Probes:
    """Voxels of one image, ready to have their patches measured."""

    points: np.ndarray  # (voxels, 3), mm: their centres
    sums: np.ndarray  # the integral volume, flat
    voxels: np.ndarray  # (voxels,): where each is in ``sums``
    corners: np.ndarray  # (patches, 8): from a voxel to the corners of each patch, in ``sums``
    scales: np.ndarray  # (patches,): one over the number of voxels in each

    def table(self) -> np.ndarray:
        """Every patch's mean at every voxel: uint8 of shape (voxels, patches)."""
        return _table(self.sums, self.voxels, self.corners, self.scales)


def probe(tissue: Raster, points: np.ndarray, patches: np.ndarray, spacing: float) -> Probes:
    """Prepare to measure ``patches`` (n, 2, 3), walls in mm from a voxel's centre, at ``points`` (mm).

    The integral volume has voxels of ``spacing`` and covers just what the patches reach. Past the edge of the
    scan, the outermost voxels repeat: the edge itself is then nothing that a tree can see.
    """
    faces = np.round(patches / spacing + 0.5).astype(np.int64)
    cells = np.floor((points - tissue.box.min) / spacing).astype(np.int64)
    start = cells.min(axis=0) + faces.min(axis=(0, 1))
    stop = cells.max(axis=0) + faces.max(axis=(0, 1))
    nearest = (
        np.clip((np.arange(first, last) + 0.5) * spacing / step, 0, count - 1).astype(np.uint32)
        for first, last, step, count in zip(start, stop, tissue.spacing, tissue.shape, strict=True)
    )
    sums = _integrate(tissue.values, *nearest)
    strides = np.array(sums.strides) // sums.itemsize
    counts = np.diff(faces, axis=1).prod(axis=(1, 2))
    return Probes(
        points=tissue.box.min + (cells + 0.5) * spacing,
        sums=sums.ravel(),
        voxels=((cells - start) @ strides).astype(np.int32),
        corners=np.ascontiguousarray(faces[:, _CORNERS, range(3)] @ strides, np.int32),
        scales=(1 / np.maximum(counts, 1)).astype(np.float32),
    )


@kernel(inline="always")
def patch_mean(sums: np.ndarray, voxel: int, corners: np.ndarray, scales: np.ndarray, patch: int) -> int:
    # Unsigned indices spare numba's check for negative ones. The sums may have wrapped round: the
    # differences are still right in 32 bits.
    total = np.int32(
        sums[np.uint64(voxel + corners[patch, 7])]
        - sums[np.uint64(voxel + corners[patch, 6])]
        - sums[np.uint64(voxel + corners[patch, 5])]
        + sums[np.uint64(voxel + corners[patch, 4])]
        - sums[np.uint64(voxel + corners[patch, 3])]
        + sums[np.uint64(voxel + corners[patch, 2])]
        + sums[np.uint64(voxel + corners[patch, 1])]
        - sums[np.uint64(voxel + corners[patch, 0])]
    )
    return np.int32(np.float32(total) * scales[patch] + np.float32(0.5))  # type: ignore[return-value]


@kernel()
def _table(sums: np.ndarray, voxels: np.ndarray, corners: np.ndarray, scales: np.ndarray) -> np.ndarray:
    table = np.empty((len(voxels), len(corners)), np.uint8)
    for row, voxel in enumerate(voxels):
        for patch in range(len(corners)):
            table[row, patch] = patch_mean(sums, voxel, corners, scales, patch)
    return table


@kernel()
def _integrate(values: np.ndarray, xs: np.ndarray, ys: np.ndarray, zs: np.ndarray) -> np.ndarray:
    """The integral volume of ``values[xs][:, ys][:, :, zs]``, with a leading layer of zeros on each axis."""
    sums = np.empty((len(xs) + 1, len(ys) + 1, len(zs) + 1), np.int32)
    sums[0] = 0
    plane = np.zeros(sums.shape[1:], np.int32)
    for x in range(len(xs)):
        if x == 0 or xs[x] != xs[x - 1]:
            for y in range(len(ys)):
                line, above, here = values[xs[x], ys[y]], plane[y, 1:], plane[y + 1, 1:]
                running = 0
                for z in range(len(zs)):
                    running += line[zs[z]]
                    here[z] = above[z] + running
        before, added, after = sums[x].ravel(), plane.ravel(), sums[x + 1].ravel()
        for index in range(len(added)):
            after[index] = before[index] + added[index]
    return sums
