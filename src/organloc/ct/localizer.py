"""From a CT to its organs: read, estimate, then judge presence, cuts and margins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from organloc.anatomy import match_name, other_side
from organloc.ct.estimate import Estimate
from organloc.ct.model import CtModel, load_model
from organloc.ct.orientation import SIDE_DOUBT, Axes, estimate_upright, flip_finding, sides_are_doubtful
from organloc.ct.truncation import cut_walls
from organloc.errors import Finding
from organloc.files import PathLike
from organloc.geometry import SIDES, Box, VoxelGrid
from organloc.raster import Raster
from organloc.reading import open_volume
from organloc.reading.working_image import working_image
from organloc.results import OrganResult, Result
from organloc.threads import both, serial_blas

PRESENT = 0.5
SAME_BLOB_IOU = 0.3
# A region is covered when one of these organs is whole, or has this many millimetres in the scan.
REGIONS = {
    "chest": {"heart": 80, "lung_left": 140, "lung_right": 140},
    "abdomen": {"kidney_left": 80, "kidney_right": 80, "liver": 150},
    "pelvis": {"urinary_bladder": 20},
}


@dataclass(frozen=True, eq=False)
class Analysis:
    organs: dict[str, OrganResult]
    estimates: dict[str, Estimate]  # what they were judged from
    mirrored_axes: Axes


def locate(
    source: Any,
    *,
    method: str | None = None,
    organs: str | Iterable[str] | None = None,
    model: PathLike | None = None,
    series: str | None = None,
    frame: int | None = None,
) -> Result:
    """Find organs in a CT: a path, a ``Volume``, or a nibabel or SimpleITK image.

    ``method`` is "network" (the default) or "forest"; ``model`` is a file from ``organloc train ct``.
    ``organs`` narrows the search. ``series`` and ``frame`` choose among several in one input.
    Raises ``InputError`` if the input cannot be used.
    """
    volume = open_volume(source, series=series, frame=frame)
    loaded, working = both(partial(load_model, method, model), partial(working_image, volume))
    wanted = [organs] if isinstance(organs, str) else organs or loaded.organs
    names = list(dict.fromkeys(match_name(name, loaded.organs) for name in wanted))
    analysis = analyse(loaded, working.hu, volume.grid, names)
    findings: tuple[Finding, ...] = working.findings
    if analysis.mirrored_axes:
        findings += (flip_finding(analysis.mirrored_axes),)
    return Result(
        organs=analysis.organs,
        findings=findings,
        source=dict(volume.source),
        model=dict(loaded.description),
        grid=volume.grid,
        working_image=working.hu,
        body_range=body_range(analysis.organs),
    )


@serial_blas()
def analyse(model: CtModel, image: Raster, grid: VoxelGrid, organs: Sequence[str]) -> Analysis:
    """Locate ``organs`` in the working ``image`` of an input on ``grid``."""
    partners = [name for name in map(other_side, organs) if name in model.organs]
    estimates, mirrored = estimate_upright(model, image, list(dict.fromkeys([*organs, *partners])))
    confidences = {name: model.calibration.confidence(estimate) for name, estimate in estimates.items()}
    _settle_sides(estimates, confidences, left=-1 if 0 in mirrored else 1)

    results = {}
    for name in organs:
        confidence = confidences.get(name, 0.0)
        if confidence < PRESENT or estimates[name].box.intersection(image.box) is None:
            results[name] = OrganResult("absent", min(confidence, PRESENT))
            continue
        if sides_are_doubtful(mirrored) and other_side(name):
            confidence = min(confidence, SIDE_DOUBT)
        results[name] = _present(estimates[name], confidence, model, image, grid)
    return Analysis(results, estimates, mirrored)


def body_range(organs: Mapping[str, OrganResult]) -> tuple[str, ...]:
    def covered(name: str, least_length: float) -> bool:
        organ = organs.get(name)
        return bool(organ and organ.box and (organ.status == "complete" or organ.box.size[2] >= least_length))

    return tuple(region for region, rule in REGIONS.items() if any(map(covered, rule, rule.values())))


def _settle_sides(estimates: dict[str, Estimate], confidences: dict[str, float], *, left: int) -> None:
    """Where a left and a right organ are one blob, or have changed places, keep only the likelier."""
    for name, estimate in estimates.items():
        partner = other_side(name)
        if not name.endswith("_left") or partner not in estimates:
            continue
        box, partner_box = estimate.box, estimates[partner].box
        if box.iou(partner_box) > SAME_BLOB_IOU or left * (box.centre[0] - partner_box.centre[0]) < 0:
            weaker, stronger = sorted((name, partner), key=confidences.__getitem__)
            confidences[weaker] *= 1 - confidences[stronger]


def _present(
    estimate: Estimate, confidence: float, model: CtModel, image: Raster, grid: VoxelGrid
) -> OrganResult:
    edges = grid.box.walls
    cut = cut_walls(estimate, image, grid)
    safe = estimate.box.grown(model.calibration.margins(estimate))
    # A slanted or round edge lies inside the scan's bounds, and the box then ends where the organ does.
    at_bounds = cut & (np.abs(np.clip(estimate.box.walls, *edges) - edges) < 2 * image.spacing)
    box = Box.from_walls(np.where(at_bounds, edges, np.clip(estimate.box.walls, *edges)))
    return OrganResult(
        "truncated" if cut.any() else "complete",
        confidence,
        box,
        Box.from_walls(np.where(cut, edges, np.clip(safe.walls, *edges))),
        tuple(np.array(SIDES)[cut].tolist()),
        grid.slices_of(box),
        estimate.confidence_map,
    )
