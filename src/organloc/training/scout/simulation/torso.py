"""Completing a body from other patients' scans, so that no border of its own scan shows in a scout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.training.scout.simulation import props
from organloc.training.scout.simulation.body import AIR, Body, bounds
from organloc.training.scout.simulation.figure import Figure
from organloc.training.scout.simulation.parts import VOXEL, Part

ROOM = (300.0, 225.0)  # mm from the lungs' centre to the figure's sides, in x and y
ABOVE_LUNGS, BELOW_LUNGS = 270.0, 400.0  # mm of body, at most
ENOUGH_ABDOMEN = 200.0  # mm beneath the lungs: a scan with less gets a donor's abdomen
MARROW_HU = 120


@dataclass(frozen=True, eq=False)
class Torso:
    body: Body
    figure: Figure
    z_range: tuple[float, float]  # where the figure holds anatomy


def complete_torso(body: Body, donors: Sequence[Body], rng: np.random.Generator) -> Torso:
    """Give ``body`` a chest wall, an abdomen, a neck, a head and arms, as far as it lacks them."""
    lungs, scan = body.lungs, body.hu.box
    bone_gain = rng.uniform(0.1, 1.8)
    wanted = np.array([lungs.centre, lungs.centre])
    wanted[:, :2] += np.outer((-1, 1), ROOM)
    wanted[:, 2] = lungs.min[2] - BELOW_LUNGS, lungs.max[2] + ABOVE_LUNGS
    if "inferior" in body.lung_cuts:
        wanted[0, 2] = scan.min[2]
    if "superior" in body.lung_cuts:
        wanted[:, 2] = max(scan.min[2], wanted[0, 2]), scan.max[2]
    figure = Figure.empty(Box.from_walls(scan.min + np.round((wanted - scan.min) / VOXEL) * VOXEL))
    own = _as_figure(body, bone_gain, rng).cropped(figure.density.box)
    place = figure.cropped(own.density.box)
    place.density.values[:], place.parts[:] = own.density.values, own.parts
    low, high = own.density.box.walls[:, 2]

    donors = [donor for donor in donors if donor.sound and not donor.cropped]
    chests = [donor for donor in donors if not donor.lung_cuts]
    if body.cropped and chests:
        donor = chests[rng.integers(len(chests))]
        _add_chest_wall(figure, body, donor, _as_figure(donor, bone_gain), rng)
    abdomens = [donor for donor in donors if _abdomen_length(donor) >= ENOUGH_ABDOMEN]
    if "inferior" not in body.lung_cuts and _abdomen_length(body) < ENOUGH_ABDOMEN and abdomens:
        donor = abdomens[rng.integers(len(abdomens))]
        low = _add_abdomen(figure, body, donor, _as_figure(donor, bone_gain), rng)
    if "superior" not in body.lung_cuts:
        neck = _add_neck(figure, lungs, high, rng)
        props.add_head(figure, neck, rng)
        props.add_arms(figure, lungs, neck, rng)
        high = figure.density.box.max[2]
    props.add_fat_and_gas(figure, lungs, rng)
    return Torso(body, figure, (max(low, figure.density.box.min[2]), high))


def _abdomen_length(body: Body) -> float:
    return body.lungs.min[2] - body.hu.box.min[2]


def _as_figure(body: Body, bone_gain: float, rng: np.random.Generator | None = None) -> Figure:
    """With ``rng``, the lungs get a random density. Without, they and the heart become plain tissue."""
    hu = np.arange(AIR, 4000)
    table = (1 + hu / 1000 + bone_gain * np.maximum(hu - MARROW_HU, 0) / 1000).astype(np.float32)
    density = table.take(body.hu.values - AIR, mode="clip")
    figure = Figure(Raster(density, body.hu.box), body.parts.copy())
    chest = figure.cropped(body.lungs.grown(2 * VOXEL))
    values, parts = chest.density.values, chest.parts
    lungs = (parts == Part.lung_left.value) | (parts == Part.lung_right.value)
    if rng is None:
        values[ndimage.maximum_filter(lungs, 3) & (values < 1)] = 1
        parts[lungs | (parts == Part.heart.value)] = Part.tissue
    else:
        values[lungs] += rng.triangular(-0.08, 0, 0.25) * (1 - values[lungs])
    return figure


def _ramp(positions: np.ndarray, zero: float, one: float) -> np.ndarray:
    share = np.clip((positions - float(zero)) / float(one - zero), 0, 1)
    return share * share * (3 - 2 * share)


def _add_chest_wall(
    figure: Figure, body: Body, donor: Body, source: Figure, rng: np.random.Generator
) -> None:
    """Lay the donor's chest round a cropped one, lungs on lungs."""
    scale = donor.lungs.size / body.lungs.size
    slab = figure.slab(*body.hu.box.walls[:, 2])
    keep = [np.ones(count) for count in slab.parts.shape]
    for axis in range(2):
        centres, feather = slab.density.centres(axis), rng.uniform(9, 24)
        low, high = body.hu.box.walls[:, axis]
        keep[axis] = _ramp(centres, low, low + feather) * _ramp(centres, high, high - feather)
    slab.paste(source, lambda points: donor.lungs.centre + (points - body.lungs.centre) * scale, keep=keep)


