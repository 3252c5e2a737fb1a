"""Picking the few attributes that organloc needs out of a DICOM header.

pydicom reads every attribute and takes ten times as long, which for a series is longer than finding the
organs takes. The tests hold this parser to pydicom's answers.
"""

from __future__ import annotations

import math
import struct
import zlib
from dataclasses import dataclass, field

from organloc.core.limits import MAX_HEADER_BYTES

IMPLICIT = "1.2.840.10008.1.2"
EXPLICIT = "1.2.840.10008.1.2.1"
DEFLATED = "1.2.840.10008.1.2.1.99"
BIG_ENDIAN = "1.2.840.10008.1.2.2"

KEYWORDS = {
    0x00020002: "MediaStorageSOPClassUID",
    0x00020010: "TransferSyntaxUID",
    0x00080005: "SpecificCharacterSet",
    0x00080008: "ImageType",
    0x00080016: "SOPClassUID",
    0x00080018: "SOPInstanceUID",
    0x00080020: "StudyDate",
    0x0008002A: "AcquisitionDateTime",
    0x00080032: "AcquisitionTime",
    0x00080033: "ContentTime",
    0x00080050: "AccessionNumber",
    0x00080060: "Modality",
    0x00080070: "Manufacturer",
    0x00081010: "StationName",
    0x00081030: "StudyDescription",
    0x0008103E: "SeriesDescription",
    0x00081090: "ManufacturerModelName",
    0x00083010: "IrradiationEventUID",
    0x00089007: "FrameType",
    0x00100010: "PatientName",
    0x00100020: "PatientID",
    0x00100030: "PatientBirthDate",
    0x00100040: "PatientSex",
    0x00101000: "OtherPatientIDs",
    0x00101001: "OtherPatientNames",
    0x00101005: "PatientBirthName",
    0x00180022: "ScanOptions",
    0x00180050: "SliceThickness",
    0x00180060: "KVP",
    0x00180090: "DataCollectionDiameter",
    0x00181030: "ProtocolName",
    0x00181060: "TriggerTime",
    0x00181100: "ReconstructionDiameter",
    0x00181111: "DistanceSourceToPatient",
    0x00181130: "TableHeight",
    0x00181210: "ConvolutionKernel",
    0x00185100: "PatientPosition",
    0x00185101: "ViewPosition",
    0x00189074: "FrameAcquisitionDateTime",
    0x00189214: "RespiratoryCyclePosition",
    0x00189236: "CardiacCyclePosition",
    0x00189303: "TubeAngle",
    0x00189313: "DataCollectionCenterPatient",
    0x00189335: "DistanceSourceToDataCollectionCenter",
    0x00189344: "ContrastBolusAgentPhase",
    0x00189345: "CTDIvol",
    0x00189346: "CTDIPhantomTypeCodeSequence",
    0x0018937C: "MonoenergeticEnergyEquivalent",
    0x00190010: "PrivateCreator0019",
    0x00191026: "GeTubeAzimuth",
    0x0020000D: "StudyInstanceUID",
    0x0020000E: "SeriesInstanceUID",
    0x00200011: "SeriesNumber",
    0x00200012: "AcquisitionNumber",
    0x00200013: "InstanceNumber",
    0x00200032: "ImagePositionPatient",
    0x00200037: "ImageOrientationPatient",
    0x00200052: "FrameOfReferenceUID",
    0x00200100: "TemporalPositionIdentifier",
    0x00204000: "ImageComments",
    0x00209056: "StackID",
    0x00209128: "TemporalPositionIndex",
    0x00209153: "NominalCardiacTriggerDelayTime",
    0x00209156: "FrameAcquisitionNumber",
    0x00209157: "DimensionIndexValues",
    0x00209161: "ConcatenationUID",
    0x00209162: "InConcatenationNumber",
    0x00209163: "InConcatenationTotalNumber",
    0x00209241: "NominalPercentageOfCardiacPhase",
    0x00209245: "NominalPercentageOfRespiratoryPhase",
    0x00209252: "ActualCardiacTriggerDelayTime",
    0x00209255: "NominalRespiratoryTriggerDelayTime",
    0x00209257: "ActualRespiratoryTriggerDelayTime",
    0x0020930D: "TemporalPositionTimeOffset",
    0x00280002: "SamplesPerPixel",
    0x00280004: "PhotometricInterpretation",
    0x00280008: "NumberOfFrames",
    0x00280010: "Rows",
    0x00280011: "Columns",
    0x00280030: "PixelSpacing",
    0x00280100: "BitsAllocated",
    0x00280101: "BitsStored",
    0x00280102: "HighBit",
    0x00280103: "PixelRepresentation",
    0x00280120: "PixelPaddingValue",
    0x00280121: "PixelPaddingRangeLimit",
    0x00281052: "RescaleIntercept",
    0x00281053: "RescaleSlope",
    0x00281054: "RescaleType",
    0x00282110: "LossyImageCompression",
    0x00282112: "LossyImageCompressionRatio",
    0x00282114: "LossyImageCompressionMethod",
    0x00283002: "LUTDescriptor",
    0x00283006: "LUTData",
}
# Sequences whose attributes count as their parent's: the shared functional groups of an enhanced file,
# then the groups for frame type, CT acquisition, geometry and position, plane, pixel size and rescaling.
FLATTENED = {0x52009229, 0x00189329, 0x00189301, 0x00189312, 0x00189326}
FLATTENED |= {0x00209113, 0x00209116, 0x00289110, 0x00289145}
# Then frame content, cardiac, respiratory and temporal position, contrast, X-ray details, reconstruction,
# energy, what a conversion from single frames kept, and the modality's look-up table.
FLATTENED |= {0x00209111, 0x00189118, 0x00209253, 0x00209310, 0x00189341, 0x00189325, 0x00189314, 0x00189364}
FLATTENED |= {0x00209170, 0x00209171, 0x00283000}
FLATTENED |= {0x00189321, 0x00189477, 0x00189304}  # exposure, irradiation event, and acquisition details
PHANTOM = 0x00189346
PER_FRAME = 0x52009230
PIXEL_DATA = 0x7FE00010
ITEM = 0xFFFEE000
UNDEFINED_LENGTH = 0xFFFFFFFF
FIRST_GROUP_AFTER_ROWS = 0x0029
MAX_NESTING = 64
BARE_BIG_ENDIAN = b"\0\x08\0"  # how a data set of group 8 starts

