"""The synthetic body of the demo: the average of the training patients, warped onto one another.

Rebuild it with ``python tools/average_body.py $ORGANLOC_DATA/ct``.
"""

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from organloc.core.files import PathLike, written_whole
from organloc.core.geometry import SIDES, Box
from organloc.core.raster import Raster
from organloc.core.structures import group, structure
from organloc.ct.model import load_model
from organloc.progress import show_progress, track
from organloc.reading.example import EXAMPLE_PATH, FORMAT_VERSION
from organloc.reading.intensities import AIR
from organloc.training.ct.forest.walls import mean_layout
from organloc.training.ct.measures import analysed
from organloc.training.datasets import read_dataset
from organloc.training.datasets.case import Case, Dataset, LabelledScan

SPACING = (3.0, 3.0, 4.0)
MARGIN = ((50, 45, 45), (50, 35, 30))  # mm round the organs and the trunk's bones: room for the body wall
THICKEST_SLICE = 3.3  # mm; thicker ones blur the ribs
FEWEST_ORGANS = 12
MOST_ALIKE = 14  # patients of one source
WARP_REACH = 110.0  # mm over which a wall pulls the tissue round it along
# Each round registers every patient to the average so far: grid spacing (mm), iterations.
ROUNDS = ((9.0, 25), (6.0, 15), (4.0, 14))
# The stored values: finest where a soft-tissue window shows them.
HU_LEVELS = np.r_[AIR:-168:32, -168:200:8, 200:700:32].astype(np.int16)

# Tissue classes. Organ number n of the data set is class BONE + n.
OUTSIDE, FAT, SOFT, BONE = range(4)
FAT_BELOW, BONE_ABOVE, CLIPPED_BONE, METAL_ABOVE = -30, 150, 330, 800
# What the registration sees: every class in a grey level that sets it off from its neighbours.
GREYS = (-60, 0, 35, 150)
ORGAN_GREYS = {"lung": -90, "liver": 80, "spleen": 80, "gallbladder": 10, "stomach": 55, "heart": 70}
ORGAN_GREYS |= {"brain": 70, "trachea": -90, "colon": 20, "small": 35, "iliopsoas": 50, "spinal": 20}
OTHER_ORGAN_GREY = 110


@dataclass(frozen=True, eq=False)
class _Patient:
    hu: Raster
    classes: np.ndarray
    is_clipped: bool
    walls: np.ndarray  # (organs, 2, 3); NaN where unknown


def average_body(dataset: Dataset) -> tuple[Raster, np.ndarray]:
    """The average of the finely sliced cases, in HU, and the label map of its default organs."""
    patients, taken = [], Counter[str]()
    for case in track(dataset.cases, "Reading"):
        source = case.id.partition("-")[0]
        if taken[source] < MOST_ALIKE and (patient := _patient(case, dataset.organs)):
            patients.append(patient)
            taken[source] += 1
    walls = mean_layout(np.array([patient.walls for patient in patients]))
    box = Box.around(walls[np.isfinite(walls).all(axis=(1, 2))].reshape(-1, 3)).grown(MARGIN)
    greys = np.array([*GREYS, *(_grey(organ) for organ in dataset.organs)], np.float32)

    # A warp holds, for each place in the average, the same place in one patient, less that place.
    coarse = _empty(box, ROUNDS[0][0])
    warps = [_warp_by_walls(coarse, walls, patient.walls) for patient in patients]
    for spacing, iterations in track(ROUNDS, "Registering"):
        grid = _empty(box, spacing)
        warps = [_regridded(warp, grid) for warp in warps]
        views = [
            _sample(Raster(greys[patient.classes], patient.hu.box), grid, warp, order=1)
            for patient, warp in zip(patients, warps, strict=True)
        ]
        target = np.ma.masked_invalid(views).mean(axis=0).filled(greys[OUTSIDE]).astype(np.float32)
        steps = [_demons(target, view, iterations) for view in views]
        warps = [_composed(warp, step, grid) for warp, step in zip(warps, steps, strict=True)]

    grid = _empty(box, SPACING)
    hu, classes = _blend(patients, warps, grid, dataset.organs)
    near_body = ndimage.binary_dilation(_body(hu, classes > BONE), iterations=3)
    labels = np.where(np.isin(classes - BONE, range(1, len(group("default")) + 1)), classes - BONE, 0).astype(
        np.uint8
    )
    return Raster(np.where(near_body, hu, AIR), grid.box), labels


