"""What a SEG and an RTSTRUCT have in common: the source's patient and study, in a series of our own."""

from datetime import datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset, FileMetaDataset
from pydicom.uid import generate_uid

from organloc import __version__
from organloc.export.dicom_source import SourceSeries, SourceSlice
from organloc.export.dicom_terms import Code, organ_codes
from organloc.results import Result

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


def reference_to(source: SourceSlice, **attributes: Any) -> Dataset:
    if source.frame is not None:
        attributes["ReferencedFrameNumber"] = source.frame + 1
    return item(ReferencedSOPClassUID=source.class_uid, ReferencedSOPInstanceUID=source.uid, **attributes)


def algorithm_name(result: Result) -> str:
    return f"organloc {result.model.get('method', '')}".strip()


def derived_object(source: SourceSeries, class_uid: str, modality: str, series_number: int) -> Dataset:
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=class_uid,
        SOPInstanceUID=generate_uid(None),
        InstanceNumber=1,
        InstanceCreationDate=date,
        InstanceCreationTime=time,
        StudyInstanceUID=source.study_uid,
        FrameOfReferenceUID=source.frame_of_reference_uid,
        Modality=modality,
        SeriesInstanceUID=generate_uid(None),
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


def save(dataset: Dataset, transfer_syntax: Any, path: Path) -> None:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.save_as(path, enforce_file_format=True)
