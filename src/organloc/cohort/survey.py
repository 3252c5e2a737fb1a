"""Telling from a DICOM header which other files a file must be read with."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from organloc.core.names import digest
from organloc.dicom.files import DicomFile
from organloc.dicom.images import Image
from organloc.dicom.series import Record, read_records
from organloc.dicom.tags import Tags

# Files with equal keys are read together. Keys other than these three end in a digest of UIDs.
ALONE = "alone"  # a volume file, a zip, or a file that crashed the survey
LOOSE = "loose"  # nothing in it names its series: read with the other loose files of its folder
UNREAD = "unread"  # loose for now: the worker may not open it, which can be mended without changing it
SLICES, SCOUTS = "slices:", "scouts:"


def key_of(image: Image) -> str:
    if image.may_be_scout:
        return _key(SCOUTS, image.tags, "StudyInstanceUID")  # the two views may be two series
    return _key("frames:" if image.header.frames else SLICES, image.tags, "SeriesInstanceUID")


def _key(prefix: str, tags: Tags, keyword: str) -> str:
    # Some anonymisers give every scan one UID. Twelve bits tell patients apart here, and identify nobody.
    patient = digest(tags.text("PatientID"))[:3]
    return f"{prefix}{digest(tags.text(keyword))[:16]}{patient}" if tags.text(keyword) else LOOSE


@dataclass(frozen=True)
class SurveyJob:
    paths: list[str]

    def steps(self) -> list[Callable[[], Any]]:
        """One, which gives each file its key, and a mark that only its copies share.

        Only sound images have one.
        """
        return [lambda: list(map(_key_and_mark, read_records(map(DicomFile, self.paths))))]


def _key_and_mark(record: Record) -> tuple[str, str | None]:
    if record.images:
        first = record.images[0]
        numbers = first.tags.number("AcquisitionNumber"), first.tags.number("InstanceNumber")
        return key_of(first), digest(repr((numbers, first.position, first.orientation)))[:16]
    if record.error and not os.access(record.file.name, os.R_OK):
        return UNREAD, None
    return _key(SLICES, record.tags, "SeriesInstanceUID") if record.error and record.tags else LOOSE, None
