"""``locate_scout``: what both scout methods share, from files to statuses, boxes and plans."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from organloc.core.errors import Finding, InputError
from organloc.core.files import PathLike
from organloc.core.geometry import OUTWARD
from organloc.core.protocols import ProtocolSource
from organloc.core.results import PRESENT, OrganResult
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.core.source import IN_MEMORY, Source
from organloc.core.structures import partner
from organloc.dicom.series import Series
from organloc.reading.dicom_scouts import ScoutSet, read_scouts
from organloc.scout.boxes import box_from_shadows, imaged_extent, inside, seen_part, turned_walls, views_key
from organloc.scout.estimate import ViewEstimate
from organloc.scout.landmarks import LUNGS, NAMES, SCOUT_ORGANS
from organloc.scout.model import ScoutModel, load_model
from organloc.scout.orientation import AS_IN_THE_HEADER, Orientation, find_orientation, shows_a_body
from organloc.scout.planning import plan_scans
from organloc.scout.result import Landmark, ScoutResult
from organloc.threads import serial_blas

LARGEST_FIELD = np.array([1200.0, 3000.0])  # mm across and along the table: far beyond any scanner's
DISAGREEMENT = (60.0, 30.0)  # mm between the views, at a lung's lower and upper end: more than a breath
UNRELATED = 100.0  # mm: views that disagree by more share no z axis, and the clearer one, AP, counts alone
VIEW_NAMES: dict[View, str] = {"ap": "AP", "lateral": "lateral"}

ScoutSource = (
    PathLike | Iterable[PathLike] | Series | ScoutSet | Scout | Iterable[Scout] | Mapping[View, Scout]
)


def locate_scout(
    source: ScoutSource,
    *,
    method: str | None = None,
    model: PathLike | None = None,
    protocols: ProtocolSource = None,
) -> ScoutResult:
    """Find organs and vertebrae in an AP scout, a lateral one or both, and plan scans from them.

    ``source`` is DICOM files or folders, or scouts in memory. ``method`` is "network" or "aam";
    ``model`` is a file from ``organloc train scout``; ``protocols`` is a TOML file of further protocols.
    """
    loaded = load_model(method, model)
    read = _read(source)
    for scout in read.views.values():
        _check_size(scout)
    result = analyse(loaded, read.views, protocols=protocols)
    files = read.source.get("views", {})
    views = {view: files.get(view, {}) | facts for view, facts in result.source["views"].items()}
    return replace(
        result,
        findings=(*read.findings, *result.findings),
        source=replace(read.source, facts={**read.source.facts, "views": views}),
    )


@serial_blas()
def analyse(
    model: ScoutModel, scouts: Mapping[View, Scout], *, protocols: ProtocolSource = None
) -> ScoutResult:
    """``locate_scout`` for a model and scouts that are in memory."""
    judge = load_model().method
    orientation, estimates = find_orientation(judge, scouts)
    if model.method is not judge:
        upright = orientation.upright(scouts)
        if model.knows_bodies:
            upright = {view: scout for view, scout in upright.items() if shows_a_body(estimates[view])}
        estimates = model.method.estimate(upright) if upright else {}
    estimates = {view: orientation.restored(each, scouts[view]) for view, each in estimates.items()}
    return result_of(estimates, model, scouts, protocols=protocols, orientation=orientation)


def result_of(
    estimates: Mapping[View, ViewEstimate],
    model: ScoutModel,
    scouts: Mapping[View, Scout],
    *,
    protocols: ProtocolSource = None,
    orientation: Orientation = AS_IN_THE_HEADER,
) -> ScoutResult:
    """Make statuses, boxes and plans from a method's opinion of each view."""
    fields = {view: imaged_extent(scout) for view, scout in scouts.items()}
    shadows = {view: _shadows(estimate, fields[view]) for view, estimate in estimates.items()}
    disagreement = _disagreement(shadows, fields)
    if disagreement > UNRELATED:
        estimates, shadows = {"ap": estimates["ap"]}, {"ap": shadows["ap"]}
    stretch = (0, 0, disagreement / 2 * (len(shadows) > 1))
    organs, spreads = {}, {}
    for organ in model.organs:
        seen = {view: by_organ[organ] for view, by_organ in shadows.items() if organ in by_organ}
        confidence = float(max((each.confidence.get(organ, 0) for each in estimates.values()), default=0))
        if seen:
            box, cut = box_from_shadows(seen, scouts, fields)
            if len(seen) > 1:
                box = model.trimmed(organ, box, cut, orientation.axes)
            spreads[organ] = spread = _joint_spreads(
                {view: estimates[view].spreads.get(organ) for view in seen}
            )
            margins = turned_walls(model.margins_of(organ, views_key(seen), spread), orientation.axes)
            confidence *= model.chance_of_fit(box, spread)
            if orientation.sides_are_doubtful and partner(organ):
                confidence = PRESENT
            organs[organ] = OrganResult(
                "truncated" if cut else "complete",
                max(confidence, PRESENT),
                box,
                box.grown(margins).grown(stretch),
                cut,
            )
        else:
            organs[organ] = OrganResult("absent", confidence if confidence < PRESENT else 0.0)

    landmarks: dict[View, tuple[Landmark, ...]] = dict.fromkeys(ACROSS_AXIS, ())
    outlines: dict[View, dict[str, np.ndarray]] = {view: {} for view in ACROSS_AXIS}
    for view, estimate in estimates.items():
        outlines[view] = {organ: np.clip(estimate.outlines[organ], *fields[view]) for organ in shadows[view]}
        if not shadows[view].keys().isdisjoint(SCOUT_ORGANS):
            landmarks[view] = _landmarks(estimate, scouts[view], fields[view])

    plans, plan_findings = plan_scans(organs, scouts, protocols=protocols, flipped=orientation.axes)
    return ScoutResult(
        organs=organs,
        findings=(
            *_view_findings([view for view in shadows if shadows[view]], len(scouts), disagreement),
            *orientation.findings,
            *plan_findings,
        ),
        source=Source(
            facts={"views": {view: _described(scout, fields[view]) for view, scout in scouts.items()}}
        ),
        model=dict(model.description),
        scouts=dict(scouts),
        landmarks=landmarks,
        outlines=outlines,
        plans=plans,
        spreads=spreads,
    )


