"""Putting a volume on the working grid: axis-aligned, about 3 mm."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.volume import Volume
from organloc.reading.blocks import Axis, Blocks, block_sums
from organloc.reading.intensities import AIR, NotCtError, hu_offset
from organloc.reading.padding import clear_corners, gaps_of, may_be_padded, unpadded
from organloc.threads import thread_count, thread_map

DENSEST = 2000
SPACING = 3.0  # mm
SAMPLE_SIZE = 100_000  # voxels that the intensities are judged by
ALIGNED = 0.5  # mm that taking a grid for axis-aligned may move its corners
FINEST_SPACING, COARSEST_SPACING = 0.02, 50.0  # mm
LONGEST_SCAN, LARGEST_SCAN = 3000.0, 2.5e9  # mm, and cubic mm
MAX_WORKING_VOXELS = 2**27


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """``hu.box`` can stop up to 2 mm short of the scan's edges, where voxels do not fill a whole block."""

    hu: Raster  # int16, C order, clamped to AIR..DENSEST
    findings: tuple[Finding, ...]  # those of the volume, and those about its intensities and padding
    scanned: VoxelGrid  # the volume's grid without its padding
    gaps: tuple[Box, ...] = ()  # where slices are missing, and ``hu`` is interpolated


def working_image(volume: Volume, *, spacing: float = SPACING, keep_padding: bool = False) -> WorkingImage:
    """Average blocks of about 3 mm; voxels coarser than 2 mm stay as they are. Refuses what is not a CT.

    Padding and an offset are rare, so each is worth another reading.
    """
    blocks, findings, whole = _blocks_of(volume, spacing), volume.findings, volume
    means, sample = _block_means(volume, blocks, shift=0)
    if not keep_padding and may_be_padded(means) and (volume := unpadded(volume)) is not whole:
        blocks = _blocks_of(volume, spacing)
        means, sample = _block_means(volume, blocks, shift=0)
        findings += _padding_findings(whole.grid, volume.grid)
    if shift := hu_offset(sample, volume.name, volume.grid.box.size):
        means, _ = _block_means(volume, blocks, shift=shift)
        message = f"Water lies at {shift}, not at 0, so that offset was taken off to give Hounsfield units."
        findings += (Finding("hu_shifted", message),)
    clear_corners(means, blocks.grid.spacing)
    return WorkingImage(
        aligned(means, blocks.grid, fill=AIR, order=1), findings, volume.grid, gaps_of(volume.grid)
    )


def _padding_findings(whole: VoxelGrid, scanned: VoxelGrid) -> tuple[Finding, ...]:
    """Blank sides are no news: a back that lay on a table which was then erased is flat too."""
    length = scanned.box.size[2]
    if whole.box.size[2] - length < ALIGNED and len(gaps_of(scanned)) == len(gaps_of(whole)):
        return ()
    return (
        Finding("padding_removed", f"Blank slices are taken as not scanned. The rest span {length:.0f} mm."),
    )


def working_labels(volume: Volume) -> Raster:
    """A label map on the grid that ``working_image`` would give it: each block's commonest label, uint8."""
    blocks = _blocks_of(volume, SPACING)
    labels = blocks.shrink(volume.nearest_slabs(), _commonest, np.uint8, interpolate=False)
    return aligned(labels, blocks.grid, fill=0, order=0)


def _blocks_of(volume: Volume, spacing: float) -> Blocks:
    grid = volume.grid
    if min(grid.shape) == 1:
        raise NotCtError(f"{volume.name} is a single slice, not a volume.")
    even = grid.spacing if grid.slice_steps is None else grid.spacing[:2]  # gaps may be of any length
    is_possible = grid.spacing.min() >= FINEST_SPACING and even.max() <= COARSEST_SPACING
    if is_possible and grid.box.size.max() <= LONGEST_SCAN and grid.box.size.prod() <= LARGEST_SCAN:
        blocks = Blocks(grid, spacing)
        if (grid.box.size / blocks.grid.spacing).prod() <= MAX_WORKING_VOXELS:
            return blocks
    voxel, size = (" × ".join(f"{mm:.4g}" for mm in sizes) for sizes in (grid.spacing, grid.box.size))
    raise InputError(
        f"{volume.name} has voxels of {voxel} mm and spans {size} mm, which is no patient's size. "
        "Check the spacing and the units in its header."
    )


