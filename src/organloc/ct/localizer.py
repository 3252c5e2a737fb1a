"""From a CT to its organs: read, estimate, then judge presence, cuts and margins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from organloc.core.files import PathLike
from organloc.core.raster import Raster
from organloc.core.results import PRESENT, Coverage, Level, OrganResult, Result
from organloc.core.structures import VERTEBRA_NAMES, match_names, partner, structure
from organloc.core.volume import Volume
from organloc.ct.body import Body, body_range, whole_body_network
from organloc.ct.estimate import Estimate
from organloc.ct.frames import moved_estimate, moved_image
from organloc.ct.gaps import joined, parts_of
from organloc.ct.judging import levels_of, present_organ, settle_sides
from organloc.ct.model import CtModel
from organloc.ct.pose import pose_network
from organloc.ct.posture import Posture, find_posture
from organloc.reading import VolumeSource, open_volume
from organloc.reading.working_image import WorkingImage, working_image
from organloc.threads import both, serial_blas

SIDE_DOUBT = 0.5  # the most confidence that a left or right organ gets when the sides cannot be told
OUT_OF_PLACE = 0.05  # the most that one gets where the body has no room for it


@dataclass(frozen=True, eq=False)
class Analysis:
    organs: dict[str, OrganResult]
    estimates: dict[str, Estimate]  # what they were judged from
    levels: dict[str, Level] | None
    posture: Posture
    coverage: Coverage
    body_range: tuple[str, ...]


def locate(
    source: VolumeSource,
    *,
    method: str | None = None,
    organs: str | Iterable[str] | None = None,
    model: PathLike | None = None,
    series: str | int | None = None,
    frame: int | None = None,
) -> Result:
    """Find organs in a CT. Raises ``InputError`` if the input cannot be used.

    ``source`` is a path, the DICOMweb address of a study or a series, a ``Volume``, or an image of nibabel,
    SimpleITK, MONAI or TorchIO. ``method`` is "network" (the default) or "forest", and ``model`` a file from
    ``organloc train ct``. ``organs`` names structures or groups, in place of the 11 organs; "spine" and "all"
    also give ``levels``. ``series`` and ``frame`` choose among several volumes in one input.
    """
    volume = open_volume(source, series=series, frame=frame)
    loaded = CtModel.read(method, model)
    names = match_names(organs, loaded.organs) if organs else loaded.default_organs
    _, working = both(partial(_prepare, method, model), partial(working_image, volume))
    analysis = analyse(loaded, volume, working, names)
    return Result(
        organs=analysis.organs,
        findings=(*working.findings, *analysis.posture.findings, *loaded.findings),
        source=volume.source,
        model=loaded.description,
        grid=volume.grid,
        working_image=working.hu,
        coverage=analysis.coverage,
        body_range=analysis.body_range,
        levels=analysis.levels,
    )


def _prepare(method: str | None, model: PathLike | None) -> None:
    """Load the networks while the scan is read."""
    CtModel.load(method, model)
    whole_body_network()
    pose_network()


@serial_blas()
def analyse(model: CtModel, volume: Volume, working: WorkingImage, organs: Sequence[str]) -> Analysis:
    """Locate ``organs`` in the ``working`` image of ``volume``."""
    calibration = model.calibration
    posture = find_posture(volume, working, must_fit=calibration.knows_bodies)
    parts = parts_of(moved_image(working, posture.matrix, volume))
    bodies = [Body.seen_in(part) for part in parts]
    wanted = list(dict.fromkeys([*organs, *(name for name in map(partner, organs) if name in model.organs)]))
    sightings = [_sightings(model, part, body, wanted) for part, body in zip(parts, bodies, strict=True)]

    results, estimates, found, back = {}, {}, [], np.linalg.inv(posture.matrix)
    for name in organs:
        seen = [part[name] for part in sightings if name in part]
        confidence = max((confidence for _, confidence in seen), default=0.0)
        if {structure(name).sex, volume.source.sex} == {"F", "M"}:
            confidence = min(confidence, OUT_OF_PLACE)
        if confidence < PRESENT:
            results[name] = OrganResult("absent", confidence)
            continue
        if posture.sides_are_doubtful and partner(name):
            confidence = SIDE_DOUBT
        estimates[name] = moved_estimate(joined([piece for piece, own in seen if own >= PRESENT]), back)
        results[name] = present_organ(name, estimates[name], confidence, calibration, working, volume.grid)
        found.append((name, estimates[name], confidence))

    heights = [body.heights(body.scan.walls[:, 2]) for body in bodies if body.is_recognised]
    coverage = Coverage(working.scanned, working.gaps, posture.upright, np.reshape(heights, (-1, 2)))
    levels = None if set(VERTEBRA_NAMES).isdisjoint(organs) else levels_of(found, coverage, volume.grid)
    return Analysis(results, estimates, levels, posture, coverage, body_range(bodies))


def _sightings(
    model: CtModel, image: Raster, body: Body, organs: list[str]
) -> dict[str, tuple[Estimate, float]]:
    """The estimates in one upright image, each with the chance that it is there."""
    estimates = model.method.estimate(image, organs)
    estimates = {name: each for name, each in estimates.items() if each.box.intersection(image.box)}
    confidences = {name: model.calibration.confidence(estimate) for name, estimate in estimates.items()}
    for name, estimate in estimates.items() if model.calibration.knows_bodies else ():
        chance, context = confidences[name], min(float(image.box.size[2]) / model.method.thin_slab, 1) ** 2
        confidences[name] = chance * context / (chance * context + 1 - chance)
        if not body.admits(name, estimate.box):
            confidences[name] = min(confidences[name], OUT_OF_PLACE)
    settle_sides(estimates, confidences)
    return {name: (estimates[name], confidence) for name, confidence in confidences.items()}
