"""Organ outlines and extents, from landmarks."""

from collections.abc import Mapping

import numpy as np

from organloc.core.scout import Scout, View
from organloc.scout.aam.fitting import CONSTANT_INPUT, Aam
from organloc.scout.consensus import VIEW_INDICES
from organloc.scout.landmarks import LUNGS, NAMES, OUTLINES, SCOUT_ORGANS

POINTS_PER_SEGMENT = 8
DOME_RISE = 0.15  # of its width
LUNG_CORNERS = ("lung_corner", "diaphragm_end", "heart_diaphragm")  # how the names of sharp ones begin


def outline(view: View, organ: str, landmarks: np.ndarray) -> np.ndarray:
    """A closed curve through an organ's landmarks in one view, smooth but for the corners of the lungs."""
    indices = np.array(OUTLINES[view][organ]) - 1
    points = landmarks[indices]
    chords = np.roll(points, -1, axis=0) - points
    lengths = np.maximum(np.linalg.norm(chords, axis=1, keepdims=True), 1e-6)
    # Tangents halve the turn at each point. Scaled by each chord's own length, they never make a loop.
    tangents = chords / lengths + np.roll(chords / lengths, 1, axis=0)
    tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1)
    sharp = np.array([[organ in LUNGS and NAMES[view][index].startswith(LUNG_CORNERS)] for index in indices])
    leaving = np.where(sharp, chords, tangents * lengths)
    arriving = np.where(np.roll(sharp, -1, axis=0), chords, np.roll(tangents, -1, axis=0) * lengths)
    t = np.linspace(0, 1, POINTS_PER_SEGMENT, endpoint=False)[:, None, None]
    curve = points + t**2 * (3 - 2 * t) * chords + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    # Between two corners lies a dome of the diaphragm, which has no landmark of its own.
    domes = (sharp & np.roll(sharp, -1, axis=0)) * np.abs(chords[:, :1])
    curve[..., 1:] += 4 * t * (1 - t) * DOME_RISE * domes
    return curve.swapaxes(0, 1).reshape(-1, 2)


def landmark_bounds(view: View, points: np.ndarray) -> np.ndarray:
    """(..., organ, 2, 2): the extent of each organ's own landmarks, among all ``points`` (..., 34, 2)."""
    own = [
        points[..., VIEW_INDICES[view].start + np.array(OUTLINES[view][organ]) - 1, :]
        for organ in SCOUT_ORGANS
    ]
    return np.stack([np.stack([each.min(axis=-2), each.max(axis=-2)], axis=-2) for each in own], axis=-3)


def overhang_inputs(aam: Aam, points: np.ndarray, view: View, scouts: Mapping[View, Scout]) -> np.ndarray:
    """What predicts how far shadows reach past ``points`` (34, 2): the shape, and the side of the tube.

    From the side, the lung nearer to the tube casts the outline and the other a smaller shadow within it.
    That matters only where a second view is there to undo each lung's magnification.
    """
    tube = np.zeros(2)
    if len(scouts) > 1:
        off_centre = points[VIEW_INDICES[view], 0].mean() - scouts[view].centre
        tube += scouts[view].source_side * np.array([CONSTANT_INPUT, off_centre])
    return aam.inputs(points, [tube])
