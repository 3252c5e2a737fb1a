"""Telling from a DICOM header which other files a file must be read with."""

from typing import Any

from organloc.export.names import digest
from organloc.reading.dicom.files import DicomFile
from organloc.reading.dicom.images import Image
from organloc.reading.dicom.series import Record, read_records

# Files with equal keys are read together. Keys other than these two end in a digest of UIDs.
ALONE = "alone"  # a volume file, a zip, or a file that crashed the survey
LOOSE = "loose"  # nothing in it names its series: read with the other loose files of its folder
SLICES = "slices:"


def key_of(image: Image) -> str:
    study, series = (image.tags.text(f"{level}InstanceUID") for level in ("Study", "Series"))
    if image.is_localizer and image.is_placed and not image.is_axial:  # the two views may be two series
        return f"scouts:{digest(study)[:16]}" if study else LOOSE
    if not series:
        return LOOSE
    return ("frames:" if image.header.frames else SLICES) + digest(series)[:16]


def survey(paths: list[str]) -> dict[str, Any]:
    """For each file its key, and a mark that only its copies share. Only sound images have a mark."""
    return {"found": list(map(_key_and_mark, read_records(map(DicomFile, paths))))}


def _key_and_mark(record: Record) -> tuple[str, str | None]:
    if record.images:
        first = record.images[0]
        return key_of(first), digest(f"{first.tags.text('SOPInstanceUID')} {first.position}")[:16]
    if record.error and record.tags and (series := record.tags.text("SeriesInstanceUID")):
        return SLICES + digest(series)[:16], None
    return LOOSE, None
