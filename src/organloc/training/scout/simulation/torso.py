"""Completing a body from other patients' scans, so that no border of its own scan shows in a scout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.training.scout.simulation import props
from organloc.training.scout.simulation.body import AIR, Body
from organloc.training.scout.simulation.ends import add_crown, add_neck, add_thighs, ramp, section
from organloc.training.scout.simulation.figure import Figure, Warp, unwarped
from organloc.training.scout.simulation.parts import HEAD, VOXEL, Part

ROOM = (300.0, 225.0)  # mm from the lungs' centre to the figure's sides, in x and y
ABOVE_LUNGS, BELOW_LUNGS = 330.0, 540.0  # mm of body, at most
ENOUGH_ABDOMEN = 200.0  # mm beneath the lungs: a scan with less gets a donor's abdomen
MARROW_HU, MOST_BONE_GAIN = 120, 1.2
LEVEL_TOLERANCE = 12.0  # mm by which a donor's vertebrae may well lie off the body's own, at the seam
PELVIS_FAVOUR = 4.0  # how much likelier a donor is who has whole hips


@dataclass(eq=False)
class Torso:
    body: Body
    figure: Figure
    z_range: tuple[float, float]  # where the figure holds anatomy
    vertebrae: np.ndarray  # as in ``Body``
    unlabelled: frozenset[Part]


def bare_torso(body: Body, rng: np.random.Generator) -> Torso:
    """``body`` as it was scanned, which is what a projection of a user's CT shows."""
    figure = _as_figure(body, rng.uniform(0, MOST_BONE_GAIN) / 2, rng)
    return Torso(body, figure, (body.hu.box.min[2], body.hu.box.max[2]), body.vertebrae, body.unlabelled)


def complete_torso(body: Body, donors: Sequence[Body], rng: np.random.Generator) -> Torso:
    """Give ``body`` a chest wall, an abdomen, thighs, a neck, a head and arms, as far as it lacks them."""
    lungs, scan = body.lungs, body.hu.box
    bone_gain = rng.uniform(0, MOST_BONE_GAIN)
    wanted = np.array([lungs.centre, lungs.centre])
    wanted[:, :2] += np.outer((-1, 1), ROOM)
    wanted[:, 2] = lungs.min[2] - BELOW_LUNGS, lungs.max[2] + ABOVE_LUNGS
    if "inferior" in body.lung_cuts:
        wanted[0, 2] = scan.min[2]
    if "superior" in body.lung_cuts:
        wanted[1, 2] = scan.max[2]
    figure = Figure.empty(Box.from_walls(scan.min + np.round((wanted - scan.min) / VOXEL) * VOXEL))
    own = _as_figure(body, bone_gain, rng).cropped(figure.density.box)
    place = figure.cropped(own.density.box)
    place.density.values[:], place.parts[:] = own.density.values, own.parts
    low, high = own.density.box.walls[:, 2]
    torso = Torso(body, figure, (low, high), body.vertebrae.copy(), body.unlabelled)

    donors = [donor for donor in donors if donor.sound and not donor.cropped]
    chests = [donor for donor in donors if not donor.lung_cuts]
    if body.cropped and chests:
        donor = chests[rng.integers(len(chests))]
        _add_chest_wall(figure, body, donor, _as_figure(donor, bone_gain), rng)
    abdomens = [donor for donor in donors if _abdomen_length(donor) >= ENOUGH_ABDOMEN]
    if not body.lung_cuts and _abdomen_length(body) < ENOUGH_ABDOMEN and abdomens:
        low = _add_abdomen(torso, _donor_like(body, abdomens, 0, rng), bone_gain, rng)
    if "superior" not in body.lung_cuts:
        heads = [donor for donor in donors if donor.has_head and "superior" not in donor.lung_cuts]
        _add_top(torso, heads, bone_gain, rng)
        high = figure.density.box.max[2]
    if low > figure.density.box.min[2] + 2 * VOXEL:
        low = add_thighs(figure, low, rng)
    if "inferior" not in body.lung_cuts:
        props.add_fat_and_gas(figure, lungs, rng)
    torso.z_range = max(low, figure.density.box.min[2]), high
    return torso


def _abdomen_length(body: Body) -> float:
    return body.lungs.min[2] - body.hu.box.min[2]


