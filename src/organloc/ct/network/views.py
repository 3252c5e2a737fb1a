"""What each network sees and says. Training and inference both take their rules from here."""

from collections.abc import Sequence

import numpy as np

from organloc.core.geometry import OUTWARD, Box
from organloc.core.raster import Raster
from organloc.core.structures import VERTEBRA_NAMES

OUTSIDE = -2000.0  # stands for "not scanned", which the networks tell apart from air
GLOBAL_SPACING, FINE_SPACING, COARSE_SPACING = 8.0, 3.0, 4.5  # mm
POSE_VOXELS = 32  # along each side of the pose network's view, whatever the body's size
BODY_THRESHOLD = -400  # HU

SUBVOXELS = 8  # the networks work on cells of 2 × 2 × 2 voxels
CONTEXT_STRIDE = 4  # voxels between the places for which they name the height, or the vertebral level
VERTEBRAE = "vertebrae"  # the one output for all of them
TRUNK, LIMB, OBJECT, MISPLACED = range(4)  # what a place shows. The trunk includes the head
HEIGHT_UNIT, HEIGHT_ORIGIN = 100.0, 200.0  # mm
VOTE_UNIT = 4.0  # voxels
USUAL_EXTENT = 300.0  # mm
CELL_LOGIT_STEP, CELL_LOGIT_ZERO = 0.125, 160  # of the 8-bit mean logits of the cells


def tissue_threshold(hu: np.ndarray) -> float:
    """Above it is the body, also in a scan that was clipped to a soft-tissue window."""
    above = hu[hu > -1000]
    floor = np.partition(above, len(above) // 50)[len(above) // 50] if len(above) else -1000
    return max(BODY_THRESHOLD, min(float(floor) + 15, 0))


def outputs_for(organs: Sequence[str]) -> tuple[str, ...]:
    """A network has an output for each structure, and one for all vertebrae."""
    return tuple(dict.fromkeys(VERTEBRAE if name in VERTEBRA_NAMES else name for name in organs))


def body_box(image: Raster) -> Box:
    """The scan, without most of the air beside the body."""
    step = np.maximum(GLOBAL_SPACING // image.spacing, 1).astype(int)
    tissue = image.values[:: step[0], :: step[1], :: step[2]] > BODY_THRESHOLD
    walls = image.box.walls
    for axis in (0, 1) if tissue.any() else ():
        centres = image.centres(axis)[:: step[axis]][tissue.any(axis=(1 - axis, 2))]
        walls[:, axis] = np.clip(centres[[0, -1]] + OUTWARD[:, 0] * 2 * GLOBAL_SPACING, *walls[:, axis])
    return Box.from_walls(walls)


def view_of(image: Raster, box: Box, spacing: np.ndarray) -> Raster:
    """``box``, widened to whole blocks of the networks' voxels, on the grid of ``image`` where possible."""
    shape = CONTEXT_STRIDE * np.maximum(np.ceil(box.size / spacing / CONTEXT_STRIDE), 2)
    start = box.centre - shape * spacing / 2
    start = image.box.min + np.round((start - image.box.min) / image.spacing) * image.spacing
    return image.resampled(Box.from_walls([start, start + shape * spacing]), shape, fill=OUTSIDE)
