"""A DICOM series as a volume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from organloc.errors import InputError
from organloc.reading.dicom.files import DicomFile
from organloc.reading.dicom.images import Image
from organloc.reading.dicom.pixels import Encoding, PixelReader, stored_values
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
        encodings = set(map(Encoding.of, self.images))
        return np.result_type(*{rescaled_type(one.dtype, one.slope, one.intercept) for one in encodings})

    def jobs(self, batches: Batches) -> Jobs:
        shared: dict[DicomFile, PixelReader] = {}  # so that a multi-frame file's frames are found only once
        for batch in batches:
            images = [self.images[k] for k in batch]
            multi_frame = {image.file: image for image in images if image.header.frames}
            shared = {file: shared.get(file) or PixelReader(image) for file, image in multi_frame.items()}
            yield partial(_read_slab, images, shared)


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


def _read_slab(images: list[Image], shared: dict[DicomFile, PixelReader]) -> np.ndarray:
    """Slices of one encoding, as nearly all are, get rescaled together."""
    parts = []
    for encoding, alike in groupby(images, Encoding.of):
        frames = [(shared.get(image.file) or PixelReader(image), image.frame) for image in alike]
        parts.append(_hounsfield_units(stored_values(frames, encoding), encoding))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _hounsfield_units(stored: np.ndarray, encoding: Encoding) -> np.ndarray:
    _, _, slope, intercept, padding = encoding
    if padding is None or padding * slope + intercept <= DENSEST_TISSUE:
        return rescale(stored, slope, intercept)
    outside = stored == padding
    stored[outside] = 0
    return np.where(outside, PADDING_HU, rescale(stored, slope, intercept))
