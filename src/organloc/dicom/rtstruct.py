"""The label map as a DICOM RT Structure Set: closed contours in the planes of the source slices."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import contourpy
import numpy as np
from pydicom import Dataset, uid

from organloc.core.structures import structure
from organloc.dicom.encoding import Encoder
from organloc.dicom.objects import (
    DESCRIPTION,
    Contents,
    as_file,
    coded_organ,
    derived_object,
    item,
)
from organloc.dicom.references import SourceSeries, SourceSlice
from organloc.dicom.terms import organ_label

SERIES_NUMBER = 9002
ENCODER = Encoder(is_implicit=True)  # with explicit types, a contour's data could be no longer than 64 kB
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a referenced study to be called
TRACING: dict[str, Any] = {
    "mask": np.ma.nomask,
    "corner_mask": True,
    "line_type": contourpy.LineType.Separate,
    "fill_type": contourpy.FillType.OuterOffset,
    "quad_as_tri": False,
    "z_interp": contourpy.ZInterp.Linear,
}


def structure_set(contents: Contents, source: SourceSeries) -> Dataset:
    contours: dict[str, list[bytes]] = {name: [] for name in contents.names}
    for name, k, mask in contents.masks:
        for outline in _outlines(mask):
            points = contents.grid.index_to_world(np.column_stack([outline, np.full(len(outline), k)]))
            contours[name].append(_contour(points, source.slices[k]))

    structures = derived_object(
        source, uid.RTStructureSetStorage, "RTSTRUCT", SERIES_NUMBER, contents.identity
    )
    structures.update(
        item(
            OperatorsName=None,
            StructureSetLabel="organloc",
            StructureSetDescription=DESCRIPTION,
            StructureSetDate=structures.SeriesDate,
            StructureSetTime=structures.SeriesTime,
            ApprovalStatus="UNAPPROVED",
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
            RTROIObservationsSequence=[_observation(number, name) for number, name in enumerate(contours, 1)],
        )
    )
    regions = (_roi(number, name, contours[name]) for number, name in enumerate(contours, 1))
    ENCODER.add_sequence(structures, "ROIContourSequence", regions)
    ENCODER.add_sequence(structures, "ReferencedFrameOfReferenceSequence", [_frame_of_reference(source)])
    return as_file(structures, uid.ImplicitVRLittleEndian)


def _outlines(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Polygons of (i, j) that pass between the voxels of ``mask[j, i]`` and the rest, with keyholes."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    padded = np.zeros((rows[-1] - rows[0] + 3, columns[-1] - columns[0] + 3))
    padded[1:-1, 1:-1] = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    j, i = np.indices(padded.shape, float)
    # Its factory function spends longer on masked arrays than the contours take.
    filled: Any = contourpy.SerialContourGenerator(i, j, padded, **TRACING).filled(0.5, 2)
    for points, starts in zip(*filled, strict=True):
        polygon, *holes = (_corners(points[start:stop]) for start, stop in pairwise(starts))
        holes = [np.roll(hole, -np.lexsort(hole.T)[0], axis=0) for hole in holes]  # each from its top
        for hole in sorted(holes, key=lambda hole: hole[0, ::-1].tolist()):
            polygon = _with_keyhole(polygon, hole)
        yield polygon + np.array([columns[0] - 1, rows[0] - 1])


def _corners(closed: np.ndarray) -> np.ndarray:
    steps = np.diff(closed, axis=0)
    return closed[:-1][(steps != np.concatenate([steps[-1:], steps[:-1]])).any(axis=1)]


def _with_keyhole(polygon: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Join ``hole`` on by a channel of no width. It runs between two rows of voxels, and so cuts none."""
    (x, y), ends = hole[0], np.roll(polygon, -1, axis=0)
    rise = ends[:, 1] - polygon[:, 1]
    share = (y - polygon[:, 1]) / np.where(rise, rise, np.nan)
    crossings = polygon[:, 0] + share * (ends[:, 0] - polygon[:, 0])
    edge = np.where((share >= 0) & (share <= 1) & (crossings < x), crossings, -np.inf).argmax()
    mouth = [[crossings[edge], y]]
    return np.concatenate([polygon[: edge + 1], mouth, hole, hole[:1], mouth, polygon[edge + 1 :]])


def _contour(points: np.ndarray, source: SourceSlice) -> bytes:
    return ENCODER.item(
        ContourImageSequence=ENCODER.reference_to(source),
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=str(len(points)),
        ContourData=(("%.3f\\" * points.size) % tuple(points.ravel().tolist()))[:-1],
    )


def _roi(number: int, name: str, contours: list[bytes]) -> bytes:
    colour = "\\".join(map(str, structure(name).rgb))
    drawn = {"ContourSequence": b"".join(contours)} if contours else {}
    return ENCODER.item(ReferencedROINumber=str(number), ROIDisplayColor=colour, **drawn)


def _observation(number: int, name: str) -> Dataset:
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIIdentificationCodeSequence=coded_organ(name),
        RTROIInterpretedType="ORGAN",
        ROIInterpreter=None,
    )


def _frame_of_reference(source: SourceSeries) -> bytes:
    images = b"".join(map(ENCODER.reference_to, source.slices))
    study = ENCODER.item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=source.study_uid,
        RTReferencedSeriesSequence=ENCODER.item(
            SeriesInstanceUID=source.series_uid, ContourImageSequence=images
        ),
    )
    return ENCODER.item(FrameOfReferenceUID=source.frame_of_reference_uid, RTReferencedStudySequence=study)
