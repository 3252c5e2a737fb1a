"""Scouts as DICOM CT localizers."""

from collections.abc import Mapping

import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DSfloat

from organloc.core.errors import Finding
from organloc.core.scout import ACROSS_AXIS, TUBE_SIDES, Scout, View
from organloc.dicom.objects import as_file, derived_object, item
from organloc.dicom.references import SourceSeries, whole_header
from organloc.dicom.series import Series

SERIES_NUMBER = 9100
PADDING, LARGEST_STORED = -32768, 30000


def localizers(
    scouts: Mapping[View, Scout], series: Series | None
) -> tuple[list[Dataset], tuple[Finding, ...]]:
    """One new series, in the study of ``series`` if there is one."""
    header = whole_header(series) if series else item(PatientID="organloc-simulated")
    uids = [header.get(keyword) for keyword in ("StudyInstanceUID", "FrameOfReferenceUID")]
    message = "The series lacks a study or frame of reference UID, so the scouts were given new ones."
    study, frame_of_reference = (uid or generate_uid(None) for uid in uids)
    source, series_uid = SourceSeries(header, study, "", frame_of_reference, [], ()), generate_uid(None)
    datasets = [_localizer(scout, scouts, source, series_uid) for scout in scouts.values()]
    return datasets, (Finding("new_uids", message),) if series and not all(uids) else ()


def _localizer(scout: Scout, scouts: Mapping[View, Scout], source: SourceSeries, series_uid: str) -> Dataset:
    axis = ACROSS_AXIS[scout.view]
    isocentre = [scouts[view].centre if view in scouts else 0.0 for view in ACROSS_AXIS] + [scout.origin[1]]
    position = list(isocentre)
    position[axis] = scout.origin[0]
    slope = _decimal(float(f"{max(np.nanmax(np.abs(scout.values)), 1) / LARGEST_STORED:.3g}"))
    stored = np.nan_to_num(np.round(scout.values / slope), nan=PADDING).astype("<i2")
    low, high = np.nanpercentile(scout.values, [0.5, 99.5]).tolist()
    dataset = derived_object(source, CTImageStorage, "CT", SERIES_NUMBER, f"{series_uid} {scout.view}")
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
    return as_file(dataset, ExplicitVRLittleEndian)


def _decimal(number: float) -> DSfloat:
    """A number that fits DICOM's 16 characters."""
    return DSfloat(float(number), auto_format=True)
