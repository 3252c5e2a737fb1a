"""Made-up scans that hold no organ: heads, legs and test objects. Data sets have almost none."""

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.reading.intensities import AIR
from organloc.training.datasets.case import LabelledScan, Reference

SPACING = 3.0
FAT = -100


def phantom(organs: tuple[str, ...], rng: np.random.Generator) -> LabelledScan:
    """A random head, pair of legs or water cylinder, with every one of ``organs`` known to be absent."""
    draw, shape = [
        (_head, (76, 84, 64)),
        (_head, (76, 84, 64)),
        (_legs, (130, 76, 80)),
        (_tank, (116, 116, 50)),
    ][rng.integers(4)]
    centred = np.indices(shape) - np.reshape(shape, (3, 1, 1, 1)) / 2
    points = centred * SPACING + 4 * np.stack([smooth_noise(shape, 14, rng) for _ in range(3)])
    hu = ndimage.gaussian_filter(draw(points, rng), 0.5) + rng.normal(0, rng.uniform(2, 10), shape)
    image = Raster(hu.clip(AIR).astype(np.int16), Box.from_walls([np.zeros(3), np.multiply(shape, SPACING)]))
    absent = Reference(None, "people", "people")  # certain, as a reference by people is taken to be
    return LabelledScan(image, np.zeros(shape, np.uint8), dict.fromkeys(organs, absent))


def smooth_noise(shape: tuple[int, ...], grain: float, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit deviation that varies over ``grain`` voxels."""
    box = Box((0, 0, 0), (1, 1, 1))
    coarse = Raster(rng.normal(0, 1.7, [int(side / grain) + 2 for side in shape]), box)
    return coarse.resampled(box, shape).values


def _radius(points: np.ndarray, centre: tuple[float, ...], semi_axes: tuple[float, ...]) -> np.ndarray:
    """Distance from the centre of an ellipsoid, 1 on its surface."""
    return np.sqrt(
        sum(((axis - at) / semi) ** 2 for axis, at, semi in zip(points, centre, semi_axes, strict=True))
    )


def _head(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shape = points.shape[1:]
    radius = _radius(points, (0, 0, 0), tuple(rng.uniform(0.85, 1.1, 3) * (80, 98, 85)))
    hu = np.where(radius < 1, rng.uniform(-70, 40), AIR)
    hu[radius < 0.94] = rng.uniform(500, 1400)
    brain = radius < rng.uniform(0.82, 0.89)
    hu[brain] = (rng.uniform(25, 45) + 5 * smooth_noise(shape, 3, rng))[brain]
    for side in (-1, 1):
        hu[_radius(points, (side * 11, 0, 12), tuple(rng.uniform(0.6, 1.6) * np.array((7, 30, 11)))) < 1] = 6
    face = (radius < 0.96) & (points[2] < 0.45 * points[1] - rng.uniform(15, 45))
    hu[face] = np.array([AIR, -80, 45, 700])[np.digitize(smooth_noise(shape, 5, rng), (-1, -0.4, 0.8))][face]
    return hu


def _legs(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size, muscle, bone = rng.uniform(45, 92), rng.uniform(0.65, 0.92), rng.uniform(0.15, 0.4)
    streaks = smooth_noise((*points.shape[1:3], 1), 4, rng) > 1.1
    hu = np.full(points.shape[1:], float(AIR))
    for side in (-1, 1):
        radius = _radius(points, (side * (size + 4), 0, 0), (size, size, np.inf)) * (1 - points[2] / 900)
        hu[radius < 1] = FAT
        hu[(radius < muscle) & ~streaks] = rng.uniform(35, 65)
        hu[radius < bone] = 1000
        hu[radius < 0.6 * bone] = rng.uniform(-80, 200)
    return hu


def _tank(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = rng.uniform(70, 160)
    hu = np.where(_radius(points, (0, 0, 0), (size, size, np.inf)) < 1, rng.uniform(0, 120), AIR)
    for _ in range(rng.integers(7)):
        insert = _radius(points, (*rng.uniform(-0.5, 0.5, 2) * size, 0), (14, 14, np.inf)) < 1
        hu[insert] = rng.choice([AIR, FAT, 60, 120, 900])
    return hu