def _block_means(volume: Volume, blocks: Blocks, *, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of the clamped HU, and an even sample of the voxels as they were."""
    stride = max(1, math.prod(axis.indices.size for axis in blocks.axes) // SAMPLE_SIZE)
    along = min(stride, 4)
    samples = []

    def means(slab: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
        rows = np.arange(0, len(slab) * slab.shape[1], stride // along | 1)  # whole, to keep neighbours
        samples.append(slab[rows // slab.shape[1], rows % slab.shape[1], ::along].ravel())
        sums = block_sums(_clamped(slab, shift), axes, bound=DENSEST)
        count = slab.size // sums.size
        return sums if count == 1 else (sums + count // 2) // count

    return blocks.shrink(volume.nearest_slabs(), means, np.int16, interpolate=True), np.concatenate(samples)


def _clamped(slab: np.ndarray, shift: int) -> np.ndarray:
    """Whole HU from AIR to DENSEST, so that neither padding nor metal bleeds into its neighbours."""
    if shift or slab.dtype.kind == "f":
        slab = np.subtract(slab, shift, dtype=np.float32).clip(AIR, DENSEST)
        np.copyto(slab, AIR, where=np.isnan(slab))
        return np.rint(slab, out=slab).astype(np.int16)
    if slab.itemsize == 1:
        return slab.astype(np.int16)
    bounds = np.array([max(AIR, np.iinfo(slab.dtype).min), DENSEST], slab.dtype.newbyteorder("="))
    return slab.clip(*bounds).astype(np.int16, copy=False)


def _commonest(slab: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    middle = slab[tuple(axis.middles for axis in axes)]
    if middle.size == slab.size:
        return middle
    labels = np.flatnonzero(np.bincount(slab.astype(np.uint8, copy=False).ravel()))
    # A tie goes to the middle voxel, which favours neither organs nor background.
    votes = [2 * block_sums(slab == label, axes, bound=2) + (middle == label) for label in labels.tolist()]
    return labels[np.argmax(votes, axis=0)]


def aligned(values: np.ndarray, grid: VoxelGrid, *, fill: int, order: int) -> Raster:
    """Resample, unless the grid already runs along LPS. What lies outside the scan is ``fill``."""
    steps, bounds = grid.affine[:3, :3], grid.box
    size = np.diag(steps) * grid.shape
    if (bounds.size - size).max() / 2 <= ALIGNED:
        return Raster(values, Box.from_walls([bounds.centre - size / 2, bounds.centre + size / 2]))
    from scipy import ndimage

    shape = np.maximum(np.round(bounds.size / grid.spacing), 1).astype(int)
    raster = Raster(np.empty(shape, values.dtype), bounds)
    to_index = np.linalg.inv(grid.affine) @ raster.affine
    matrix = to_index[:3, :3]

    def resample(planes: np.ndarray) -> None:
        part, offset = raster.values[planes[0] : planes[-1] + 1], to_index[:3] @ (planes[0], 0, 0, 1)
        ndimage.affine_transform(values, matrix, offset, part.shape, part, order=order, mode="nearest")
        x, y, z = np.ix_(*map(np.arange, part.shape))
        for (per_x, per_y, per_z), start, length in zip(matrix, offset, grid.shape, strict=True):
            part[np.abs(start - (length - 1) / 2 + per_x * x + per_y * y + per_z * z) > length / 2] = fill

    thread_map(resample, np.array_split(np.arange(shape[0]), min(shape[0], 16 * thread_count())))
    return raster
