"""Cutting a scan, and label maps on its grid, to organs. The voxels are the original ones."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from organloc.errors import InputError
from organloc.export.batch import FindingHandler, report, write_together
from organloc.export.nifti import evened, uneven_findings, write_nifti
from organloc.files import PathLike
from organloc.geometry import Box, VoxelGrid
from organloc.reading import open_volume, read_volume
from organloc.reading.volume import Volume
from organloc.results import Result

NIFTI_ENDINGS = (".nii.gz", ".nii")
ITK_ENDINGS = (".nrrd", ".mha")
MOST_VOXELS_HELD = 512 * 512 * 400
SAME_GRID_VOXELS = 0.1  # how far the corners of two grids may lie apart, for the rounding in their headers


@dataclass(frozen=True, eq=False)
class Crop:
    """A block of a scan, and the same block of each file that was cropped with it."""

    volume: Volume
    companions: dict[Path, Volume]
    slices: tuple[slice, ...]  # the block, on the input's grid
    result: Result

    def save(self, path: PathLike, *, on_finding: FindingHandler | None = None) -> list[Path]:
        """Write the scan to ``path`` and each companion beside it, as ``<path's name>_<its own name>``."""
        path = Path(path)
        volumes = dict(zip(output_paths(path, self.companions), self._volumes, strict=True))
        written = write_together(
            {output: partial(_write_volume, volume) for output, volume in volumes.items()},
            inputs=[file for volume in self._volumes for file in volume.files],
        )
        report(uneven_findings(self.volume.grid), on_finding)
        return written

    @property
    def _volumes(self) -> list[Volume]:
        return [self.volume, *self.companions.values()]


def crop(
    source: Any,
    organs: str | Iterable[str],
    *,
    margin: float | None = None,
    companions: PathLike | Iterable[PathLike] = (),
    method: str | None = None,
    model: PathLike | None = None,
    series: str | None = None,
    frame: int | None = None,
) -> Crop:
    """Locate ``organs`` in ``source``, which is anything that ``locate`` takes, and cut it to their union.

    Cuts to ``safe_box``, or to ``margin`` millimetres round ``box``. ``companions`` are files on the same
    grid, such as label maps, to cut alike. An absent organ is refused.
    """
    from organloc.ct.localizer import locate

    names = [organs] if isinstance(organs, str) else list(organs)
    paths = [companions] if isinstance(companions, str | os.PathLike) else companions
    others = {Path(path): read_volume(path) for path in paths}
    volume = for_cropping(open_volume(source, series=series, frame=frame))
    result = locate(volume, method=method, organs=names or None, model=model)
    return crop_located(volume, result, names, margin=margin, companions=others)


def for_cropping(volume: Volume) -> Volume:
    """Keep a scan in memory, so that it is read once, unless it is too large for that."""
    return volume.load() if math.prod(volume.grid.shape) <= MOST_VOXELS_HELD else volume


def crop_located(
    volume: Volume,
    result: Result,
    organs: Iterable[str],
    *,
    margin: float | None = None,
    companions: Mapping[Path, Volume] | None = None,
) -> Crop:
    """``crop``, for a volume that has been located already."""
    block = result.slices(*organs, margin=margin)
    others = {
        path: _cut(_on_grid(other, volume.grid, path), block) for path, other in (companions or {}).items()
    }
    return Crop(_cut(volume, block), others, block, result)


def output_paths(path: Path, companions: Iterable[Path]) -> list[Path]:
    """Where a crop and its companions go. Refuses a format that cannot be written, and clashing names."""
    stem, ending = _split_name(path)
    if ending.lower() not in NIFTI_ENDINGS and ending not in ITK_ENDINGS:  # ITK minds the case
        endings = ", ".join(NIFTI_ENDINGS + ITK_ENDINGS)
        raise InputError(f"Cannot write a crop as {path.name!r}. End its name with one of: {endings}.")
    names = [f"{stem}_{_split_name(companion)[0]}{ending}" for companion in companions]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"Two of the files to crop would get the same name: {', '.join(names)}. Rename one.")
    return [path, *map(path.with_name, names)]


def _split_name(path: Path) -> tuple[str, str]:
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    return path.name.removesuffix(ending), ending


def _cut(volume: Volume, block: tuple[slice, ...]) -> Volume:
    grid, shift = volume.grid, np.eye(4)
    shift[:3, 3] = [part.start for part in block]
    steps = None
    if grid.slice_steps is not None:
        shift[2, 3] = grid.slice_steps[block[2].start]
        steps = grid.slice_steps[block[2]] - shift[2, 3]
    voxels = volume.block(block)
    cut = VoxelGrid(voxels.shape, grid.affine @ shift, steps if voxels.shape[2] > 1 else None)
    return Volume(voxels, cut, volume.findings, files=volume.files)


def _on_grid(other: Volume, grid: VoxelGrid, path: Path) -> Volume:
    """``other`` with its axes ordered and directed as in ``grid``. Converters often change both."""
    to_index = np.linalg.inv(evened(grid)[0]) @ evened(other.grid)[0]
    order = np.abs(to_index[:3, :3]).argmax(axis=1)
    flipped = to_index[range(3), order] < 0
    corners = Box((0, 0, 0), tuple(length - 1 for length in other.grid.shape)).corners
    expected = np.where(flipped, np.subtract(grid.shape, 1) - corners[:, order], corners[:, order])
    stray = np.abs(corners @ to_index[:3, :3].T + to_index[:3, 3] - expected).max()
    if tuple(np.take(other.grid.shape, order)) != tuple(grid.shape) or stray > SAME_GRID_VOXELS:
        raise InputError(
            f"{path} is not on the scan's grid: it has {_describe(other.grid)}, and the scan has "
            f"{_describe(grid)}. Resample it to the scan first."
        )
    voxels = np.flip(np.asarray(other.voxels).transpose(order), tuple(np.flatnonzero(flipped)))
    return Volume(voxels, grid, other.findings, files=other.files)


def _describe(grid: VoxelGrid) -> str:
    shape, spacing = "×".join(map(str, grid.shape)), "×".join(f"{mm:.3g}" for mm in grid.spacing)
    return f"{shape} voxels of {spacing} mm centred at {grid.box.centre.round(1).tolist()}"


def _write_volume(volume: Volume, path: Path) -> None:
    voxels = volume.voxels
    if path.name.lower().endswith(NIFTI_ENDINGS):
        write_nifti(path, voxels.T, volume.grid, voxels.dtype, description="organloc crop")
        return
    import SimpleITK

    affine = evened(volume.grid)[0]
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(voxels.T, voxels.dtype.newbyteorder("=")))
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    try:
        SimpleITK.WriteImage(image, path, useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(f"Cannot write into {path.parent}: {str(error).splitlines()[-1]}") from error
