"""How organs are named in DICOM objects: SNOMED CT codes, and labels that fit a DICOM string."""

import re
from typing import NamedTuple

from organloc.core.names import digest
from organloc.core.structures import structure


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


ORGAN = Code("91772007", "SCT", "Organ")
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
LONGEST_LABEL = 64  # bytes of a long string (LO)

_SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}


def organ_codes(name: str) -> tuple[Code, Code | None]:
    """The structure and its side. An organ that only a user's model knows is coded as "Organ"."""
    entry = structure(name)
    return Code(entry.code, "SCT", entry.meaning) if entry.code else ORGAN, _SIDES.get(entry.side)


def organ_label(name: str) -> str:
    """``name`` without the backslash that would split it into two values, and short enough."""
    encoded = re.sub(r"[\\\x00-\x1f]", " ", name).encode()
    if len(encoded) > LONGEST_LABEL:
        encoded = encoded[: LONGEST_LABEL - 5] + f"-{digest(name)[:4]}".encode()
    return encoded.decode(errors="ignore")
