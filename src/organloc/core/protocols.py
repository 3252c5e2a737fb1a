"""Scan protocols: the organs that a scan must hold, and margins round them. Plans and audits share them."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.core.files import PathLike
from organloc.core.geometry import SIDES
from organloc.core.structures import canonical_name, group, match_name, match_names

FORMAT_VERSION = 1
BUNDLED = Path(__file__).with_suffix(".toml")
LARGEST_MARGIN = 500.0  # mm

_ALL_SIDES = (*SIDES[0], *SIDES[1])
_SIDE_WORDS = {"top": "superior", "cranial": "superior", "bottom": "inferior", "caudal": "inferior"}
_MM_PER_UNIT = {"": 1, "mm": 1, "cm": 10}


@dataclass(frozen=True)
class Protocol:
    name: str
    organs: tuple[str, ...]
    margins: Mapping[str, float] = field(default_factory=dict)  # mm, by the names in ``geometry.SIDES``

    @property
    def wall_margins(self) -> np.ndarray:
        """Shape (2, 3), for ``Box.grown``."""
        return np.array([[self.margins.get(side, 0.0) for side in sides] for sides in SIDES])

    def organs_among(self, known: Iterable[str]) -> tuple[str, ...]:
        """This protocol's organs, spelled as a model with the organs ``known`` spells them."""
        known = list(known)
        names = match_names(self.organs, known)
        for name in (name for organ in self.organs for name in group(canonical_name(organ))):
            match_name(name, known)  # half of a pair will not do
        return names


ProtocolSource = PathLike | Mapping[str, Protocol] | None


def load_protocols(source: ProtocolSource = None) -> dict[str, Protocol]:
    """The bundled protocols, with those of a TOML file, or of a mapping, added or put in their place."""
    if source is None:
        source = {}
    added = source if isinstance(source, Mapping) else _read(Path(source))
    bundled = _bundled()
    spellings = {canonical_name(name): name for name in bundled}
    return bundled | {spellings.get(canonical_name(name), name): each for name, each in added.items()}


def find_protocol(name: str, source: ProtocolSource = None) -> Protocol:
    protocols = load_protocols(source)
    return protocols[match_name(name, protocols, what="protocol")]


@cache
def _bundled() -> dict[str, Protocol]:
    return _read(BUNDLED)


def _read(path: Path) -> dict[str, Protocol]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " "))
    except OSError as error:
        raise InputError(f"Cannot read the protocols {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and decimals a point."
        ) from error
    version = content.pop("format", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(f"{path} has format {version!r}, but this release reads format {FORMAT_VERSION}.")
    if not content:
        raise InputError(f"{path} holds no protocols. Start each with its name in brackets, such as [liver].")
    protocols: dict[str, Protocol] = {}
    for name, table in content.items():
        try:
            if canonical_name(name) in map(canonical_name, protocols):
                raise InputError("An earlier protocol has the same name.")
            protocols[name] = _protocol(name, table)
        except InputError as error:
            raise InputError(f"{path}, protocol {name!r}: {error}") from None
    return protocols


def _protocol(name: str, table: Any) -> Protocol:
    if not isinstance(table, dict):
        raise InputError("Start each protocol with its name in single brackets, such as [liver].")
    settings = _keyed(table, ("organs", "margins"), {"organ": "organs", "margin": "margins"}, "setting")
    organs = settings.get("organs", [])
    organs = [organs] if isinstance(organs, str) else organs
    if not isinstance(organs, list) or not all(isinstance(organ, str) for organ in organs):
        raise InputError(f'organs must be names, such as ["liver", "spleen"], not {organs!r}.')
    names = tuple(part.strip() for organ in organs for part in re.split("[,;]", organ) if part.strip())
    if not names:
        raise InputError('It names no organs. Add a line such as organs = ["liver"].')
    margins = settings.get("margins", {})
    if not isinstance(margins, dict):
        margins = dict.fromkeys(_ALL_SIDES, margins)
    by_side = _keyed(margins, _ALL_SIDES, _SIDE_WORDS, "side")
    return Protocol(name, names, {side: _millimetres(margin) for side, margin in by_side.items()})


def _keyed(table: dict[str, Any], keys: Iterable[str], synonyms: dict[str, str], what: str) -> dict[str, Any]:
    """``table`` with its keys spelled as in ``keys``."""
    keyed = {}
    for typed, value in table.items():
        key = match_name(synonyms.get(canonical_name(typed), typed), keys, what=what)
        if key in keyed:
            raise InputError(f"The {what} {key} is given twice.")
        keyed[key] = value
    return keyed


def _millimetres(margin: Any) -> float:
    """From a number, or from text such as "10 mm" or "1.5 cm"."""
    typed = re.fullmatch(r"\s*(\d*\.?\d+)\s*(mm|cm|)\s*", str(margin).lower())
    if typed is None or float(typed[1]) * _MM_PER_UNIT[typed[2]] > LARGEST_MARGIN:
        raise InputError(f"A margin must be from 0 to {LARGEST_MARGIN:.0f} mm, such as 7.5, not {margin!r}.")
    return float(typed[1]) * _MM_PER_UNIT[typed[2]]