def _donor_like(body: Body, donors: Sequence[Body], end: int, rng: np.random.Generator) -> Body:
    """One whose vertebrae go on from the body's, when the lower (0) or upper (1) ends of their lungs meet."""
    own, *others = (
        np.ma.masked_invalid(each.vertebrae[:, :, 2].mean(axis=1) - each.lungs.walls[end, 2])
        for each in (body, *donors)
    )
    offsets = np.ma.median(np.ma.array(others) - own, axis=1).filled(2 * LEVEL_TOLERANCE)
    odds = np.exp(-((offsets / LEVEL_TOLERANCE) ** 2) / 2) + 1e-6
    odds *= [PELVIS_FAVOUR if Part.hip_left in donor.whole and not end else 1 for donor in donors]
    return donors[rng.choice(len(donors), p=odds / odds.sum())]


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
        keep[axis] = ramp(centres, low, low + feather) * ramp(centres, high, high - feather)
    slab.paste(source, lambda points: donor.lungs.centre + (points - body.lungs.centre) * scale, keep=keep)


def _add_abdomen(torso: Torso, donor: Body, bone_gain: float, rng: np.random.Generator) -> float:
    """Join the donor's abdomen on, along a wide seam. Returns the z where anatomy now ends."""
    figure, source = torso.figure, _as_figure(donor, bone_gain)
    lung_floor, scan_floor = torso.body.lungs.min[2], torso.body.hu.box.min[2]
    seam = rng.uniform(scan_floor, max(scan_floor, lung_floor - 30) + 6) + VOXEL
    seam_top = seam + rng.uniform(25, 70)
    rise = donor.lungs.min[2] - lung_floor + rng.normal(0, 5)
    level = (seam + seam_top) / 2
    scale = np.append(
        np.clip(section(source, level + rise).size / section(figure, level).size, 0.7, 1.4)[:2], 1
    )
    here, there = _spine_at(figure, level), _spine_at(source, level + rise)
    slab = figure.slab(figure.density.box.min[2], seam_top)
    _graft(torso, slab, donor, source, lambda points: there + (points - here) * scale, (seam, seam_top))
    return donor.hu.box.min[2] - rise


def _add_top(torso: Torso, heads: Sequence[Body], bone_gain: float, rng: np.random.Generator) -> None:
    """Shoulders, neck and head are the body's own, a donor's or, with no donor, made up."""
    body, figure = torso.body, torso.figure
    apex, top = body.lungs.max[2], min(body.hu.box.max[2], figure.density.box.max[2])
    here = _spine_at(figure, apex - 15)
    if body.has_head:
        add_crown(figure, top)
    elif heads:
        donor = _donor_like(body, heads, 1, rng)
        source = _as_figure(donor, bone_gain)
        there = _spine_at(source, donor.lungs.max[2] - 15)
        seam_top = min(top - VOXEL, apex + 45)
        seam = seam_top - rng.uniform(18, 40)
        slab = figure.slab(seam, figure.density.box.max[2])
        _graft(torso, slab, donor, source, lambda points: points + there - here, (seam_top, seam))
        add_crown(figure, min(donor.hu.box.max[2] - there[2] + here[2], figure.density.box.max[2]))
        props.add_arms(figure, body.lungs, here + np.array([0, -16, 45]), rng, with_shoulders=False)
    else:
        neck = add_neck(figure, body.lungs, top, rng)
        props.add_head(figure, neck, rng)
        props.add_arms(figure, body.lungs, neck, rng, with_shoulders=True)
        torso.unlabelled |= set(HEAD)


def _graft(
    torso: Torso, slab: Figure, donor: Body, source: Figure, warp: Warp, seam: tuple[float, float]
) -> None:
    """Draw the donor over ``slab``, fading out from the first height of ``seam`` to the second."""
    keep = [*map(np.ones, slab.parts.shape[:2]), ramp(slab.density.centres(2), *seam)]
    slab.paste(source, warp, keep=keep)
    given = unwarped(donor.vertebrae, warp)
    is_own = ramp(torso.vertebrae[:, :, 2].mean(axis=1), *seam) > 0.5
    is_given = ~is_own & (ramp(given[:, :, 2].mean(axis=1), *seam) < 1)
    torso.vertebrae[~is_own] = np.nan
    torso.vertebrae[is_given] = given[is_given]
    torso.unlabelled |= {part for part in donor.unlabelled if part > Part.heart}


def _spine_at(figure: Figure, z: float) -> np.ndarray:
    spine = figure.slab(z - 3 * VOXEL, z + 3 * VOXEL).boxes.get(Part.spine) or section(figure, z)
    return np.append(spine.centre[:2], z)
