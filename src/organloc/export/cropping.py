"""Cutting a scan, and label maps on its grid, to organs. The voxels are the original ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from organloc.core.errors import FindingHandler, InputError, report
from organloc.core.files import PathLike, write_together
from organloc.core.geometry import VoxelGrid, reordering
from organloc.core.results import Result
from organloc.core.seals import seal_of
from organloc.core.source import Source
from organloc.core.structures import match_names
from organloc.core.volume import Volume
from organloc.export.labels import holding, label_blocks, likeliest_value
from organloc.export.nifti import uneven_findings
from organloc.export.volumes import WRITERS, write_volume
from organloc.reading import read_volume


@dataclass(frozen=True, eq=False)
class Crop:
    """A block of a scan, and the same block of each file that was cropped with it."""

    volume: Volume
    companions: dict[Path, Volume]
    slices: tuple[slice, ...]  # the block, on the input's grid
    result: Result

    def save(
        self, path: PathLike, *, overwrite: bool = False, on_finding: FindingHandler | None = None
    ) -> list[Path]:
        """Write the scan to ``path`` and each companion beside it, as ``<path's name>_<its own name>``.

        A file of such a name is replaced only if organloc wrote it and it is unchanged, or with
        ``overwrite``. ``on_finding`` hears what the format cannot express; without it, that is a warning.
        """
        return self.write(Path(path), [Path(path)], overwrite, on_finding)

    def write(
        self, path: Path, named: list[Path], overwrite: bool, on_finding: FindingHandler | None
    ) -> list[Path]:
        volumes = dict(zip(output_paths(path, self.companions), self._volumes, strict=True))
        earlier = [
            output
            for output, companion in zip(list(volumes)[1:], self.companions, strict=True)
            if _is_unsealed_crop(output, companion, self.result.grid)
        ]
        written = write_together(
            {output: partial(write_volume, volume) for output, volume in volumes.items()},
            inputs=[file for volume in self._volumes for file in volume.files],
            named=[*named, *earlier],
            overwrite=overwrite,
        )
        report(uneven_findings(self.volume.grid), on_finding)
        return written

    @property
    def _volumes(self) -> list[Volume]:
        return [self.volume, *self.companions.values()]


def _is_unsealed_crop(output: Path, companion: Path, grid: VoxelGrid) -> bool:
    """Release 0.1.0 left no mark in NRRD and MetaImage, so such a crop is known by its unchanged voxels."""
    if output.suffix not in (".nrrd", ".mha") or not output.is_file() or seal_of(output):
        return False
    try:
        part, whole = read_volume(output), on_grid(read_volume(companion), grid)
    except InputError:
        return False
    start = np.rint(grid.world_to_index(part.grid.affine[:3, 3])).astype(int)
    block = tuple(map(slice, start, start + part.grid.shape))
    return part.grid.shape != grid.shape and np.array_equal(part.voxels, whole.voxels[block])


def cut_to(
    volume: Volume,
    result: Result,
    organs: Iterable[str],
    margin: float | None = None,
    companions: Mapping[Path, Volume] | None = None,
) -> Crop:
    """The block of ``volume`` that holds ``organs``, which ``result`` has located in it.

    With no ``margin``, it grows to hold them as any label map among the ``companions`` has them.
    """
    block = result.slices(*organs, margin=margin)
    others = {path: on_grid(each, result.grid) for path, each in (companions or {}).items()}
    for other in others.values() if margin is None else ():
        if blocks := label_blocks(other.voxels):
            found = [result[name].voxels or block for name in match_names(organs, result.organs)]
            block = holding(block, blocks, [likeliest_value(blocks, each) for each in found])
    return Crop(cut(volume, block), {path: cut(each, block) for path, each in others.items()}, block, result)


def output_paths(path: Path, companions: Iterable[Path]) -> list[Path]:
    """Where a crop and its companions go. Refuses a format that cannot be written, and clashing names."""
    stem, ending = _split_name(path)
    if ending.lower() not in WRITERS:
        raise InputError(
            f"Cannot write a crop as {path.name!r}. End its name with one of: {', '.join(WRITERS)}."
        )
    names = [f"{stem}_{_split_name(companion)[0]}{ending}" for companion in companions]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"Two of the files to crop would get the same name: {', '.join(names)}. Rename one.")
    return [path, *map(path.with_name, names)]


def _split_name(path: Path) -> tuple[str, str]:
    ending = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    return path.name.removesuffix(ending), ending


def cut(volume: Volume, block: tuple[slice, ...]) -> Volume:
    return Volume(
        volume.block(block), block_grid(volume.grid, block), volume.findings, Source(files=volume.files)
    )


def block_grid(grid: VoxelGrid, block: tuple[slice, ...]) -> VoxelGrid:
    shape, shift = (
        tuple(len(range(length)[part]) for length, part in zip(grid.shape, block, strict=True)),
        np.eye(4),
    )
    shift[:3, 3] = [part.start for part in block]
    steps = None
    if grid.slice_steps is not None:
        shift[2, 3] = grid.slice_steps[block[2].start]
        steps = grid.slice_steps[block[2]] - shift[2, 3]
    return VoxelGrid(shape, grid.affine @ shift, steps if shape[2] > 1 else None)


def on_grid(other: Volume, grid: VoxelGrid) -> Volume:
    """``other`` with its axes ordered and directed as in ``grid``. Converters often change both."""
    if (how := reordering(other.grid, grid)) is None:
        raise InputError(
            f"{other.name} is not on the scan's grid: it has {other.grid.describe()}, and the scan has "
            f"{grid.describe()}. Resample it to the scan first."
        )
    return Volume(np.flip(other.voxels.transpose(how[0]), how[1]), grid, other.findings, other.source)
