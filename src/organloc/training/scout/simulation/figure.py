"""A volume of density and parts, with the two ways to draw in it: paste another, or paint a solid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from organloc.compiled import kernel
from organloc.geometry import Box
from organloc.raster import Raster
from organloc.training.scout.simulation.parts import VOXEL, Part

Warp = Callable[[np.ndarray], np.ndarray]  # maps points (..., 3) here to points in a source
NODE_STEP = 4  # a warp is evaluated at every fourth voxel

_CHEST_FIRST, _CHEST_LAST = int(Part.lung_left), int(Part.heart)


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
        _paste(self.density.values, self.parts, source.density.values, source.parts, nodes, *keep)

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
    last_x, last_y, last_z = source.shape[0] - 1, source.shape[1] - 1, source.shape[2] - 1
    line = np.empty((nodes.shape[2], 3), np.float32)
    for x in range(density.shape[0]):
        for y in range(density.shape[1]):
            p, q, s, t = x // NODE_STEP, y // NODE_STEP, x % NODE_STEP / NODE_STEP, y % NODE_STEP / NODE_STEP
            for r in range(len(line)):
                for axis in range(3):
                    near = (1 - t) * nodes[p, q, r, axis] + t * nodes[p, q + 1, r, axis]
                    far = (1 - t) * nodes[p + 1, q, r, axis] + t * nodes[p + 1, q + 1, r, axis]
                    line[r, axis] = (1 - s) * near + s * far
            for z in range(density.shape[2]):
                kept = keep_x[x] * keep_y[y] * keep_z[z]
                if kept == 1 or _CHEST_FIRST <= parts[x, y, z] <= _CHEST_LAST:
                    continue
                r, along = z // NODE_STEP, z % NODE_STEP / NODE_STEP
                u = line[r, 0] + along * (line[r + 1, 0] - line[r, 0])
                v = line[r, 1] + along * (line[r + 1, 1] - line[r, 1])
                value, part = 0.0, 0
                if 0 <= u < last_x and 0 <= v < last_y:
                    w = min(max(line[r, 2] + along * (line[r + 1, 2] - line[r, 2]), 0.0), last_z - 1e-3)
                    i, j, k = int(u), int(v), int(w)
                    u, v, w = u - i, v - j, w - k
                    part = source_parts[i + (u > 0.5), j + (v > 0.5), k + (w > 0.5)]
                    for a, share in ((i, 1 - u), (i + 1, u)):
                        near = source[a, j, k] + w * (source[a, j, k + 1] - source[a, j, k])
                        far = source[a, j + 1, k] + w * (source[a, j + 1, k + 1] - source[a, j + 1, k])
                        value += share * (near + v * (far - near))
                density[x, y, z] = kept * density[x, y, z] + (1 - kept) * value
                if kept < 0.5:
                    parts[x, y, z] = part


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
