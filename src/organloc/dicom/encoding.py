"""The long sequences of a SEG and an RTSTRUCT as bytes, little-endian.

pydicom takes a millisecond to build and write each nested item, and these have thousands.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from organloc.dicom.references import SourceSlice
from organloc.dicom.terms import Code

_ITEM = struct.pack("<HH", 0xFFFE, 0xE000)


@dataclass(frozen=True)
class Encoder:
    is_implicit: bool

    def item(self, **values: str | bytes) -> bytes:
        """One item of a sequence. Text is padded; bytes are a binary value, or a sequence's items."""
        content = b"".join(
            self._element(tag, values[keyword]) for tag, keyword in sorted((_tag(k), k) for k in values)
        )
        return _ITEM + struct.pack("<I", len(content)) + content

    def coded(self, code: Code) -> bytes:
        return self.item(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)

    def reference_to(self, source: SourceSlice, **values: str | bytes) -> bytes:
        if source.frame is not None:
            values["ReferencedFrameNumber"] = str(source.frame + 1)
        return self.item(
            ReferencedSOPClassUID=source.class_uid, ReferencedSOPInstanceUID=source.uid, **values
        )

    def add_sequence(self, dataset: Dataset, keyword: str, items: Iterable[bytes]) -> None:
        """pydicom writes it as it is, and parses it only if it is asked for."""
        content, tag = b"".join(items), Tag(keyword)
        dataset[tag] = RawDataElement(tag, "SQ", len(content), content, 0, self.is_implicit, True)
        dataset.set_original_encoding(self.is_implicit, True, convert_encodings(dataset.SpecificCharacterSet))

    def _element(self, tag: tuple[int, int, bytes], value: str | bytes) -> bytes:
        if isinstance(value, str):
            value = value.encode()
            value += (b"\0" if tag[2] == b"UI" else b" ") * (len(value) % 2)
        if self.is_implicit:
            return struct.pack("<HHI", *tag[:2], len(value)) + value
        return struct.pack("<HH2sxxI" if tag[2] == b"SQ" else "<HH2sH", *tag, len(value)) + value


@cache
def _tag(keyword: str) -> tuple[int, int, bytes]:
    return Tag(keyword).group, Tag(keyword).element, dictionary_VR(keyword).encode()
