"""Shrinking a volume along its own axes, by whole blocks of voxels.

Blocks are laid out in the patient's frame and summed in integers, so the outcome does not depend on how
a file orders or flips its axes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from organloc.core.geometry import VoxelGrid
from organloc.core.slabs import Batches, Jobs, Slabs, for_each_slab, slices_per_slab
from organloc.threads import thread_map

SAMPLED_FROM = 4  # slices in a block; of this many or more, two are enough
ON_A_SLICE = 0.01  # slices; nearer than this to a true one, there is nothing to interpolate

# Takes a slab and how each of its axes is divided, and returns one value for each block.
Reduce = Callable[[np.ndarray, Sequence["Axis"]], np.ndarray]


@dataclass(frozen=True)
class Axis:
    """How one axis of a volume is divided. The few voxels left over are shared between its two ends."""

    world: int  # the LPS axis that it is nearest to
    flipped: bool
    first: int
    size: int  # of a block
    count: int

    @cached_property
    def picks(self) -> np.ndarray:
        """The voxels of a block that are read: for thin slices, the two round its quarter points."""
        if self.world == 2 and self.size >= SAMPLED_FROM:
            return np.array([self.size // 4, self.size - 1 - self.size // 4])
        return np.arange(self.size)

    @property
    def indices(self) -> np.ndarray:
        """Shape (count, picks)."""
        return self.first + self.size * np.arange(self.count)[:, None] + self.picks

    @property
    def middles(self) -> slice:
        """Picks the middle voxel of each block from what is ``taken``; of two, the higher in LPS."""
        return slice((len(self.picks) - self.flipped) // 2, None, len(self.picks))

    def taken(self, slab: np.ndarray, along: int) -> np.ndarray:
        if len(self.picks) < self.size:
            return slab.take(self.indices.ravel(), along)
        return slab[(slice(None),) * along + (slice(self.first, self.first + self.size * self.count),)]


class Blocks:
    """The blocks of a grid that come nearest to ``spacing`` mm.

    ``self.grid`` is that of the shrunk volume, with its axes as near to LPS as they can be.
    """

    def __init__(self, grid: VoxelGrid, spacing: float) -> None:
        self.source, self.true_slices = _evenly_spaced(grid, 2 * spacing)
        directions = self.source.affine[:3, :3] / self.source.spacing
        nearest = max(itertools.permutations(range(3)), key=lambda to: np.abs(directions[to, range(3)]).sum())
        self.axes = [
            _divide(
                self.source.shape[n], spacing / self.source.spacing[n], world, bool(directions[world, n] < 0)
            )
            for n, world in enumerate(nearest)
        ]
        to_source, shape = np.diag([0.0, 0.0, 0.0, 1.0]), [0, 0, 0]
        for n, axis in enumerate(self.axes):
            to_source[n, axis.world] = -axis.size if axis.flipped else axis.size
            to_source[n, 3] = axis.indices[-1 if axis.flipped else 0].mean()
            shape[axis.world] = axis.count
        self.grid = VoxelGrid(tuple(shape), self.source.affine @ to_source)

    def shrink(self, slabs: Slabs, reduce: Reduce, dtype: type, *, interpolate: bool) -> np.ndarray:
        """Reduce every block. Slices that are missing are interpolated, or else the nearest is repeated."""
        if self.true_slices is not None:
            slabs = _Respaced(slabs, self.true_slices if interpolate else self.true_slices.round())
        stacked, rows, columns = axes = [self.axes[n] for n in slabs.axes]
        upright: np.ndarray = np.empty(self.grid.shape, dtype)
        turned = upright.transpose([axis.world for axis in axes])
        turned = np.flip(turned, tuple(n for n, axis in enumerate(axes) if axis.flipped))
        shrunk = np.empty_like(turned, order="C")
        step = max(1, slices_per_slab(slabs, self.source.shape) // len(stacked.picks))

        def store(number: int, slab: np.ndarray) -> None:
            shrunk[number * step : (number + 1) * step] = reduce(columns.taken(rows.taken(slab, 1), 2), axes)

        batches = np.split(
            stacked.indices.ravel(),
            range(step * len(stacked.picks), stacked.indices.size, step * len(stacked.picks)),
        )
        for_each_slab(store, slabs, batches)
        # Plane by plane, a transposition stays in the cache.
        thread_map(lambda row: np.copyto(turned[:, row], shrunk[:, row]), range(rows.count))
        return upright


def block_sums(values: np.ndarray, axes: Sequence[Axis], *, bound: int) -> np.ndarray:
    """Sum blocks of integers that are no further than ``bound`` from zero."""
    for axis, size in enumerate(len(axis.picks) for axis in axes):
        if size > 1:
            # Adding strided views is several times as fast as reshaping and summing.
            first, second, *rest = (
                values[(slice(None),) * axis + (slice(n, None, size),)] for n in range(size)
            )
            bound *= size
            values = np.add(first, second, dtype=np.promote_types(np.int16, np.min_scalar_type(-bound - 1)))
            for part in rest:
                values += part
    return values


def _divide(length: int, ideal_size: float, world: int, flipped: bool) -> Axis:
    # The small allowance settles a tie the same way, however a format has rounded the spacing.
    size = int(np.clip(np.ceil(ideal_size - 0.501), 1, length))
    count, spare = divmod(length, size)
    return Axis(world, flipped, spare - spare // 2 if flipped else spare // 2, size, count)


def _evenly_spaced(grid: VoxelGrid, widest: float) -> tuple[VoxelGrid, np.ndarray | None]:
    """A grid with the usual step between slices, and the fractional slice of ``grid`` at each of its own."""
    steps = grid.slice_steps
    if steps is None:
        return grid, None
    gaps = np.sort(np.diff(steps))
    usual = min(gaps[(len(gaps) - 1) // 2], widest / grid.spacing[2])
    places, step = np.linspace(steps[0], steps[-1], round((steps[-1] - steps[0]) / usual) + 1, retstep=True)
    to_steps = np.diag([1, 1, step, 1])
    to_steps[2, 3] = steps[0]
    even = VoxelGrid((*grid.shape[:2], len(places)), grid.affine @ to_steps)
    return even, np.interp(places, steps, np.arange(len(steps)))


@dataclass(frozen=True, eq=False)
class _Respaced:
    """Slices at the fractional ``places`` among those of ``slabs``."""

    slabs: Slabs
    places: np.ndarray
    axes = (2, 1, 0)

    @property
    def dtype(self) -> np.dtype:
        return self.slabs.dtype

    def jobs(self, batches: Batches) -> Jobs:
        below, above = np.floor(self.places + ON_A_SLICE), np.ceil(self.places - ON_A_SLICE)
        needed = [np.array(sorted({*below[batch], *above[batch]}), int) for batch in batches]
        for batch, read, job in zip(batches, needed, self.slabs.jobs(needed), strict=True):
            lower, upper = np.searchsorted(read, [below[batch], above[batch]])
            yield partial(_blend, job, lower, upper, self.places[batch] - below[batch])


def _blend(
    job: Callable[[], np.ndarray], below: np.ndarray, above: np.ndarray, share: np.ndarray
) -> np.ndarray:
    true = job()
    slab = true[below]
    for n in np.flatnonzero(below != above):
        slab[n] = slab[n] * np.float32(1 - share[n]) + true[above[n]] * np.float32(share[n])
    return slab
