"""Landmarks that a user placed on scouts in 3D Slicer (.mrk.json)."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np

from organloc.core.errors import InputError
from organloc.core.scout import ACROSS_AXIS, View
from organloc.core.structures import canonical_name, match_name
from organloc.scout.landmarks import NAMES

VIEW_WORDS: dict[str, View] = {
    **dict.fromkeys(("ap", "pa", "frontal", "coronal"), "ap"),
    **dict.fromkeys(("lat", "lateral", "sagittal"), "lateral"),
}
TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
TO_MM = {"mm": 1.0, "um": 1e-3}
FLAT = 3.0  # mm: points placed on one scout lie this close to its plane


def read_landmarks(files: Iterable[Path], views: Collection[View]) -> dict[View, np.ndarray]:
    """For each of ``views``, the positions (21 or 13, 2) that ``files`` give; NaN for those not placed."""
    landmarks = {view: np.full((len(NAMES[view]), 2), np.nan) for view in views}
    for file in files:
        for title, labels, points in _point_lists(file):
            usual = _plane_of(points) or _view_named(title) or _view_named(file.name)
            if usual is None and len(views) == 1:
                (usual,) = views
            for label, point in zip(labels, points, strict=True):
                try:
                    view, index = _identified(label, usual)
                except InputError as error:
                    raise InputError(f"{file}: {error}") from None
                if view not in landmarks:
                    raise InputError(f"{file} has {view} landmarks, but there is no {view} scout beside it.")
                position = point[[ACROSS_AXIS[view], 2]]
                if np.linalg.norm(landmarks[view][index] - position) > FLAT:
                    raise InputError(f"{file}: {view} landmark {index + 1} is placed twice. Keep one.")
                landmarks[view][index] = position
    return landmarks


def _point_lists(file: Path) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """The name, the labels and the LPS positions (n, 3) of each point list, without unplaced points."""
    try:
        for markup in json.loads(file.read_bytes())["markups"]:
            placed = [
                point
                for point in markup.get("controlPoints", ())
                if point.get("positionStatus", "defined") == "defined"
            ]
            if markup["type"] == "Fiducial" and placed:
                units = markup.get("coordinateUnits", "mm")  # a name, or a coded term that starts with it
                scale = TO_MM[units if isinstance(units, str) else units[0]]
                points = np.array([point["position"] for point in placed], float).reshape(len(placed), 3)
                points *= np.multiply(scale, TO_LPS[markup.get("coordinateSystem", "LPS")])
                yield str(markup.get("name", "")), [str(point["label"]) for point in placed], points
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{file} is not a 3D Slicer point list that can be read: {error!r}.") from error


def _plane_of(points: np.ndarray) -> View | None:
    """The view in whose plane all the points lie, if just one."""
    flat = [view for view, across in ACROSS_AXIS.items() if np.ptp(points[:, 1 - across]) <= FLAT]
    return flat[0] if len(flat) == 1 else None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())


def _view_named(text: str) -> View | None:
    named = {VIEW_WORDS[word] for word in _words(text) if word in VIEW_WORDS}
    return named.pop() if len(named) == 1 else None


def _identified(label: str, usual: View | None) -> tuple[View, int]:
    """The view and the index that a label means: "6", "AP-6", "F_1-6" or "right lung top"."""
    words = _words(label)
    name = canonical_name(" ".join(word for word in words if word not in VIEW_WORDS and not word.isdecimal()))
    homes = [view for view, names in NAMES.items() if name in names]
    view = homes[0] if len(homes) == 1 else _view_named(label) or usual
    if view is None:
        raise InputError(f"Cannot tell which view {label!r} is in. Put ap or lateral in the file's name.")
    numbers = [int(word) for word in words if word.isdecimal()]
    if view in homes or not numbers:
        index = NAMES[view].index(match_name(name or label, NAMES[view], what=f"{view} landmark"))
        if numbers and numbers[-1] != index + 1:
            raise InputError(f"The label {label!r} contradicts itself: {name} is number {index + 1}.")
        return view, index
    if not 1 <= numbers[-1] <= len(NAMES[view]):
        raise InputError(f"There is no {view} landmark {label!r}. They run from 1 to {len(NAMES[view])}.")
    return view, numbers[-1] - 1
