"""What scouts show and the CT scans lack, built from swept ellipsoids: heads, arms, fat, gas, phantoms.

Lengths are in mm and densities relative to water.
"""

import numpy as np

from organloc.core.geometry import Box
from organloc.training.scout.simulation.figure import Figure
from organloc.training.scout.simulation.parts import Part

FAT, MUSCLE = 0.92, 1.04
ANY_TISSUE = (Part.outside, Part.spine)
PLAIN_TISSUE = (Part.tissue, Part.tissue)
LUNG_TISSUE = (Part.lung_left, Part.lung_right)
ARMS_DOWN_SHARE = 0.45
LEGS_SHARE = 0.3  # of the figures without a torso


def _offset(*xyz: float) -> np.ndarray:
    return np.array(xyz)


def add_head(figure: Figure, neck: np.ndarray, rng: np.random.Generator) -> None:
    size, bone, nod = rng.uniform(0.9, 1.12), rng.uniform(1.6, 3.0), rng.normal(0, 0.2)
    base = neck + _offset(rng.normal(0, 4), rng.normal(-10, 8), rng.uniform(95, 140))

    def solid(
        start: tuple, end: tuple, radii: tuple | float, density: float, over: tuple = ANY_TISSUE
    ) -> None:
        ends = np.array([start, end], float) * size + rng.normal(0, 1.5, (2, 3))
        ends[:, 2] += nod * ends[:, 1]
        figure.paint(base + ends[0], base + ends[1], np.multiply(radii, size), density, over=over)

    outside = (Part.outside, Part.outside)
    solid((0, 5, -95), (0, 0, 0), 48, MUSCLE, outside)
    solid((0, -52, -22), (0, -45, 30), (rng.uniform(55, 72), 55, 45), MUSCLE, outside)
    solid((0, -105, 15), (0, -92, 45), 11, MUSCLE, outside)
    for shrink, density in ((0, MUSCLE), (6, bone), (12, MUSCLE)):
        solid((0, -5, 78), (0, -5, 82), (79 - shrink, 98 - shrink, 76 - shrink), density)
    for level in range(-70, 10, 17):
        solid((-9, 0, level), (9, 0, level), (11, 10, 6), 0.4 + bone / 2)
        solid((0, 18, level), (0, 40, level - 8), 4, bone)
    solid((0, -22, -85), (0, -28, 5), (rng.uniform(8, 16), 8, 8), 0.0)
    for side in (-1, 1):
        solid((side * 8, -90, -48), (side * 46, -25, -25), (6, 6, 12), bone)
        solid((side * 46, -25, -25), (side * 52, -18, 25), (4, 12, 6), bone)
        solid((side * 10, -88, -14), (side * 28, -52, -8), (5, 5, 11), bone + 0.8)
        solid((side * 50, 0, 28), (side * 15, -15, 28), 10, bone)
        for centre, radius, density in (((23, -68, 20), 18, 0.0), ((32, -72, 56), 21, FAT)):
            place = (side * centre[0], *centre[1:])
            solid(place, place, radius, bone)
            solid(place, place, radius - 3, density)


def add_arms(
    figure: Figure, lungs: Box, neck: np.ndarray, rng: np.random.Generator, *, with_shoulders: bool
) -> None:
    down, bone, radius = rng.random() < ARMS_DOWN_SHARE, rng.uniform(1.5, 2.4), rng.uniform(36, 62)
    reach = lungs.size[0] / 2 + rng.uniform(20, 55)
    depth = lungs.centre[1] + rng.uniform(-15, 50)
    height = lungs.max[2] + (rng.uniform(-35, 20) if down else rng.uniform(-5, 35))
    elbow_out = rng.uniform(15, 90) if down else rng.uniform(-50, 50)
    elbow_back = rng.uniform(-50, 65) if down else rng.uniform(-190, -10)
    for side in (-1, 1):
        shoulder = np.array([lungs.centre[0] + side * reach, depth, height]) + rng.normal(0, 6, 3)
        elbow = shoulder + _offset(side * elbow_out, elbow_back, -300 if down else 260) + rng.normal(0, 14, 3)
        wrist = elbow + _offset(-side * rng.uniform(0, 110), rng.uniform(-140, 0), -210 if down else 120)
        if with_shoulders or not down:
            figure.paint(neck + _offset(0, 15, -15), shoulder, radius + 5, MUSCLE)
        figure.paint(
            shoulder, shoulder + _offset(-side * 35, 5, -120), (radius, radius * 1.3, radius), FAT, taper=0.7
        )
        figure.paint(shoulder, elbow, radius + 6, MUSCLE, taper=0.72)
        figure.paint(elbow, wrist, radius * 0.75, MUSCLE, taper=0.65)
        if with_shoulders:
            figure.paint(shoulder, shoulder, 23, 0.5 + bone / 2, over=ANY_TISSUE)
        for start, end, thickness in ((shoulder, elbow, 12), (elbow, wrist, 9)):
            figure.paint(start, end, thickness, bone, over=ANY_TISSUE)
            figure.paint(start, end, thickness - 4.5, 1.1, over=ANY_TISSUE)
        if down and with_shoulders:
            sternum = np.array([neck[0] + side * 22, neck[1] - 55, lungs.max[2] - rng.uniform(25, 45)])
            figure.paint(sternum, shoulder + _offset(-side * 15, -5, 30), 6.5, bone, over=ANY_TISSUE)


