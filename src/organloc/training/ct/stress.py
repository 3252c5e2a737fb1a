"""How a CT model holds up on harder scans than a data set has."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from organloc.core.raster import Raster
from organloc.ct.localizer import analyse
from organloc.ct.model import CtModel
from organloc.progress import track
from organloc.training.ct import variants
from organloc.training.ct.evaluation import LABELLERS, Outcome, box_figures, outcomes_of
from organloc.training.datasets.case import Case, Dataset, LabelledScan

RANDOM_CUTS = 8
NARROW_FIELD = 220.0  # mm
BLOOD_POOL, UNENHANCED_BLOOD = "heart", 70  # HU
FLIPS = ((), (2,), (1,), (0, 2), (0, 1))  # upright; upside down and back to front, mirrored and turned


def stress_test(model: CtModel, dataset: Dataset, *, seed: int = 0) -> dict[str, Any]:
    """Wall distances by kind of scan, statuses on cut and painted scans, and flips found."""
    rng = np.random.default_rng(seed)
    organs = dataset.organs
    conditions: dict[str, list[Outcome]] = defaultdict(list)
    rates: dict[str, list[bool]] = defaultdict(list)
    for case in track(dataset.where(lambda case: case.exact_spacing).cases, "Stress tests"):
        scan = case.load()
        for names, variant in _conditions(case, scan, organs):
            outcomes = outcomes_of(model, variant, organs, case.id, case.patient)
            for name in names:
                conditions[name] += outcomes
        for _ in range(RANDOM_CUTS):
            for o in outcomes_of(
                model, variants.cut_at_random(scan, organs, rng), organs, case.id, case.patient
            ):
                rates[f"status on random cuts, {scan.references[o.organ].box_by}"].append(
                    o.status == o.true_status
                )
        for name in variants.removable_organs(scan, organs):
            if name in model.organs:
                painted = variants.painted_out(scan, name, organs, rng).hu
                status = analyse(model, painted, painted.grid, [name]).organs[name].status
                rates["painted-out organ absent"].append(status == "absent")
        for axes in FLIPS:
            flipped = Raster(np.flip(scan.hu.values, axes), scan.hu.box)
            found = analyse(model, flipped, flipped.grid, model.organs[:1]).mirrored_axes
            rates["flip named" if axes else "upright left alone"].append(found == axes)
    return {
        "conditions": {
            name: {by: box_figures([o for o in outcomes if o.reference.box_by == by]) for by in LABELLERS}
            for name, outcomes in conditions.items()
        },
        "rates": {
            name: {"count": len(flags), "share": float(np.mean(flags))}
            for name, flags in sorted(rates.items())
        },
    }


def _conditions(
    case: Case, scan: LabelledScan, organs: tuple[str, ...]
) -> Iterator[tuple[list[str], LabelledScan]]:
    names = ["as given", "true HU" if case.hu_window is None else "clipped HU"]
    heart = scan.hu.values[scan.mask(organs.index(BLOOD_POOL))] if BLOOD_POOL in organs else []
    if len(heart) and np.median(heart) < UNENHANCED_BLOOD:
        names.append("unenhanced")
    yield names, scan
    for thickness in (5, 8):
        yield [f"{thickness} mm slices"], variants.thickened(scan, thickness)
    yield [f"{NARROW_FIELD:.0f} mm field of view"], variants.narrowed(scan, organs, NARROW_FIELD)