def _section(figure: Figure, z: float) -> Box:
    """The trunk's bounds at a height, leaving out arms and other thin things."""
    layer = figure.slab(z - VOXEL, z + VOXEL)
    solid = (layer.density.values > 0.5).any(axis=2)
    wide = [solid.sum(axis=axis) >= 0.3 * solid.sum(axis=axis).max() for axis in (1, 0)]
    return bounds(np.outer(*wide)[:, :, None], layer.density)


def _add_abdomen(figure: Figure, body: Body, donor: Body, source: Figure, rng: np.random.Generator) -> float:
    """Join the donor's abdomen on, skin to skin, along a wide seam. Returns the z where anatomy now ends."""
    lung_floor, scan_floor = body.lungs.min[2], body.hu.box.min[2]
    seam = rng.uniform(scan_floor, max(scan_floor, lung_floor - 30) + 6) + VOXEL
    seam_top = seam + rng.uniform(25, 70)
    rise = donor.lungs.min[2] - lung_floor + rng.normal(0, 8)
    level = (seam + seam_top) / 2
    here, there = _section(figure, level), _section(source, level + rise)
    scale = np.append(np.clip(there.size / here.size, 0.7, 1.4)[:2], 1)
    anchor = np.append(there.centre[:2], here.centre[2] + rise)
    slab = figure.slab(figure.density.box.min[2], seam_top)
    keep = [np.ones(count) for count in slab.parts.shape[:2]] + [
        _ramp(slab.density.centres(2), seam, seam_top)
    ]
    slab.paste(source, lambda points: anchor + (points - here.centre) * scale, keep=keep)
    return donor.hu.box.min[2] - rise


def _add_neck(figure: Figure, lungs: Box, top: float, rng: np.random.Generator) -> np.ndarray:
    """Repeat the last slices upwards, and carve shoulders and a neck from them. Returns the neck's base."""
    apex, top = lungs.max[2], top - VOXEL
    level = figure.slab(apex - 9, apex)
    spine = level.boxes.get(Part.spine, lungs).centre
    neck = np.array([spine[0], spine[1] - 16, apex + rng.uniform(25, 60)])
    trunk = _section(figure, apex - 15)

    last = figure.slab(top - rng.uniform(18, 36), top)
    pattern = Figure(
        Raster(last.density.values.copy(), last.density.box), np.minimum(last.parts, Part.tissue)
    )
    pattern.density.values[ndimage.maximum_filter(last.parts >= Part.lung_left.value, 3)] = 1
    period, lean = pattern.density.box.size[2], rng.uniform(0, 0.45)

    def repeated(points: np.ndarray) -> np.ndarray:
        rise = points[..., 2] - top
        points[..., 1] += lean * 60 * np.tanh(rise / 60)
        points[..., 2] = top - np.abs((rise + period) % (2 * period) - period)
        return points

    figure.slab(top, max(top + VOXEL, neck[2] + 110)).paste(pattern, repeated)

    # The carving starts at a height of its own, so that nothing marks where the scan ended.
    start = apex - rng.uniform(0, 25)
    above = figure.slab(start, max(top + VOXEL, neck[2] + 110))
    axes = (above.density.centres(axis).astype(np.float32) for axis in range(3))
    x, y, z = np.meshgrid(*axes, indexing="ij", sparse=True)
    closing = np.sqrt(1 - _ramp(z, start, float(neck[2] + rng.uniform(5, 60))))
    half = [rng.uniform(48, 68) + closing * max(float(trunk.size[axis]) * 0.6 - 55, 0) for axis in range(2)]
    neck_y = float(neck[1]) - lean * 60 * np.tanh(np.maximum(z - float(top), 0) / 60)
    centre_y = closing * float(trunk.centre[1]) + (1 - closing) * neck_y
    radius = np.sqrt(((x - float(neck[0])) / half[0]) ** 2 + ((y - centre_y) / half[1]) ** 2)
    values = above.density.values
    radius *= 0.6 + 0.4 * _ramp(z, start, start + 35)
    values *= np.clip((1 - radius) * 16 + 0.5, 0, 1)
    off_spine = _ramp(np.abs(x - float(neck[0])), 20, 40) * _ramp(z, apex, apex + rng.uniform(15, 60))
    values -= off_spine * np.maximum(values - 1.1, 0)
    above.parts[(values < 0.85) & (radius > 0.9) & (above.parts < Part.airway.value)] = Part.outside
    return neck - (0, lean * 30, 0)
