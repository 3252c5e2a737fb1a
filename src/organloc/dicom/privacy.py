"""Blanking a patient's name, id and birth date out of text that staff type by hand."""

import re
import unicodedata
from functools import lru_cache

from organloc.dicom.tags import Tags

BLANK = "…"
NAME_KEYWORDS = ("PatientName", "OtherPatientNames", "PatientBirthName")
ID_KEYWORDS = ("PatientID", "OtherPatientIDs", "AccessionNumber")
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
# No setting of a scanner looks like these, so they go whether or not the header still holds their like.
NUMBERS_AND_DATES = re.compile(
    r"\d{5,}"
    r"|(?<![\d.])(?:(?:19|20)\d\d([./_ -])\d\d?\1\d\d?"
    r"|\d\d?([./_-])\d\d?\2(?:19|20)?\d\d|\d\d? \d\d? (?:19|20)\d\d)(?!\d)"
    rf"|(?<!\d)\d\d?(?:st|nd|rd|th)?[. -]*{_MONTH}[, -]*(?:19|20)?\d\d(?!\d)"
    rf"|\b{_MONTH} *\d\d?(?:st|nd|rd|th)?,? *(?:19|20)\d\d",
    re.IGNORECASE,
)
# Letters that have no accent to strip, and the ways in which accents are written out.
SPELLINGS = {
    "ø": "o",
    "æ": "a",
    "œ": "o",
    "ł": "l",
    "đ": "d",
    "\u0131": "i",
    "ae": "a",
    "oe": "o",
    "ue": "u",
    "aa": "a",
    "ss": "s",
}


def without_patient(tags: Tags, keyword: str) -> str:
    """The text of ``keyword``, with a ``BLANK`` for whatever may name the patient."""
    if not (text := tags.prose(keyword)):
        return ""
    ids = tuple(each for keyword in ID_KEYWORDS for each in tags.prose(keyword).split("\\"))
    return _blanked(text, " ".join(map(tags.prose, NAME_KEYWORDS)), (*ids, tags.text("PatientBirthDate")[:4]))


@lru_cache(maxsize=16)
def _blanked(text: str, names: str, ids: tuple[str, ...]) -> str:
    text = unicodedata.normalize("NFKC", text)
    for typed in ids[:-1]:
        # With or without its letters, its leading zeros and the marks between its groups.
        for characters in (re.findall(r"[^\W_]", typed), re.findall(r"\d", typed.lstrip("0"))):
            if len(characters) >= 3:
                pattern = r"[\W_]?".join(map(re.escape, "".join(characters).lstrip("0") or "000"))
                edge = r"\d" if characters[0].isdigit() else "[a-z]"
                text = re.sub(rf"(?<!{edge})0*{pattern}(?!{edge})", BLANK, text, flags=re.IGNORECASE)
    text = NUMBERS_AND_DATES.sub(BLANK, text)
    if ids[-1].isdecimal():
        text = re.sub(rf"(?<![\d.]){ids[-1]}(?!\d)", BLANK, text)
    parts = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", names))
    for part in parts:
        if part.upper() == part.lower():  # a script without case may have no spaces either
            text = text.replace(part, BLANK)
    spelled = {_plain(part) for part in parts if len(part) > 1}
    initials = {_plain(part)[:1] for part in parts}

    def is_name(word: str, *, may_add: bool = True) -> bool:
        """One part of the name or several, perhaps with an initial before or after."""
        if word in spelled or any(
            word.startswith(part) and is_name(word[len(part) :], may_add=False) for part in spelled if part
        ):
            return True
        shorter = [word[1:]] * (word[:1] in initials) + [word[:-1]] * (word[-1:] in {*initials, "s"})
        return may_add and len(word) > 2 and any(is_name(each, may_add=False) for each in shorter)

    def blank(found: re.Match[str]) -> str:
        word = _plain(found[0])
        pieces = map(_plain, re.findall(r"[A-Z]?[^A-Z]+|[A-Z]+(?![^A-Z])", found[0]))
        holds_one = any(part in word for part in spelled if len(part) >= 5) or any(map(is_name, pieces))
        return BLANK if holds_one or is_name(word) else found[0]

    return re.sub(r"[^\W\d_]+", blank, text)


def _plain(word: str) -> str:
    word = "".join(c for c in unicodedata.normalize("NFKD", word.casefold()) if not unicodedata.combining(c))
    for spelling, letter in SPELLINGS.items():
        word = word.replace(spelling, letter)
    return word