_SHORT_VRS = {vr.encode() for vr in "AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split()}  # noqa: SIM905
_LONG_VRS = {vr.encode() for vr in "OB OD OF OL OV OW SQ SV UC UN UR UT UV".split()}  # noqa: SIM905
_SPECIAL = FLATTENED | {PER_FRAME, PIXEL_DATA}


class Tags(dict[str, bytes]):
    """Undecoded values by keyword. An attribute that is empty or malformed reads as missing."""

    order = "<"

    def text(self, keyword: str) -> str:
        return self.get(keyword, b"").strip(b" \0").decode("latin-1")

    def prose(self, keyword: str) -> str:
        """Free text, in the file's own character set."""
        text = self.text(keyword)
        if text.isascii() and text.isprintable():
            return text
        from pydicom.charset import convert_encodings, decode_bytes

        encodings = convert_encodings(self.text("SpecificCharacterSet").split("\\"))
        return "".join(filter(str.isprintable, decode_bytes(text.encode("latin-1"), encodings, set())))

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Numbers stored as text. Some writers use their locale's decimal comma."""
        try:
            values = tuple(map(float, self[keyword].rstrip(b"\0").replace(b",", b".").split(b"\\")))
        except (KeyError, ValueError):
            return ()
        return values if math.isfinite(sum(values)) else ()

    def number(self, keyword: str, default: float = 0.0) -> float:
        return (self.numbers(keyword) or (default,))[0]

    def binary(self, keyword: str, layout: str) -> tuple[float, ...]:
        """Numbers stored in binary, in a ``layout`` of the struct module."""
        try:
            return struct.unpack(self.order + layout, self[keyword])
        except (KeyError, struct.error):
            return ()

    def integer(self, keyword: str, default: int = 0) -> int:
        return int((self.binary(keyword, "H") or (default,))[0])


@dataclass
class Header:
    tags: Tags = field(default_factory=Tags)
    frames: list[Tags] = field(default_factory=list)  # what each frame of an enhanced file adds to `tags`
    body_start: int = 0  # where the file meta information ends
    pixel_start: int | None = None  # counted in the inflated body, if the file is deflated
    pixel_length: int = 0

    @property
    def syntax(self) -> str:
        return self.tags.text("TransferSyntaxUID") or IMPLICIT


def looks_like_dicom(data: bytes) -> bool:
    """Whether ``data`` starts a DICOM file, or a bare data set as old archives stored them."""
    is_bare = (data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0") or data[:3] == BARE_BIG_ENDIAN
    return is_bare or data[128:132] == b"DICM"


def parse(data: bytes, header: Header, *, whole: bool) -> None:
    """Fill ``header`` from the first bytes of a file, which are the ``whole`` of it or not.

    Raises EOFError if the header goes on past them, and ValueError if it is malformed.
    """
    try:
        at = 132 if data[128:132] == b"DICM" else 0
        at = header.body_start = _Parser(data, header, "<", last_group=2).dataset(at, len(data), header.tags)
        if not at and data.startswith(BARE_BIG_ENDIAN):
            header.tags["TransferSyntaxUID"] = BIG_ENDIAN.encode()
        if header.syntax == DEFLATED:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            data, at = inflater.decompress(data[at:], MAX_HEADER_BYTES), 0
            whole = inflater.eof
        header.tags.order = ">" if header.syntax == BIG_ENDIAN else "<"
        end = _Parser(data, header, header.tags.order).dataset(at, len(data), header.tags)
    except struct.error:
        raise EOFError from None
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if header.pixel_start is None and (end > len(data) or (end == len(data) and not whole)):
        raise EOFError


class _Parser:
    def __init__(self, data: bytes, header: Header, order: str, *, last_group: int = 0xFFFD) -> None:
        self.data, self.header, self.last_group = data, header, last_group
        self.element = struct.Struct(order + "HH2sH").unpack_from
        self.item = struct.Struct(order + "HHI").unpack_from
        self.long = struct.Struct(order + "I").unpack_from

    def dataset(self, at: int, end: int, tags: Tags, depth: int = 0, explicit: bool = True) -> int:
        """Collect the attributes from ``at`` on into ``tags``, and return where they end."""
        data, element, last_group = self.data, self.element, self.last_group
        # Files misstate their encoding, and private sequences switch it: the first element shows which it is.
        explicit = explicit and (data[at + 4 : at + 6] in _SHORT_VRS or data[at + 4 : at + 6] in _LONG_VRS)
        while at < end:
            group, number, vr, length = element(data, at)
            if group > last_group:
                return at + 8 if depth else at  # the end of an item, or of the file meta information
            if group >= FIRST_GROUP_AFTER_ROWS and not depth and "Rows" not in tags:
                return at  # not an image: a report or a structure set can be long
            if explicit and vr in _SHORT_VRS:
                at += 8
            else:
                at += 12 if explicit and vr in _LONG_VRS else 8
                (length,) = self.long(data, at - 4)
            tag = group << 16 | number
            if tag in KEYWORDS and at + length <= len(data):
                tags[KEYWORDS[tag]] = data[at : at + length]
            elif tag == PHANTOM:  # kept as bytes, like one that states its length
                start, at = at, self._sequence(tag, at, length, Tags(), depth + 1, explicit)
                tags[KEYWORDS[tag]] = data[start:at]
                continue
            elif tag == PIXEL_DATA and not depth:
                self.header.pixel_start, self.header.pixel_length = at, length
                return at
            elif length == UNDEFINED_LENGTH or (tag in _SPECIAL and tag != PIXEL_DATA):
                at = self._sequence(tag, at, length, tags, depth + 1, explicit)
                continue
            at += length
        return at

    def _sequence(self, tag: int, at: int, length: int, tags: Tags, depth: int, explicit: bool) -> int:
        if depth > MAX_NESTING:
            raise ValueError("its sequences never end")
        end = at + length
        while at < end:
            group, number, size = self.item(self.data, at)
            at += 8
            if group << 16 | number != ITEM:
                if group != 0xFFFE:
                    raise ValueError("a sequence is malformed")
                break
            into = tags if tag in FLATTENED else Tags()
            if tag == PER_FRAME:
                self.header.frames.append(into)
            if size == UNDEFINED_LENGTH or tag in FLATTENED or tag == PER_FRAME:
                at = self.dataset(at, at + size, into, depth, explicit)
            else:
                at += size
        return at
