"""organloc's own layout: a JSON file that lists the cases."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from organloc.core.errors import InputError
from organloc.core.geometry import LPS_TO_RAS, SIDES, Box
from organloc.core.structures import canonical_name
from organloc.training.datasets.listing import (
    Entry,
    Label,
    Listing,
    Mask,
    checked_box,
    labeller_named,
    labels_from,
    organs_in,
    path_in,
    split_named,
)

CASE_KEYS = (
    "id",
    "image",
    "labels",
    "patient",
    "split",
    "source",
    "hu_window",
    "exact_spacing",
    "levels",
    "organs",
)
ORGAN_KEYS = ("box", "box_by", "mask_by", "cut")


def read_manifest(path: Path, content: dict[str, Any]) -> Listing:
    frame = str(content.get("frame", "LPS")).strip().upper()
    if frame not in ("LPS", "RAS"):
        raise InputError(f"{path}: the frame is {frame!r}; write LPS or RAS.")
    ids = content.get("label_ids") or {}
    try:
        values = {canonical_name(name): np.array(value, int).ravel().tolist() for name, value in ids.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'{path}: label_ids must map names to numbers, as in {{"liver": 1}}.') from None
    values.pop("background", None)
    if not isinstance(content["cases"], list):
        raise InputError(f"{path}: cases must be a list.")
    entries = [
        _entry(path.parent, case, values, frame, f"{path}, case {number}")
        for number, case in enumerate(content["cases"], 1)
    ]
    return Listing(tuple(dict.fromkeys([*values, *organs_in(entries)])), entries)


def _entry(folder: Path, case: Any, values: Mapping[str, list[int]], frame: str, where: str) -> Entry:
    case = _fields(case, CASE_KEYS, where)
    if not isinstance(case.get("image"), str):
        raise InputError(f"{where} names no image.")
    from_masks = {}
    if case.get("labels"):
        if not values:
            raise InputError(f"{where} has a label map, but no label_ids say which organ each value is.")
        file = path_in(folder, str(case["labels"]))
        from_masks = labels_from({name: [Mask(file, value) for value in own] for name, own in values.items()})
    organs = list(from_masks) if case.get("organs") is None else case["organs"]
    if isinstance(organs, list) and all(isinstance(name, str) for name in organs):
        organs = {name: {} for name in organs}
    if not isinstance(organs, dict):
        raise InputError(f"{where}: organs must be a list of names, or an object with a key for each.")
    labels = {}
    for name, stated in organs.items():
        masks = from_masks.get(canonical_name(name), Label()).masks
        labels[canonical_name(name)] = _label(
            {"box": None} if stated is None else stated, masks, frame, f"{where}, {name}"
        )
    window = case.get("hu_window")
    details = {
        "source": str(case.get("source") or ""),
        "hu_window": window and tuple(_numbers(window, 2, f"{where}: hu_window").tolist()),
        "exact_spacing": case.get("exact_spacing") is not False,
        "anchored_levels": str(case.get("levels")).strip().lower() != "estimated",
    }
    name, patient = ("" if case.get(key) is None else str(case[key]).strip() for key in ("id", "patient"))
    image, split = path_in(folder, case["image"]), split_named(case.get("split"), where)
    return Entry(name or case["image"], image, labels, patient, split, details)


def _label(stated: Any, masks: tuple[Mask, ...], frame: str, where: str) -> Label:
    stated = _fields(stated, ORGAN_KEYS, where)
    if stated.get("mask_by", "unstated") is None:
        masks = ()
    if "box" not in stated and not masks:
        raise InputError(f"{where} has neither a box nor a mask. Give it a box, or null if it is absent.")
    mask_by = labeller_named(stated.get("mask_by") or stated.get("box_by"), where)
    box_by = labeller_named(stated.get("box_by") or mask_by, where)
    box = None if stated.get("box") is None else _box(stated["box"], frame, where)
    return Label(masks, "box" in stated, box, _sides(stated.get("cut"), where), box_by, mask_by)


def _box(stated: Any, frame: str, where: str) -> Box:
    stated = _fields(stated, ("min", "max"), f"{where}: the box")
    box = checked_box(
        [_numbers(stated.get(end), 3, f"{where}: the box's {end}") for end in ("min", "max")], where
    )
    return Box.around(box.walls * LPS_TO_RAS.diagonal()[:3]) if frame == "RAS" else box


def _sides(cut: Any, where: str) -> tuple[str, ...] | None:
    if cut is None:
        return None
    sides = tuple(str(side).strip().casefold() for side in (cut if isinstance(cut, list) else [cut]))
    if not set(sides) <= {*SIDES[0], *SIDES[1]}:
        raise InputError(f"{where}: cut is {cut!r}; its sides are {', '.join(SIDES[0] + SIDES[1])}.")
    return sides


def _numbers(stated: Any, count: int, what: str) -> np.ndarray:
    try:
        return np.array(stated, float).reshape(count)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be {count} numbers, not {stated!r}.") from None


def _fields(stated: Any, known: tuple[str, ...], where: str) -> dict[str, Any]:
    """An object's fields. Those of the user's own are passed over, but not a misspelling of one of ours."""
    if not isinstance(stated, dict):
        raise InputError(f"{where} must be an object with keys such as {known[0]!r}, not {stated!r}.")
    fields = {key.strip().casefold(): value for key, value in stated.items()}
    for key in fields.keys() - known:
        if near := get_close_matches(key, [name for name in known if name not in fields], n=1, cutoff=0.8):
            raise InputError(f"{where} has the key {key!r}. Did you mean {near[0]!r}?")
    return fields
