"""Finding what lies in a volume but was not scanned: blank planes, and missing slices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from organloc.core.geometry import Box, VoxelGrid, missing_lengths
from organloc.core.limits import MOST_VOXELS_HELD
from organloc.core.slabs import Batches, Jobs, Slabs, for_each_slab, slices_per_slab
from organloc.core.volume import Volume

TOUCHING_SHARE = 0.08  # of a plane that is tissue, where the body runs into the padding beside it
DEPTH, CUT_RATIO = 15.0, 0.7  # a round body narrows more than this over its last millimetres
ABOVE_BLANK = 100  # in the file's values


def may_be_padded(image: np.ndarray) -> bool:
    """Whether the shrunk ``image`` [x, y, z] has a blank slice, or a blank side that the body touches."""
    sparse = image[:: max(len(image) // 12, 1), :: max(image.shape[1] // 12, 1)]
    if any(np.ptp(image[..., z]) == 0 for z in np.flatnonzero(np.ptp(sparse, axis=(0, 1)) == 0)):
        return True
    for planes in (image, image[::-1], image.swapaxes(0, 1), image.swapaxes(0, 1)[::-1]):
        count = next((n for n, plane in enumerate(planes) if np.ptp(plane)), 0)
        # The first plane that is not blank may be partly so.
        outer, inner = (_tissue(planes[min(count + n, len(planes) - 1)], planes[0, 0, 0]) for n in (1, 6))
        if count and outer > max(TOUCHING_SHARE, CUT_RATIO * inner):
            return True
    return False


def _tissue(plane: np.ndarray, blank: float) -> float:
    """The share of ``plane`` that differs from the padding."""
    return float(np.mean(np.abs(plane - np.float32(blank)) > ABOVE_BLANK))


def unpadded(volume: Volume) -> Volume:
    """``volume`` without the planes of one value, or of NaN, that pad it. Those within it become a gap."""
    along_z = int(np.argmax(np.abs(volume.grid.affine[2, :3]) / volume.grid.spacing))
    if math.prod(volume.grid.shape) <= MOST_VOXELS_HELD:  # each plane below would be another reading
        volume.load()
    slabs, grid = volume.nearest_slabs(), volume.grid
    ranges = _ranges(slabs, grid.shape, along_z)
    kept = []
    for axis, (low, high) in enumerate(ranges):
        filled = np.flatnonzero(low < high)
        if len(filled) < 2:
            return volume
        ends = (filled[0], filled[-1])
        kept.append(filled if axis == along_z else np.arange(ends[0], ends[1] + 1))
    for axis in {0, 1, 2} - {along_z}:  # blank air beside the body was scanned like any other
        first, last, length = kept[axis][0], kept[axis][-1], grid.shape[axis]
        for side, (edge, blank) in enumerate(((first, 0), (last, length - 1))):
            if edge == blank or not np.isfinite(value := ranges[axis][0][blank]):
                continue
            inward = min(round(DEPTH / grid.spacing[axis]), last - first) * (-1 if side else 1)
            outer, inner = (_tissue(_plane(volume, kept, axis, at), value) for at in (edge, edge + inward))
            if outer < max(TOUCHING_SHARE, CUT_RATIO * inner):
                kept[axis] = np.arange(kept[axis][0], length) if side else np.arange(kept[axis][-1] + 1)
    if all(len(each) == length for each, length in zip(kept, grid.shape, strict=True)):
        return volume
    return _selected(volume, kept, along_z)


def _plane(volume: Volume, kept: list[np.ndarray], axis: int, index: int) -> np.ndarray:
    block = [slice(each[0], each[-1] + 1) for each in kept]
    block[axis] = slice(index, index + 1)
    return volume.block(tuple(block))


def _ranges(slabs: Slabs, shape: tuple[int, ...], along_z: int) -> list[np.ndarray]:
    """For each axis, the lowest and highest value (2, planes) of each plane across it, leaving NaN out."""
    stacked, rows, columns = (shape[axis] for axis in slabs.axes)
    step = slices_per_slab(slabs, shape)
    # Each slice's extremes along its rows and along its columns.
    by_row, by_column = np.empty((2, stacked, rows), np.float32), np.empty((2, stacked, columns), np.float32)

    def measure(number: int, slab: np.ndarray) -> None:
        for end, extreme in enumerate((np.fmin, np.fmax)):
            by_row[end, number * step : (number + 1) * step] = extreme.reduce(slab, axis=2)
            by_column[end, number * step : (number + 1) * step] = extreme.reduce(slab, axis=1)

    def over(table: np.ndarray, axis: int) -> np.ndarray:
        return np.array([np.fmin.reduce(table[0], axis=axis), np.fmax.reduce(table[1], axis=axis)])

    for_each_slab(measure, slabs, np.split(np.arange(stacked), range(step, stacked, step)))
    slices = over(by_row, 1)
    filled = slices[0] < slices[1]  # the ends may be padded with another value than the sides
    filled |= ~filled.any() or slabs.axes[0] != along_z
    ranges = [slices, over(by_row[:, filled], 0), over(by_column[:, filled], 0)]
    return [ranges[slabs.axes.index(axis)] for axis in range(3)]


def _selected(volume: Volume, kept: list[np.ndarray], along_z: int) -> Volume:
    """The voxels at the indices ``kept``, on a grid whose third axis is the one that may have gaps."""
    grid, slabs = volume.grid, volume.nearest_slabs()
    has_gaps = (np.diff(kept[along_z]) > 1).any()
    order = [*({0, 1, 2} - {along_z}), along_z] if has_gaps else [0, 1, 2]
    if grid.slice_steps is not None and order != [0, 1, 2]:
        order, kept[along_z] = [0, 1, 2], np.arange(kept[along_z][0], kept[along_z][-1] + 1)
    places = [each.astype(float) for each in kept]
    if grid.slice_steps is not None:
        places[2] = grid.slice_steps[kept[2]]
    shift = np.eye(4)
    shift[:3, 3] = [each[0] for each in places]
    steps = places[order[2]] - places[order[2]][0]
    is_even = np.array_equal(steps, np.arange(len(steps)))
    part = VoxelGrid(
        tuple(len(kept[axis]) for axis in order),
        (grid.affine @ shift)[:, [*order, 3]],
        None if is_even else steps,
    )
    if not is_even and slabs.axes != tuple(order[::-1]):
        return Volume(volume.voxels[np.ix_(*kept)].transpose(order), part, volume.findings, volume.source)
    axes = tuple(order.index(axis) for axis in slabs.axes)
    return Volume(
        _Selection(slabs, [kept[axis] for axis in slabs.axes], axes), part, volume.findings, volume.source
    )


@dataclass(frozen=True, eq=False)
class _Selection:
    slabs: Slabs
    kept: list[np.ndarray]  # in the order of a slab's axes
    axes: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.slabs.dtype

    def jobs(self, batches: Batches) -> Jobs:
        slices, *sides = self.kept
        window = (slice(None), *(slice(each[0], each[-1] + 1) for each in sides))
        for job in self.slabs.jobs([slices[batch] for batch in batches]):
            yield partial(lambda job: job()[window], job)


def gaps_of(grid: VoxelGrid) -> tuple[Box, ...]:
    """The slabs in which slices are missing."""
    if grid.slice_steps is None:
        return ()
    steps = np.diff(grid.slice_steps) * grid.spacing[2]
    missing, gaps = missing_lengths(steps), []
    for k in np.flatnonzero(missing):
        half = missing[k] / steps[k] / 2
        # Through the middle of a tilted slice, whose corners reach farther.
        ends = grid.index_to_world(
            [(*np.divide(grid.shape[:2], 2), k + 0.5 + side * half) for side in (-1, 1)]
        )
        walls, axis = grid.box.walls, np.abs(grid.affine[:3, 2]).argmax()
        walls[:, axis] = np.sort(ends[:, axis])
        gaps.append(Box.from_walls(walls))
    return tuple(gaps)


def clear_corners(image: np.ndarray, spacing: np.ndarray) -> None:
    """Where the corners outside the scan circle are padded with a value of tissue, make them air."""
    value, lowest = image[0, 0, 0], image[::2, ::2, ::2].min()
    if value - ABOVE_BLANK > lowest and (image[[0, 0, -1, -1], [0, -1, 0, -1]] == value).all():
        x, y = ((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(image.shape[:2], spacing[:2], strict=True))
        beyond = np.hypot(x[:, None], y) - max(x[-1], y[-1])
        if (image[beyond > 2 * spacing[0]] == value).all():
            image[beyond > -spacing[0] / 2] = lowest
