"""What a SEG and an RTSTRUCT have in common: the source's patient and study, in a series of our own."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import NAMESPACE_OID, uuid5

import numpy as np
from pydicom import Dataset, FileMetaDataset

from organloc import __version__
from organloc.core.geometry import VoxelGrid
from organloc.core.seals import BLANK
from organloc.dicom.references import SourceSeries
from organloc.dicom.terms import Code, organ_codes

DESCRIPTION = "organloc organ estimates, automatic, not for clinical use"
# The standard wants these even when they are empty.
ALWAYS_COPIED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
)
COPIED_IF_PRESENT = (
    "IssuerOfPatientID",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "StudyDescription",
)


class Contents(NamedTuple):
    """What a SEG or an RTSTRUCT is to hold."""

    names: Sequence[str]
    masks: Iterable[tuple[str, int, np.ndarray]]  # a name, a slice's index, and the mask [j, i] there
    grid: VoxelGrid
    algorithm: str
    identity: str  # the same for the same contents, so that a server can tell an object that it has


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def coded(code: Code) -> list[Dataset]:
    """A code sequence that holds ``code``."""
    return [item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)]


def coded_organ(name: str) -> list[Dataset]:
    structure, side = organ_codes(name)
    sequence = coded(structure)
    if side is not None:
        sequence[0].SegmentedPropertyTypeModifierCodeSequence = coded(side)
    return sequence


def derived_object(
    source: SourceSeries, class_uid: str, modality: str, series_number: int, identity: str
) -> Dataset:
    instance, series = (
        f"2.25.{uuid5(NAMESPACE_OID, f'{level} {class_uid} {source.series_uid} {identity}').int}"
        for level in ("instance", "series")
    )
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=class_uid,
        SOPInstanceUID=instance,
        InstanceNumber=1,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        StudyInstanceUID=source.study_uid,
        FrameOfReferenceUID=source.frame_of_reference_uid,
        Modality=modality,
        SeriesInstanceUID=series,
        SeriesNumber=series_number,
        SeriesDate=date,
        SeriesTime=time,
        SeriesDescription=DESCRIPTION,
        Manufacturer="organloc",
        ManufacturerModelName="organloc",
        DeviceSerialNumber="0",
        SoftwareVersions=__version__,
        **dict.fromkeys(ALWAYS_COPIED),
    )
    for keyword in (*ALWAYS_COPIED, *COPIED_IF_PRESENT):
        if keyword in source.header:
            dataset.add(source.header[keyword])
    return dataset


def as_file(dataset: Dataset, transfer_syntax: Any) -> Dataset:
    """``dataset``, ready for its ``save_as``."""
    dataset.preamble, dataset.file_meta = BLANK.ljust(128, b"\0"), FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return dataset


def save(dataset: Dataset, path: Path) -> None:
    dataset.save_as(path, enforce_file_format=True)