def add_fat_and_gas(figure: Figure, lungs: Box, rng: np.random.Generator) -> None:
    """A heavier build, breasts, gas in the stomach and bowel, and patches of dense lung."""
    floor = np.append(lungs.centre[:2], lungs.min[2])
    half = lungs.size / 2
    if rng.random() < 0.35:
        girth = np.append(half[:2] + rng.uniform(35, 85, 2), 150)
        belly = floor + _offset(0, rng.uniform(-35, 0), -rng.uniform(20, 140))
        figure.paint(belly, floor + _offset(0, 0, 110), girth, FAT, taper=rng.uniform(0.7, 0.95))
    if rng.random() < 0.25:
        place = (half[0] * rng.uniform(0.6, 1.1), -half[1] * rng.uniform(0.5, 0.9), rng.uniform(50, 130))
        radii = rng.uniform(45, 75, 3)
        for side in (-1, 1):
            centre = floor + np.multiply(place, (side, 1, 1))
            figure.paint(centre, centre + _offset(0, 10, 40), radii, FAT, taper=0.6)
    for _ in range(rng.integers(4)):
        centre = floor + _offset(*(half[:2] * rng.uniform((-0.7, -0.8), (0.7, 0.2))), rng.uniform(-220, 15))
        radius = rng.uniform(8, 28)
        for _ in range(rng.integers(1, 7)):
            figure.paint(centre, centre, radius * rng.uniform(0.7, 1.2, 3), 0.05, over=PLAIN_TISSUE)
            centre = centre + rng.normal(0, radius * 0.8, 3) * (1, 0.5, 0.7) - (0, 0, 5)
    for _ in range(rng.poisson(0.5)):
        centre = lungs.centre + half * rng.uniform(-0.8, 0.8, 3)
        figure.paint(centre, centre, rng.uniform(10, 45, 3), rng.uniform(0.4, 1), over=LUNG_TISSUE)


def figure_without_torso(rng: np.random.Generator) -> Figure:
    """A pair of legs or a test phantom, about the origin."""
    figure = Figure.empty(Box((-240, -180, -210), (240, 180, 210)))
    if rng.random() < LEGS_SHARE:
        radius, apart = rng.uniform(55, 95), rng.uniform(70, 120)
        for side in (-1, 1):
            hip, knee = (side * apart, 0, 300), (side * apart * rng.uniform(0.6, 1), rng.normal(0, 20), -300)
            for thickness, density in ((radius, FAT), (radius * 0.75, MUSCLE), (16, 2.5), (9, 1.0)):
                figure.paint(hip, knee, thickness, density, taper=0.7, over=ANY_TISSUE)
    else:
        for piece in range(rng.integers(1, 8)):
            centre = rng.normal(0, 50 if piece else 20, 3)
            along = np.array([rng.normal(0, 3), rng.normal(0, 3), rng.uniform(5, 170)])
            radius = rng.uniform(8, 110) if piece else rng.uniform(70, 175)
            radii = (radius, radius * rng.choice([1, 0.7]), rng.choice([4, radius], p=[0.75, 0.25]))
            density = rng.choice([0, 0.3, 1, 1.2, 2]) if piece else rng.uniform(0.9, 1.3)
            figure.paint(centre - along, centre + along, radii, density, over=ANY_TISSUE)
    return figure
