"""Organ outlines and extents, from landmarks."""

import numpy as np

from organloc.reading.scout import View
from organloc.scout.consensus import VIEW_INDICES
from organloc.scout.landmarks import NAMES, OUTLINES, SCOUT_ORGANS

POINTS_PER_SEGMENT = 8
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
    sharp = np.array(
        [[organ != "heart" and NAMES[view][index].startswith(LUNG_CORNERS)] for index in indices]
    )
    leaving = np.where(sharp, chords, tangents * lengths)
    arriving = np.where(np.roll(sharp, -1, axis=0), chords, np.roll(tangents, -1, axis=0) * lengths)
    t = np.linspace(0, 1, POINTS_PER_SEGMENT, endpoint=False)[:, None, None]
    curve = points + t**2 * (3 - 2 * t) * chords + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    return curve.swapaxes(0, 1).reshape(-1, 2)


def landmark_bounds(view: View, points: np.ndarray) -> np.ndarray:
    """(..., organ, 2, 2): the extent of each organ's own landmarks, among all ``points`` (..., 34, 2)."""
    own = [
        points[..., VIEW_INDICES[view].start + np.array(OUTLINES[view][organ]) - 1, :]
        for organ in SCOUT_ORGANS
    ]
    return np.stack([np.stack([each.min(axis=-2), each.max(axis=-2)], axis=-2) for each in own], axis=-3)
