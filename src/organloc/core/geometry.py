"""Boxes and voxel grids in the one world frame: DICOM patient coordinates (LPS), in millimetres.

x grows towards the patient's left, y towards the back, z towards the head.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# Indexed like Box.walls: SIDES[0] are the low walls of x, y and z, SIDES[1] the high ones.
SIDES = (("right", "anterior", "inferior"), ("left", "posterior", "superior"))
FLIPS = ("left to right", "back to front", "upside down")  # along each axis, for messages
OUTWARD = np.array([[-1.0], [1.0]])
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # and back: it is its own inverse

# A wall this close to a voxel face, in voxels, lies on it: rounding must not add a layer.
FACE_TOLERANCE = 0.02
ROUNDING = 0.11  # mm by which positions written to one decimal can differ from even steps
GAP = 1.6  # times the usual step between slices
THICKEST_SLICE = 10.5  # mm
SAME_GRID = 0.25  # mm that the corners of two grids may lie apart, for the rounding in their headers


@dataclass(frozen=True)
class Box:
    """An axis-aligned box. An axis that is unknown (a scout shows only two) holds NaN."""

    min: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def from_walls(cls, walls: ArrayLike) -> Box:
        """``walls`` are six numbers: the low x, y and z, then the high ones."""
        low, high = np.asarray(walls, float).reshape(2, 3).tolist()
        return cls(tuple(low), tuple(high))

    @classmethod
    def around(cls, points: ArrayLike) -> Box:
        """The smallest box that holds ``points``, of shape (n, 3)."""
        return cls.from_walls([np.min(points, axis=0), np.max(points, axis=0)])

    @classmethod
    def union(cls, boxes: Iterable[Box]) -> Box:
        """The smallest box that holds all ``boxes``."""
        return cls.around(np.concatenate([box.walls for box in boxes]))

    @property
    def walls(self) -> np.ndarray:
        """Shape (2, 3): ``min``, then ``max``."""
        return np.array([self.min, self.max], float)

    @property
    def size(self) -> np.ndarray:
        return np.subtract(self.max, self.min)

    @property
    def centre(self) -> np.ndarray:
        return self.walls.mean(axis=0)

    @property
    def corners(self) -> np.ndarray:
        return np.array(list(itertools.product(*self.walls.T)))

    def grown(self, margin: ArrayLike) -> Box:
        """Move each wall outwards by ``margin``: one number, one per axis, or one per wall."""
        return Box.from_walls(self.walls + OUTWARD * np.asarray(margin))

    def intersection(self, other: Box) -> Box | None:
        """What it shares with ``other``; None if nothing."""
        low, high = np.maximum(self.min, other.min), np.minimum(self.max, other.max)
        return None if (high <= low).any() else Box.from_walls([low, high])

    def iou(self, other: Box) -> float:
        """The volume that it shares with ``other``, over that of both together."""
        common = self.intersection(other)
        shared = 0.0 if common is None else common.size.prod()
        return float(shared / (self.size.prod() + other.size.prod() - shared))

    def to_dict(self) -> dict[str, list[float | None]]:
        low, high = ([None if np.isnan(mm) else round(mm, 2) for mm in row] for row in self.walls.tolist())
        return {"min": low, "max": high}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Box:
        return cls.from_walls(np.array([stored["min"], stored["max"]], float))


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """Where the voxels of a file lie. Indices are (i, j, k); for DICOM, (column, row, slice).

    ``affine`` (4, 4) maps an index to the voxel's centre in LPS and may be any invertible matrix.
    Unevenly spaced slices set ``slice_steps``: each slice's true, increasing position along the affine's
    third axis, in its units. Even slices would read 0, 1, 2, ...
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    slice_steps: np.ndarray | None = None

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def box(self) -> Box:
        """The bounds of the voxels' outer faces."""
        return self.box_of((0, 0, 0), self.shape)

    def evened(self) -> tuple[np.ndarray, float]:
        """The affine that puts the first and last slice right, and how many mm it misplaces any by."""
        if self.slice_steps is None:
            return self.affine, 0.0
        steps = self.slice_steps
        stretch = np.eye(4)
        stretch[2, 2:] = (steps[-1] - steps[0]) / (len(steps) - 1), steps[0]
        misplacement = np.abs(steps - np.linspace(steps[0], steps[-1], len(steps))).max() * self.spacing[2]
        return self.affine @ stretch, float(misplacement)

    def describe(self) -> str:
        shape, spacing = "×".join(map(str, self.shape)), "×".join(f"{mm:.3g}" for mm in self.spacing)
        return f"{shape} voxels of {spacing} mm centred at {self.box.centre.round(1).tolist()}"

    def index_to_world(self, indices: ArrayLike) -> np.ndarray:
        """Map fractional indices (..., 3) to millimetres."""
        steps = np.array(indices, float)
        if self.slice_steps is not None:
            steps[..., 2] = _extrapolate(steps[..., 2], np.arange(self.shape[2]), self.slice_steps)
        return steps @ self.affine[:3, :3].T + self.affine[:3, 3]

    def world_to_index(self, points: ArrayLike) -> np.ndarray:
        """Map millimetres (..., 3) to fractional indices."""
        steps = (np.asarray(points, float) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T
        if self.slice_steps is not None:
            steps[..., 2] = _extrapolate(steps[..., 2], self.slice_steps, np.arange(self.shape[2]))
        return steps

    def box_of(self, start: ArrayLike, stop: ArrayLike) -> Box:
        """The box round the outer faces of the voxels ``start:stop``."""
        faces = Box.from_walls(np.array([start, stop]) - 0.5)
        return Box.around(self.index_to_world(faces.corners))

    def slices_of(self, box: Box) -> tuple[slice, ...]:
        """The smallest block of this grid's voxels that covers ``box``."""
        return covering_slices(Box.around(self.world_to_index(box.corners)).walls + 0.5, self.shape)


def covering_slices(faces: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The voxels between ``faces`` (2, 3), counted from the grid's first face; never none."""
    block = []
    for low, high, length in zip(*faces.tolist(), shape, strict=True):
        start = min(max(math.floor(low + FACE_TOLERANCE), 0), length - 1)
        block.append(slice(start, min(max(math.ceil(high - FACE_TOLERANCE), start + 1), length)))
    return tuple(block)


def _extrapolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    """Interpolate linearly, and carry the end segments on past the ends."""
    segment = np.clip(np.searchsorted(known_x, x) - 1, 0, len(known_x) - 2)
    slope = np.diff(known_y)[segment] / np.diff(known_x)[segment]
    return known_y[segment] + (x - known_x[segment]) * slope


def reordering(grid: VoxelGrid, onto: VoxelGrid) -> tuple[np.ndarray, tuple[int, ...]] | None:
    """How to transpose, and then flip, voxels on ``grid`` so that they lie ``onto`` another.

    None if none do.
    """
    to_index = np.linalg.inv(onto.evened()[0]) @ grid.evened()[0]
    order = np.abs(to_index[:3, :3]).argmax(axis=1)
    flipped = to_index[range(3), order] < 0
    corners = Box((0, 0, 0), tuple(length - 1 for length in grid.shape)).corners
    expected = np.where(flipped, np.subtract(onto.shape, 1) - corners[:, order], corners[:, order])
    apart = np.abs(corners @ to_index[:3, :3].T + to_index[:3, 3] - expected) * onto.spacing
    if tuple(np.take(grid.shape, order)) != tuple(onto.shape) or apart.max() > SAME_GRID:
        return None
    return order, tuple(np.flatnonzero(flipped).tolist())


def missing_lengths(steps: np.ndarray) -> np.ndarray:
    """For each step between slices, the millimetres of it that no slice covers.

    A step that stands out from the usual one is a gap, unless it is one of a run of thicker slices.
    """
    like_next = np.abs(np.diff(steps)) <= 2 * ROUNDING
    in_run = (np.append(like_next, False) | np.insert(like_next, 0, False)) & (steps <= THICKEST_SLICE)
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    return np.where((steps > GAP * usual + ROUNDING) & ~in_run, steps - usual, 0)
