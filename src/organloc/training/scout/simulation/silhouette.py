"""The outline of a projected part, and points on it that do not jump when the outline changes a little."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

LOW, HIGH = -1, 1  # the two sides of a silhouette, along `across`
UNKNOWN = np.full(2, np.nan)


@dataclass(frozen=True, eq=False)
class Silhouette:
    """Where a part is at least ``level`` mm thick. Points are (across, z)."""

    thickness: np.ndarray  # [row, column], mm of the part along each ray
    across: np.ndarray  # of each column, increasing
    z: np.ndarray  # of each row, decreasing
    level: float

    def at_level(self, level: float) -> Silhouette:
        return Silhouette(self.thickness, self.across, self.z, level)

    def __add__(self, other: Silhouette) -> Silhouette:
        return Silhouette(self.thickness + other.thickness, self.across, self.z, self.level)

    def between(self, low: float, high: float) -> Silhouette:
        """The rows from z = ``low`` to ``high``."""
        rows = (self.z >= low) & (self.z <= high)
        return Silhouette(self.thickness[rows], self.across, self.z[rows], self.level)

    @cached_property
    def edges(self) -> dict[int, np.ndarray]:
        """Per side, the outermost point of each row that the silhouette reaches, from feet to head."""
        found = {}
        for side in (LOW, HIGH):
            across = _last_crossing(self.thickness[:, ::side], self.across[::side], self.level)
            found[side] = np.column_stack([across, self.z])[np.isfinite(across)][::-1]
        return found

    @cached_property
    def rim(self) -> np.ndarray:
        """The outermost points of every row and every column."""
        ends = [_last_crossing(self.thickness.T[:, ::way], self.z[::way], self.level) for way in (1, -1)]
        columns = np.column_stack([np.tile(self.across, 2), np.concatenate(ends)])
        return np.concatenate([*self.edges.values(), columns[np.isfinite(columns[:, 1])]])

    def extreme(self, direction: ArrayLike, *, softness: float = 3.0) -> np.ndarray:
        """The rim's farthest reach in ``direction``, placed sideways by ``soft_extreme``."""
        return soft_extreme(self.rim, direction, softness)

    def edge_at(self, side: int, z: float) -> np.ndarray:
        edge = self.edges[side]
        return np.array([np.interp(z, edge[:, 1], edge[:, 0]), z]) if len(edge) else UNKNOWN

    def along_edge(self, side: int, start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
        """The point at ``share`` of the arc from ``start`` up one side to ``end``."""
        edge = self.edges[side]
        path = np.vstack([start, edge[(edge[:, 1] > start[1]) & (edge[:, 1] < end[1])][1:-1:3], end])
        arc = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])
        return np.array([np.interp(share * arc[-1], arc, path[:, axis]) for axis in range(2)])

    def floor(self, level: ArrayLike) -> np.ndarray:
        """(n, 2): the lowest point of each column that is as thick as ``level``, one or one per column."""
        z = _last_crossing(self.thickness.T, self.z, np.maximum(level, self.level))
        return np.column_stack([self.across, z])[np.isfinite(z)]

    def steepest(self, rows: float) -> np.ndarray:
        """(n, 2): in each column, where thickness grows fastest going up. That is the edge that an eye sees.

        The image is first smoothed over about ``rows`` rows and columns.
        """
        growth = -ndimage.gaussian_filter(self.thickness, rows, order=(1, 0), mode="nearest")
        weights = np.maximum(growth, 0).astype(float) ** 4
        shown = (self.thickness.max(axis=0, initial=0) >= self.level) & weights.any(axis=0)
        return np.column_stack(
            [self.across[shown], self.z @ weights[:, shown] / weights[:, shown].sum(axis=0)]
        )


def soft_extreme(points: np.ndarray, direction: ArrayLike, softness: float) -> np.ndarray:
    """The mean of ``points``, weighted by exp(reach / softness), moved out to their farthest reach."""
    if not len(points):
        return UNKNOWN
    unit = np.divide(direction, np.linalg.norm(direction))
    shortfall = points @ unit - (points @ unit).max()
    weights = np.exp(shortfall / softness)
    return np.average(points - shortfall[:, None] * unit, axis=0, weights=weights)


def _last_crossing(values: np.ndarray, positions: np.ndarray, level: ArrayLike) -> np.ndarray:
    """Per row, the position where it last falls below ``level``; NaN for a row that never reaches it."""
    excess = values - np.reshape(level, (-1, 1))
    reached = excess >= 0
    if not reached.size:
        return np.full(len(values), np.nan)
    last = values.shape[1] - 1 - reached[:, ::-1].argmax(axis=1)
    after, rows = np.minimum(last + 1, values.shape[1] - 1), np.arange(len(values))
    share = excess[rows, last] / np.maximum(excess[rows, last] - excess[rows, after], 1e-6)
    crossing = positions[last] + np.clip(share, 0, 1) * (positions[after] - positions[last])
    return np.where(reached.any(axis=1), crossing, np.nan)
