"""What one DICOM file holds: its images, with their places in the patient."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from organloc.core.errors import InputError
from organloc.core.limits import MAX_HEADER_BYTES, check_shape
from organloc.dicom.files import READ_ERRORS, DicomFile
from organloc.dicom.tags import DEFLATED, UNDEFINED_LENGTH, Header, Tags, looks_like_dicom, parse

FIRST_READ_BYTES = 8192
LOCALIZER_WORDS = ("LOCALIZER", "SCOUT", "TOPOGRAM", "SURVIEW")
# Maps computed from CT, by a word of their ImageType or by their RescaleType: perfusion, then spectral.
DERIVED_MAPS = {"RCBF", "RCBV", "CBF", "CBV", "MTT", "TTP"}
DERIVED_MAPS |= {"EFF_ATOMIC_NUM", "ELECTRON_DENSITY", "MAT_SPECIFIC", "Z_EFF", "ED", "EDW", "MGML"}
DERIVED_MAPS |= {"MAT_FRACTIONAL", "MAT_VALUE_BASED"}
# A RescaleType that is a share, an optical density or a concentration. Many write "US" for true HU.
OTHER_UNITS = re.compile(r"PCT|OD|.*(%|/|MG|UG|ML).*", re.IGNORECASE)
CT_CLASSES = ("", *(f"1.2.840.10008.5.1.4.1.1.2{kind}" for kind in ("", ".1", ".2")))
CT_MODALITIES = ("CT", "OT", "")  # converters write "other", or nothing


class DamagedFileError(InputError):
    """A DICOM file that cannot be read. ``tags`` holds as much of its header as could be."""

    def __init__(self, file: DicomFile, cause: object, tags: Tags | None = None) -> None:
        super().__init__(f"{file} is damaged or cut short: {cause}. Copy or export it again.")
        self.tags = tags or Tags()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)


@dataclass(frozen=True, eq=False, slots=True)
class Image:
    """One frame of a file. The geometry is in LPS millimetres, and empty where the file lacks it."""

    file: DicomFile
    header: Header
    frame: int
    tags: Tags
    shape: tuple[int, int]  # rows, columns
    position: tuple[float, ...]  # of the first pixel's centre
    orientation: tuple[float, ...]  # the direction along a row, then down a column
    spacing: tuple[float, ...]  # between rows, between columns

    @property
    def is_placed(self) -> bool:
        complete = (len(self.position), len(self.orientation), len(self.spacing)) == (3, 6, 2)
        return complete and min(self.spacing) > 0 and any(self.normal)

    @property
    def normal(self) -> tuple[float, ...]:
        return _normal(self.orientation)

    @property
    def is_axial(self) -> bool:
        return abs(self.normal[2]) > math.sqrt(0.5)

    @property
    def image_type(self) -> str:
        return (self.tags.text("FrameType") or self.tags.text("ImageType")).upper()

    @property
    def is_localizer(self) -> bool:
        return any(map(self.image_type.__contains__, LOCALIZER_WORDS))

    @property
    def may_be_scout(self) -> bool:
        """Its ImageType says so, or has lost the third word, which would.

        Then it must be alone in its plane.
        """
        return self.is_placed and not self.is_axial and (self.is_localizer or self.image_type.count("\\") < 2)

    @property
    def is_derived_map(self) -> bool:
        return _is_derived_map(self.image_type, self.tags.text("RescaleType"))

    @property
    def is_colour(self) -> bool:
        palette = self.tags.text("PhotometricInterpretation") == "PALETTE COLOR"
        return palette or self.tags.integer("SamplesPerPixel", 1) != 1

    @property
    def patient(self) -> str:
        """For telling patients apart, and never for showing."""
        return self.tags.text("PatientID") or self.tags.text("PatientName")


def read_header(file: DicomFile) -> Header | None:
    """The header of ``file``, or None if it is not DICOM."""
    header, size = Header(), FIRST_READ_BYTES
    try:
        with file.open() as stream:
            data = stream.read(size)
            if not looks_like_dicom(data):
                return None
            while True:
                try:
                    parse(data, header, whole=len(data) < size)
                    return header
                except EOFError:
                    if len(data) < size or size >= MAX_HEADER_BYTES:
                        raise ValueError("its header does not end") from None
                header, size = Header(), min(8 * size, MAX_HEADER_BYTES)
                data += stream.read(size - len(data))
    except PermissionError:
        raise InputError(f"Cannot read {file}: permission denied.") from None
    except ValueError as error:
        if data[128:132] != b"DICM" and "SOPInstanceUID" not in header.tags:
            return None  # it began like a bare data set by chance
        raise DamagedFileError(file, error, header.tags) from None
    except READ_ERRORS as error:
        raise DamagedFileError(file, error) from None


def series_uid_of(file: DicomFile) -> str:
    """From the first bytes alone, which is much quicker for a file of many frames."""
    header = Header()
    with suppress(ValueError, *READ_ERRORS), file.open() as stream:
        parse(stream.read(8 * FIRST_READ_BYTES), header, whole=False)
    return header.tags.text("SeriesInstanceUID")


def images_of(file: DicomFile, header: Header) -> list[Image]:
    """The frames of a file: none for a report, a structure set or a DICOMDIR."""
    tags = header.tags
    if header.pixel_start is None:
        # A file can end between two attributes, even before it has said what it is.
        if tags.text("MediaStorageSOPClassUID") in CT_CLASSES and (header.body_start or "Rows" in tags):
            raise DamagedFileError(file, "it has no pixels")
        return []
    shape, count = (tags.integer("Rows"), tags.integer("Columns")), int(tags.number("NumberOfFrames")) or 1
    if (
        tags.text("Modality").upper() not in CT_MODALITIES
    ):  # never read, so neither its size nor damage matters
        return [_image(file, header, 0, tags, shape)]
    check_shape((*shape[::-1], count), file)
    if header.pixel_length != UNDEFINED_LENGTH:
        needed = shape[0] * shape[1] * count * tags.integer("BitsAllocated", 16) // 8
        held = header.pixel_length
        if header.syntax != DEFLATED:
            held = min(held, (file.size() or math.inf) - header.pixel_start)  # type: ignore[assignment]
        if held < needed:
            raise DamagedFileError(file, f"it holds {held:,} of {needed:,} bytes of pixels")
    if not header.frames:
        return [_image(file, header, 0, tags, shape, placed=count == 1)]
    if len(header.frames) != count:
        raise DamagedFileError(file, f"it describes {len(header.frames)} of its {count} frames")
    return [_image(file, header, n, _merged(tags, own), shape) for n, own in enumerate(header.frames)]


def _image(
    file: DicomFile, header: Header, frame: int, tags: Tags, shape: tuple[int, int], *, placed: bool = True
) -> Image:
    position = tags.numbers("ImagePositionPatient") if placed else ()
    orientation, spacing = tags.numbers("ImageOrientationPatient"), tags.numbers("PixelSpacing")
    return Image(file, header, frame, tags, shape, position, orientation, spacing)


def _merged(shared: Tags, own: Tags) -> Tags:
    tags = Tags(shared | own)
    tags.order = shared.order
    return tags


@lru_cache(maxsize=64)
def _is_derived_map(image_type: str, unit: str) -> bool:
    words = [word.strip() for word in (*image_type.split("\\"), unit)]
    return not DERIVED_MAPS.isdisjoint(words) or bool(OTHER_UNITS.fullmatch(unit))


@lru_cache(maxsize=64)
def _normal(orientation: tuple[float, ...]) -> tuple[float, ...]:
    a, b, c, d, e, f = orientation
    cross = (b * f - c * e, c * d - a * f, a * e - b * d)
    length = math.hypot(*cross)
    return tuple(part / length if length > 1e-3 else 0.0 for part in cross)
