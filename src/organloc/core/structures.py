"""The table of structures in ``structures.toml``, and how users may spell a name."""

import colorsys
import math
import re
import tomllib
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from organloc.core.errors import InputError

ALL = "all"
_SIDE_WORDS = {"left": "left", "l": "left", "lt": "left", "right": "right", "r": "right", "rt": "right"}


@dataclass(frozen=True)
class Structure:
    """One entry of the table, whose head explains the fields."""

    name: str
    code: str = ""
    meaning: str = ""
    colour: str = ""
    groups: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    partner: str = ""
    height: tuple[float, float] = (math.nan, math.nan)
    variation: tuple[float, float] = (math.inf, math.inf)
    hu: tuple[float, float] = (math.nan, math.nan)
    removable: bool = False
    zone: str = ""
    emphasis: tuple[float, float] = (1, 1)
    scattered: bool = False
    hollow: bool = False
    in_limb: bool = False
    marks: str = ""
    sex: str = ""
    level: str = ""

    @property
    def rgb(self) -> tuple[int, int, int]:
        """Its colour in every picture and export. One that the table lacks gets a hue of its own."""
        hue = colorsys.hsv_to_rgb(zlib.crc32(self.name.encode()) / 2**32, 0.65, 255)
        red, green, blue = bytes.fromhex(self.colour[1:]) or map(round, hue)
        return red, green, blue

    @property
    def side(self) -> str:
        """One of "left", "right" and ""."""
        last = self.name.rpartition("_")[2]
        return last if last in ("left", "right") else ""


def _read_table() -> dict[str, Structure]:
    entries: dict[str, dict[str, Any]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    table: dict[str, Structure] = {}
    for name, entry in entries.items():
        fields: dict[str, Any] = (entries[entry["partner"]] if entry.get("partner") in table else {}) | entry
        fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        table[name] = Structure(name, **fields)
    return table


STRUCTURES = _read_table()
VERTEBRA_NAMES = tuple(name for name, entry in STRUCTURES.items() if entry.level)  # from the head down


def structure(name: str) -> Structure:
    """The table's entry, or a bare one for a structure that only a user's model or data set knows."""
    return STRUCTURES.get(name) or STRUCTURES.get(canonical_name(name)) or Structure(name)


def group(name: str) -> tuple[str, ...]:
    """The members of a group, in the table's order."""
    return tuple(entry.name for entry in STRUCTURES.values() if name in entry.groups)


def partner(name: str) -> str:
    """The same structure on the other side, or "". Not all that are named left and right lie side by side."""
    return structure(name).partner


def canonical_name(text: str) -> str:
    """Spell a name as the table does, or else in lower case with underscores and the side last.

    >>> canonical_name("Left Kidney"), canonical_name("gall-bladder"), canonical_name("l3")
    ('kidney_left', 'gallbladder', 'vertebrae_L3')
    """
    plain = _plain(text)
    return _spellings(len(STRUCTURES)).get(plain, plain)


@lru_cache(maxsize=1)
def _spellings(entries: int) -> dict[str, str]:
    """``entries`` is part of the key, so that one that is added to the table is seen."""
    return {
        _plain(spelling): entry.name
        for entry in STRUCTURES.values()
        for spelling in (entry.name, *entry.synonyms, *([entry.level] if entry.level else []))
    }


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
    sides = [_SIDE_WORDS[word] for word in words if word in _SIDE_WORDS]
    return "_".join([word for word in words if word not in _SIDE_WORDS] + sides)


def match_names(texts: str | Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """The members of ``known`` that ``texts`` mean, once each. A group stands for those of its members."""
    names: list[str] = []
    for text in [texts] if isinstance(texts, str) else texts:
        spelling = canonical_name(text)
        sides = (f"{spelling}_left", f"{spelling}_right")
        members = [name for name in known if spelling in (ALL, *structure(name).groups) or name in sides]
        is_own = spelling in map(canonical_name, known)
        names += members if members and not is_own else [match_name(text, known)]
    return tuple(dict.fromkeys(names))


def match_name(text: str, known: Iterable[str], *, what: str = "organ") -> str:
    """Return the member of ``known`` that ``text`` means, or refuse with the nearest ones."""
    by_spelling = {canonical_name(name): name for name in known}
    wanted = canonical_name(text)
    if wanted in by_spelling:
        return by_spelling[wanted]
    near = [by_spelling[name] for name in get_close_matches(wanted, by_spelling, n=2)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"Unknown {what} {text!r}.{hint} Choose from: {', '.join(by_spelling.values())}.")