def save_body(hu: Raster, labels: np.ndarray, path: PathLike) -> None:
    """Store each voxel's level as the difference from its neighbour's, which compresses better."""
    levels = np.interp(hu.values, HU_LEVELS, np.arange(len(HU_LEVELS))).round().astype(np.uint8)
    with written_whole(path) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            format=FORMAT_VERSION,
            differences=np.diff(levels, prepend=np.uint8(0)),
            hu_levels=HU_LEVELS,
            labels=labels,
            walls=hu.box.walls,
        )


def _grey(organ: str) -> int:
    if "bones" in structure(organ).groups:
        return GREYS[BONE]
    return ORGAN_GREYS.get(organ.partition("_")[0], OTHER_ORGAN_GREY)


def _patient(case: Case, organs: tuple[str, ...]) -> _Patient | None:
    scan = case.load()
    walls = np.full((len(organs), 2, 3), np.nan)
    for name, reference in scan.references.items():
        if structure(name).in_limb:  # they lie as they like
            continue
        if reference.box and not reference.cut:
            walls[organs.index(name)] = reference.box.walls
        elif reference.box:  # only the wall that faces away from the cut is surely the organ's own
            is_cut = np.isin(SIDES, reference.cut)
            walls[organs.index(name)] = np.where(is_cut[::-1] & ~is_cut, reference.box.walls, np.nan)
    if scan.hu.spacing[2] > THICKEST_SLICE or np.isfinite(walls).any(axis=(1, 2)).sum() < FEWEST_ORGANS:
        return None

    hu, labels = scan.hu.values, _completed_labels(scan, organs)
    body = _body(hu, labels)
    classes = np.select([~body, hu < FAT_BELOW, hu < BONE_ABOVE], [OUTSIDE, FAT, SOFT], BONE)
    classes = np.where(labels > 0, BONE + labels, classes).astype(np.uint8)
    hu = np.where(classes == FAT, np.maximum(hu, -130), hu)  # bowel gas is nowhere twice
    if case.hu_window:
        hu = np.where(np.isin(classes, _bone_classes(organs)) & (hu > BONE_ABOVE), CLIPPED_BONE, hu)
    hu = np.where(body, np.minimum(hu, METAL_ABOVE), AIR).astype(np.float32)
    return _Patient(Raster(hu, scan.hu.box), classes, bool(case.hu_window), walls)


def _completed_labels(scan: LabelledScan, organs: tuple[str, ...]) -> np.ndarray:
    """The bundled network fills in what is unlabelled, which would otherwise fade from the average."""
    labels, missing = scan.labels.copy(), [name for name in organs if name not in scan.references]
    for name, organ in analysed(load_model(), scan.hu, missing).organs.items():
        if organ.confidence_map:
            found = organ.confidence_map.resampled(scan.hu.box, scan.hu.shape).values > 0.5
            labels[found & (labels == 0)] = organs.index(name) + 1
    return labels


def _bone_classes(organs: tuple[str, ...]) -> list[int]:
    return [BONE, *(BONE + n for n, organ in enumerate(organs, 1) if "bones" in structure(organ).groups)]


