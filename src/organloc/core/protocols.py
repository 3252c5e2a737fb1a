"""Scan protocols: the organs that a scan must hold, and margins round them. Plans and audits share them."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
AUTO = "auto"
MATCHED = {"protocol_name": "ProtocolName", "study_description": "StudyDescription"}  # by their settings
LARGEST_MARGIN = 500.0  # mm

_ALL_SIDES = (*SIDES[0], *SIDES[1])
_SIDE_WORDS = {"top": "superior", "cranial": "superior", "bottom": "inferior", "caudal": "inferior"}
_SETTING_WORDS = {"organ": "organs", "margin": "margins"} | {
    word.lower(): key for key, word in MATCHED.items()
}
_MM_PER_UNIT = {"": 1, "mm": 1, "cm": 10}


@dataclass(frozen=True)
class Protocol:
    name: str
    organs: tuple[str, ...]
    margins: Mapping[str, float] = field(default_factory=dict)  # mm, by the names in ``geometry.SIDES``
    tolerance: float = 0.0  # mm by which an audit lets a margin be missed, if that is more than our own error
    # By DICOM keyword, the texts that mark a scan as one of this protocol. * stands for anything.
    matches: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    origin: str = field(default="", repr=False, compare=False)  # the file and the line of its organs

    @property
    def wall_margins(self) -> np.ndarray:
        """Shape (2, 3), for ``Box.grown``."""
        return np.array([[self.margins.get(side, 0.0) for side in sides] for sides in SIDES])

    def organs_among(self, known: Iterable[str]) -> tuple[str, ...]:
        """This protocol's organs, spelled as a model with the organs ``known`` spells them."""
        known = list(known)
        try:
            for name in (name for organ in self.organs for name in group(canonical_name(organ))):
                match_name(name, known)  # half of a pair will not do
            return match_names(self.organs, known)
        except InputError as error:
            where = "" if self.origin.startswith(str(BUNDLED)) else self.origin
            raise InputError(
                f"Cannot use the protocol {self.name}{where and f' ({where})'}. {error}"
            ) from None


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


def named_protocols(
    names: str | Iterable[str], source: ProtocolSource, organs: Iterable[str]
) -> tuple[Protocol, ...]:
    """Those to choose among. "auto" means a user's, and each bundled one that ``organs`` suffice for."""
    known, organs = load_protocols(source), list(organs)
    chosen: dict[str, Protocol] = {}
    for name in [names] if isinstance(names, str) else names:
        is_auto = canonical_name(name) == AUTO
        for protocol in known.values() if is_auto else [find_protocol(name, known)]:
            with suppress(*[InputError] * (is_auto and protocol in _bundled().values())):
                protocol.organs_among(organs)
                chosen[protocol.name] = protocol
    if names and not chosen:
        raise InputError(
            "The model knows the organs of no protocol. Write your own, and name it with --protocols."
        )
    return tuple(chosen.values())


@cache
def _bundled() -> dict[str, Protocol]:
    return _read(BUNDLED)


def _read(path: Path) -> dict[str, Protocol]:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
        content = tomllib.loads(text)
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
        raise InputError(
            f"{_where(path, text, 'format')} has format {version!r}, but this release reads format "
            f"{FORMAT_VERSION}."
        )
    if not content:
        raise InputError(f"{path} holds no protocols. Start each with its name in brackets, such as [liver].")
    protocols: dict[str, Protocol] = {}
    for name, table in content.items():
        reached: list[str] = []
        try:
            if canonical_name(name) in map(canonical_name, protocols):
                raise InputError("An earlier protocol has the same name.")
            if canonical_name(name) == AUTO:
                raise InputError(f"The name {AUTO} stands for a choice among all protocols. Take another.")
            protocols[name] = replace(
                _protocol(name, table, reached), origin=_where(path, text, name, "organ")
            )
        except InputError as error:
            raise InputError(f"{_where(path, text, name, *reached)}, protocol {name!r}: {error}") from None
    return protocols


def _where(path: Path, text: str, *keys: str) -> str:
    """The file and the line of the last of ``keys``, each of which follows the one before."""
    at = 0
    for key in keys:
        pattern = rf"^[^#\n]*?(?<![^\s\[{{,.\"'])({re.escape(key)})\w*[\"']?\s*[=\].]"
        if found := re.compile(pattern, re.MULTILINE | re.IGNORECASE).search(text, at):
            at = found.start()
    return f"{path}, line {text.count(chr(10), 0, at) + 1}"


def _protocol(name: str, table: Any, reached: list[str]) -> Protocol:
    """``reached`` is left with the keys that lead to whatever is refused."""
    if not isinstance(table, dict):
        raise InputError("Start each protocol with its name in single brackets, such as [liver].")
    settings: dict[str, Any] = {}
    for key, value in _keyed(
        table, ("organs", "margins", "tolerance", *MATCHED), _SETTING_WORDS, "setting", reached
    ):
        if key == "organs":
            parts = (part.strip() for organ in _texts(key, value) for part in re.split("[,;]", organ))
            settings[key] = tuple(filter(None, parts))
        elif key == "margins":
            margins = value if isinstance(value, dict) else dict.fromkeys(_ALL_SIDES, value)
            sides = _keyed(margins, _ALL_SIDES, _SIDE_WORDS, "side", reached if margins is value else [])
            settings[key] = {side: _millimetres(margin) for side, margin in sides}
        elif key == "tolerance":
            settings[key] = _millimetres(value)
        else:
            settings.setdefault("matches", {})[MATCHED[key]] = tuple(filter(str.strip, _texts(key, value)))
    if not settings.get("organs"):
        raise InputError('It names no organs. Add a line such as organs = ["liver"].')
    return Protocol(name, **settings)


def _texts(key: str, value: Any) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise InputError(f'{key} must be names in quotes, such as ["one", "another"], not {value!r}.')
    return texts


def _keyed(
    table: dict[str, Any], keys: Iterable[str], synonyms: dict[str, str], what: str, reached: list[str]
) -> Iterator[tuple[str, Any]]:
    """The entries of ``table``, with its keys spelled as in ``keys``."""
    seen = set()
    for typed, value in table.items():
        reached.append(typed)
        key = match_name(synonyms.get(canonical_name(typed), typed), keys, what=what)
        if key in seen:
            raise InputError(f"The {what} {key} is given twice.")
        seen.add(key)
        yield key, value
        reached.pop()


def _millimetres(margin: Any) -> float:
    """From a number, or from text such as "10 mm" or "1.5 cm"."""
    typed = re.fullmatch(r"\s*(\d*\.?\d+)\s*(mm|cm|)\s*", str(margin).lower())
    if typed is None or float(typed[1]) * _MM_PER_UNIT[typed[2]] > LARGEST_MARGIN:
        raise InputError(f"A margin must be from 0 to {LARGEST_MARGIN:.0f} mm, such as 7.5, not {margin!r}.")
    return float(typed[1]) * _MM_PER_UNIT[typed[2]]
