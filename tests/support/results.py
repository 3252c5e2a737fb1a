"""Results made by hand: ellipsoids on any grid, so that an export can be checked against geometry."""

import numpy as np
from scipy.spatial.transform import Rotation

from organloc.core.geometry import Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.results import OrganResult, Result
from organloc.core.source import Source
from organloc.core.structures import group

ORGANS = group("default")
BOXES = {
    "liver": Box((-52, -30, -10), (-8, 14, 30)),
    "kidney_left": Box((16, 4, -28), (42, 34, 2)),
}


def _grid(columns, shape=(61, 45, 28), slice_steps=None):
    affine = np.eye(4)
    affine[:3, :3] = columns
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return VoxelGrid(shape, affine, slice_steps)


_AXIAL = np.diag([2.0, 2.2, 3.0])
_STEPS = np.concatenate([np.arange(18) * 0.75, 12.75 + np.arange(1, 11) * 1.425])
GRIDS = {
    "axial": _grid(_AXIAL),
    "permuted": _grid([[0, 0, -3], [2.2, 0, 0], [0, -2, 0]], (45, 42, 41)),
    "oblique": _grid(
        Rotation.from_euler("xyz", [8, -12, 25], degrees=True).as_matrix() @ _AXIAL, (71, 61, 34)
    ),
    "tilted": _grid([[2, 0, 0], [0, 2.2 * np.cos(0.3), 0], [0, 2.2 * np.sin(0.3), 3]], (61, 45, 34)),
    "uneven": _grid(_AXIAL, slice_steps=_STEPS),
}


def voxel_centres(grid):
    return grid.index_to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def confidence_at(points, box):
    """1 deep in the ellipsoid that fills ``box``, 0.5 on its surface, and 0 well outside."""
    radius = np.linalg.norm((points - box.centre) / (box.size / 2), axis=-1)
    return np.clip(0.5 + 1.25 * (1 - radius), 0, 1)


def made_result(grid=GRIDS["axial"], boxes=BOXES, *, absent=("spleen",), source=None, listed=ORGANS):
    organs = {name: OrganResult("absent", 0.02) for name in absent}
    for name, box in boxes.items():
        lattice = Raster(np.zeros((30, 28, 26)), box.grown(box.size / 4))
        confidence = Raster(confidence_at(voxel_centres(lattice.grid), box).astype(np.float32), lattice.box)
        organs[name] = OrganResult("complete", 0.97, box, box.grown(5), (), grid.slices_of(box), confidence)
    return Result(
        organs=organs,
        findings=(),
        source=source or Source(),
        model={"method": "network", "digest": "0" * 16, "organs": list(listed)},
        grid=grid,
        working_image=Raster(np.full((40, 33, 28), -1000, np.int16), grid.box),
    )


def expected_labels(grid, values):
    """The true labels, and the voxels that are clearly on one side of every surface."""
    confidences = {name: confidence_at(voxel_centres(grid), BOXES[name]) for name in values}
    labels = sum(value * (confidences[name] >= 0.5) for name, value in values.items())
    return labels, np.all([np.abs(confidence - 0.5) > 0.03 for confidence in confidences.values()], axis=0)