def _body(hu: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The trunk and the air inside it, without the table and loose hands."""
    pieces, _ = ndimage.label(ndimage.binary_opening(hu > max(-500, hu.min() + 20), iterations=2))
    trunk = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    in_slice = ndimage.generate_binary_structure(2, 1)[..., None]
    return ndimage.binary_fill_holes(trunk | (labels > 0), in_slice)


def _empty(box: Box, spacing: float | tuple[float, ...]) -> Raster:
    shape = np.round(box.size / spacing).astype(int)
    return Raster(np.zeros(shape, np.float32), box.grown((shape * spacing - box.size) / 2))


def _places(grid: Raster) -> np.ndarray:
    return np.array(np.meshgrid(*map(grid.centres, range(3)), indexing="ij"), np.float32)


def _warp_by_walls(grid: Raster, mean_walls: np.ndarray, walls: np.ndarray) -> list[Raster]:
    """Interpolate the walls' displacements smoothly, as a Gaussian process with a linear trend."""
    places = _places(grid).reshape(3, -1).T
    warp = []
    for axis in range(3):
        faces = np.repeat(mean_walls.mean(axis=1, keepdims=True), 2, axis=1)
        faces[..., axis] = mean_walls[..., axis]
        moves = (walls - mean_walls)[..., axis]
        known = np.isfinite(moves) & np.isfinite(faces).all(axis=-1)
        faces, moves = faces[known], moves[known]

        def covariance(points: np.ndarray, faces: np.ndarray = faces, axis: int = axis) -> np.ndarray:
            distances = ((points[:, None] - faces) ** 2).sum(axis=-1)
            trend = np.outer(points[:, axis], faces[:, axis]) / WARP_REACH**2
            return np.exp(-distances / (2 * WARP_REACH**2)) + trend + 1

        weights = np.linalg.solve(covariance(faces) + 0.5 * np.eye(len(faces)), moves - moves.mean())
        field = moves.mean() + covariance(places) @ weights
        warp.append(Raster(field.reshape(grid.shape).astype(np.float32), grid.box))
    return warp


def _regridded(warp: list[Raster], grid: Raster) -> list[Raster]:
    return [Raster(part.resampled(part.box, grid.shape).values, grid.box) for part in warp]


def _sample(source: Raster, grid: Raster, warp: list[Raster], *, order: int) -> np.ndarray:
    """A patient's values at the places of the average; NaN outside the scan."""
    places = np.moveaxis(_places(grid) + np.array(warp), 0, -1)
    indices = np.moveaxis((places - source.box.min) / source.spacing - 0.5, -1, 0)
    return ndimage.map_coordinates(source.values, indices, np.float32, order=order, cval=np.nan)


def _demons(target: np.ndarray, view: np.ndarray, iterations: int) -> np.ndarray:
    """The displacements (3, x, y, z), in voxels, that pull ``view`` onto ``target``."""
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(iterations)
    demons.SetStandardDeviations(1.3)
    demons.SetMaximumUpdateStepLength(1.0)
    images = map(sitk.GetImageFromArray, (target, np.where(np.isnan(view), target, view)))
    return np.moveaxis(sitk.GetArrayFromImage(demons.Execute(*images)), -1, 0)[::-1].astype(np.float32)


def _composed(warp: list[Raster], step: np.ndarray, grid: Raster) -> list[Raster]:
    moved = np.indices(grid.shape, np.float32) + step
    return [
        Raster(ndimage.map_coordinates(part.values, moved, order=1, mode="nearest") + mm * move, grid.box)
        for part, move, mm in zip(warp, step, grid.spacing.astype(np.float32), strict=True)
    ]


def _blend(
    patients: list[_Patient], warps: list[list[Raster]], grid: Raster, organs: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Average each tissue class apart, and favour the commonest at each place, so that edges stay sharp."""
    lungs = [BONE + number for number, organ in enumerate(organs, 1) if organ.startswith("lung")]
    counts, weights, sums = np.zeros((3, BONE + 1 + len(organs), grid.values.size), np.float32)
    for patient, coarse in zip(track(patients, "Averaging"), warps, strict=True):
        warp = _regridded(coarse, grid)
        classes = _sample(Raster(patient.classes, patient.hu.box), grid, warp, order=0).ravel()
        hu = _sample(patient.hu, grid, warp, order=0).ravel()
        seen = np.flatnonzero(np.isfinite(classes))
        where = classes[seen].astype(int), seen
        # A clipped scan does not know lung or bone, and counts there mainly where no other scan reaches.
        trust = (
            np.select([np.isin(where[0], _bone_classes(organs)), np.isin(where[0], lungs)], [0.3, 0.02], 1.0)
            ** patient.is_clipped
        )
        counts[where] += 1
        weights[where] += trust
        sums[where] += trust * np.where(np.isin(where[0], lungs) & (trust < 1), -800, hu[seen])
    counts[_bone_classes(organs)] *= 1.5  # thin bones overlap less often than the muscle round them
    counts[OUTSIDE] += 2  # what only one or two patients show is left out
    shares = ndimage.gaussian_filter(counts.reshape(-1, *grid.shape), (0, 0.5, 0.5, 0.5))
    sums, weights = (
        ndimage.gaussian_filter(a.reshape(shares.shape), (0, 0.5, 0.5, 0.5)) for a in (sums, weights)
    )
    means = sums / np.maximum(weights, 1e-9)
    means[OUTSIDE] = AIR
    shares **= 4
    return (shares * means).sum(axis=0) / shares.sum(axis=0), shares.argmax(axis=0)


if __name__ == "__main__":
    with show_progress():
        save_body(*average_body(read_dataset(sys.argv[1]).split("train")), EXAMPLE_PATH)
