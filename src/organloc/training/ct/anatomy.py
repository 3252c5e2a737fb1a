"""What follows from a scan's labels: each slice's height in the body, and the centres of the vertebrae."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from organloc.core.geometry import SIDES
from organloc.core.structures import structure
from organloc.training.datasets.case import LabelledScan

SMOOTHING = 45.0  # mm over which a landmark sets the height
BODY_SHARE = 0.5  # of a vertebra's depth, from the front, in which its body lies


def slice_heights(scan: LabelledScan) -> np.ndarray:
    """Each slice's height in the table's average adult, or NaN if no label tells."""
    marks = []
    for name, reference in scan.references.items():
        entry = structure(name)
        for end, side in enumerate((SIDES[0][2], SIDES[1][2])):
            if reference.box and side not in reference.cut and np.isfinite(entry.variation[end]):
                # What the side of the scan cuts may end higher or lower out of view.
                doubt = 3 if set(reference.cut) - {SIDES[0][2], SIDES[1][2]} else 1
                marks.append((reference.box.walls[end, 2], entry.height[end], doubt * entry.variation[end]))
    z = scan.hu.centres(2)
    if not marks:
        return np.full(len(z), np.nan)
    places, heights, deviations = np.array(marks).T
    weights = np.exp(-np.abs(z[:, None] - places) / SMOOTHING) / deviations**2
    return z + weights @ (heights - places) / weights.sum(axis=1)


def vertebra_centres(scan: LabelledScan, organs: Sequence[str]) -> dict[str, np.ndarray]:
    """The centre of the body of each vertebra that has a mask and is not cut at the top or bottom."""
    members, centres = scan.members(len(organs)), {}
    for name, reference in scan.references.items():
        if not (structure(name).level and reference.box) or {SIDES[0][2], SIDES[1][2]} & set(reference.cut):
            continue
        part = scan.hu.cropped(reference.box)
        mask = members[:, organs.index(name)][scan.labels[scan.hu.slices_of(reference.box)]]
        depth = ndimage.distance_transform_edt(np.pad(mask, 1), part.spacing)[1:-1, 1:-1, 1:-1]
        depth[:, max(round(BODY_SHARE * mask.shape[1]), 1) :] = 0
        if depth.any():
            centres[name] = part.grid.index_to_world(ndimage.center_of_mass(depth**2))
    return centres
