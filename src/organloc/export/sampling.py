"""Confidence maps and labels on the input's own grid, one slice at a time."""

from collections.abc import Iterator, Mapping

import numpy as np

from organloc.core.geometry import Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.results import Result

ALIGNED_VOXELS = 0.02  # a grid that strays less than this from the map's axes, end to end, is aligned with it


class SampledMap:
    """A confidence map interpolated linearly at the voxel centres of ``grid``; zero outside ``block``.

    The map is first put on a coarse lattice parallel to the grid. A slice is then two small matrix products.
    """

    def __init__(self, confidence: Raster, grid: VoxelGrid) -> None:
        self.block = grid.slices_of(confidence.box)
        lattice = _parallel_lattice(confidence, grid.affine)
        steps = [np.arange(length, dtype=float) for length in grid.shape]
        if grid.slice_steps is not None:
            steps[2] = grid.slice_steps
        self._values = np.ascontiguousarray(lattice.values.T, np.float32)
        self._i, self._j, self._k = (
            _interpolation(lattice, axis, steps[axis][self.block[axis]]) for axis in range(3)
        )
        self.peak = float(confidence.values.max())

    @property
    def window(self) -> tuple[slice, slice]:
        """Where ``plane`` lies in a whole ``[j, i]`` slice."""
        return self.block[1], self.block[0]

    def plane(self, k: int) -> np.ndarray | None:
        """The ``window`` of slice ``k``, or None where the map does not reach."""
        if not self.block[2].start <= k < self.block[2].stop:
            return None
        weights = self._k[k - self.block[2].start]
        near = np.flatnonzero(weights)
        return self._j @ (weights[near, None, None] * self._values[near]).sum(axis=0) @ self._i.T


def _parallel_lattice(confidence: Raster, affine: np.ndarray) -> Raster:
    """``confidence`` in the coordinates that ``affine`` maps from."""
    to_steps = np.linalg.inv(affine)
    box = Box.around(confidence.box.corners @ to_steps[:3, :3].T + to_steps[:3, 3])
    travel = to_steps[:3, :3] * confidence.box.size  # [grid axis, world axis], in the grid's voxels
    order = np.abs(travel).argmax(axis=1)
    main = travel[range(3), order]
    if (np.abs(travel).sum(axis=1) - np.abs(main)).max() < ALIGNED_VOXELS:
        return Raster(np.flip(confidence.values.transpose(order), tuple(np.flatnonzero(main < 0))), box)

    from scipy import ndimage

    # Finer than the map, so that interpolating twice hardly blurs it.
    size_mm = box.size * np.linalg.norm(affine[:3, :3], axis=0)
    shape = np.ceil(1.5 * size_mm / confidence.spacing.min()).astype(int)
    lattice = Raster(np.empty(shape, np.float32), box)
    to_map = np.linalg.inv(confidence.affine) @ affine @ lattice.affine
    ndimage.affine_transform(confidence.values, to_map, output=lattice.values, order=1, mode="grid-constant")
    return lattice


def _interpolation(lattice: Raster, axis: int, positions: np.ndarray) -> np.ndarray:
    """The matrix (positions, lattice) of linear weights. Rows for positions outside the lattice are zero."""
    centres = lattice.centres(axis)
    distance = np.abs(positions.clip(centres[0], centres[-1])[:, None] - centres) / lattice.spacing[axis]
    inside = (lattice.box.min[axis] <= positions) & (positions <= lattice.box.max[axis])
    return (np.maximum(1 - distance, 0) * inside[:, None]).astype(np.float32)


def mapped_organs(result: Result) -> dict[str, Raster]:
    return {name: organ.confidence_map for name, organ in result.items() if organ.confidence_map is not None}


def label_values(result: Result) -> dict[str, int]:
    """Each organ's label: its place in the model's list, from 1, whichever organs were asked for."""
    listed = result.model["organs"]
    return {name: value for value, name in enumerate(listed, 1) if name in result.organs}


def label_planes(result: Result, values: Mapping[str, int]) -> Iterator[np.ndarray]:
    """Yield each slice ``[j, i]`` of the label map, where an organ has its number in ``values``.

    A voxel goes to the most confident of the organs whose maps reach half their peak there.
    """
    maps = {values[name]: SampledMap(raster, result.grid) for name, raster in mapped_organs(result).items()}
    columns, rows, slices = result.grid.shape
    for k in range(slices):
        labels = np.zeros((rows, columns), np.min_scalar_type(max(values.values(), default=0)))
        best = np.zeros((rows, columns), np.float32)
        for value, sampled in maps.items():
            plane = sampled.plane(k)
            if plane is not None:
                wins = (plane >= sampled.peak / 2) & (plane > best[sampled.window])
                np.copyto(labels[sampled.window], value, where=wins)
                np.copyto(best[sampled.window], plane, where=wins)
        yield labels


def organ_masks(result: Result) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield the name, ``k`` and the mask ``[j, i]`` of each organ on each slice of the label map."""
    values = label_values(result)
    spans = {name: result.grid.slices_of(raster.box)[2] for name, raster in mapped_organs(result).items()}
    for k, labels in enumerate(label_planes(result, values)):
        for name, span in spans.items():
            if span.start <= k < span.stop and (mask := labels == values[name]).any():
                yield name, k, mask
