"""Views: a training scan as another patient, scanner and protocol might have given it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from organloc.core.compiled import kernel
from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.ct.forest.tissue import HU_RANGE, grey_levels, smoothed
from organloc.reading.intensities import AIR
from organloc.reading.working_image import DENSEST
from organloc.training.datasets.case import LabelledScan

VIEW_SPACING = 3.0  # mm
SCALE, STRETCH, SHEAR = 0.09, 0.08, 0.08  # standard deviations: all axes, one axis, one axis along another
BEND_SLOPE, BEND_LENGTHS = 0.08, (120.0, 350.0)  # of the waves that bend the body; mm
INVERSION_STEPS = 10

CUT_CHANCE, SHORTEST_SCAN = 0.4, 30.0  # mm
NARROW_CHANCE, NARROWING = 0.2, 0.2  # of the width, at most, from each side
THICK_CHANCE = 0.2
ARMS_CHANCE, ARM_TILT = 0.35, 0.08
ARM_RADII, ROOM_FOR_ARMS = (32.0, 55.0), 110.0  # mm
LOOK_ALIKE_HU = 40  # a filling this close to the organ's own value would be the organ again
NEARBY_TISSUE_CHANCE, NEARBY_VOXELS = 0.65, 20  # to fill the place of an organ that was removed
CLIP_CHANCE = 0.08
FAT_HU, UNENHANCED_HU, SATURATED_HU = -100, 40, 156
SCAN_SHIFT_HU = 8.0
ODD_CHANCE, ODD_SHIFT_HU = 0.15, (-30.0, 80.0)  # of one organ: fatty, or filled with contrast
# No, weak and full contrast: the range of the gain above UNENHANCED_HU, and how far organs then differ (HU).
CONTRAST_PHASES = (((0.0, 0.1), 10.0), ((0.15, 0.7), 10.0), ((0.7, 1.5), 8.0))
PHASE_CHANCES = (0.3, 0.2, 0.5)


@dataclass(frozen=True, eq=False)
class Warp:
    """A smooth map from a view to its scan. Each coordinate moves by a sum of functions of one coordinate."""

    centre: np.ndarray
    slopes: np.ndarray  # (moved axis, along axis)
    amplitudes: np.ndarray  # likewise, mm
    frequencies: np.ndarray
    phases: np.ndarray

    @classmethod
    def random(cls, centre: np.ndarray, rng: np.random.Generator, strength: float = 1.0) -> "Warp":
        """``strength`` scales how far each axis is stretched, as a whole and in places."""

        def bounded(deviation: float, *shape: int) -> np.ndarray:
            return deviation * rng.normal(size=shape).clip(-2, 2)

        slopes = bounded(SHEAR, 3, 3)
        np.fill_diagonal(slopes, bounded(SCALE) + bounded(STRETCH * strength, 3))
        frequencies = 2 * np.pi / rng.uniform(*BEND_LENGTHS, (3, 3))
        phases = rng.uniform(0, 2 * np.pi, (3, 3))
        bends = bounded(BEND_SLOPE, 3, 3) * np.where(np.eye(3), strength, 1)
        return cls(centre, slopes, bends / frequencies, frequencies, phases)

    def moves(self, axis: int, coordinates: np.ndarray) -> np.ndarray:
        """What these coordinates along one axis add to a point: shape (n, 3)."""
        along = (coordinates - self.centre[axis]).astype(np.float32)[:, None]
        waves = np.sin((along * self.frequencies[:, axis] + self.phases[:, axis]).astype(np.float32))
        return along * self.slopes[:, axis] + waves * self.amplitudes[:, axis]

    def to_view(self, points: np.ndarray) -> np.ndarray:
        found, inverse = points, np.linalg.inv(np.eye(3) + self.slopes).T
        for _ in range(INVERSION_STEPS):
            reached = found + sum(self.moves(axis, found[:, axis]) for axis in range(3))
            found = found + (points - reached) @ inverse
        return found


def without_organ(scan: LabelledScan, label: int, box: Box, rng: np.random.Generator) -> LabelledScan:
    """``scan`` with the organ in ``box`` replaced by tissue from nearby, or by one value from round it."""
    hu, labels = scan.hu.values.copy(), scan.labels.copy()
    block = scan.hu.grid.slices_of(box.grown(scan.hu.spacing))
    organ = labels[block] == label
    hole = organ | ndimage.binary_dilation(organ, np.ones((3, 3, 3))) & (labels[block] == 0)
    if organ.all() or rng.random() < NEARBY_TISSUE_CHANCE:
        shift = [part.start for part in block] + rng.integers(-NEARBY_VOXELS, NEARBY_VOXELS + 1, 3)
        nearby = tuple(np.clip(np.argwhere(hole) + shift, 0, np.subtract(hu.shape, 1)).T)
        is_soft = (labels[nearby] == 0) & (np.abs(hu[nearby]) < SATURATED_HU)
        hu[block][hole] = np.where(is_soft, hu[nearby], FAT_HU)
    else:
        value = rng.choice(hu[block][~organ])
        hu[block][hole] = value if abs(value - np.median(hu[block][organ])) > LOOK_ALIKE_HU else FAT_HU
    labels[block][organ] = 0
    return replace(scan, hu=Raster(hu, scan.hu.box), labels=labels)


def random_view(scan: LabelledScan, warp: Warp, rng: np.random.Generator) -> Raster:
    """The smoothed grey levels of a view."""
    box = _field_of_view(scan.hu.box, warp, rng)
    # Arms need air to lie in, which a scan that is cropped to the body has not.
    has_arms = rng.random() < ARMS_CHANCE and np.mean(scan.hu.values[[0, -1]] < FAT_HU - 20) > 0.9
    if has_arms:
        box = box.grown((rng.uniform(0, ROOM_FOR_ARMS), 0, 0))
    shape = np.maximum(np.round(box.size / VIEW_SPACING), 1).astype(int)
    view = Raster(np.empty(shape, np.uint8), Box.from_walls([box.min, box.min + shape * VIEW_SPACING]))
    steps = []
    for axis in range(3):
        moves = warp.moves(axis, view.centres(axis))
        moves[:, axis] += view.centres(axis) - scan.hu.box.min[axis]
        steps.append(np.ascontiguousarray((moves / scan.hu.spacing).T, np.float32))
    hu, labels = np.ascontiguousarray(scan.hu.values, np.int16), np.ascontiguousarray(scan.labels)
    _resample(hu.ravel(), labels.ravel(), hu.shape, _grey_tables(scan, rng), *steps, view.values)
    if has_arms:
        for side in (view.values, view.values[::-1]):
            _add_arm(side, rng)
    if rng.random() < THICK_CHANCE:
        _thicken(view.values, rng.choice([2, 2, 3]))
    return smoothed(view)


def _field_of_view(scan: Box, warp: Warp, rng: np.random.Generator) -> Box:
    faces = np.where(np.eye(3, dtype=bool), scan.walls[:, None], scan.centre)
    walls = warp.to_view(faces.reshape(6, 3)).reshape(2, 3, 3).diagonal(axis1=1, axis2=2).copy()
    size = walls[1] - walls[0]
    if rng.random() < CUT_CHANCE and size[2] > SHORTEST_SCAN:
        length = SHORTEST_SCAN * (size[2] / SHORTEST_SCAN) ** rng.random()
        walls[:, 2] = walls[0, 2] + rng.uniform(0, size[2] - length) + np.array([0, length])
    if rng.random() < NARROW_CHANCE:
        walls[:, :2] += rng.uniform(0, NARROWING, (2, 2)) * size[:2] * [[1], [-1]]
    return Box.from_walls(walls)


def _grey_tables(scan: LabelledScan, rng: np.random.Generator) -> np.ndarray:
    """For each label, the grey level of each value in HU_RANGE."""
    floor = float(scan.hu.values[::2, ::2, ::2].min())
    (low, high), organ_shift = CONTRAST_PHASES[rng.choice(len(PHASE_CHANCES), p=PHASE_CHANCES)]
    gain, enhancement = rng.uniform(low, high), np.maximum(HU_RANGE - UNENHANCED_HU, 0)
    shifts = rng.normal(0, organ_shift, (int(scan.labels.max()) + 1, 1))
    shifts += rng.uniform(*ODD_SHIFT_HU, shifts.shape) * (rng.random(shifts.shape) < ODD_CHANCE)
    shifts[0] = 0
    shifts += rng.normal(0, SCAN_SHIFT_HU)
    hu = HU_RANGE + (gain - 1) * enhancement + shifts * np.interp(HU_RANGE, (-100, -20), (0, 1))
    hu[0, HU_RANGE >= SATURATED_HU] = DENSEST  # bone does not fade with the contrast agent
    if rng.random() < CLIP_CHANCE:  # to a window so narrow that air looks like fat
        hu[:, : round(floor) - AIR + 1] = AIR
        floor = rng.uniform(-110, -50)
        hu = np.maximum(hu, floor)
    return grey_levels(hu, floor=floor)


def _add_arm(greys: np.ndarray, rng: np.random.Generator) -> None:
    """Lay an arm along the first side of the body. Most patients who are trained on hold theirs up."""
    air, fat, muscle, bone = grey_levels(np.array([AIR, FAT_HU, rng.uniform(30, 70), DENSEST]), floor=AIR)
    outline = np.argwhere((greys[:, :, ::4] > fat / 2).mean(axis=2) > 0.3)
    if not len(outline):
        return
    edge, middle = outline[:, 0].min(), np.median(outline[:, 1])
    radius = rng.uniform(*ARM_RADII) / VIEW_SPACING
    along = np.arange(greys.shape[2]) - greys.shape[2] / 2
    centre_x = edge - radius * rng.uniform(0.5, 1.3) + rng.normal(0, ARM_TILT / 2) * along
    centre_y = middle + radius * rng.uniform(-0.7, 1.3) + rng.normal(0, ARM_TILT) * along
    beside = greys[: edge + round(radius / 2)]
    x, y, _ = np.ogrid[tuple(map(slice, beside.shape))]
    distance = np.hypot(x - centre_x, (y - centre_y) / rng.uniform(0.9, 1.3), dtype=np.float32) / radius
    arm = np.select(
        [distance < 0.28, distance < rng.uniform(0.65, 0.95), distance < 1], [bone, muscle, fat], air
    )
    outside = ~np.logical_or.accumulate(beside > fat / 2, axis=0)
    beside[outside] = np.maximum(arm, beside)[outside]


def _thicken(values: np.ndarray, factor: int) -> None:
    whole = values.shape[2] // factor * factor
    parts = [values[:, :, first:whole:factor] for first in range(factor)]
    mean = sum(part.astype(np.uint16) for part in parts) // factor
    for part in parts:
        part[...] = mean


@kernel(fastmath=True)
def _resample(
    hu: np.ndarray,
    labels: np.ndarray,
    shape: tuple[int, int, int],
    tables: np.ndarray,
    by_x: np.ndarray,
    by_y: np.ndarray,
    by_z: np.ndarray,
    view: np.ndarray,
) -> None:
    """Fill the view from the nearest voxels, whose indices are ``by_x + by_y + by_z``."""
    sources = np.empty(view.shape[2], np.uint32)
    for x in range(view.shape[0]):
        for y in range(view.shape[1]):
            sources[:] = 0
            for axis in range(3):
                base, last = by_x[axis, x] + by_y[axis, y], np.float32(shape[axis] - 1)
                count = np.uint32(shape[axis])
                for z in range(len(sources)):
                    index = np.int32(min(max(base + by_z[axis, z], np.float32(0)), last))
                    sources[z] = sources[z] * count + np.uint32(index)
            for z, source in enumerate(sources):
                view[x, y, z] = tables[labels[source], np.uint32(min(max(hu[source], AIR), DENSEST) - AIR)]
