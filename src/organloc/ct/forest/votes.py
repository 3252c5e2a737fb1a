"""From the votes of many voxels for one organ's box, to that box."""

from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import Box

FEWEST_VOTES = 8
SMALLEST_SIDE = 5.0  # mm
MEAN_SHIFT_STEPS = 3


@dataclass(frozen=True, eq=False)
class Tally:
    """What the most confident votes say. Arrays of walls have the shape (2, 3), in mm."""

    box: Box
    spread: np.ndarray  # joins how far those votes lie from each wall, and how far they expected to
    best_voters: np.ndarray  # (n, 3): the voxels that cast them
    boxes: np.ndarray  # (n, 2, 3): the best votes for the whole box, for the confidence map
    confidences: np.ndarray  # (n,)
    points: np.ndarray  # (voxels, 3): all that voted
    inside: np.ndarray  # (voxels,): the forest's belief that each is in the organ or, globally, in a patient


def tally(
    points: np.ndarray, walls: np.ndarray, variances: np.ndarray, inside: np.ndarray, *, best_share: float
) -> Tally:
    """Count the votes ``walls`` (6, voxels) of the voxels at ``points``.

    A voxel knows the walls near it far better than the others, so each wall takes its own best votes.
    """
    count = min(max(round(best_share * len(points)), FEWEST_VOTES), len(points))
    best = np.argpartition(variances, count - 1, axis=1)[:, :count]
    votes, weights = np.take_along_axis(walls, best, 1), 1 / np.take_along_axis(variances, best, 1)
    deviation = weights.mean(axis=1) ** -0.5
    found = _densest(votes, weights, deviation)
    scatter = np.average(np.abs(votes - found[:, None]), axis=1, weights=weights)

    confidences = 1 / variances.sum(axis=0)
    whole = np.argpartition(-confidences, count - 1)[:count]
    boxes = walls[:, whole].T
    boxes = boxes + (found - np.median(boxes, axis=0))
    return Tally(
        Box.from_walls(_opened(found.reshape(2, 3))),
        np.hypot(scatter, deviation).reshape(2, 3) / 2,
        points[best.ravel()],
        _opened(boxes.reshape(-1, 2, 3)),
        confidences[whole],
        points,
        inside,
    )


def _densest(votes: np.ndarray, weights: np.ndarray, width: np.ndarray) -> np.ndarray:
    """From the median of each row, climb towards its mode."""
    centre = np.median(votes, axis=1).astype(float)
    for _ in range(MEAN_SHIFT_STEPS):
        closeness = 1 / (1 + ((votes - centre[:, None]) / width[:, None]) ** 2)
        centre = np.average(votes, axis=1, weights=weights * closeness)
    return centre


def _opened(boxes: np.ndarray) -> np.ndarray:
    """Walls that are found one by one can cross; part them."""
    centres = boxes.mean(axis=-2, keepdims=True)
    sizes = np.maximum(np.diff(boxes, axis=-2), SMALLEST_SIDE)
    return centres + sizes * [[-0.5], [0.5]]
