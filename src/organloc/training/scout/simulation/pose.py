"""Random changes of build, posture and breath, as warps from the posed body back to the scanned one."""

import numpy as np
from scipy.special import expit

from organloc.core.geometry import Box
from organloc.training.scout.simulation.figure import Warp


def random_pose(lungs: Box, rng: np.random.Generator) -> Warp:
    """Size, roll, lean, the spine's curves, each dome's height, the heart's size, and smooth ripples."""
    centre, half = lungs.centre, lungs.size / 2
    scale = np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.045, 3))
    roll, lean, tilt = rng.normal(0, (0.05, 0.03, 0.04))
    linear = np.array([[1, -roll, lean], [roll, 1, tilt], [-lean, -tilt, 1]]) * scale
    bend = rng.normal(0, (4, 9))
    domes = rng.normal(0, 9) + rng.normal(0, 6, 2)
    heart = centre + half * (0.15, -0.3, -0.2)
    heart_growth = rng.normal(0.02, 0.07, 3)
    waves = rng.normal(0, 1 / 70, (3, 6)).astype(np.float32)
    phases, heights = rng.uniform(0, 2 * np.pi, 6).astype(np.float32), rng.normal(0, 1.8, (6, 3))

    def warp(points: np.ndarray) -> np.ndarray:
        offsets = (points - centre) @ linear.T
        ripples = np.sin(offsets.astype(np.float32) @ waves + phases) @ heights
        offsets[..., :2] += bend * (1 - np.exp(-((offsets[..., 2:] / 170) ** 2)))
        from_heart = offsets + centre - heart
        squares = np.einsum("...i,...i", from_heart, from_heart)[..., None]
        moved = centre + offsets + ripples - heart_growth * from_heart * np.exp(-squares / (2 * 75**2))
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
