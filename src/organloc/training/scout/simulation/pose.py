"""Random changes of build, posture and breath, as warps from the posed body back to the scanned one."""

import numpy as np
from scipy.special import expit

from organloc.core.geometry import Box
from organloc.training.scout.simulation.figure import Warp

BULGES, BULGE_RADII, BULGE_STRENGTH = 12, (30.0, 70.0), 0.15  # the last is a share of the radius


def random_pose(lungs: Box, rng: np.random.Generator) -> Warp:
    """Size, roll, lean, the spine's curves, each dome's height, the heart's size and place, and bulges.

    Parts move apart from one another, or a network would know its few dozen chests by heart.
    """
    centre, half = lungs.centre, lungs.size / 2
    scale = np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.055, 3))
    roll, lean, tilt = rng.normal(0, (0.07, 0.03, 0.05))
    linear = np.array([[1, -roll, lean], [roll, 1, tilt], [-lean, -tilt, 1]]) * scale
    bend = rng.normal(0, (4, 9))
    domes = rng.normal(0, 11) + rng.normal(0, 8, 2)
    heart = half * (0.15, -0.3, -0.2)
    heart_growth = rng.normal(0.02, 0.06) + rng.normal(0, 0.09, 3)
    waves = rng.normal(0, 1 / 70, (3, 6)).astype(np.float32)
    phases, heights = rng.uniform(0, 2 * np.pi, 6).astype(np.float32), rng.normal(0, 2.2, (6, 3))
    places = np.vstack([heart, half * rng.uniform((-1, -1, -1.1), (1, 1, 0.4), (BULGES, 3))])
    radii = np.append(65, rng.uniform(*BULGE_RADII, BULGES))
    pushes = BULGE_STRENGTH * radii[:, None] * rng.normal(0, (0.7, 0.7, 1), places.shape).clip(-2, 2)

    def warp(points: np.ndarray) -> np.ndarray:
        offsets = (points - centre) @ linear.T
        ripples = np.sin(offsets.astype(np.float32) @ waves + phases) @ heights
        offsets[..., :2] += bend * (1 - np.exp(-((offsets[..., 2:] / 170) ** 2)))
        squares = (offsets**2).sum(axis=-1, keepdims=True) - 2 * offsets @ places.T + (places**2).sum(axis=1)
        near = np.exp((-squares / (2 * radii**2)).astype(np.float32))
        moved = centre + offsets + ripples + near @ pushes - heart_growth * (offsets - heart) * near[..., :1]
        return _breathe(moved, lungs, domes)

    return warp


def another_breath(pose: Warp, lungs: Box, rng: np.random.Generator) -> Warp:
    """The same pose a few seconds later: the diaphragm has moved, and the patient a little."""
    depth, shift = np.full(2, rng.normal(0, 6)), rng.normal(0, 1.5, 3)
    return lambda points: _breathe(pose(points + shift), lungs, depth)


def _breathe(points: np.ndarray, lungs: Box, depths: np.ndarray) -> np.ndarray:
    """Lower the right and left domes by ``depths``. The lung tops and the pelvis stay."""
    x, z = points[..., 0] - lungs.centre[0], points[..., 2] - lungs.min[2]
    depth = depths[0] + (depths[1] - depths[0]) * expit(x / 30)
    points[..., 2] += depth * np.exp(-(((z - 40) / 130) ** 2))
    return points
