"""From a method's estimates to what a result says: presence, cuts, margins, measures and levels."""

from collections.abc import Mapping, Sequence

import numpy as np

from organloc.core.geometry import SIDES, Box, VoxelGrid
from organloc.core.results import PRESENT, Coverage, Level, OrganResult
from organloc.core.structures import VERTEBRA_NAMES, partner, structure
from organloc.ct.estimate import Estimate
from organloc.ct.gaps import meeting
from organloc.ct.measuring import core_hu, volume_ml
from organloc.ct.model import Calibration
from organloc.ct.truncation import cut_walls
from organloc.reading.working_image import WorkingImage

SAME_BLOB_IOU = 0.3
PART_SHARE = 0.8  # of the smaller box that lies in the larger, as when both claim one femur


def settle_sides(estimates: Mapping[str, Estimate], confidences: dict[str, float]) -> None:
    """Where a left and a right organ are one blob, or have changed places, keep only the likelier."""
    for name, estimate in estimates.items():
        other = partner(name)
        if structure(name).side != "left" or other not in estimates:
            continue
        box, partner_box = estimate.box, estimates[other].box
        shared = box.intersection(partner_box)
        is_part = shared and shared.size.prod() > PART_SHARE * min(box.size.prod(), partner_box.size.prod())
        if is_part or box.iou(partner_box) > SAME_BLOB_IOU or box.centre[0] < partner_box.centre[0]:
            weaker, stronger = sorted((name, other), key=confidences.__getitem__)
            confidences[weaker] *= 1 - confidences[stronger]


def present_organ(
    name: str,
    estimate: Estimate,
    confidence: float,
    calibration: Calibration,
    working: WorkingImage,
    grid: VoxelGrid,
) -> OrganResult:
    """``grid`` is the input's own."""
    edges, image = working.scanned.box.walls, working.hu
    cut = cut_walls(estimate, image, working.scanned)
    meets_gap, ends_in_gap = meeting(estimate.box, working.gaps, image.box)
    safe = estimate.box.grown(calibration.margins(name, estimate))
    # A slanted or round edge lies inside the scan's bounds, and the box then ends where the organ does.
    at_bounds = cut & (np.abs(np.clip(estimate.box.walls, *edges) - edges) < 2 * image.spacing)
    box = Box.from_walls(np.where(at_bounds, edges, np.clip(estimate.box.walls, *edges)))
    is_whole = not (cut.any() or meets_gap)
    is_measured = is_whole and name in calibration.measured
    return OrganResult(
        "complete" if is_whole else "truncated",
        max(confidence * estimate.naming, PRESENT),
        box,
        Box.from_walls(np.where(cut, edges, np.clip(safe.walls, *edges))),
        tuple(np.array(SIDES)[cut | ends_in_gap].tolist()),
        grid.slices_of(box),
        estimate.confidence_map,
        calibration.wall_errors(name, estimate),
        volume_ml(estimate.confidence_map) if is_measured else None,
        float(core_hu(estimate.confidence_map, image).mean()) if is_measured else None,
    )


def levels_of(
    found: Sequence[tuple[str, Estimate, float]], coverage: Coverage, grid: VoxelGrid
) -> dict[str, Level]:
    """``found`` has the name, estimate and confidence of each structure that is present."""
    axial = int(np.argmax(np.abs(coverage.headward @ grid.affine[:3, :3]) / grid.spacing))
    levels = {}
    for name, estimate, confidence in sorted(
        (each for each in found if each[0] in VERTEBRA_NAMES), key=lambda each: VERTEBRA_NAMES.index(each[0])
    ):
        centre = estimate.box.centre if estimate.centre is None else estimate.centre
        place = coverage.grid.world_to_index(centre) + 0.5
        in_gap = any(gap.intersection(Box.around([centre]).grown(0.01)) for gap in coverage.gaps)
        if ((place > 0) & (place < coverage.grid.shape)).all() and not in_gap:
            index = round(grid.world_to_index(centre)[axial])
            levels[structure(name).level] = Level(tuple(centre.tolist()), index, confidence * estimate.naming)
    return levels
