"""Harder versions of a labelled scan, with their references: for calibration and for stress tests."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from organloc.core.geometry import OUTWARD, SIDES, Box
from organloc.core.raster import Raster
from organloc.core.structures import structure
from organloc.reading.intensities import FAT
from organloc.training.ct.phantoms import smooth_noise
from organloc.training.datasets.case import LabelledScan, Reference

TOUCHING = 0.5  # mm between a reference wall and the edge of the scan
SHORTEST_SCAN = 60.0  # mm
UNENHANCED = 45  # HU
END_SLAB = (20.0, 90.0)  # mm


def cropped(scan: LabelledScan, box: Box, organs: tuple[str, ...]) -> LabelledScan:
    """The part of ``scan`` within ``box``."""
    hu, labels = scan.hu.cropped(box), scan.labels[scan.hu.grid.slices_of(box)]
    blocks = ndimage.find_objects(labels, len(organs))
    for _, whole in scan.nested:
        blocks[whole] = ndimage.find_objects(np.isin(labels, scan.labels_of(whole)).view(np.uint8), 1)[0]
    references = {}
    for name, reference in scan.references.items():
        seen = reference.box and reference.box.intersection(hu.box.grown(-TOUCHING))
        if reference.box is None or seen is None:
            references[name] = replace(reference, box=None, cut=())
            continue
        cut = OUTWARD * (hu.box.walls - reference.box.walls) < TOUCHING
        sides = tuple(sorted({*reference.cut, *np.array(SIDES)[cut].tolist()}))
        if sides == tuple(sorted(reference.cut)):
            references[name] = replace(reference, box=reference.box.intersection(hu.box))
            continue
        # The other walls of what is left can only come from the mask, so they are as good as the mask is.
        block = blocks[organs.index(name)]
        walls = (
            hu.grid.box_of([s.start for s in block], [s.stop for s in block]).walls if block else seen.walls
        )
        box_by = reference.mask_by if block and reference.mask_by else "model"
        references[name] = Reference(
            Box.from_walls(np.where(cut, hu.box.walls, walls)), box_by, reference.mask_by, sides
        )
    return LabelledScan(hu, labels, references, scan.nested)


def cut_at_random(scan: LabelledScan, organs: tuple[str, ...], rng: np.random.Generator) -> LabelledScan:
    """``scan`` between two random heights."""
    walls = scan.hu.box.walls
    slack = max(scan.hu.box.size[2] - SHORTEST_SCAN, 0)
    walls[:, 2] = walls[0, 2] + np.sort(rng.uniform(0, slack, 2)) + (0, SHORTEST_SCAN)
    return cropped(scan, Box.from_walls(walls), organs)


def ends_of(scan: LabelledScan, organs: tuple[str, ...], rng: np.random.Generator) -> list[LabelledScan]:
    """A slab from the bottom of ``scan`` and one from its top: the nearest that it has to thighs and neck."""
    walls, length = scan.hu.box.walls, rng.uniform(*END_SLAB)
    bottom, top = walls.copy(), walls.copy()
    bottom[1, 2], top[0, 2] = walls[0, 2] + length, walls[1, 2] - length
    return [cropped(scan, Box.from_walls(slab), organs) for slab in (bottom, top)]


def narrowed(scan: LabelledScan, organs: tuple[str, ...], width: float) -> LabelledScan:
    """``scan`` in a field of view ``width`` millimetres wide."""
    return cropped(scan, Box.from_walls(scan.hu.box.centre + OUTWARD * (width, width, 1e5) / 2), organs)


def thickened(scan: LabelledScan, thickness: float) -> LabelledScan:
    """``scan`` with slices about ``thickness`` millimetres thick, unless they are thicker already."""
    slices = min(max(round(scan.hu.box.size[2] / thickness), 2), scan.hu.shape[2])
    hu = scan.hu.resampled(scan.hu.box, (*scan.hu.shape[:2], slices))
    nearest = ((np.arange(slices) + 0.5) * scan.hu.shape[2] / slices).astype(int)
    return LabelledScan(
        Raster(hu.values.round().astype(np.int16), hu.box),
        scan.labels[..., nearest],
        scan.references,
        scan.nested,
    )


def rescanned(scan: LabelledScan, rng: np.random.Generator) -> LabelledScan:
    """``scan`` on another grid, with thicker slices, less contrast and more noise.

    It keeps its references.
    """
    spacing = np.maximum(scan.hu.spacing, [*[rng.uniform(2.7, 3.6)] * 2, rng.choice([3, 5])])
    hu = scan.hu.resampled(scan.hu.box, np.maximum(scan.hu.box.size // spacing, 2))
    values = hu.values - (hu.values - UNENHANCED).clip(0, 150) * rng.uniform(0, 0.8)
    values += rng.normal(0, rng.uniform(0, 12), hu.shape)
    labels = Raster(scan.labels, hu.box).values_at(hu.grid.index_to_world(np.argwhere(np.isfinite(values))))
    return replace(scan, hu=Raster(values.astype(np.int16), hu.box), labels=labels.reshape(hu.shape))


def painted_out(
    scan: LabelledScan, name: str, organs: tuple[str, ...], rng: np.random.Generator
) -> LabelledScan:
    """``scan`` with fat and something like bowel in the place of one organ, as after surgery."""
    organ = scan.mask(organs.index(name))
    hole = organ | ndimage.binary_dilation(organ, np.ones((3, 3, 3))) & (scan.labels == 0)
    filling = (
        FAT
        + 135 * np.clip(3 * (smooth_noise(organ.shape, 6, rng) - 0.8), 0, 1)
        + rng.normal(0, 6, organ.shape)
    )
    share = ndimage.gaussian_filter(hole.astype(np.float32), 0.5)
    hu = Raster((scan.hu.values * (1 - share) + filling * share).astype(np.int16), scan.hu.box)
    references = {**scan.references, name: replace(scan.references[name], box=None, cut=())}
    return LabelledScan(hu, np.where(organ, 0, scan.labels).astype(np.uint8), references, scan.nested)


def removable_organs(scan: LabelledScan, organs: tuple[str, ...]) -> list[str]:
    """The organs that a surgeon might take, and that ``scan`` has a mask to paint out with."""
    labelled = np.bincount(scan.labels.ravel(), minlength=len(organs) + 1)[1:]
    return [
        name for name, voxels in zip(organs, labelled, strict=True) if voxels and structure(name).removable
    ]
