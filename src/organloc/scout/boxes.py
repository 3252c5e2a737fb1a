"""From an organ's shadows in one view or two to its box in patient space, and back."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from organloc.core.geometry import OUTWARD, SIDES, Box
from organloc.core.scout import ACROSS_AXIS, Scout, View

EDGE_TOLERANCE = 4.0  # mm: a shadow that comes this close to the edge of the image is cut by it
DEPTH_ROUNDS = 3  # each view's depth comes from the other's; a round shrinks the error about tenfold


def views_key(views: Iterable[str]) -> str:
    """Name a set of views: "ap", "lateral" or "ap+lateral"."""
    return "+".join(sorted(views))


def imaged_extent(scout: Scout) -> np.ndarray:
    """The low and the high position (2, 2) of all that is not padding."""
    imaged = np.isfinite(scout.values)
    columns, rows = np.flatnonzero(imaged.any(axis=0)), np.flatnonzero(imaged.any(axis=1))
    return scout.position_of(
        np.array([[columns[0] - 0.5, rows[-1] + 0.5], [columns[-1] + 0.5, rows[0] - 0.5]])
    )


def inside(positions: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Which of ``positions`` (..., 2) lie in ``extent`` (2, 2). NaN does not."""
    return ((positions >= extent[0]) & (positions <= extent[1])).all(axis=-1)


def rectangle(extent: np.ndarray) -> np.ndarray:
    """The closed path (5, 2) round a (2, 2) extent."""
    return np.column_stack([extent[[0, 1, 1, 0, 0], 0], extent[[0, 0, 1, 1, 0], 1]])


def turned_walls(margins: np.ndarray, flipped: ArrayLike) -> np.ndarray:
    """``margins`` (2, 3) of the patient's sides, for a header whose ``flipped`` axes run the other way."""
    return np.where(flipped, margins[::-1], margins)


def seen_part(shadow: np.ndarray, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of a (2, 2) extent that is in the image, and which of its walls are the image's edges."""
    cut = OUTWARD * (field - shadow) <= EDGE_TOLERANCE
    return np.where(cut, field, shadow), cut


def box_from_shadows(
    shadows: Mapping[View, np.ndarray], scouts: Mapping[View, Scout], fields: Mapping[View, np.ndarray]
) -> tuple[Box, tuple[str, ...]]:
    """The box of an organ, and the sides where it is cut, from the (2, 2) extents of its shadows.

    ``fields`` holds each view's ``imaged_extent``. With one view there is no depth, so the organ is taken
    to lie at the centre of rotation, and the axis that the view looks along is NaN.
    """
    walls, cut = np.full((2, 3), np.nan), np.zeros((2, 3), bool)
    ends, ends_cut = [], []
    for view, shadow in shadows.items():
        seen, at_edge = seen_part(shadow, fields[view])
        walls[:, ACROSS_AXIS[view]], cut[:, ACROSS_AXIS[view]] = seen[:, 0], at_edge[:, 0]
        ends.append(seen[:, 1])
        ends_cut.append(at_edge[:, 1])
    for end, (z, is_cut) in enumerate(zip(np.transpose(ends), np.transpose(ends_cut), strict=True)):
        farthest = np.argmax(OUTWARD[end] * z)
        # A view that the organ runs out of tells only that it reaches at least that far.
        cut[end, 2] = is_cut[farthest]
        walls[end, 2] = z[farthest] if is_cut.any() else z.mean()

    magnified = walls.copy()
    for _ in range(DEPTH_ROUNDS):
        for view in shadows:
            scout, axis = scouts[view], ACROSS_AXIS[view]
            scale = _magnification(view, walls, scouts)
            walls[:, axis] = scout.centre + (magnified[:, axis] - scout.centre) / scale
    return Box.from_walls(walls), tuple(np.array(SIDES).T[cut.T].tolist())


def shadow_of_box(box: Box, view: View, scouts: Mapping[View, Scout]) -> np.ndarray:
    """Where ``box`` appears in a view, as a (2, 2) extent: the inverse of ``box_from_shadows``."""
    scout, shadow = scouts[view], box.walls[:, [ACROSS_AXIS[view], 2]]
    shadow[:, 0] = scout.centre + (shadow[:, 0] - scout.centre) * _magnification(view, box.walls, scouts)
    return shadow


def _magnification(view: View, walls: np.ndarray, scouts: Mapping[View, Scout]) -> float:
    """How much wider than life the middle of a box looks; 1 where its depth is unknown."""
    other: View = "lateral" if view == "ap" else "ap"
    depth = walls[:, ACROSS_AXIS[other]].mean()
    if other not in scouts or np.isnan(depth):
        return 1.0
    scout = scouts[view]
    return scout.source_distance / (
        scout.source_distance - scout.source_side * (depth - scouts[other].centre)
    )
