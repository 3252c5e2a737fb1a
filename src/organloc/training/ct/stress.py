"""How a CT model holds up on harder scans than a data set has."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from organloc.core.raster import Raster
from organloc.ct.frames import moved_box, moved_raster
from organloc.ct.model import CtModel
from organloc.progress import track
from organloc.training.ct import variants
from organloc.training.ct.evaluation import LABELLERS, MISS, Outcome, box_figures, outcomes_of
from organloc.training.ct.measures import analysed
from organloc.training.ct.phantoms import ABSENT
from organloc.training.datasets.case import Case, Dataset, LabelledScan

RANDOM_CUTS = 8
NARROW_FIELD = 220.0  # mm
BLOOD_POOL, UNENHANCED_BLOOD = "heart", 70  # HU
FEWEST_ORGANS = 2  # of a scan that is turned
QUARTER_TURN = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
POSES = {"on the left side": QUARTER_TURN, "on the right side": QUARTER_TURN.T}
POSES |= {f"{size} of its size": size * np.eye(3) for size in (0.4, 0.7, 1.4)}
FLIPS = ((), (2,), (1,), (0, 2), (0, 1))  # upright; upside down and back to front, mirrored and turned


def stress_test(model: CtModel, dataset: Dataset, *, seed: int = 0) -> dict[str, Any]:
    """Wall distances by kind of scan, statuses on cut and painted scans, and flips found."""
    rng = np.random.default_rng(seed)
    organs = dataset.organs
    conditions: dict[str, list[Outcome]] = defaultdict(list)
    rates: dict[str, list[bool]] = defaultdict(list)
    poses: dict[str, list[float]] = defaultdict(list)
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
                status = analysed(model, painted, [name]).organs[name].status
                rates["painted-out organ absent"].append(status == "absent")
        if sum(bool(scan.references.get(name, ABSENT).box) for name in model.default_organs) < FEWEST_ORGANS:
            continue
        for axes in FLIPS:
            flipped = Raster(np.flip(scan.hu.values, axes), scan.hu.box)
            turn = analysed(model, flipped, model.organs[:1]).posture.turn
            is_right = np.array_equal(turn, np.diag(np.where(np.isin(range(3), axes), -1, 1)))
            rates["flip named" if axes else "upright left alone"].append(is_right)
        for name, distance in _pose_distances(model, scan):
            poses[name].append(distance)
    return {
        "conditions": {
            name: {by: box_figures([o for o in outcomes if o.reference.box_by == by]) for by in LABELLERS}
            for name, outcomes in conditions.items()
        },
        "poses": {name: {"count": len(mm), "mean": float(np.mean(mm))} for name, mm in poses.items()},
        "rates": {
            name: {"count": len(flags), "share": float(np.mean(flags))}
            for name, flags in sorted(rates.items())
        },
    }


def _pose_distances(model: CtModel, scan: LabelledScan) -> Iterator[tuple[str, float]]:
    """How far each box moves, in the adult's millimetres, when the patient is turned or of another size."""
    names = model.default_organs
    upright = analysed(model, scan.hu, names).organs
    for pose, matrix in POSES.items():
        found = analysed(model, moved_raster(scan.hu, matrix, fill=0), names).organs
        for name in names:
            if first := upright[name].box:
                box = found[name].box
                yield (
                    pose,
                    np.abs(moved_box(box, np.linalg.inv(matrix)).walls - first.walls).mean() if box else MISS,
                )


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
