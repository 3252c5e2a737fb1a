"""The label map as a binary DICOM Segmentation, with a frame for each source slice that an organ is on."""

import numpy as np
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from organloc.core.geometry import VoxelGrid
from organloc.core.structures import structure
from organloc.dicom.objects import (
    DESCRIPTION,
    Contents,
    as_file,
    coded,
    coded_organ,
    derived_object,
    item,
    reference_to,
)
from organloc.dicom.references import SourceSeries
from organloc.dicom.terms import ANATOMICAL_STRUCTURE, Code, organ_label

SERIES_NUMBER = 9001
SEGMENTATION = Code("113076", "DCM", "Segmentation")
SOURCE_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
# What frames are indexed by: an attribute, and the functional group that holds it.
DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)


def segmentation(contents: Contents, source: SourceSeries) -> Dataset:
    numbers = {name: number for number, name in enumerate(contents.names, 1)}
    columns, rows, _ = contents.grid.shape
    frames = {(numbers[name], k): np.packbits(mask, bitorder="little") for name, k, mask in contents.masks}
    frames = dict(sorted(frames.items())) or {(1, 0): np.packbits(np.zeros(rows * columns, bool))}
    ranks = {k: rank for rank, k in enumerate(sorted({k for _, k in frames}), 1)}

    seg = derived_object(source, uid.SegmentationStorage, "SEG", SERIES_NUMBER, contents.identity)
    seg.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ContentDate=seg.SeriesDate,
            ContentTime=seg.SeriesTime,
            ContentLabel="ORGANS",
            ContentDescription=DESCRIPTION,
            ContentCreatorName=None,
            SegmentationType="BINARY",
            SegmentsOverlap="NO",
            SegmentSequence=[_segment(number, name, contents) for name, number in numbers.items()],
            ReferencedSeriesSequence=[_series_reference(source)],
            SharedFunctionalGroupsSequence=[_shared_groups(contents.grid)],
            PerFrameFunctionalGroupsSequence=[
                _frame_groups(number, k, ranks[k], contents.grid, source) for number, k in frames
            ],
            NumberOfFrames=len(frames),
            Rows=rows,
            Columns=columns,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            PixelRepresentation=0,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            **source.compression,
        )
    )
    seg.update(_dimensions())
    seg.add_new("PixelData", "OB", _join_bits(list(frames.values()), rows * columns))
    return as_file(seg, uid.ExplicitVRLittleEndian)


def _segment(number: int, name: str, contents: Contents) -> Dataset:
    return item(
        SegmentNumber=number,
        SegmentLabel=organ_label(name),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=contents.algorithm,
        SegmentedPropertyCategoryCodeSequence=coded(ANATOMICAL_STRUCTURE),
        SegmentedPropertyTypeCodeSequence=coded_organ(name),
        RecommendedDisplayCIELabValue=_cielab(name),
    )


def _cielab(name: str) -> list[int]:
    """The organ's colour as DICOM stores it: L*, a* and b*, each scaled to 16 bits."""
    swatch = Image.new("RGB", (1, 1), structure(name).rgb)
    lab = ImageCms.profileToProfile(
        swatch, ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), outputMode="LAB"
    )
    return [257 * int(np.asarray(band)[0, 0]) for band in lab.split()]  # type: ignore[union-attr]


def _series_reference(source: SourceSeries) -> Dataset:
    classes = {image.uid: image.class_uid for image in source.slices}
    return item(
        SeriesInstanceUID=source.series_uid,
        ReferencedInstanceSequence=[
            item(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)
            for instance_uid, class_uid in classes.items()
        ],
    )


def _dimensions() -> Dataset:
    organization = {"DimensionOrganizationUID": uid.generate_uid(None)}
    return item(
        DimensionOrganizationSequence=[item(**organization)],
        DimensionIndexSequence=[
            item(DimensionIndexPointer=Tag(attribute), FunctionalGroupPointer=Tag(group), **organization)
            for attribute, group in DIMENSIONS
        ],
    )


def _shared_groups(grid: VoxelGrid) -> Dataset:
    along_row, along_column = (grid.affine[:3, :2] / grid.spacing[:2]).T
    step = abs(np.cross(along_row, along_column) @ grid.affine[:3, 2])
    measures = item(PixelSpacing=_decimals(grid.spacing[1::-1]), SliceThickness=_decimals([step]))
    if grid.slice_steps is None:
        measures.SpacingBetweenSlices = measures.SliceThickness
    return item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[item(ImageOrientationPatient=_decimals([*along_row, *along_column]))],
    )


def _frame_groups(number: int, k: int, rank: int, grid: VoxelGrid, source: SourceSeries) -> Dataset:
    image = reference_to(
        source.slices[k], PurposeOfReferenceCodeSequence=coded(SOURCE_IMAGE), SpatialLocationsPreserved="YES"
    )
    return item(
        DerivationImageSequence=[
            item(SourceImageSequence=[image], DerivationCodeSequence=coded(SEGMENTATION))
        ],
        FrameContentSequence=[item(DimensionIndexValues=[number, rank])],
        PlanePositionSequence=[item(ImagePositionPatient=_decimals(grid.index_to_world((0, 0, k))))],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )


def _decimals(numbers: np.ndarray | list[float]) -> list[str]:
    return [format_number_as_ds(round(float(number), 8)) for number in numbers]


def _join_bits(frames: list[np.ndarray], pixels: int) -> bytes:
    """Frames follow each other bit by bit, so only every eighth is sure to start on a byte."""
    eights = (frames[first : first + 8] for first in range(0, len(frames), 8))
    return b"".join(
        np.packbits(
            np.unpackbits(eight, axis=1, count=pixels, bitorder="little"), bitorder="little"
        ).tobytes()
        for eight in map(np.stack, eights)
    )
