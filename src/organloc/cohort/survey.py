"""Telling from a DICOM header which other files a file must be read with."""

import os
from typing import Any

from organloc.export.names import digest
from organloc.reading.dicom.files import DicomFile
from organloc.reading.dicom.images import Image
from organloc.reading.dicom.series import Record, read_records
from organloc.reading.dicom.tags import Tags

# Files with equal keys are read together. Keys other than these three end in a digest of UIDs.
ALONE = "alone"  # a volume file, a zip, or a file that crashed the survey
LOOSE = "loose"  # nothing in it names its series: read with the other loose files of its folder
UNREAD = "unread"  # loose for now: the worker may not open it, which can be mended without changing it
SLICES = "slices:"


def key_of(image: Image) -> str:
    if image.is_localizer and image.is_placed and not image.is_axial:
        return _key("scouts:", image.tags, "StudyInstanceUID")  # the two views may be two series
    return _key("frames:" if image.header.frames else SLICES, image.tags, "SeriesInstanceUID")


def _key(prefix: str, tags: Tags, keyword: str) -> str:
    # Some anonymisers give every scan one UID. Twelve bits tell patients apart here, and identify nobody.
    patient = digest(tags.text("PatientID"))[:3]
    return f"{prefix}{digest(tags.text(keyword))[:16]}{patient}" if tags.text(keyword) else LOOSE


def survey(paths: list[str]) -> dict[str, Any]:
    """For each file its key, and a mark that only its copies share. Only sound images have a mark."""
    return {"found": list(map(_key_and_mark, read_records(map(DicomFile, paths))))}


def _key_and_mark(record: Record) -> tuple[str, str | None]:
    if record.images:
        first = record.images[0]
        numbers = first.tags.number("AcquisitionNumber"), first.tags.number("InstanceNumber")
        return key_of(first), digest(repr((numbers, first.position, first.orientation)))[:16]
    if record.error and not os.access(record.file.name, os.R_OK):
        return UNREAD, None
    return _key(SLICES, record.tags, "SeriesInstanceUID") if record.error and record.tags else LOOSE, None
