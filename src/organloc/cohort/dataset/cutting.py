"""Cutting one row's scan, and its label map, by the boxes in the table."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np

from organloc.cohort.dataset.manifest import CropRecord
from organloc.cohort.dataset.pairing import ENDING, SAME_EXTENT
from organloc.cohort.dataset.rows import ScanRow
from organloc.core.errors import InputError
from organloc.core.files import write_together
from organloc.core.formats import is_address, is_volume_file
from organloc.core.geometry import Box
from organloc.core.names import digest, plain_words
from organloc.core.volume import Volume
from organloc.core.walk import file_state
from organloc.dicom.series import Series, find_series
from organloc.export.cropping import cut, on_grid
from organloc.export.labels import holding, label_blocks, likeliest_value
from organloc.export.volumes import write_volume
from organloc.reading import open_volume, read_volume


@dataclass(frozen=True)
class Cutting:
    row: ScanRow
    label: Path | None
    margin: float | None
    named_values: tuple[int, ...]  # that the labels' own dataset.json gives the organs

    @property
    def case(self) -> str:
        row = self.row
        name = "series" if is_address(row.path) else plain_words(ENDING.sub("", Path(row.path).name.lower()))
        name = name.encode("ascii", "ignore").decode()[-24:].strip("_") or "scan"
        return f"{name}_{digest(self._identity)[:8]}"

    @property
    def basis(self) -> str:
        states = [file_state(path) for path in (self.row.path, self.label) if path]
        return digest(
            repr(
                (
                    self._identity,
                    self._box.walls.round(1).tolist(),
                    str(self.label),
                    states,
                    self.named_values,
                )
            )
        )[:16]

    @property
    def _identity(self) -> str:
        """Of what a spreadsheet leaves alone: it takes a ``series`` such as 001234e5 for a number."""
        row = self.row
        series = row.series if re.fullmatch(r"(?=.*[a-df])[0-9a-f]{8}", row.series) else row.acquisition
        return f"{row.path} {row.series_uid} {series}"

    @property
    def _box(self) -> Box:
        return Box.union(
            box.grown(own if self.margin is None else self.margin) for box, own in self.row.boxes.values()
        )

    def run(self, folder: Path, overwrite: bool) -> CropRecord:
        scan = _opened(self.row)
        grid, values, organs = scan.grid, [], {}
        block, labels = grid.slices_of(self._box), []
        if self.label:
            whole = on_grid(read_volume(self.label), grid)
            if (blocks := label_blocks(whole.voxels)) is None:
                raise InputError(
                    f"{self.label} is no label map: it holds values that are not whole numbers from 0 up."
                )
            for name, (box, _) in self.row.boxes.items():
                if value := likeliest_value(blocks, grid.slices_of(box)):
                    organs[name] = value
            held = [*organs.values(), *self.named_values] if len(blocks) > 1 else list(blocks)
            block = holding(block, blocks, held, parts=True)
            part = cut(whole, block)
            voxels = part.voxels.astype(np.min_scalar_type(max(blocks, default=0)))
            counts = np.bincount(voxels[voxels > 0], minlength=1)
            labels, values = (
                [Volume(voxels, part.grid)],
                [[value, value] for value in np.flatnonzero(counts).tolist()],
            )
        record = CropRecord(
            self.case,
            self.row.path,
            scan.source.get("series", ""),
            str(self.label) if self.label else None,
            self.basis,
            [int(length) for length in grid.shape],
            grid.affine.tolist(),
            None if grid.slice_steps is None else grid.slice_steps.tolist(),
            [[int(part.start), int(part.stop)] for part in block],
            values,
            organs,
        )
        volumes = zip(record.files(folder), [cut(scan, block), *labels], strict=True)
        writers = {path: partial(write_volume, volume) for path, volume in volumes}
        write_together(writers, inputs=[*scan.files, *filter(None, [self.label])], overwrite=overwrite)
        return record


def renumbered(record: CropRecord, numbers: dict[int, int], folder: Path, overwrite: bool) -> CropRecord:
    """Give the label map the ``numbers`` of the user's values."""
    values = [[own, numbers[own]] for own, _ in record.values]
    if values != record.values:
        path = record.files(folder)[1]
        labels, table = (
            read_volume(path),
            np.zeros(max(stored for _, stored in record.values) + 1, np.min_scalar_type(len(numbers))),
        )
        for own, stored in record.values:
            table[stored] = numbers[own]
        write_together(
            {path: partial(write_volume, Volume(table[labels.voxels], labels.grid))}, overwrite=overwrite
        )
    return replace(record, values=values)


def _opened(row: ScanRow) -> Volume:
    """The scan of ``row``, which must still lie where the table says."""
    if is_volume_file(row.path) and not is_address(row.path) and not Path(row.path).is_dir():
        volumes = [open_volume(row.path)]
    else:
        with _lock_for(row.path):
            found = [each for each in _series_at(row.path) if each.kind in ("volume", "damaged")]
        named = [each for each in found if each.key == row.series]
        volumes = [open_volume(each) for each in named or found if row.series_uid in ("", each.uid)]
    fitting = [
        each
        for each in volumes
        if not row.extent or np.abs(each.grid.box.walls - row.extent.walls).max() < SAME_EXTENT
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{row.path} holds several such series, and the table's series column has been changed."
        )
    if not fitting:
        raise InputError(f"{row.path} is not the scan that was indexed. Index it again.")
    return fitting[0]


@lru_cache(maxsize=64)
def _lock_for(path: str) -> Lock:
    return Lock()


@lru_cache(maxsize=4)
def _series_at(path: str) -> list[Series]:
    """One folder may hold the series of many rows, which follow each other."""
    return find_series(path)


forget_listings = _series_at.cache_clear
