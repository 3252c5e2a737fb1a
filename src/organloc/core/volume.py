"""A CT volume, on the grid of its file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.errors import Finding, InputError
from organloc.core.geometry import LPS_TO_RAS, VoxelGrid
from organloc.core.limits import check_shape
from organloc.core.slabs import ArraySlabs, Slabs, gather
from organloc.core.source import IN_MEMORY, Source

FLAT_AFFINE = 1e-3  # the volume spanned by the three axes' unit vectors, below which they lie in a plane


class Volume:
    """``voxels[i, j, k]`` in HU, and where they lie.

    ``source`` tells where it came from, and names no patient.
    """

    def __init__(
        self,
        voxels: np.ndarray | Slabs,
        grid: VoxelGrid,
        findings: Iterable[Finding] = (),
        source: Source = IN_MEMORY,
    ) -> None:
        self.grid, self.findings, self.files = grid, tuple(findings), source.files
        self.name = str(source.path or "The volume")  # for messages
        _check_grid(grid, self.name)
        size = {"shape": [int(n) for n in grid.shape], "spacing": grid.spacing.round(4).tolist()}
        self.source = replace(source, facts={**source.facts, **size})
        if not hasattr(voxels, "jobs"):
            voxels = np.asarray(voxels)
        self._voxels = voxels if isinstance(voxels, np.ndarray) else None
        if isinstance(voxels, np.ndarray):
            _check_voxels(voxels, grid, self.name)
            voxels = _in_memory_order(voxels)
        self.slabs: Slabs = voxels  # where the voxels came from

    @classmethod
    def from_array(cls, array: ArrayLike, affine: ArrayLike, *, world: Literal["LPS", "RAS"]) -> Volume:
        """``array`` holds HU, indexed (i, j, k), and ``affine`` maps (i, j, k, 1) to millimetres.

        ``world`` is "RAS" for an affine from nibabel, MONAI or TorchIO, and "LPS" for one from DICOM or ITK.
        """
        if world not in ("LPS", "RAS"):
            raise InputError(f"world must be 'LPS' or 'RAS', not {world!r}.")
        voxels, affine = np.asarray(array), np.array(affine, float)
        if affine.shape != (4, 4):
            raise InputError(f"The affine must have shape (4, 4), not {affine.shape}.")
        return cls(voxels, VoxelGrid(voxels.shape, LPS_TO_RAS @ affine if world == "RAS" else affine))

    @property
    def voxels(self) -> np.ndarray:
        """All of them, read on first use."""
        return self.load()._voxels  # type: ignore[return-value]

    def load(self) -> Volume:
        """Read the voxels now."""
        if self._voxels is None:
            try:
                self._voxels = gather(self.slabs, self.grid.shape)
            except MemoryError:
                raise InputError(
                    f"{self.name} does not fit in memory. Give `locate` its path, to read it in pieces."
                ) from None
        return self

    def block(self, slices: tuple[slice, ...]) -> np.ndarray:
        """A copy of the voxels at ``slices``, without reading the rest."""
        return gather(self.nearest_slabs(), self.grid.shape, slices)

    def nearest_slabs(self) -> Slabs:
        """The voxels from memory if they are there, else from the files."""
        if self._voxels is None:
            return self.slabs
        if self.grid.slice_steps is not None:
            return ArraySlabs(self._voxels, (2, 1, 0))
        return _in_memory_order(self._voxels)

    def __repr__(self) -> str:
        return f"Volume({self.source})"


def choose_frame(count: int, frame: int | None, name: object) -> int:
    """Which of a file's ``count`` volumes to read."""
    if frame is None and count > 1:
        raise InputError(f"{name} holds {count} frames. Choose one with --frame, from 0 to {count - 1}.")
    if frame is not None and not 0 <= frame < count:
        held = "only frame 0" if count == 1 else f"frames 0 to {count - 1}"
        raise InputError(f"There is no frame {frame}: {name} holds {held}.")
    return frame or 0


def refuse_colour(channels: int, dtype: np.dtype, name: object) -> None:
    if channels in (3, 4) and dtype == np.uint8:
        raise InputError(f"{name} has colour (RGB) voxels, not Hounsfield units.")


def _in_memory_order(voxels: np.ndarray) -> ArraySlabs:
    return ArraySlabs(voxels, tuple(sorted(range(3), key=lambda axis: -abs(voxels.strides[axis]))))


def _check_grid(grid: VoxelGrid, name: str) -> None:
    if len(grid.shape) != 3:
        raise InputError(f"{name} has shape {tuple(grid.shape)}; a volume has three axes.")
    check_shape(grid.shape, name)
    usable = np.isfinite(grid.affine).all() and (grid.spacing > 0).all()
    if not usable or abs(np.linalg.det(grid.affine[:3, :3] / grid.spacing)) < FLAT_AFFINE:
        raise InputError(
            f"{name} has an affine that cannot be inverted: {grid.affine[:3].round(3).tolist()}."
        )


def _check_voxels(voxels: np.ndarray, grid: VoxelGrid, name: str) -> None:
    if voxels.shape != tuple(grid.shape):
        raise InputError(f"{name} has voxels of shape {voxels.shape} on a grid of shape {grid.shape}.")
    if voxels.dtype.kind not in "iufb":
        what = "colour (RGB) voxels" if voxels.dtype.names else f"voxels of type {voxels.dtype}"
        raise InputError(f"{name} has {what}, not Hounsfield units.")
