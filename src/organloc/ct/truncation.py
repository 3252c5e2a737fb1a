"""Telling on which sides the edge of a scan cuts an organ."""

from functools import partial

import numpy as np

from organloc.core.geometry import OUTWARD, VoxelGrid
from organloc.core.raster import Raster
from organloc.ct.estimate import Estimate

EDGE_TOLERANCE = 1.5  # mm: an organ that comes this close to an edge touches it
CURVED_EDGE_TOLERANCE = 3.0  # mm, for the edges that are found voxel by voxel
LEAST_TOUCHING_VOXELS = 4
PADDING_RANGE = 30  # HU


def cut_walls(estimate: Estimate, image: Raster, grid: VoxelGrid) -> np.ndarray:
    """Booleans (2, 3), laid out like ``Box.walls``. ``grid`` is that of the input."""
    cut = OUTWARD * (image.box.walls - estimate.box.walls) < EDGE_TOLERANCE
    for touching in (partial(_at_slanted_faces, grid), partial(_at_scan_circle, image)):
        if len(touching(estimate.box.corners)):  # most boxes are nowhere near
            organ = estimate.confidence_map
            directions = touching(organ.grid.index_to_world(np.argwhere(organ.values > 0.5)))
            axes = np.abs(directions).argmax(axis=1)
            walls = 3 * (directions[np.arange(len(axes)), axes] > 0) + axes
            cut |= np.bincount(walls, minlength=6).reshape(2, 3) >= LEAST_TOUCHING_VOXELS
    return cut


def _at_slanted_faces(grid: VoxelGrid, points: np.ndarray) -> np.ndarray:
    """The outward direction for each point at a face of an oblique or tilted grid."""
    normals = np.linalg.inv(grid.affine[:3, :3])  # row n is the gradient of index n
    slopes = np.linalg.norm(normals, axis=1)
    slanted = np.abs(normals).max(axis=1) < 0.9999 * slopes
    indices = grid.world_to_index(points) + 0.5
    depths = np.stack([indices, grid.shape - indices], axis=1) / slopes
    _, side, axis = np.nonzero((depths < CURVED_EDGE_TOLERANCE) & slanted)
    return OUTWARD[side] * normals[axis]


def _at_scan_circle(image: Raster, points: np.ndarray) -> np.ndarray:
    """The outward direction for each point on the rim of the circle outside which a scanner pads."""
    radius = image.box.size[:2].max() / 2
    offsets = (points - image.box.centre) * (1, 1, 0)
    offsets = offsets[np.linalg.norm(offsets, axis=1) > radius - CURVED_EDGE_TOLERANCE]
    if len(offsets):
        x, y = (image.centres(axis) - image.box.centre[axis] for axis in (0, 1))
        corners = image.values[np.hypot(x[:, None], y) > radius + 2 * CURVED_EDGE_TOLERANCE]
        if corners.size == 0 or np.ptp(corners) > PADDING_RANGE:
            return offsets[:0]
    return offsets
