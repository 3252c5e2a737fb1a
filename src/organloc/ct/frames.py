"""Moving an image into the frame of an upright, average adult, and estimates back out of it."""

from dataclasses import replace

import numpy as np

from organloc.core.geometry import OUTWARD, Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.volume import Volume
from organloc.ct.estimate import Estimate
from organloc.ct.pose import reordered
from organloc.reading.intensities import AIR
from organloc.reading.working_image import SPACING, WorkingImage, aligned, working_image

COARSEST = 1.35 * SPACING  # mm; an image that a matrix makes coarser is read again, more finely


def is_aligned(matrix: np.ndarray) -> bool:
    """Whether it only reorders, flips and stretches the axes."""
    return np.count_nonzero(matrix.round(9)) == 3


def moved_box(box: Box, matrix: np.ndarray) -> Box:
    return Box.around(box.corners @ matrix.T)


def moved_grid(grid: VoxelGrid, matrix: np.ndarray) -> VoxelGrid:
    return replace(grid, affine=np.vstack([matrix @ grid.affine[:3], grid.affine[3]]))


def moved_raster(raster: Raster, matrix: np.ndarray, *, fill: int) -> Raster:
    if is_aligned(matrix):
        return Raster(np.ascontiguousarray(reordered(raster.values, matrix)), moved_box(raster.box, matrix))
    return aligned(raster.values, moved_grid(raster.grid, matrix), fill=fill, order=1)


def moved_image(working: WorkingImage, matrix: np.ndarray, volume: Volume | None = None) -> WorkingImage:
    """``working``, with each place multiplied by ``matrix``.

    With its ``volume``, no detail is lost on the way.
    """
    if np.array_equal(matrix, np.eye(3)):
        return working
    spacing = np.linalg.norm(matrix, axis=0) * working.hu.spacing
    if volume and (spacing > np.maximum(COARSEST, 1.1 * working.hu.spacing)).any():
        return working_image(
            Volume(volume.nearest_slabs(), moved_grid(volume.grid, matrix), source=volume.source)
        )
    hu, gaps = (
        moved_raster(working.hu, matrix, fill=AIR),
        tuple(moved_box(gap, matrix) for gap in working.gaps),
    )
    return replace(working, hu=hu, scanned=moved_grid(working.scanned, matrix), gaps=gaps)


def moved_estimate(estimate: Estimate, matrix: np.ndarray) -> Estimate:
    if np.array_equal(matrix, np.eye(3)):
        return estimate
    # Each wall's spread goes to the walls that now face its way.
    directions = matrix**2 / np.linalg.norm(matrix, axis=1, keepdims=True)
    spread = (
        estimate.spread @ (directions * (matrix > 0)).T
        + estimate.spread[::-1] @ (directions * (matrix < 0)).T
    )
    organ = estimate.confidence_map
    box = moved_box(estimate.box, matrix)
    if not is_aligned(matrix):  # the corners of a turned box hold nothing, so its outline is turned instead
        inside = organ.grid.index_to_world(np.argwhere(organ.values >= organ.values.max() / 2))
        beyond = OUTWARD * (estimate.box.walls - Box.around(inside).walls)
        room = np.array([beyond[:, :2].mean()] * 2 + [0]) * np.linalg.norm(matrix, axis=1)
        walls = Box.around(inside @ matrix.T).grown(room).walls
        box = Box.from_walls(np.where(np.count_nonzero(matrix.round(9), axis=1) == 1, box.walls, walls))
    return replace(
        estimate,
        box=box,
        global_box=moved_box(estimate.global_box, matrix),
        spread=spread,
        confidence_map=moved_raster(organ, matrix, fill=0),
        centre=None if estimate.centre is None else matrix @ estimate.centre,
    )
