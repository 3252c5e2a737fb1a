"""The signs that an organ is really there. Forests vote for a box whether it is or not."""

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.raster import Raster
from organloc.ct.forest.voters import is_within
from organloc.ct.forest.votes import Tally

APPEARANCE_LENGTH = 8
SUREST_VOXELS = 20
NEIGHBOURHOOD = 100.0  # mm round an organ; a whole-body scan's head and legs lie beyond it
EDGE = 3.0  # mm: a wall this near the edge of the scan may not be in it
DEPTH_SCALE = 20.0  # mm


def appearance(fine: Tally, confidence: Raster) -> np.ndarray:
    """How the place looks to the local forest, on logarithmic scales. Each organ has its own typical values.

    The spread of each wall, the belief of the voxels surest to be in the organ, and the mean belief under
    the map.
    """
    surest = 0.02 + 0.96 * np.sort(fine.inside)[-SUREST_VOXELS:].mean()
    weights = confidence.values_at(fine.points) ** 2
    belief = (weights @ fine.inside + 0.05) / (weights.sum() + 1)
    return np.log([*fine.spread.ravel(), surest / (1 - surest), belief])


def evidence(rough: Tally, fine: Tally, unusual: np.ndarray, scan: Box, *, is_removable: bool) -> np.ndarray:
    """Numbers that mean the same for every organ. ``unusual`` is its appearance less the typical one."""
    spreads, (surest, belief) = unusual[:6], unusual[6:]
    wall_is_shown = OUTWARD * (scan.walls - fine.box.walls) > EDGE
    depth = np.minimum(rough.box.walls[1] - scan.min, scan.max - rough.box.walls[0]).min()
    near = is_within(rough.box.grown(NEIGHBOURHOOD), rough.points)
    familiarity = np.average(rough.inside, weights=near + 1e-3)
    return np.array(
        [
            np.average(spreads, weights=wall_is_shown.ravel() + 1e-6),
            surest * _shown_share(fine.box, scan),
            belief,
            rough.box.iou(fine.box),  # do the two steps agree?
            np.tanh(depth / DEPTH_SCALE),  # does the rest of the body put it in the scan?
            0.0 if is_removable else _shown_share(rough.box, scan) ** 2,  # and does everyone have one?
            np.log(familiarity + 0.02),  # is this the kind of body part that was trained on?
        ]
    )


def _shown_share(box: Box, scan: Box) -> float:
    shown = box.intersection(scan)
    return 0.0 if shown is None else float((shown.size / box.size).prod())