def _read(source: ScoutSource) -> ScoutSet:
    if isinstance(source, ScoutSet):
        return source
    if isinstance(source, Series):
        return read_scouts(source)
    items: list[Any]
    if isinstance(source, str) or not isinstance(source, Iterable):
        items = [source]
    else:
        items = list(source.values() if isinstance(source, Mapping) else source)
    if not items:
        raise InputError("No scouts were given. Name an AP scout, a lateral one, or both.")
    if not any(all(isinstance(item, kind) for item in items) for kind in ((str, os.PathLike), Scout)):
        kinds = " and ".join(sorted({type(item).__name__ for item in items}))
        raise InputError(f"Scouts must be all paths or all Scout objects, not {kinds}.")
    return ScoutSet(_by_view(items), (), IN_MEMORY) if isinstance(items[0], Scout) else read_scouts(items)


def _check_size(scout: Scout) -> None:
    size = np.multiply(scout.values.shape[::-1], scout.spacing)
    if (size > LARGEST_FIELD).any():
        raise InputError(
            f"A scout of {size[0]:.0f} by {size[1]:.0f} mm is larger than the limit, "
            f"{LARGEST_FIELD[0]:.0f} by {LARGEST_FIELD[1]:.0f} mm. Check its PixelSpacing."
        )


def _by_view(scouts: list[Scout]) -> dict[View, Scout]:
    by_view = {scout.view: scout for scout in scouts}
    if len(by_view) < len(scouts):
        raise InputError("Two of the scouts have the same view. Give an AP, a lateral, or one of each.")
    for view, scout in by_view.items():
        if not np.isfinite(scout.values).any():
            raise InputError(f"The {VIEW_NAMES[view]} scout holds nothing but padding.")
    return by_view


def _shadows(estimate: ViewEstimate, field: np.ndarray) -> dict[str, np.ndarray]:
    """The extents of the organs that a view shows."""
    return {
        organ: extent
        for organ, extent in estimate.extents.items()
        if estimate.confidence[organ] >= PRESENT and (np.diff(np.clip(extent, *field), axis=0) > 0).all()
    }


def _joint_spreads(by_view: Mapping[View, np.ndarray | None]) -> np.ndarray:
    """(2, 3) mm; NaN where no view tells."""
    spreads, ends = np.full((2, 3), np.nan), []
    for view, own in by_view.items():
        if own is not None:
            spreads[:, ACROSS_AXIS[view]] = own[:, 0]
            ends.append(own[:, 1])
    spreads[:, 2] = np.mean(ends or np.nan, axis=0 if ends else None)
    return spreads


def _landmarks(estimate: ViewEstimate, scout: Scout, field: np.ndarray) -> tuple[Landmark, ...]:
    positions = estimate.landmarks
    pixels = scout.pixel_of(positions) @ scout.to_file_pixel[:, :2].T + scout.to_file_pixel[:, 2]
    found = estimate.detected & inside(positions, field)
    return tuple(
        Landmark(scout.view, index + 1, name, tuple(position), tuple(pixel), inferred=not found[index])
        for index, (name, position, pixel) in enumerate(
            zip(NAMES[scout.view], positions.tolist(), pixels.tolist(), strict=True)
        )
    )


def _described(scout: Scout, field: np.ndarray) -> dict[str, Any]:
    return {
        "spacing": [round(float(mm), 4) for mm in scout.spacing],
        "z_range": field[:, 1].round(2).tolist(),
    }


def _view_findings(useful: list[View], given: int, disagreement: float) -> list[Finding]:
    """Say where the two views did not both bear on the result."""
    findings = []
    if not useful:
        findings.append(Finding("no_organs", "No organ was found in these scouts."))
    if disagreement:
        remedy = (
            "safe boxes and plans are longer by as much" if len(useful) > 1 else "the AP view alone counts"
        )
        message = (
            f"The two views place an end of the lungs {disagreement:.0f} mm apart in z, so {remedy}. "
            "Check that they are of one patient, in one position."
        )
        findings.append(Finding("views_disagree", message))
    if len(useful) == 1:
        (view,) = useful
        message = (
            f"Only the {VIEW_NAMES[view]} view {'could be used' if given > 1 else 'was given'}, so "
            f"{'yx'[ACROSS_AXIS[view]]} is unknown and {'xy'[ACROSS_AXIS[view]]} is not corrected for "
            "magnification."
        )
        findings.append(Finding("one_view", message))
    return findings


def _disagreement(shadows: Mapping[View, dict[str, np.ndarray]], fields: Mapping[View, np.ndarray]) -> float:
    """How far apart the views put an end of a lung, if that is too far; else 0."""
    largest = 0.0
    for lung in LUNGS:
        seen = [seen_part(each[lung], fields[view]) for view, each in shadows.items() if lung in each]
        for (one, _), (other, other_cut) in permutations(seen, 2):
            # A view that the lung runs out of sets no limit to it.
            beyond = (OUTWARD * (one - other) * ~other_cut)[:, 1]
            largest = beyond[beyond > DISAGREEMENT].max(initial=largest)
    return float(largest)
