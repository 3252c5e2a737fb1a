"""``uncrop``: predictions on a data set's crops, back on their scans' own grids."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from organloc.cohort.dataset.manifest import ENDING, NAME, CropRecord, read_manifest
from organloc.core.errors import InputError
from organloc.core.files import PathLike, write_together
from organloc.core.formats import is_volume_file
from organloc.core.geometry import VoxelGrid
from organloc.core.volume import Volume
from organloc.export.cropping import block_grid, on_grid
from organloc.export.nifti import write_nifti
from organloc.progress import tracked_map
from organloc.reading import open_volume


def uncrop(
    predictions: PathLike, dataset: PathLike, output: PathLike, *, overwrite: bool = False
) -> list[Path]:
    """Write each volume in ``predictions`` into ``output``, on its scan's grid, and return the files.

    Each is named as a case of the folder ``dataset``, which ``organloc.dataset`` made. Outside its crop it is
    0, and labels get the values that the user's had. ``overwrite`` also replaces files that are not ours, or
    were edited.
    """
    records = read_manifest(Path(dataset))
    if not records:
        raise InputError(f"{dataset} is not a data set from `organloc dataset`: it has no {NAME}.")
    files = [path for path in sorted(Path(predictions).glob("[!.]*")) if is_volume_file(path)]
    if not files:
        raise InputError(f"There are no predictions in {predictions}.")
    cases = {path: path.name.partition(".")[0].removesuffix("_0000") for path in files}
    if strays := [path.name for path, case in cases.items() if case not in records]:
        raise InputError(
            f"These are no cases of {dataset}: {', '.join(strays[:10])}. Keep the names of its images."
        )
    if len(set(cases.values())) < len(cases):
        raise InputError(f"{predictions} holds two predictions for one case. Move one away.")
    originals = {stored: own for record in records.values() for own, stored in record.values if own != stored}

    def put_back(path: Path) -> Path:
        record, target = records[cases[path]], Path(output, cases[path] + ENDING)
        crop = block_grid(record.grid, record.slices)
        part = on_grid(open_volume(path), VoxelGrid(crop.shape, crop.evened()[0]))
        writer = partial(_write, _relabelled(part, {} if "_0000." in path.name else originals), record)
        inputs: list[PathLike] = [
            path,
            record.path,
            *record.files(Path(dataset)),
            *filter(None, [record.label]),
        ]
        return write_together({target: writer}, inputs=inputs, overwrite=overwrite)[0]

    return tracked_map(put_back, files, "Putting back")


def _relabelled(part: Volume, originals: dict[int, int]) -> np.ndarray:
    voxels = part.voxels
    if not originals or (voxels.dtype.kind == "f" and (voxels % 1).any()):
        return voxels
    relabelled = voxels.astype(np.promote_types(voxels.dtype, np.min_scalar_type(max(originals.values()))))
    for stored, own in originals.items():
        relabelled[voxels == stored] = own
    return relabelled


def _write(voxels: np.ndarray, record: CropRecord, path: Path) -> None:
    columns, rows, slices = record.slices

    def planes() -> Iterator[np.ndarray]:
        plane = np.zeros(record.shape[1::-1], voxels.dtype)
        for k in range(record.shape[2]):
            plane[rows, columns] = voxels[..., k - slices.start].T if slices.start <= k < slices.stop else 0
            yield plane

    write_nifti(path, planes(), record.grid, voxels.dtype, description="organloc uncrop")
