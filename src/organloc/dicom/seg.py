"""The label map as a binary DICOM Segmentation, with a frame for each source slice that an organ is on."""

import struct
from functools import cache

import numpy as np
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from organloc.core.geometry import VoxelGrid
from organloc.core.structures import structure
from organloc.dicom.encoding import Encoder
from organloc.dicom.objects import (
    DESCRIPTION,
    Contents,
    as_file,
    coded,
    coded_organ,
    derived_object,
    item,
)
from organloc.dicom.references import SourceSeries
from organloc.dicom.terms import ANATOMICAL_STRUCTURE, Code, organ_label

SERIES_NUMBER = 9001
ENCODER = Encoder(is_implicit=False)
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
            SharedFunctionalGroupsSequence=[_shared_groups(contents.grid)],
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
    of_slices = {k: _slice_groups(k, contents.grid, source) for k in ranks}
    groups = (_frame_groups(number, ranks[k], of_slices[k]) for number, k in frames)
    ENCODER.add_sequence(seg, "PerFrameFunctionalGroupsSequence", groups)
    ENCODER.add_sequence(seg, "ReferencedSeriesSequence", [_series_reference(source)])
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
    lab = ImageCms.applyTransform(swatch, _to_cielab())
    return [257 * int(np.asarray(band)[0, 0]) for band in lab.split()]  # type: ignore[union-attr]


@cache
def _to_cielab() -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(
        ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB"
    )


def _series_reference(source: SourceSeries) -> bytes:
    files = dict.fromkeys(image._replace(frame=None) for image in source.slices)
    return ENCODER.item(
        SeriesInstanceUID=source.series_uid,
        ReferencedInstanceSequence=b"".join(map(ENCODER.reference_to, files)),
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


def _slice_groups(k: int, grid: VoxelGrid, source: SourceSeries) -> dict[str, bytes]:
    """The functional groups that all frames on one slice share."""
    image = ENCODER.reference_to(
        source.slices[k],
        PurposeOfReferenceCodeSequence=ENCODER.coded(SOURCE_IMAGE),
        SpatialLocationsPreserved="YES",
    )
    position = "\\".join(_decimals(grid.index_to_world((0, 0, k))))
    return {
        "DerivationImageSequence": ENCODER.item(
            SourceImageSequence=image, DerivationCodeSequence=ENCODER.coded(SEGMENTATION)
        ),
        "PlanePositionSequence": ENCODER.item(ImagePositionPatient=position),
    }


def _frame_groups(number: int, rank: int, of_slice: dict[str, bytes]) -> bytes:
    return ENCODER.item(
        FrameContentSequence=ENCODER.item(DimensionIndexValues=struct.pack("<2I", number, rank)),
        SegmentIdentificationSequence=ENCODER.item(ReferencedSegmentNumber=struct.pack("<H", number)),
        **of_slice,
    )


def _decimals(numbers: np.ndarray | list[float]) -> list[str]:
    return [format_number_as_ds(round(float(number), 8)) for number in numbers]


def _join_bits(frames: list[np.ndarray], pixels: int) -> bytes:
    """Frames follow each other bit by bit, so only every eighth is sure to start on a byte."""
    if pixels % 8 == 0:
        return np.concatenate(frames).tobytes()
    eights = (frames[first : first + 8] for first in range(0, len(frames), 8))
    return b"".join(
        np.packbits(
            np.unpackbits(eight, axis=1, count=pixels, bitorder="little"), bitorder="little"
        ).tobytes()
        for eight in map(np.stack, eights)
    )
