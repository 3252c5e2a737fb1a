"""A DICOM series as a volume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from organloc.errors import InputError
from organloc.reading.dicom.images import Image
from organloc.reading.dicom.pixels import PixelReader, padding_value, rescaling
from organloc.reading.dicom.series import Series
from organloc.reading.dicom.stacks import grid_of
from organloc.reading.limits import check_shape
from organloc.reading.slabs import Batches, Jobs, rescale, rescaled_type
from organloc.reading.volume import Volume

if TYPE_CHECKING:
    from pydicom import Dataset

DENSEST_TISSUE = 3071  # HU; padding that is marked with more would pass for metal
PADDING_HU = -1024


@dataclass(frozen=True, eq=False)
class DicomSlabs:
    images: Sequence[Image]
    axes = (2, 1, 0)

    @cached_property
    def dtype(self) -> np.dtype:
        scales = set(map(rescaling, self.images))
        return np.result_type(*{rescaled_type(np.dtype(np.int16), *scale) for scale in scales})

    def jobs(self, batches: Batches) -> Jobs:
        reader = None  # of the latest multi-frame file, whose frames are found only once
        for batch in batches:
            readers = []
            for image in (self.images[k] for k in batch):
                if image.header.frames and (reader is None or reader.file != image.file):
                    reader = PixelReader(image)
                readers.append((image, reader if image.header.frames else None))
            yield partial(_read_slab, readers)


def open_series(series: Series, path: Path) -> Volume:
    if series.kind != "volume":
        reason = series.reason or "scouts"
        raise InputError(reason if series.kind == "damaged" else f"{path} is not a CT volume: {reason}.")
    check_shape((*series.images[0].shape[::-1], len(series.images)), path)
    source = {"path": str(path), "format": "dicom", **series.describe()}
    return Volume(DicomSlabs(series.images), grid_of(series.images), series.findings, source, series.files)


def slice_headers(volume: Volume) -> list[tuple[Dataset, int]]:
    """For each slice of a DICOM volume, its file's whole header and its frame there, counted from 0."""
    import pydicom

    if not isinstance(volume.slabs, DicomSlabs):
        raise InputError("This volume was not read from DICOM.")
    headers = {}
    for file in {image.file for image in volume.slabs.images}:
        with file.open() as stream:
            headers[file] = pydicom.dcmread(stream, stop_before_pixels=True, force=True)  # type: ignore[arg-type]
    return [(headers[image.file], image.frame) for image in volume.slabs.images]


def _read_slab(readers: list[tuple[Image, PixelReader | None]]) -> np.ndarray:
    return np.stack([_read_slice(image, reader or PixelReader(image)) for image, reader in readers])


def _read_slice(image: Image, reader: PixelReader) -> np.ndarray:
    stored, padding = reader.stored(image.frame), padding_value(image)
    slope, intercept = rescaling(image)
    if padding is None or padding * slope + intercept <= DENSEST_TISSUE:
        return rescale(stored, slope, intercept)
    outside = stored == padding
    stored[outside] = 0
    return np.where(outside, PADDING_HU, rescale(stored, slope, intercept))
