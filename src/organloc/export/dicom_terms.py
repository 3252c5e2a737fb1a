"""How organs are named in DICOM objects: SNOMED CT codes, and labels that fit a DICOM string."""

import re
from typing import NamedTuple

from organloc.export.names import digest


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


ORGAN = Code("91772007", "SCT", "Organ")
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
LONGEST_LABEL = 64  # bytes of a long string (LO)

_STRUCTURES = {
    "liver": Code("10200004", "SCT", "Liver"),
    "kidney": Code("64033007", "SCT", "Kidney"),
    "spleen": Code("78961009", "SCT", "Spleen"),
    "gallbladder": Code("28231008", "SCT", "Gallbladder"),
    "stomach": Code("69695003", "SCT", "Stomach"),
    "pancreas": Code("15776009", "SCT", "Pancreas"),
    "lung": Code("39607008", "SCT", "Lung"),
    "heart": Code("80891009", "SCT", "Heart"),
    "urinary_bladder": Code("89837001", "SCT", "Bladder"),
}
_SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}


def organ_codes(name: str) -> tuple[Code, Code | None]:
    """The structure and its side. An organ that only a user's model knows is coded as "Organ"."""
    structure, _, side = name.rpartition("_")
    if side not in _SIDES:
        structure = name
    return _STRUCTURES.get(structure, ORGAN), _SIDES.get(side)


def organ_label(name: str) -> str:
    """``name`` without the backslash that would split it into two values, and short enough."""
    encoded = re.sub(r"[\\\x00-\x1f]", " ", name).encode()
    if len(encoded) > LONGEST_LABEL:
        encoded = encoded[: LONGEST_LABEL - 5] + f"-{digest(name)[:4]}".encode()
    return encoded.decode(errors="ignore")
