"""A DICOM series as a volume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.core.limits import check_shape
from organloc.core.slabs import Batches, Jobs, rescaled_type
from organloc.core.volume import Volume, choose_frame
from organloc.dicom.choice import choose_series, files_round
from organloc.dicom.files import DicomFile, InMemory, files_in_memory
from organloc.dicom.images import Image
from organloc.dicom.pixels import Encoding, PixelReader, at_hand, stored_values
from organloc.dicom.series import Series, read_records
from organloc.dicom.stacks import grid_of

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
        held: dict[DicomFile, dict[int, Image]] = {}  # the frames of a multi-frame file from a server
        for batch in batches:
            images = [self.images[k] for k in batch]
            if images[0].file.is_remote:
                if not images[0].header.frames:
                    yield partial(lambda images: _read_slab(at_hand(images), {}), images)
                    continue
                held = {
                    file: held.get(file) or self._frames_of(file) for file in {image.file for image in images}
                }
                images = [held[image.file][image.frame] for image in images]
            multi_frame = {image.file: image for image in images if image.header.frames}
            shared = {file: shared.get(file) or PixelReader(image) for file, image in multi_frame.items()}
            yield partial(_read_slab, images, shared)

    def _frames_of(self, file: DicomFile) -> dict[int, Image]:
        return {
            image.frame: image for image in at_hand([image for image in self.images if image.file == file])
        }


def open_dicom(source: Path | str | Series | Sequence[Any], series: str | None, frame: int | None) -> Volume:
    """From a path, an address, a series that has been found already, or files in memory."""
    if isinstance(source, Series):
        choose_frame(1, frame, source.path)
        return open_series(source, source.path)
    if isinstance(source, Path):
        files, given = files_round(source)
        return open_series(choose_series(source, read_records(files), given, series, frame), source)
    if isinstance(source, str):
        from organloc.dicom.web.retrieve import records_at

        return open_series(choose_series(source, records_at(source), None, series, frame), source)
    files = files_in_memory(source if isinstance(source, list | tuple) else [source])
    return open_series(choose_series(InMemory.path, read_records(files), None, series, frame), InMemory.path)


def open_series(series: Series, path: Path | str) -> Volume:
    if series.kind != "volume":
        reason = series.reason or "scouts"
        raise InputError(reason if series.kind == "damaged" else f"{path} is not a CT volume: {reason}.")
    check_shape((*series.images[0].shape[::-1], len(series.images)), path)
    return Volume(DicomSlabs(series.images), grid_of(series.images), series.findings, series.source(path))


def _read_slab(images: list[Image], shared: dict[DicomFile, PixelReader]) -> np.ndarray:
    """Slices of one encoding, as nearly all are, get rescaled together."""
    parts = []
    for encoding, alike in groupby(images, Encoding.of):
        frames = [(shared.get(image.file) or PixelReader(image), image.frame) for image in alike]
        parts.append(_hounsfield_units(stored_values(frames, encoding), encoding))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _hounsfield_units(stored: np.ndarray, encoding: Encoding) -> np.ndarray:
    """One value of padding that tissue can have is left alone, since some files name water's by mistake."""
    padding = [value * encoding.slope + encoding.intercept for value in encoding.padding]
    if max(padding, default=PADDING_HU) <= (DENSEST_TISSUE if len(padding) == 1 else PADDING_HU):
        return encoding.real_values(stored)
    outside = encoding.is_padding(stored)
    stored[outside] = 0
    return np.where(outside, PADDING_HU, encoding.real_values(stored))
