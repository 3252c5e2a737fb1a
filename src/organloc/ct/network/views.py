"""What each network sees. Training and inference both take their rules from here."""

import numpy as np

from organloc.core.geometry import OUTWARD
from organloc.core.raster import Raster

OUTSIDE = -2000.0  # stands for "not scanned", which the networks tell apart from air
GLOBAL_SPACING = 8.0
BODY_THRESHOLD = -400  # HU

CROP_MARGIN = 12.0  # mm on each side, and ...
CROP_GROWTH = 0.08  # ... this share of the box's size
SMALLEST_CROP = 0.6  # of the organ's typical size, so that a sliver is seen in context


def global_view(image: Raster) -> Raster:
    """The body at ``GLOBAL_SPACING``, with an even number of voxels on each axis."""
    step = np.maximum(GLOBAL_SPACING // image.spacing, 1).astype(int)
    tissue = image.values[:: step[0], :: step[1], :: step[2]] > BODY_THRESHOLD
    walls = image.box.walls
    for axis in (0, 1) if tissue.any() else ():
        centres = image.centres(axis)[:: step[axis]][tissue.any(axis=(1 - axis, 2))]
        walls[:, axis] = np.clip(centres[[0, -1]] + OUTWARD[:, 0] * 2 * GLOBAL_SPACING, *walls[:, axis])
    body = image.box.from_walls(walls)
    shape = 2 * np.ceil(body.size / GLOBAL_SPACING / 2 + 0.5)
    return image.resampled(body.grown((shape * GLOBAL_SPACING - body.size) / 2), shape, fill=OUTSIDE)


def crop_size(box_size: np.ndarray, typical_size: np.ndarray) -> np.ndarray:
    """The size in millimetres of the local network's crop round a box."""
    return np.maximum(box_size, SMALLEST_CROP * typical_size) * (1 + 2 * CROP_GROWTH) + 2 * CROP_MARGIN


def crop_voxels(typical_size: np.ndarray) -> int:
    """Voxels along each side of an organ's crop: larger organs get more, yet coarser, ones."""
    mean_size = np.prod(typical_size) ** (1 / 3)
    return 56 if mean_size > 140 else 40
