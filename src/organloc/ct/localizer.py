"""From a CT to its organs: read, estimate, then judge presence, cuts and margins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from organloc.core.errors import Finding
from organloc.core.files import PathLike
from organloc.core.geometry import SIDES, Box, VoxelGrid
from organloc.core.raster import Raster
from organloc.core.results import OrganResult, Result
from organloc.core.structures import match_names, partner, structure
from organloc.ct.estimate import Estimate
from organloc.ct.model import CtModel
from organloc.ct.orientation import SIDE_DOUBT, Axes, estimate_upright, flip_finding, sides_are_doubtful
from organloc.ct.truncation import cut_walls
from organloc.reading import open_volume
from organloc.reading.working_image import working_image
from organloc.threads import both, serial_blas

PRESENT = 0.5
SAME_BLOB_IOU = 0.3
REGIONS = ("chest", "abdomen", "pelvis")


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
    loaded = CtModel.read(method, model)
    names = match_names(organs, loaded.organs) if organs else loaded.organs
    _, working = both(partial(CtModel.load, method, model), partial(working_image, volume))
    analysis = analyse(loaded, working.hu, volume.grid, names)
    findings: tuple[Finding, ...] = working.findings
    if analysis.mirrored_axes:
        findings += (flip_finding(analysis.mirrored_axes),)
    return Result(
        organs=analysis.organs,
        findings=findings,
        source=volume.source,
        model=loaded.description,
        grid=volume.grid,
        working_image=working.hu,
        body_range=body_range(analysis.organs),
    )


@serial_blas()
def analyse(model: CtModel, image: Raster, grid: VoxelGrid, organs: Sequence[str]) -> Analysis:
    """Locate ``organs`` in the working ``image`` of an input on ``grid``."""
    partners = [name for name in map(partner, organs) if name in model.organs]
    estimates, mirrored = estimate_upright(model, image, list(dict.fromkeys([*organs, *partners])))
    confidences = {name: model.calibration.confidence(estimate) for name, estimate in estimates.items()}
    _settle_sides(estimates, confidences, left=-1 if 0 in mirrored else 1)

    results = {}
    for name in organs:
        confidence = confidences.get(name, 0.0)
        if confidence < PRESENT or estimates[name].box.intersection(image.box) is None:
            results[name] = OrganResult("absent", min(confidence, PRESENT))
            continue
        if sides_are_doubtful(mirrored) and partner(name):
            confidence = min(confidence, SIDE_DOUBT)
        results[name] = _present(estimates[name], confidence, model, image, grid)
    return Analysis(results, estimates, mirrored)


def body_range(organs: Mapping[str, OrganResult]) -> tuple[str, ...]:
    covered = {
        structure(name).region[0]
        for name, organ in organs.items()
        if organ.box and (organ.status == "complete" or organ.box.size[2] >= structure(name).region[1])
    }
    return tuple(region for region in REGIONS if region in covered)


def _settle_sides(estimates: dict[str, Estimate], confidences: dict[str, float], *, left: int) -> None:
    """Where a left and a right organ are one blob, or have changed places, keep only the likelier."""
    for name, estimate in estimates.items():
        other = partner(name)
        if structure(name).side != "left" or other not in estimates:
            continue
        box, partner_box = estimate.box, estimates[other].box
        if box.iou(partner_box) > SAME_BLOB_IOU or left * (box.centre[0] - partner_box.centre[0]) < 0:
            weaker, stronger = sorted((name, other), key=confidences.__getitem__)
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
