"""Drawing Haar features at random, from a family far too large to try in full."""

import numpy as np

from organloc.scout.detectors.haar import REACH

# Each pattern is two rectangles (top, left, bottom, right), in cells of a small grid.
PATTERNS = np.array(
    [
        [0, 0, 1, 1, 0, 0, 0, 0],  # one patch: a band is already a difference from the surroundings
        [0, 0, 1, 1, 0, 1, 1, 2],  # edges
        [0, 0, 1, 1, 1, 0, 2, 1],
        [0, 0, 1, 1, 1, 1, 2, 2],  # diagonals
        [0, 1, 1, 2, 1, 0, 2, 1],
        [0, 1, 1, 2, 0, 0, 1, 3],  # lines
        [1, 0, 2, 1, 0, 0, 3, 1],
        [1, 1, 2, 2, 0, 0, 3, 3],  # centre and surround
    ]
)
LARGEST_CELL = 10  # pixels


def random_features(count: int, bands: int, random: np.random.Generator) -> np.ndarray:
    """``count`` features (count, 9) that fit in a window, more of them near its centre."""
    corners = PATTERNS[random.integers(len(PATTERNS), size=count)].reshape(count, 4, 2)
    corners = corners * np.exp(random.uniform(0.3, np.log(LARGEST_CELL + 1), (count, 1, 2))).astype(int)
    room = 2 * REACH - corners.max(axis=1, keepdims=True)
    corners += np.round(room * random.beta(1.5, 1.5, (count, 1, 2))).astype(int) - REACH
    return np.column_stack([random.integers(bands, size=count), corners.reshape(count, 8)]).astype(np.int8)
