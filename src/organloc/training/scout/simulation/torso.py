"""Completing a body from other patients' scans, so that no border of its own scan shows in a scout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organloc.geometry import Box
from organloc.raster import Raster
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
        high = _add_chest_wall(figure, body, donor, _as_figure(donor, bone_gain), rng)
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
    share = np.clip((positions - zero) / (one - zero), 0, 1)
    return share * share * (3 - 2 * share)


def _add_chest_wall(
    figure: Figure, body: Body, donor: Body, source: Figure, rng: np.random.Generator
) -> float:
    """Lay the donor's chest round a cropped one, lungs on lungs. Returns the z where anatomy now ends."""
    scale = donor.lungs.size / body.lungs.size
    scan = body.hu.box
    top = max(scan.max[2], body.lungs.max[2] + (donor.hu.box.max[2] - donor.lungs.max[2]) / scale[2])
    slab = figure.slab(scan.min[2], top)
    keep = []
    for axis in range(3):
        centres, feather = slab.density.centres(axis), rng.uniform(9, 24)
        keep.append(_ramp(centres, scan.max[axis], scan.max[axis] - feather))
        if axis < 2:
            keep[-1] *= _ramp(centres, scan.min[axis], scan.min[axis] + feather)
    slab.paste(source, lambda points: donor.lungs.centre + (points - body.lungs.centre) * scale, keep=keep)
    return min(top, figure.density.box.max[2])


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
    top -= VOXEL
    last = figure.slab(top - rng.uniform(18, 36), top)
    spine = np.argwhere(figure.slab(lungs.max[2] - 9, lungs.max[2]).parts == Part.spine.value)
    xy = (
        figure.density.box.min[:2] + (spine.mean(axis=0)[:2] + 0.5) * VOXEL
        if len(spine)
        else lungs.centre[:2]
    )
    neck = np.array([xy[0], xy[1] - 8, lungs.max[2] + rng.uniform(25, 60)])

    pattern = Figure(
        Raster(last.density.values.copy(), last.density.box), np.minimum(last.parts, Part.tissue)
    )
    lung = ndimage.maximum_filter(last.parts >= Part.lung_left.value, 3)
    pattern.density.values[lung] = 1
    period, lean = pattern.density.box.size[2], rng.uniform(0, 0.45)

    def repeated(points: np.ndarray) -> np.ndarray:
        rise = points[..., 2] - top
        points[..., 1] += lean * 60 * np.tanh(rise / 60)
        points[..., 2] = top - np.abs((rise + period) % (2 * period) - period)
        return points

    above = figure.slab(top, max(top + VOXEL, neck[2] + 110))
    above.paste(pattern, repeated)
    x, y, z = np.meshgrid(*(above.density.centres(axis) for axis in range(3)), indexing="ij", sparse=True)
    rise = (z - top).astype(np.float32)
    trunk = _section(figure, top - VOXEL)
    closing = np.sqrt(np.clip(1 - rise / max(neck[2] + rng.uniform(0, 45) - top, 25), 0, 1))
    half = [rng.uniform(48, 68) + closing * max(trunk.size[axis] * 0.6 - 55, 0) for axis in range(2)]
    centre_y = closing * trunk.centre[1] + (1 - closing) * (neck[1] - lean * 60 * np.tanh(rise / 60))
    radius = np.sqrt(
        (((x - neck[0]) / half[0]) ** 2).astype("f4") + (((y - centre_y) / half[1]) ** 2).astype("f4")
    )
    above.density.values[:] *= np.clip((1 - radius) * 16 + 0.5, 0, 1)
    above.parts[radius > 0.97] = Part.outside
    return neck - (0, lean * 30, 0)
