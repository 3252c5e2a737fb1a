"""Made-up scans that hold no organ: limbs and test objects.

Data sets have few of the one, none of the other.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.reading.intensities import AIR, FAT
from organloc.training.datasets.case import LabelledScan, Reference

SPACING = 3.0
BONE = 200  # HU
ABSENT = Reference(None, "people", "people")  # certain, as a reference by people is taken to be
MATERIALS = (AIR, -750, -300, FAT, -40, 0, 30, 60, 120, 350, 900)  # HU


def phantom(organs: Sequence[str], rng: np.random.Generator) -> LabelledScan:
    """A random test object or pair of limbs, in which each of ``organs`` is absent."""
    return limbs(organs, rng) if rng.random() < 0.3 else test_object(organs, rng)


def limbs(organs: Sequence[str], rng: np.random.Generator) -> LabelledScan:
    """Thighs, calves or forearms, one or two. Whether their bones are any of ``organs`` is left open."""
    points = _places((140, 80, 80), rng)
    shape = points.shape[1:]
    size, muscle = rng.uniform(32, 100), rng.uniform(0.6, 0.92)
    streaks = smooth_noise((*shape[:2], 1), rng.uniform(2, 5), rng) > rng.uniform(0.8, 1.8)
    taper = 1 - points[2] / rng.uniform(500, 2000)
    bones = [(*rng.uniform(-0.4, 0.4, 2) * size, rng.uniform(7, 18)) for _ in range(rng.integers(1, 3))]
    hu, apart = np.full(shape, float(AIR)), size + rng.uniform(-8, 25)
    for side in (-1, 1) if rng.random() < 0.7 else (0,):
        radius = _radius(points, (side * apart, 0, 0), (size, size * rng.uniform(0.9, 1.1), np.inf)) * taper
        hu[radius < 1] = FAT
        hu[(radius < muscle) & ~streaks] = rng.uniform(35, 65)
        for x, y, width in bones:
            joint = 1 + rng.uniform(0, 2) * np.exp(-(((points[2] - 60) / 35) ** 2))
            bone = _radius(points, (side * (apart + x), y, 0), (width, width, np.inf)) / joint
            hu[bone < 1] = 1000
            hu[bone < 1 - 0.4 / joint] = rng.uniform(-80, 200)
    return _scanned(hu, [name for name in organs if "bones" not in structure(name).groups], rng)


def test_object(organs: Sequence[str], rng: np.random.Generator) -> LabelledScan:
    """A cylinder, ball or block: solid or hollow, with inserts, or with lungs and a spine of plastic."""
    points = _places((130, 116, 80), rng)
    shape = points.shape[1:]
    size = rng.uniform(60, 175) * np.array([1, rng.choice([1, rng.uniform(0.6, 1)]), rng.uniform(0.4, 1.5)])
    x, y, z = (np.abs(along) / semi for along, semi in zip(points, size, strict=True))
    cylinder = np.maximum(np.hypot(x, y), z)
    radius = [cylinder, cylinder, np.sqrt(x**2 + y**2 + z**2), np.maximum(np.maximum(x, y), z)][
        rng.integers(4)
    ]
    hu = np.where(radius < 1, rng.uniform(-20, 130), AIR)
    inside = radius < rng.uniform(0.8, 0.97)
    if rng.random() < 0.5:
        hu[radius < 1] = rng.choice([60, 120, 350, 900])
        hu[inside] = rng.choice([AIR, AIR, 0, 0, 40])
    if rng.random() < 0.15:  # no structure but that of a sponge
        levels = np.digitize(smooth_noise(shape, rng.uniform(1, 12), rng), np.sort(rng.normal(0, 1, 3)))
        hu[inside] = rng.choice(MATERIALS, 4)[levels][inside]
    elif rng.random() < 0.2:
        for side in (-1, 1):
            hu[inside & (_radius(points, (side * size[0] / 2, 0, 0), size * (0.33, 0.6, 3)) < 1)] = -780
        hu[inside & (_radius(points, (0, 0.6 * size[1], 0), (17, 17, np.inf)) < 1)] = 600
    for _ in range(rng.integers(8)):
        width = rng.uniform(6, 35)
        insert = _radius(
            points, rng.uniform(-0.6, 0.6, 3) * size, (width, width, rng.choice([width, np.inf]))
        )
        hu[inside & (insert < 1)] = rng.choice(MATERIALS)
    return _scanned(hu, organs, rng)


def skeleton(scan: LabelledScan, organs: Sequence[str], rng: np.random.Generator) -> LabelledScan:
    """The bones of ``scan`` alone, in air or cast in plastic, as phantoms of the skull are made."""
    bones = ndimage.binary_dilation(scan.hu.values > BONE, iterations=rng.integers(1, 3))
    hu = np.where(bones, np.maximum(scan.hu.values, rng.choice([AIR, 80])), AIR).astype(np.int16)
    soft = [name for name in organs if "bones" not in structure(name).groups]
    return LabelledScan(Raster(hu, scan.hu.box), np.zeros(hu.shape, np.uint8), dict.fromkeys(soft, ABSENT))


def smooth_noise(shape: tuple[int, ...], grain: float, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit deviation that varies over ``grain`` voxels."""
    box = Box((0, 0, 0), (1, 1, 1))
    coarse = Raster(rng.normal(0, 1.7, [int(side / grain) + 2 for side in shape]), box)
    return coarse.resampled(box, shape).values


def _places(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Millimetres (3, *shape) from the centre, perhaps bent a little."""
    centred = np.indices(shape, np.float32) - np.reshape(shape, (3, 1, 1, 1)).astype(np.float32) / 2
    return centred * SPACING + float(rng.choice([0, 4])) * np.stack(
        [smooth_noise(shape, 14, rng) for _ in range(3)]
    )


def _radius(
    points: np.ndarray, centre: Sequence[float] | np.ndarray, semi_axes: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Distance from the centre of an ellipsoid, 1 on its surface."""
    return np.sqrt(
        sum(
            ((axis - float(at)) / float(semi)) ** 2
            for axis, at, semi in zip(points, centre, semi_axes, strict=True)
        )
    )


def _scanned(hu: np.ndarray, absent: Sequence[str], rng: np.random.Generator) -> LabelledScan:
    hu = ndimage.gaussian_filter(hu.astype(np.float32), 0.5) + rng.normal(0, rng.uniform(2, 10), hu.shape)
    image = Raster(
        hu.clip(AIR).astype(np.int16), Box.from_walls([np.zeros(3), np.multiply(hu.shape, SPACING)])
    )
    return LabelledScan(image, np.zeros(hu.shape, np.uint8), dict.fromkeys(absent, ABSENT))
