"""Choosing the voxels that vote, or that a forest learns from. All are points of shape (n, 3), in mm."""

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster

BODY_SPACING = 12.0  # mm
BODY_GREY = 30  # between air and fat
SCATTER = 10.0  # mm by which chosen voxels are moved, so that they see each wall from both sides
SURELY_INSIDE, TIP_VOTERS, TIP_STEP = 0.7, 8, 8.0  # a belief; voters at each wall; mm


def body_points(tissue: Raster, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points in and near tissue. Air far from the body knows nothing."""
    steps = np.ceil(BODY_SPACING / tissue.spacing).astype(int)
    cells = np.argwhere(tissue.values[:: steps[0], :: steps[1], :: steps[2]] > BODY_GREY)
    return within(tissue.box, jittered(tissue.box.min + (cells * steps + 0.5) * tissue.spacing, count, rng))


def confident_points(confidence: Raster, threshold: float, scan: Box) -> np.ndarray:
    """The centres of the map's voxels that reach ``threshold`` and lie in or near the scan."""
    cells = np.argwhere(confidence.values >= threshold)
    return within(scan.grown(SCATTER), confidence.box.min + (cells + 0.5) * confidence.spacing)


def jittered(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """``count`` points, drawn evenly from ``points`` and moved a little; none if there are none."""
    if not len(points):
        return points
    drawn = ((np.arange(count) + rng.random()) * len(points) / max(count, 1)).astype(int)
    return points[drawn] + rng.normal(0, SCATTER, (count, 3))


def is_within(box: Box, points: np.ndarray) -> np.ndarray:
    return np.all((points >= box.min) & (points < box.max), axis=1)


def within(box: Box, points: np.ndarray) -> np.ndarray:
    return points[is_within(box, points)]


def beyond_tips(box: Box, points: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Points just past the outermost voters, at each wall, that the forest believes to be in the organ.

    Only those in ``box`` count: from one in a neighbour that looks alike, the box would run away.
    """
    own = points[(inside > SURELY_INSIDE) & is_within(box, points)]
    directions = np.vstack([-np.eye(3), np.eye(3)])
    outermost = np.argsort(directions @ own.T, axis=1)[:, -TIP_VOTERS:]
    return (own[outermost] + TIP_STEP * directions[:, None]).reshape(-1, 3)
