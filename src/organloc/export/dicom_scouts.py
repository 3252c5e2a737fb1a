"""Writing scouts as DICOM CT localizers."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DSfloat

from organloc.errors import Finding, InputError
from organloc.export.dicom_object import derived_object, item, save
from organloc.export.dicom_source import SourceSeries
from organloc.files import PathLike, written_whole
from organloc.reading.dicom.volume import slice_headers
from organloc.reading.dicom_scouts import TUBE_SIDES
from organloc.reading.scout import ACROSS_AXIS, Scout, View
from organloc.reading.volume import Volume

SERIES_NUMBER = 9100
PADDING, LARGEST_STORED = -32768, 30000


def write_scouts(
    scouts: Mapping[View, Scout],
    folder: PathLike,
    *,
    volume: Volume | None = None,
    on_finding: Callable[[Finding], None] | None = None,
) -> list[Path]:
    """Write ``ap.dcm`` and ``lateral.dcm`` as one series: in the study of ``volume``, if that is DICOM."""
    if Path(folder).is_file():
        raise InputError(f"Cannot write into {folder}: it is a file, not a folder.")
    source = _source(volume)
    for finding in source.findings:
        if on_finding:
            on_finding(finding)
    series_uid = generate_uid(None)
    paths = [Path(folder) / f"{view}.dcm" for view in scouts]
    with ExitStack() as files:  # neither view is replaced unless both can be
        for path, scout in zip(paths, scouts.values(), strict=True):
            partial = files.enter_context(written_whole(path, inputs=volume.files if volume else ()))
            save(_localizer(scout, scouts, source, series_uid), ExplicitVRLittleEndian, partial)
    return paths


def _source(volume: Volume | None) -> SourceSeries:
    from_dicom = volume is not None and volume.source.get("format") == "dicom"
    header = slice_headers(volume)[0][0] if volume and from_dicom else item(PatientID="organloc-simulated")
    uids = [header.get(keyword) for keyword in ("StudyInstanceUID", "FrameOfReferenceUID")]
    message = "The series lacks a study or frame of reference UID, so the scouts were given new ones."
    findings = (Finding("new_uids", message),) if from_dicom and not all(uids) else ()
    study, frame_of_reference = (uid or generate_uid(None) for uid in uids)
    return SourceSeries(header, study, "", frame_of_reference, [], findings)


def _localizer(scout: Scout, scouts: Mapping[View, Scout], source: SourceSeries, series_uid: str) -> Dataset:
    axis = ACROSS_AXIS[scout.view]
    isocentre = [scouts[view].centre if view in scouts else 0.0 for view in ACROSS_AXIS] + [scout.origin[1]]
    position = list(isocentre)
    position[axis] = scout.origin[0]
    slope = _decimal(float(f"{max(np.nanmax(np.abs(scout.values)), 1) / LARGEST_STORED:.3g}"))
    stored = np.nan_to_num(np.round(scout.values / slope), nan=PADDING).astype("<i2")
    low, high = np.nanpercentile(scout.values, [0.5, 99.5]).tolist()
    dataset = derived_object(source, CTImageStorage, "CT", SERIES_NUMBER)
    dataset.update(
        item(
            SeriesInstanceUID=series_uid,
            SeriesDescription="organloc simulated scouts, not for clinical use",
            ImageType=["DERIVED", "SECONDARY", "LOCALIZER"],
            InstanceNumber=axis + 1,
            AcquisitionNumber=None,
            KVP=None,
            BodyPartExamined=source.header.get("BodyPartExamined") or "WHOLEBODY",
            PatientPosition=source.header.get("PatientPosition") or "HFS",
            ViewPosition=next(
                name for name, side in TUBE_SIDES[scout.view].items() if side == scout.source_side
            ),
            DistanceSourceToPatient=_decimal(scout.source_distance),
            DataCollectionCenterPatient=[float(mm) for mm in isocentre],
            ImagePositionPatient=[_decimal(mm) for mm in position],
            ImageOrientationPatient=[1 - axis, axis, 0, 0, 0, -1],
            PixelSpacing=[_decimal(mm) for mm in scout.spacing[::-1]],
            SliceThickness=None,
            RescaleSlope=slope,
            RescaleIntercept=0,
            RescaleType="US",
            WindowCenter=_decimal((low + high) / 2),
            WindowWidth=_decimal(max(high - low, 1)),
        )
    )
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.add_new("PixelPaddingValue", "SS", PADDING)
    return dataset


def _decimal(number: float) -> DSfloat:
    """A number that fits DICOM's 16 characters."""
    return DSfloat(float(number), auto_format=True)
