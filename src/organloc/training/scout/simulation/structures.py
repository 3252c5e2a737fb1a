"""Finding what the data sets do not label: the skin, the spine, the ribs and the airway.

Arrays are [x, y, z] at ``VOXEL`` millimetres.
"""

import numpy as np
from scipy import ndimage

from organloc.training.scout.simulation.parts import LUNGS, VOXEL, Part

AIR_HU = -500
BONE_HU = 140
IN_SLICE = ndimage.generate_binary_structure(2, 1)[:, :, None]

# A vertebra, in mm: the canal's radius, the bone round it, and the body in front of it.
CANAL_RADIUS, ARCH_RADIUS, BODY_OFFSET, BODY_RADIUS = 7.0, 16.0, 23.0, 15.0
SPINE_BACK = 24.0  # from the middle of the canal
SPINE_REACH = 45.0  # how far from the midline a spine is looked for
RIB_REACH = 24.0  # how far beside the lungs the rib cage can lie


def main_pieces(mask: np.ndarray) -> np.ndarray:
    """``mask`` without the pieces that are under a tenth of the largest."""
    pieces, _ = ndimage.label(mask)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return (sizes > 0.1 * sizes.max())[pieces]


def find_body(hu: np.ndarray, organs: np.ndarray) -> np.ndarray:
    """Everything inside the skin, without the table."""
    solid = ndimage.binary_erosion((hu > AIR_HU) | organs, IN_SLICE, iterations=2, border_value=1)
    body = ndimage.binary_dilation(main_pieces(solid), IN_SLICE, iterations=2) | organs
    gaps, _ = ndimage.label(~body, np.pad(IN_SLICE, ((0, 0), (0, 0), (1, 1))))
    open_to_air = np.zeros(gaps.max() + 1, bool)
    for face in (gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]):
        open_to_air[face] = True
    return body | ~open_to_air[gaps]


def find_spine(hu: np.ndarray, body: np.ndarray, midline: int) -> np.ndarray:
    """An ellipse in each slice, from the front of the vertebral body to the back of its arch."""
    reach = round(SPINE_REACH / VOXEL)
    strip = slice(max(midline - reach, 0), midline + reach + 1)
    bone = np.clip((hu[strip] - 60) / 200, 0, 1).astype(np.float32)
    bone = ndimage.gaussian_filter1d(bone, 12 / VOXEL, axis=2)
    dx, dy = np.mgrid[-6:7, -13:14] * VOXEL
    radius = np.hypot(dx, dy)
    regions = (
        (1.0, (radius > CANAL_RADIUS + 2) & (radius <= ARCH_RADIUS)),
        (0.6, np.hypot(dx, dy + BODY_OFFSET) <= BODY_RADIUS),
        (-1.3, radius <= CANAL_RADIUS),
    )
    template = sum(weight * region / region.sum() for weight, region in regions)
    score = ndimage.correlate(bone, np.asarray(template)[:, :, None], mode="constant")
    score[~body[strip] | (hu[strip] < -200)] = -1
    canal_x, canal_y = ndimage.gaussian_filter1d(_best_path(score), 10 / VOXEL, axis=1, mode="nearest")
    x, y = (np.arange(count)[:, None] * VOXEL for count in hu.shape[:2])
    half_depth = (BODY_OFFSET + BODY_RADIUS + SPINE_BACK) / 2
    across = ((x - (canal_x + strip.start) * VOXEL) / BODY_RADIUS) ** 2
    along = ((y - canal_y * VOXEL - SPINE_BACK + half_depth) / half_depth) ** 2
    return across[:, None] + along <= 1


def _best_path(score: np.ndarray) -> np.ndarray:
    """(2, slices): the (x, y) with the best total score that moves at most a voxel from slice to slice."""
    totals = np.moveaxis(score, 2, 0).copy()
    for z in range(1, len(totals)):
        totals[z] += ndimage.maximum_filter(totals[z - 1], 3)
    path = [np.array(np.unravel_index(totals[-1].argmax(), totals[-1].shape))]
    for layer in totals[-2::-1]:
        low = np.maximum(path[-1] - 1, 0)
        near = layer[low[0] : path[-1][0] + 2, low[1] : path[-1][1] + 2]
        path.append(low + np.unravel_index(near.argmax(), near.shape))
    return np.array(path[::-1], float).T


def find_ribs(hu: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """Bone near the lungs' footprint, which leaves out arms that lie beside the chest."""
    near = ndimage.distance_transform_edt(~lungs.any(axis=2), sampling=VOXEL) <= RIB_REACH
    return (hu > BONE_HU) & near[:, :, None]


def find_gas(hu: np.ndarray, body: np.ndarray, lungs: np.ndarray) -> np.ndarray:
    """Pockets of air that at most a thin neck joins to the lungs, with their rims."""
    pockets, _ = ndimage.label(ndimage.binary_erosion((hu < AIR_HU) & body))
    is_gas = np.bincount(pockets[lungs], minlength=pockets.max() + 1) == 0
    is_gas[0] = False
    return ndimage.maximum_filter(is_gas[pockets], 7)


def find_mediastinum(parts: np.ndarray) -> np.ndarray:
    """What lies between the lungs, clear of the breastbone and the spine."""
    left, right = (parts == lung for lung in LUNGS)
    between = np.logical_or.accumulate(right) & np.logical_or.accumulate(left[::-1])[::-1]
    deep = np.cumsum(parts > Part.outside, axis=1, dtype=np.int16) * VOXEL > 33
    behind_spine = np.logical_or.accumulate(ndimage.maximum_filter1d(parts == Part.spine, 5, axis=0), axis=1)
    return between & deep & ~behind_spine & ~np.roll(behind_spine.any(axis=0), 7, axis=0)


def find_airway(hu: np.ndarray, body: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The trachea and main bronchi: the largest pocket of air between the lungs' upper halves."""
    lungs = left | right
    slices = np.flatnonzero(lungs.any(axis=(0, 1)))
    air = (hu < AIR_HU) & body & ~ndimage.binary_dilation(lungs, IN_SLICE)
    air[:, :, : (2 * slices[0] + slices[-1]) // 3] = False
    first, last = (int(np.median(np.nonzero(lung)[0])) for lung in (right, left))
    air[:first] = air[last:] = False
    pockets, _ = ndimage.label(air)
    upper = pockets[:, :, (slices[0] + slices[-1]) // 2 : slices[-1]]
    return pockets == 1 + np.bincount(upper.ravel(), minlength=2)[1:].argmax()
