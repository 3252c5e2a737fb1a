"""The DICOM series that a SEG or an RTSTRUCT refers to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid

from organloc.errors import Finding, InputError
from organloc.reading import open_volume
from organloc.reading.dicom.volume import slice_headers
from organloc.reading.volume import Volume
from organloc.results import OrganResults, Result

SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


class SourceSlice(NamedTuple):
    class_uid: str
    uid: str
    frame: int | None  # from 0, in a multi-frame file


@dataclass(frozen=True, eq=False)
class SourceSeries:
    header: Dataset  # of its first slice
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    slices: list[SourceSlice]  # by k
    findings: tuple[Finding, ...]


def dicom_obstacle(result: OrganResults) -> str | None:
    """Why ``result`` cannot be written as DICOM, if it cannot."""
    if result.source.get("format") != "dicom":
        return (
            f"DICOM SEG and RTSTRUCT refer to a DICOM series, and {result.source.get('path', 'this volume')} "
            "is not DICOM. Give the original series, or export `labels`."
        )
    if all(organ.status == "absent" for organ in result.values()):
        return "No organ was found, and a DICOM SEG or RTSTRUCT must hold at least one."
    return None


def source_series(result: Result, volume: Volume | None) -> SourceSeries:
    """The identifiers of the series behind ``result``. Those that anonymisation removed are made anew."""
    if obstacle := dicom_obstacle(result):
        raise InputError(obstacle)
    volume = volume or open_volume(result.source["path"], series=result.source["series"])
    if volume.grid.shape != result.grid.shape or not np.allclose(volume.grid.affine, result.grid.affine):
        raise InputError(f"{volume.name} is not the volume that this result came from. Locate it again.")
    headers = slice_headers(volume)
    missing = set()

    def uid_in(header: Dataset, keyword: str) -> str:
        if not header.get(keyword):
            missing.add(keyword)
            setattr(header, keyword, generate_uid(None))
        return header.get(keyword)

    slices = [
        SourceSlice(
            header.get("SOPClassUID") or CTImageStorage,
            uid_in(header, "SOPInstanceUID"),
            frame if "PerFrameFunctionalGroupsSequence" in header else None,
        )
        for header, frame in headers
    ]
    first = headers[0][0]
    study, series, frame_of_reference = (uid_in(first, keyword) for keyword in SHARED_UIDS)
    message = (
        f"The series has no {' or '.join(sorted(missing))}, so the DICOM export made new ones. A viewer may "
        "not link it to the images by itself."
    )
    findings = (Finding("new_uids", message),) if missing else ()
    return SourceSeries(first, study, series, frame_of_reference, slices, findings)
