"""A volume of density and parts, with the two ways to draw in it: paste another, or paint a solid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.compiled import kernel
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.training.scout.simulation.parts import VOXEL, Part

Warp = Callable[[np.ndarray], np.ndarray]  # maps points (..., 3) here to points in a source
INVERSION_STEPS = 12
NODE_STEP = 6  # a warp is evaluated at every sixth voxel

_CHEST_FIRST, _CHEST_LAST = int(Part.lung_left), int(Part.heart)


def unwarped(walls: np.ndarray, warp: Warp) -> np.ndarray:
    """Where boxes (n, 2, 3) of the source lie after a mild ``warp``, judged by the middles of their faces."""
    faces = np.where(np.eye(3, dtype=bool), walls[:, :, None], walls.mean(axis=1)[:, None, None])
    found = faces.copy()
    for _ in range(INVERSION_STEPS):
        found += faces - warp(found.copy())
    return found.diagonal(axis1=2, axis2=3).copy()


@dataclass(frozen=True, eq=False)
class Figure:
    density: Raster  # float32 attenuation: air is 0, water 1
    parts: np.ndarray  # uint8 ``Part`` values

    @classmethod
    def empty(cls, box: Box) -> Figure:
        """Air, from ``box.min`` to at least ``box.max``."""
        shape = np.ceil(box.size / VOXEL - 1e-6).astype(int)
        filled = Box.from_walls([box.min, box.min + shape * VOXEL])
        return cls(Raster(np.zeros(shape, np.float32), filled), np.zeros(shape, np.uint8))

    @cached_property
    def boxes(self) -> dict[Part, Box]:
        """The bounds of each part that is there. For a figure that is finished."""
        faces = _part_faces(self.parts, len(Part))
        return {
            part: Box.from_walls(self.density.box.min + faces[part] * VOXEL)
            for part in list(Part)[1:]
            if faces[part, 1, 0]
        }

    def cropped(self, box: Box) -> Figure:
        """A view: drawing in it draws in this figure."""
        return Figure(self.density.cropped(box), self.parts[self.density.grid.slices_of(box)])

    def slab(self, low: float, high: float) -> Figure:
        walls = self.density.box.walls
        walls[:, 2] = low, high
        return self.cropped(Box.from_walls(walls))

    def paste(self, source: Figure, warp: Warp, *, keep: list[np.ndarray] | None = None) -> None:
        """Draw ``source`` over all but the lungs and heart.

        ``keep`` holds a weight per voxel of each axis; their product is the share of this figure that stays.
        """
        first = self.density.box.min + np.full(3, VOXEL / 2)
        axes = [
            start + np.arange((count - 1) // NODE_STEP + 2) * NODE_STEP * VOXEL
            for start, count in zip(first, self.parts.shape, strict=True)
        ]
        points = warp(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
        nodes = ((points - source.density.box.min) / VOXEL - 0.5).astype(np.float32)
        keep = keep or [np.zeros(count) for count in self.parts.shape]
        voxels = np.ascontiguousarray(source.density.values), np.ascontiguousarray(source.parts)
        _paste(self.density.values, self.parts, *voxels, nodes, *keep)

    def paint(
        self,
        start: ArrayLike,
        end: ArrayLike,
        radii: ArrayLike,
        density: float,
        *,
        taper: float = 1.0,
        over: tuple[Part, Part] = (Part.outside, Part.outside),
    ) -> None:
        """Sweep an ellipsoid from ``start`` to ``end``, where it is ``taper`` times as large.

        Only the parts from ``over[0]`` to ``over[1]`` are painted.
        """
        ends = (np.array([start, end], float) - self.density.box.min) / VOXEL - 0.5
        reach = np.broadcast_to(np.asarray(radii, float), 3) / VOXEL
        _paint(self.density.values, self.parts, ends, reach, taper, density, int(over[0]), int(over[1]))


@kernel()
def _part_faces(parts: np.ndarray, count: int) -> np.ndarray:
    faces = np.zeros((count, 2, 3), np.int64)
    faces[:, 0] = max(parts.shape)
    for x in range(parts.shape[0]):
        for y in range(parts.shape[1]):
            start = 0
            for z in range(1, parts.shape[2] + 1):
                part = parts[x, y, start]
                if z == parts.shape[2] or parts[x, y, z] != part:
                    for axis, low, high in ((0, x, x + 1), (1, y, y + 1), (2, start, z)):
                        faces[part, 0, axis] = min(faces[part, 0, axis], low)
                        faces[part, 1, axis] = max(faces[part, 1, axis], high)
                    start = z
    return faces


@kernel(fastmath=True)
def _paste(
    density: np.ndarray,
    parts: np.ndarray,
    source: np.ndarray,
    source_parts: np.ndarray,
    nodes: np.ndarray,
    keep_x: np.ndarray,
    keep_y: np.ndarray,
    keep_z: np.ndarray,
) -> None:
    # Flat, unsigned indices and single precision make this much faster.
    last_x, last_y, last_z = source.shape[0] - 1, source.shape[1] - 1, np.float32(source.shape[2] - 1.001)
    step_x, step_y, step_z = np.uint64(source[0].size), np.uint64(source.shape[2]), np.uint64(1)
    values, labels = source.ravel(), source_parts.ravel()
    line = np.empty((nodes.shape[2], 3), np.float32)
    for x in range(density.shape[0]):
        for y in range(density.shape[1]):
            p, q, s, t = x // NODE_STEP, y // NODE_STEP, x % NODE_STEP / NODE_STEP, y % NODE_STEP / NODE_STEP
            for r in range(len(line)):
                for axis in range(3):
                    near = (1 - t) * nodes[p, q, r, axis] + t * nodes[p, q + 1, r, axis]
                    far = (1 - t) * nodes[p + 1, q, r, axis] + t * nodes[p + 1, q + 1, r, axis]
                    line[r, axis] = (1 - s) * near + s * far
            kept_here = keep_x[x] * keep_y[y]
            for z in range(np.uint64(density.shape[2])):
                kept = kept_here * keep_z[z]
                if kept == 1 or _CHEST_FIRST <= parts[x, y, z] <= _CHEST_LAST:
                    continue
                node = np.uint64(z) // np.uint64(NODE_STEP)
                along = np.float32(np.uint64(z) % np.uint64(NODE_STEP)) / np.float32(NODE_STEP)
                u = line[node, 0] + along * (line[node + step_z, 0] - line[node, 0])
                v = line[node, 1] + along * (line[node + step_z, 1] - line[node, 1])
                w = line[node, 2] + along * (line[node + step_z, 2] - line[node, 2])
                value, part = np.float32(0), np.uint8(0)
                if 0 <= u < last_x and 0 <= v < last_y:
                    w = min(max(w, np.float32(0)), last_z)
                    i, j, k = np.uint32(u), np.uint32(v), np.uint32(w)
                    u, v, w = u - np.float32(i), v - np.float32(j), w - np.float32(k)
                    at = i * step_x + j * step_y + k
                    nearest = (
                        at + np.uint64(u > 0.5) * step_x + np.uint64(v > 0.5) * step_y + np.uint64(w > 0.5)
                    )
                    part = labels[nearest]
                    if values[nearest] > 0:
                        value = _bilinear(values, at, step_y, v, w)
                        value += u * (_bilinear(values, at + step_x, step_y, v, w) - value)
                density[x, y, z] = kept * density[x, y, z] + (1 - kept) * value
                if 0.1 < kept < 0.9 and part + parts[x, y, z] == 1:
                    parts[x, y, z] = 0  # half tissue, half air: a solid painted here must fill it
                elif kept < 0.5:
                    parts[x, y, z] = part


@kernel(fastmath=True, inline="always")
def _bilinear(values: np.ndarray, at: np.uint64, step: np.uint64, v: np.float32, w: np.float32) -> np.float32:
    near = values[at] + w * (values[at + np.uint64(1)] - values[at])
    far = values[at + step] + w * (values[at + step + np.uint64(1)] - values[at + step])
    return near + v * (far - near)


@kernel(fastmath=True)
def _paint(
    density: np.ndarray,
    parts: np.ndarray,
    ends: np.ndarray,
    radii: np.ndarray,
    taper: float,
    value: float,
    first_part: int,
    last_part: int,
) -> None:
    low, high = np.zeros(3, np.int64), np.zeros(3, np.int64)
    for axis in range(3):
        reach = radii[axis] * max(taper, 1.0) + 2
        low[axis] = max(min(ends[0, axis], ends[1, axis]) - reach, 0)
        high[axis] = min(max(ends[0, axis], ends[1, axis]) + reach, density.shape[axis])
    a, b, c = (ends[1] - ends[0]) / radii
    per_length, thinnest = 1 / max(a * a + b * b + c * c, 1e-9), radii.min()
    for x in range(low[0], high[0]):
        for y in range(low[1], high[1]):
            u, v = (x - ends[0, 0]) / radii[0], (y - ends[0, 1]) / radii[1]
            for z in range(low[2], high[2]):
                if first_part <= parts[x, y, z] <= last_part:
                    w = (z - ends[0, 2]) / radii[2]
                    t = min(max((u * a + v * b + w * c) * per_length, 0.0), 1.0)
                    distance = np.sqrt((u - t * a) ** 2 + (v - t * b) ** 2 + (w - t * c) ** 2)
                    cover = min((1 + t * (taper - 1) - distance) * thinnest + 0.5, 1.0)
                    if cover > 0:
                        density[x, y, z] += cover * (value - density[x, y, z])
                        if cover == 1 and parts[x, y, z] == 0:
                            parts[x, y, z] = 1
