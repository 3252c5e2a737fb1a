"""The label map as a DICOM RT Structure Set: closed contours in the planes of the source slices."""

from collections.abc import Iterator

import contourpy
import numpy as np
from pydicom import Dataset, uid

from organloc.core.structures import structure
from organloc.dicom.objects import (
    DESCRIPTION,
    Contents,
    as_file,
    coded_organ,
    derived_object,
    item,
    reference_to,
)
from organloc.dicom.references import SourceSeries, SourceSlice
from organloc.dicom.terms import organ_label

SERIES_NUMBER = 9002
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a referenced study to be called


def structure_set(contents: Contents, source: SourceSeries) -> Dataset:
    contours: dict[str, list[Dataset]] = {name: [] for name in contents.names}
    for name, k, mask in contents.masks:
        for outline in _outlines(mask):
            points = contents.grid.index_to_world(np.insert(outline, 2, k, axis=1))
            contours[name].append(_contour(points, source.slices[k]))

    structures = derived_object(source, uid.RTStructureSetStorage, "RTSTRUCT", SERIES_NUMBER)
    structures.update(
        item(
            OperatorsName=None,
            StructureSetLabel="organloc",
            StructureSetDescription=DESCRIPTION,
            StructureSetDate=structures.SeriesDate,
            StructureSetTime=structures.SeriesTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[_frame_of_reference(source)],
            StructureSetROISequence=[
                item(
                    ROINumber=number,
                    ROIName=organ_label(name),
                    ReferencedFrameOfReferenceUID=source.frame_of_reference_uid,
                    ROIGenerationAlgorithm="AUTOMATIC",
                    ROIGenerationDescription=contents.algorithm,
                )
                for number, name in enumerate(contours, 1)
            ],
            ROIContourSequence=[
                _roi(number, name, contours[name]) for number, name in enumerate(contours, 1)
            ],
            RTROIObservationsSequence=[_observation(number, name) for number, name in enumerate(contours, 1)],
        )
    )
    # With explicit types, a contour's data could be no longer than 64 kB.
    return as_file(structures, uid.ImplicitVRLittleEndian)


def _outlines(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Polygons of (i, j) that pass between the voxels of ``mask[j, i]`` and the rest. Holes get their own."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    padded = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    for line in contourpy.contour_generator(z=padded, line_type="Separate").lines(0.5):
        steps = np.diff(np.asarray(line), axis=0)
        turns = (steps != np.roll(steps, 1, axis=0)).any(axis=1)
        yield np.asarray(line)[:-1][turns] + (columns[0] - 1, rows[0] - 1)


def _contour(points: np.ndarray, source: SourceSlice) -> Dataset:
    contour = item(
        ContourImageSequence=[reference_to(source)],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # Stored as the bytes of a decimal string: pydicom takes seconds to check a million numbers one by one.
    text = "\\".join(map("{:.3f}".format, points.ravel().tolist()))
    contour.add_new("ContourData", "OB", (text + " " * (len(text) % 2)).encode())
    return contour


def _roi(number: int, name: str, contours: list[Dataset]) -> Dataset:
    roi = item(ReferencedROINumber=number, ROIDisplayColor=list(structure(name).rgb))
    if contours:
        roi.ContourSequence = contours
    return roi


def _observation(number: int, name: str) -> Dataset:
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIIdentificationCodeSequence=coded_organ(name),
        RTROIInterpretedType="ORGAN",
        ROIInterpreter=None,
    )


def _frame_of_reference(source: SourceSeries) -> Dataset:
    series = item(
        SeriesInstanceUID=source.series_uid, ContourImageSequence=list(map(reference_to, source.slices))
    )
    study = item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=source.study_uid,
        RTReferencedSeriesSequence=[series],
    )
    return item(FrameOfReferenceUID=source.frame_of_reference_uid, RTReferencedStudySequence=[study])
