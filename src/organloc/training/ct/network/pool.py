"""Training scans held in memory, with tables of what is known about each of a network's outputs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.structures import STRUCTURES, VERTEBRA_NAMES, group, structure
from organloc.ct.network.views import (
    GLOBAL_SPACING,
    LIMB,
    OBJECT,
    TRUNK,
    VERTEBRAE,
    outputs_for,
    tissue_threshold,
)
from organloc.training.ct import phantoms
from organloc.training.ct.anatomy import slice_heights, vertebra_centres
from organloc.training.datasets.case import MODEL_TRUST, Dataset, LabelledScan

POOL_VOXELS = 400_000_000  # held at once; a larger data set is drawn from afresh every POOL_VIEWS
POOL_VIEWS = 8000
OBJECT_SHARE, LIMB_SHARE, SKELETON_SHARE = 0.4, 0.12, 0.08  # made-up scans for each real one
TRUNK_HEIGHTS = (-200.0, 760.0)  # mm, from under the hips to over the head
UNKNOWN = -1
NECK_LEVEL = 3  # C4
TISSUE_POINTS = 1500


class TrainingScan:
    """One scan. Positions are millimetres from its low corner, and tables are indexed [label, output].

    Two labels follow the scan's own: what lies round the body, and slices whose vertebrae are unlabelled.
    """

    def __init__(
        self,
        scan: LabelledScan,
        organs: Sequence[str],
        *,
        weight: float = 1.0,
        anchored: bool = True,
        kind: int | None = None,
    ) -> None:
        self.hu, self.spacing, self.extent = scan.hu.values, scan.hu.spacing, scan.hu.box.size
        self.weight, self.anchored, self.is_made_up = weight, anchored, kind is not None
        outputs, members = outputs_for(organs), scan.members(len(organs))
        self.clutter, self.unsure_spine = len(members), len(members) + 1
        self.labels = scan.labels.astype(np.uint8 if self.unsure_spine < 256 else np.uint16)
        columns = np.array([[outputs_for([name]) == (output,) for output in outputs] for name in organs])
        self.members = np.pad(members @ columns, ((0, 2), (0, 0)))
        self.levels = np.full(len(self.members), UNKNOWN)
        self.centres = np.full((len(self.members), 3), np.nan, np.float32)
        for name in set(organs) & set(VERTEBRA_NAMES):
            self.levels[: len(members)][members[:, organs.index(name)]] = VERTEBRA_NAMES.index(name)
        for name, centre in vertebra_centres(scan, organs).items():
            self.centres[self.levels == VERTEBRA_NAMES.index(name)] = centre - scan.hu.box.min

        self.has_neck = bool(np.isfinite(self.centres[self.levels == NECK_LEVEL]).any())

        self.trust, self.whole = np.zeros(len(outputs)), np.ones(len(outputs), bool)
        self.walls = np.full((len(outputs), 2, 3), np.nan)
        for column, output in enumerate(outputs):
            self._record(column, scan, [name for name in scan.references if outputs_for([name]) == (output,)])
        self.present = ~np.isnan(self.walls[:, 0, 0])
        self._mark_clutter(scan)
        # Another structure's voxels are not an unlabelled one's, but the background may be.
        self.taught = (self.trust > 0) | (self.members.any(axis=1, keepdims=True) & _apart(outputs))
        self.taught[self.clutter] = True
        if VERTEBRAE in outputs:
            self._mark_unsure_spine(scan, organs, outputs.index(VERTEBRAE))
        self._paint_boxes(scan, organs, outputs)
        self.mean_hu = np.nan_to_num(
            np.bincount(self.labels.ravel(), self.hu.ravel(), len(self.members))
            / np.maximum(np.bincount(self.labels.ravel(), minlength=len(self.members)), 1)
        )
        self.heights = slice_heights(scan)
        in_trunk = (self.heights > TRUNK_HEIGHTS[0]) & (self.heights < TRUNK_HEIGHTS[1])
        labels_trunk = not set(scan.references).isdisjoint(group("default"))
        self.kinds = np.where(in_trunk, TRUNK, kind or (LIMB if labels_trunk else UNKNOWN))

    @cached_property
    def blurred(self) -> np.ndarray:
        """Sampling points from this is like averaging over the global step's voxels."""
        sigma = np.sqrt(np.maximum((GLOBAL_SPACING / self.spacing) ** 2 - 2, 0) / 12)
        return (
            ndimage.gaussian_filter(self.hu.astype(np.float32), sigma, truncate=2.5).round().astype(np.int16)
        )

    def _record(self, column: int, scan: LabelledScan, names: list[str]) -> None:
        references = [scan.references[name] for name in names]
        present = [reference for reference in references if reference.box]
        if references:
            by_people = all((each.mask_by or each.box_by) == "people" for each in present or references)
            self.trust[column] = 1.0 if by_people else MODEL_TRUST
        if present:
            if not by_people and all(each.box_by == "people" for each in present):
                self.trust[column] = (1 + MODEL_TRUST) / 2
            self.walls[column] = Box.union(each.box for each in present if each.box).walls - scan.hu.box.min
            self.whole[column] = len(present) > 1 or not present[0].cut

    def _mark_clutter(self, scan: LabelledScan) -> None:
        """Label the table and all else outside the body, and keep a sample of places in the body."""
        tissue = self.hu[::2, ::2] > tissue_threshold(self.hu[::3, ::3, ::3])
        in_slice = ndimage.generate_binary_structure(2, 1)[..., None]
        solid = ndimage.binary_opening(ndimage.binary_fill_holes(tissue, in_slice), in_slice, 2)
        solid |= scan.labels[::2, ::2] > 0
        places = np.argwhere(solid if solid.any() else ~solid)
        self.tissue = (places[:: len(places) // TISSUE_POINTS + 1] * (2, 2, 1) + 0.5) * self.spacing
        near = ndimage.binary_dilation(solid, in_slice, 3).repeat(2, axis=0).repeat(2, axis=1)
        self.labels[~near[: len(self.hu), : self.hu.shape[1]] & (self.labels == 0)] = self.clutter

    def _mark_unsure_spine(self, scan: LabelledScan, organs: Sequence[str], column: int) -> None:
        """Where an unlabelled vertebra may lie, the background is not taught as "no vertebra"."""
        z = scan.hu.centres(2)
        boxes = {
            VERTEBRA_NAMES.index(n): r.box
            for n, r in scan.references.items()
            if n in VERTEBRA_NAMES and r.box
        }
        unsure = np.zeros(len(z), bool)
        for level in (VERTEBRA_NAMES.index(name) for name in VERTEBRA_NAMES if name not in scan.references):
            top = min((box.centre[2] for above, box in boxes.items() if above < level), default=np.inf)
            bottom = max((box.centre[2] for below, box in boxes.items() if below > level), default=-np.inf)
            unsure |= (z > bottom) & (z < top)
        self.labels[(self.labels == 0) & unsure] = self.unsure_spine
        self.taught[self.unsure_spine, column] = False

    def _paint_boxes(self, scan: LabelledScan, organs: Sequence[str], outputs: Sequence[str]) -> None:
        """The ellipsoid that fills a box stands in for a mask that is missing."""
        for name, reference in scan.references.items():
            if reference.box and reference.mask_by is None:
                x, y, z = np.ix_(*((scan.hu.centres(axis) - reference.box.centre[axis]) for axis in range(3)))
                a, b, c = reference.box.size / 2
                inside = (x / a) ** 2 + (y / b) ** 2 + (z / c) ** 2 < 1
                self.labels[inside & (scan.labels == 0)] = organs.index(name) + 1


def _apart(outputs: Sequence[str]) -> np.ndarray:
    """Which outputs surely share no voxel with another: those of the table that have no parts among them."""
    unknown = any(name not in STRUCTURES and name != VERTEBRAE for name in outputs)
    return np.array([not unknown and set(structure(name).parts).isdisjoint(outputs) for name in outputs])


def pools(dataset: Dataset, rng: np.random.Generator) -> Iterator[tuple[TrainingScan, ...]]:
    """The scans to draw from for each view."""
    organs = dataset.organs
    while True:
        scans, made_up, voxels = [], [], 0
        for index in rng.permutation(len(dataset.cases)):
            case = dataset.cases[index]
            scan = case.load()
            scans.append(TrainingScan(scan, organs, weight=case.weight, anchored=case.anchored_levels))
            if rng.random() < SKELETON_SHARE * case.weight and case.hu_window is None:
                made_up.append(TrainingScan(phantoms.skeleton(scan, organs, rng), organs, kind=OBJECT))
            if (voxels := voxels + scan.labels.size) > POOL_VOXELS:
                break
        real = sum(min(scan.weight, 1) for scan in scans)
        for share, make, kind in (
            (OBJECT_SHARE, phantoms.test_object, OBJECT),
            (LIMB_SHARE, phantoms.limbs, LIMB),
        ):
            made_up += [
                TrainingScan(make(organs, rng), organs, kind=kind) for _ in range(round(share * real))
            ]
        pool = (*scans, *made_up)
        yield from repeat(pool) if len(scans) == len(dataset.cases) else repeat(pool, POOL_VIEWS)
