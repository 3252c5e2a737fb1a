"""Carrying a figure on past the ends of its scan where no donor can: a neck, a crown and thighs."""

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.training.scout.simulation import props
from organloc.training.scout.simulation.body import bounds
from organloc.training.scout.simulation.figure import Figure
from organloc.training.scout.simulation.parts import HIPS, VOXEL, Part

HEAD_RADIUS = 84.0  # mm, of the skin over the crown


def ramp(positions: np.ndarray, zero: float, one: float) -> np.ndarray:
    share = np.clip((positions - float(zero)) / float(one - zero), 0, 1)
    return share * share * (3 - 2 * share)


def section(figure: Figure, z: float) -> Box:
    """The trunk's bounds at a height, leaving out arms and other thin things."""
    layer = figure.slab(z - VOXEL, z + VOXEL)
    solid = (layer.density.values > 0.5).any(axis=2)
    wide = [solid.sum(axis=axis) >= 0.3 * solid.sum(axis=axis).max() for axis in (1, 0)]
    return bounds(np.outer(*wide)[:, :, None], layer.density)


def add_neck(figure: Figure, lungs: Box, top: float, rng: np.random.Generator) -> np.ndarray:
    """Repeat the last slices upwards, and carve shoulders and a neck from them. Returns the neck's base."""
    apex, top = lungs.max[2], top - VOXEL
    level = figure.slab(apex - 9, apex)
    spine = level.boxes.get(Part.spine, lungs).centre
    neck = np.array([spine[0], spine[1] - 16, apex + rng.uniform(25, 60)])
    trunk = section(figure, apex - 15)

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
    closing = np.sqrt(1 - ramp(z, start, float(neck[2] + rng.uniform(5, 60))))
    half = [rng.uniform(48, 68) + closing * max(float(trunk.size[axis]) * 0.6 - 55, 0) for axis in range(2)]
    neck_y = float(neck[1]) - lean * 60 * np.tanh(np.maximum(z - float(top), 0) / 60)
    centre_y = closing * float(trunk.centre[1]) + (1 - closing) * neck_y
    radius = np.sqrt(((x - float(neck[0])) / half[0]) ** 2 + ((y - centre_y) / half[1]) ** 2)
    values = above.density.values
    radius *= 0.6 + 0.4 * ramp(z, start, start + 35)
    values *= np.clip((1 - radius) * 16 + 0.5, 0, 1)
    off_spine = ramp(np.abs(x - float(neck[0])), 20, 40) * ramp(z, apex, apex + rng.uniform(15, 60))
    values -= off_spine * np.maximum(values - 1.1, 0)
    above.parts[(values < 0.85) & (radius > 0.9) & (above.parts < Part.airway.value)] = Part.outside
    return neck - (0, lean * 30, 0)


def add_crown(figure: Figure, top: float) -> None:
    """Close a head that the scan cuts at ``top``, by turning its last slice about the centre of a ball."""
    top -= 2 * VOXEL
    last = figure.slab(top - 2 * VOXEL, top + VOXEL)
    if Part.skull not in last.boxes:
        return
    skull = last.boxes[Part.skull]
    radius = np.sqrt(skull.size[:2].prod()) / 2 + 2 * VOXEL
    depth = np.sqrt(max(HEAD_RADIUS**2 - radius**2, 20.0**2))
    crown = figure.cropped(
        Box((*(skull.min[:2] - np.full(2, 30)), top), (*(skull.max[:2] + np.full(2, 30)), top + 90))
    )
    x, y, z = np.meshgrid(*map(crown.density.centres, range(3)), indexing="ij")
    offsets = np.stack([x, y], axis=-1) - skull.centre[:2] + 0.01
    reach = np.linalg.norm(offsets * np.sqrt(skull.size[:2].prod()) / skull.size[:2], axis=-1)
    wider = np.sqrt(np.maximum(reach**2 + (z - top + depth) ** 2 - depth**2, 0))
    sources = (
        skull.centre[:2] + offsets * (wider / reach)[..., None] - last.density.box.min[:2]
    ) / VOXEL - 0.5
    for target, layer, order in (
        (crown.density.values, last.density.values, 1),
        (crown.parts, last.parts, 0),
    ):
        target[:] = ndimage.map_coordinates(layer[:, :, 1].copy(), np.moveaxis(sources, -1, 0), order=order)


def add_thighs(figure: Figure, floor: float, rng: np.random.Generator) -> float:
    """Carry whole hips on from the scan's ``floor``, if it lies beneath them.

    Returns where anatomy now ends.
    """
    pelvis = figure.slab(floor, floor + 150).boxes
    if not all(hip in pelvis and pelvis[hip].min[2] > floor + VOXEL for hip in HIPS):
        return floor
    trunk, last = section(figure, floor + 2 * VOXEL), figure.slab(floor + VOXEL, floor + 2 * VOXEL)
    below = figure.slab(floor - rng.uniform(20, 160), floor + VOXEL)
    thighs = Figure.empty(below.density.box)
    for side in (-1, 1):
        hip = np.array([trunk.centre[0] + side * trunk.size[0] / 4, trunk.centre[1], floor + 20])
        knee, radii = (
            hip - (side * rng.uniform(-10, 30), 0, 400),
            (trunk.size[0] / 4, trunk.size[1] / 2.2, 20),
        )
        thighs.paint(hip, knee, radii, props.FAT, taper=0.6)
    # The last slice fades slowly into plain thighs, but for its bones, so that nothing marks the scan's end.
    own = last.density.values[:, :, -1:]
    share = ramp(below.density.centres(2), floor, floor - rng.uniform(25, 110)).astype(np.float32)
    below.density.values[:] = own + share * (thighs.density.values - np.minimum(own, 1.1))
    return below.density.box.min[2]
