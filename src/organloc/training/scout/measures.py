"""The errors of one result against its references, in millimetres. What was missed is never left out."""

from collections.abc import Sequence

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.results import Status
from organloc.core.scout import ACROSS_AXIS, View
from organloc.scout.boxes import imaged_extent, inside
from organloc.scout.landmarks import LUNGS
from organloc.scout.result import ScoutResult
from organloc.training.scout.pair import LabelledPair, LabelledView

FAR_OFF = 40.0  # mm: a landmark that is called found and is this far out is a false one


def true_status(pair: LabelledPair, organs: Sequence[str] = LUNGS) -> Status | None:
    """Whether the scouts show all, some or none of ``organs``; None where the references do not tell."""
    if not pair.simulated and not pair.boxes:
        return None
    if pair.simulated and not any(
        each.shadows[organ].any() if organ in each.shadows else organ in each.extents
        for each in pair.views.values()
        for organ in organs
    ):
        return "absent"
    box = true_box(pair, organs)
    ends = np.array([imaged_extent(each.scout)[:, 1] for each in pair.views.values()])
    return "complete" if ends.min() < box.min[2] and box.max[2] < ends.max() else "truncated"


def true_box(pair: LabelledPair, organs: Sequence[str]) -> Box:
    """The box round ``organs``, with NaN for a wall that is unknown."""
    return Box.union(pair.boxes.get(organ, Box.from_walls(np.full(6, np.nan))) for organ in organs)


def landmark_errors(labelled: LabelledView, positions: np.ndarray | None) -> np.ndarray:
    """The distance to each reference in the image, else NaN. A miss counts from the image's centre."""
    field = imaged_extent(labelled.scout)
    errors = np.linalg.norm(
        labelled.landmarks - (field.mean(axis=0) if positions is None else positions), axis=1
    )
    return np.where(inside(labelled.landmarks, field), errors, np.nan)


def positions_in(result: ScoutResult, view: View) -> np.ndarray | None:
    return np.array([mark.position for mark in result.landmarks[view]]) if result.landmarks[view] else None


def wall_errors(pair: LabelledPair, result: ScoutResult, organs: Sequence[str]) -> np.ndarray:
    """(2, 3): how far each wall round ``organs`` is from the truth. A missed one takes the scouts' edges."""
    fields = {view: imaged_extent(scout) for view, scout in result.scouts.items()}
    edges = np.full((2, 3), np.nan)
    edges[:, 2] = min(field[0, 1] for field in fields.values()), max(field[1, 1] for field in fields.values())
    for view, field in fields.items():
        edges[:, ACROSS_AXIS[view]] = field[:, 0]
    found = Box.union(result[organ].box or Box.from_walls(edges) for organ in organs).walls
    return np.abs(np.where(np.isnan(found), edges, found) - true_box(pair, organs).walls)


def held(pair: LabelledPair, result: ScoutResult, organ: str) -> float:
    """100 if the safe box holds the whole organ, else 0; NaN unless the scouts show all of it."""
    if true_status(pair, [organ]) != "complete":
        return np.nan
    safe_box = result[organ].safe_box
    return 100.0 * (
        safe_box is not None and not (OUTWARD * (pair.boxes[organ].walls - safe_box.walls) > 0).any()
    )


def spare_length(pair: LabelledPair, plan: Box, organs: Sequence[str]) -> np.ndarray:
    """How far a plan runs past the lower and the upper end of ``organs``; negative where it cuts them."""
    return (OUTWARD * (plan.walls - true_box(pair, organs).walls))[:, 2]


def false_landmarks(labelled: LabelledView, result: ScoutResult) -> int:
    """How many are called found, though far from their reference or in a view without lungs."""
    marks = result.landmarks[labelled.scout.view]
    lungless = bool(labelled.shadows) and not any(
        labelled.shadows[lung].any() for lung in LUNGS if lung in labelled.shadows
    )
    return sum(
        bool(lungless or np.linalg.norm(labelled.landmarks[mark.number - 1] - mark.position) > FAR_OFF)
        for mark in marks
        if not mark.inferred
    )
