"""A labelled CT scan made fit for projection: no table, no contrast agent, whole lungs, bone restored."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from organloc.core.geometry import Box
from organloc.core.raster import Raster
from organloc.core.structures import VERTEBRA_NAMES
from organloc.training.datasets.case import Case, LabelledScan, Reference
from organloc.training.overlap import scan_digest
from organloc.training.scout.simulation import structures
from organloc.training.scout.simulation.parts import HEAD, LUNGS, ORGAN_PARTS, VOXEL, Part

AIR, LUNG, UNENHANCED, RESTORED_BONE = -1000, -830, 55, 330  # HU
FAT_FLOOR = -115  # a window that ends below this still tells fat from air
RECESS_REACH = 12.0  # mm that a model-labelled lung may grow through air, where no box limits it
RECESS_HU = -250  # a voxel of a thin recess is partly tissue
TIGHT_CROP = 215.0  # mm of scan round the lungs, over all six sides
SHARPENING = 0.8  # coarse voxels smear the ribs into the lungs, which then look narrower than they are
NARROW_FIELD = 300.0  # mm from side to side
LARGEST_JUMP = 0.07  # of a slice's mass from its neighbour's; more means that air was taken for tissue


@dataclass(frozen=True, eq=False)
class Body:
    patient: str
    digest: str  # of its scan
    hu: Raster  # int16, at VOXEL mm
    parts: np.ndarray  # uint8 ``Part`` values, on the same grid
    lungs: Box  # both together
    lung_cuts: frozenset[str]  # of "inferior" and "superior"
    whole: frozenset[Part]  # the organs that are labelled and that the scan does not cut
    cropped: bool  # the scan ends close round the lungs, inside the skin
    true_hu: bool
    sound: bool  # free of gross faults, so fit to complete other bodies
    unlabelled: frozenset[Part]
    vertebrae: np.ndarray  # (24, 2, 3): the walls of each from C1 down; NaN unless it is whole
    exact_spacing: bool = True  # as in ``Case``

    @property
    def has_head(self) -> bool:
        return bool(np.isfinite(self.vertebrae[0]).all()) and self.unlabelled.isdisjoint(HEAD)

    @property
    def pristine(self) -> bool:
        return self.true_hu and not self.cropped and not self.lung_cuts


def prepare_body(case: Case, organs: tuple[str, ...]) -> Body | None:
    """``None`` without lung masks, for a chest without a heart mask, and for a narrow part of a chest."""
    scan = case.load()
    references = {part: scan.references[part.name] for part in ORGAN_PARTS if part.name in scan.references}
    references = {part: known for part, known in references.items() if known.mask_by or not known.box}
    if not all(lung in references and references[lung].box for lung in LUNGS):
        return None
    cuts = frozenset(side for lung in LUNGS for side in references[lung].cut) & {"inferior", "superior"}
    if Part.heart not in references and not cuts:
        return None
    resampled = scan.hu.at_spacing(VOXEL, fill=AIR)
    hu = resampled.values
    parts = _resampled_parts(scan, organs, resampled)
    if not all((parts == lung).any() for lung in LUNGS):
        return None
    if case.hu_window is not None and case.hu_window[0] < FAT_FLOOR:
        hu[:] = np.interp(hu, [case.hu_window[0] + 4, FAT_FLOOR, 4000], [AIR, FAT_FLOOR, 4000])
    inside = structures.find_body(hu, parts > 0)
    hu[~ndimage.binary_dilation(inside, structures.IN_SLICE)] = AIR
    for lung in LUNGS:
        _mend_lung(lung, parts, resampled, inside, references[lung])
    _restore_values(hu, parts, case.hu_window)

    lungs = bounds(np.isin(parts, LUNGS), resampled)
    cropped = bool((resampled.box.size - lungs.size).sum() < TIGHT_CROP)
    if cuts and (cropped or resampled.box.size[0] < NARROW_FIELD):
        return None
    _add_structures(hu, parts, inside, whole_top="superior" not in cuts)
    np.minimum(hu, UNENHANCED, out=hu, where=structures.find_mediastinum(parts))
    hu += SHARPENING * (hu - ndimage.gaussian_filter(hu, 0.8))
    np.maximum(hu, AIR, out=hu)
    mass = (hu - AIR).sum(axis=(0, 1))[2:-2]
    return Body(
        patient=case.patient,
        digest=scan_digest(scan.hu.values),
        hu=Raster(hu.round().astype(np.int16), resampled.box),
        parts=parts,
        lungs=lungs,
        lung_cuts=cuts,
        whole=frozenset(part for part, known in references.items() if known.box and not known.cut),
        cropped=cropped,
        unlabelled=frozenset(ORGAN_PARTS) - references.keys(),
        vertebrae=np.array([_whole_walls(scan.references.get(name)) for name in VERTEBRA_NAMES]),
        exact_spacing=case.exact_spacing,
        true_hu=case.hu_window is None,
        sound=case.hu_window is None
        or bool((np.abs(np.diff(mass)) / np.median(mass)).max(initial=0) < LARGEST_JUMP),
    )


def bounds(mask: np.ndarray, grid: Raster) -> Box:
    """The box round the outer faces of a mask that is not empty."""
    block = ndimage.find_objects(mask.view(np.uint8))[0]
    return grid.grid.box_of([part.start for part in block], [part.stop for part in block])


def _whole_walls(reference: Reference | None) -> np.ndarray:
    return (
        reference.box.walls if reference and reference.box and not reference.cut else np.full((2, 3), np.nan)
    )


def _resampled_parts(scan: LabelledScan, organs: tuple[str, ...], target: Raster) -> np.ndarray:
    parts = np.zeros(target.shape, np.uint8)
    for part in ORGAN_PARTS:
        if part.name in scan.references and scan.references[part.name].box:
            mask = Raster(scan.mask(organs.index(part.name)), scan.hu.box)
            parts[structures.main_pieces(mask.resampled(target.box, target.shape).values >= 0.5)] = part
    return parts


def _mend_lung(lung: Part, parts: np.ndarray, hu: Raster, inside: np.ndarray, reference: Reference) -> None:
    """Carry a mask on through air into the recess, and down to the floor of a person's box."""
    mask = parts == lung
    by_people = reference.box if reference.box_by == "people" else None
    if reference.mask_by != "people":
        free = inside & (parts == Part.outside)
        slices = np.flatnonzero(mask.any(axis=(0, 1)))
        free[:, :, max((slices[0] + slices[-1]) // 2, slices[0] + 10) :] = False  # keeps out of the airway
        if by_people:
            free &= hu.centres(2) > by_people.min[2]
        else:
            free &= ~structures.find_gas(hu.values, inside, np.isin(parts, LUNGS))
        steps = round(RECESS_REACH / VOXEL) * (3 if by_people else 1)
        mask = ndimage.binary_dilation(mask, iterations=steps, mask=free & (hu.values < structures.AIR_HU))
        mask = ndimage.binary_dilation(mask, iterations=2, mask=free & (hu.values < RECESS_HU))
    if by_people:
        lowest = np.flatnonzero(mask.any(axis=(0, 1)))[0]
        floor = np.searchsorted(hu.centres(2), by_people.min[2])
        mask[:, :, floor:lowest] = mask[:, :, lowest, None]
    parts[mask] = lung


def _restore_values(hu: np.ndarray, parts: np.ndarray, window: tuple[float, float] | None) -> None:
    """Scouts come before contrast agent is given, and show bone at its full density."""
    enhancing = (parts >= Part.heart) & (parts <= Part.urinary_bladder)
    np.minimum(hu, UNENHANCED, out=hu, where=enhancing)
    if window is not None:
        lungs = np.isin(parts, LUNGS)
        hu[lungs & (hu < LUNG)] = LUNG
        hu[ndimage.binary_erosion(lungs)] = LUNG
        hu += RESTORED_BONE * np.clip((hu - 0.65 * window[1]) / (0.35 * window[1]), 0, 1) ** 2


def _add_structures(hu: np.ndarray, parts: np.ndarray, inside: np.ndarray, *, whole_top: bool) -> None:
    left, right = (parts == lung for lung in LUNGS)
    found = {
        Part.tissue: inside,
        Part.ribs: structures.find_ribs(hu, left | right),
        Part.spine: structures.find_spine(hu, inside, round(np.nonzero(inside.any(axis=2))[0].mean())),
    }
    if whole_top:
        found[Part.airway] = structures.find_airway(hu, inside, left, right)
    unlabelled = parts == Part.outside
    for part, mask in found.items():
        parts[mask & unlabelled] = part
