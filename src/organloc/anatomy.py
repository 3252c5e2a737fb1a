"""The organs that the bundled models know, and how users may spell a name."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

from organloc.errors import InputError

ORGANS = (
    "liver",
    "kidney_left",
    "kidney_right",
    "spleen",
    "gallbladder",
    "stomach",
    "pancreas",
    "lung_left",
    "lung_right",
    "heart",
    "urinary_bladder",
)
PAPER_ORGANS = ORGANS[:6]
OUTERMOST = ("lung_left", "lung_right", "urinary_bladder")  # a scan can hold a sliver of one and no other
REMOVABLE = ("kidney_left", "kidney_right", "spleen", "gallbladder")  # often taken out by surgeons

_SYNONYMS = {"bladder": "urinary_bladder", "gall_bladder": "gallbladder"}
_SIDE_WORDS = {"left": "left", "l": "left", "lt": "left", "right": "right", "r": "right", "rt": "right"}


def canonical_name(text: str) -> str:
    """Spell a name as organloc does: lower case, underscores, the side last.

    >>> canonical_name("Left Kidney"), canonical_name("gall-bladder")
    ('kidney_left', 'gallbladder')
    """
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
    sides = [_SIDE_WORDS[word] for word in words if word in _SIDE_WORDS]
    name = "_".join([word for word in words if word not in _SIDE_WORDS] + sides)
    return _SYNONYMS.get(name, name)


def match_name(text: str, known: Iterable[str], *, what: str = "organ") -> str:
    """Return the member of ``known`` that ``text`` means, or refuse with the nearest ones."""
    by_spelling = {canonical_name(name): name for name in known}
    wanted = canonical_name(text)
    if wanted in by_spelling:
        return by_spelling[wanted]
    near = [by_spelling[name] for name in get_close_matches(wanted, by_spelling, n=2)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"Unknown {what} {text!r}.{hint} Choose from: {', '.join(by_spelling.values())}.")


def other_side(name: str) -> str:
    """The partner of a left or right organ, or "" for any other.

    >>> other_side("kidney_left"), other_side("liver")
    ('kidney_right', '')
    """
    stem, _, side = name.rpartition("_")
    return {"left": f"{stem}_right", "right": f"{stem}_left"}.get(side, "")
