"""What every layout is read into: which files hold which organs. No voxel is read to make one."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from organloc.core.errors import InputError
from organloc.core.geometry import Box
from organloc.core.structures import STRUCTURES, canonical_name
from organloc.training.datasets.case import Labeller

Split = Literal["train", "validation"]

MAX_LISTING_BYTES = 64 * 2**20
SPLITS: dict[str, Split] = {"train": "train", "training": "train"}
SPLITS |= dict.fromkeys(["validation", "val", "valid", "test", "testing"], "validation")
LABELLERS: dict[str, Labeller] = {"people": "people", "human": "people", "manual": "people", "model": "model"}


@dataclass(frozen=True)
class Mask:
    path: Path
    value: int | None = None  # None: every voxel above one half


@dataclass(frozen=True)
class Label:
    """One organ in one scan. Its box is measured on its masks, unless one is stated."""

    masks: tuple[Mask, ...] = ()
    box_is_stated: bool = False
    box: Box | None = None
    cut: tuple[str, ...] | None = None  # None: to be found
    box_by: Labeller = "people"
    mask_by: Labeller = "people"


@dataclass(frozen=True)
class Entry:
    id: str
    image: Path
    labels: dict[str, Label]  # an organ that is left out is unlabelled
    patient: str = ""
    split: Split | None = None
    details: dict[str, Any] = field(default_factory=dict)  # further fields of its Case


@dataclass(frozen=True)
class Listing:
    organs: tuple[str, ...]
    entries: list[Entry]
    usual_organs: tuple[str, ...] = ()  # what to read when none are asked for, if not all
    not_ct: tuple[str, ...] = ()  # the cases that were passed over


def labels_from(masks: Mapping[str, Iterable[Mask]]) -> dict[str, Label]:
    """Name masks as organloc does, and add the organs whose parts are all there."""
    named: dict[str, tuple[Mask, ...]] = {}
    for name, own in masks.items():
        named[canonical_name(name)] = (*named.get(canonical_name(name), ()), *own)
    for whole, parts in ((entry.name, entry.parts) for entry in STRUCTURES.values()):
        if parts and whole not in named and all(part in named for part in parts):
            named[whole] = tuple(mask for part in parts for mask in named[part])
    return {name: Label(own) for name, own in named.items()}


def organs_in(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for entry in entries for name in entry.labels))


def split_named(text: object, where: str) -> Split | None:
    return _one_of(SPLITS, text, f"{where}: the split", "train, validation or test")


def labeller_named(text: object, where: str) -> Labeller:
    return _one_of(LABELLERS, text, f"{where}: the labeller", "people or model") or "people"


def checked_box(walls: Any, where: str) -> Box:
    box = Box.from_walls(walls)
    for axis, low, high in zip("xyz", box.min, box.max, strict=True):
        if not 0 < high - low < float("inf"):
            raise InputError(f"{where}: {axis} runs from {low:g} to {high:g}; its min must be below its max.")
    return box


def path_in(folder: Path, text: str) -> Path:
    """A path as a listing gives it: relative to its folder, and perhaps typed on Windows."""
    return folder / Path(text.strip().replace("\\", "/")).expanduser()


def read_listing_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_LISTING_BYTES:
        raise InputError(f"{path} is larger than the {MAX_LISTING_BYTES // 2**20} MiB that a listing may be.")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    content = read_listing_file(path)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _one_of(choices: Mapping[str, Any], text: object, subject: str, expected: str) -> Any:
    word = "" if text is None else str(text).strip().casefold()
    if word and word not in choices:
        raise InputError(f"{subject} is {text!r}; write {expected}.")
    return choices.get(word)
