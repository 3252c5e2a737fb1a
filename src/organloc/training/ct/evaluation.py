"""Measuring a CT model against a labelled data set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, stats

from organloc.core.errors import InputError
from organloc.core.geometry import OUTWARD, SIDES, Box
from organloc.core.raster import Raster
from organloc.core.structures import VERTEBRA_NAMES, group
from organloc.ct.measuring import core_hu, volume_ml
from organloc.ct.model import CtModel
from organloc.progress import track
from organloc.training.ct.levels import level_errors, level_figures
from organloc.training.ct.margins import Margins, WallErrors
from organloc.training.ct.measures import MISS, MapMeasures, analysed, map_measures, wall_distance
from organloc.training.datasets.case import Dataset, LabelledScan, Reference
from organloc.training.overlap import familiar_patients, scan_digest

GROUPS = {"the paper's six": group("paper"), "liver, kidneys, spleen": group("paper")[:4]}
FEWEST_RANKED = 10
AT_WALL = 0.01  # mm, for rounding
LABELLERS = ("people", "model")


@dataclass(frozen=True, eq=False)
class Outcome:
    """One organ of one scan. Distances are None where the reference has no such organ.

    A missed organ counts as ``MISS`` mm off.
    """

    case: str
    patient: str
    organ: str
    reference: Reference
    status: str
    wall_distance: float | None = None
    global_distance: float | None = None
    iou: float | None = None
    maps: MapMeasures | None = None
    errors: WallErrors | None = None  # None if it was missed
    expected_error: float | None = None
    is_held: bool = False  # by the model's own safe box
    volume_error: float | None = None  # a share of the mask's volume
    hu_error: float | None = None

    @property
    def true_status(self) -> str:
        return "absent" if self.reference.box is None else "truncated" if self.reference.cut else "complete"


def outcomes_of(
    model: CtModel,
    scan: LabelledScan,
    organs: tuple[str, ...],
    case: str,
    patient: str,
    *,
    maps: bool = False,
) -> list[Outcome]:
    """``organs`` are the data set's, in the order of its labels."""
    names = [name for name in scan.references if name in model.organs]
    analysis = analysed(model, scan.hu, names)
    outcomes = []
    for name, found in analysis.organs.items():
        reference = scan.references[name]
        if reference.box is None:
            outcomes.append(Outcome(case, patient, name, reference, found.status))
            continue
        estimate = analysis.estimates[name] if found.box else None
        first_box = estimate and estimate.global_box.intersection(scan.hu.box)
        mask = Raster(scan.mask(organs.index(name)), scan.hu.box) if maps and reference.mask_by else None
        outcomes.append(
            Outcome(
                case,
                patient,
                name,
                reference,
                found.status,
                wall_distance(found.box, reference) if found.box else MISS,
                wall_distance(first_box, reference) if first_box else MISS,
                found.box.iou(reference.box) if found.box else 0.0,
                map_measures(found.confidence_map, mask) if mask and mask.values.any() else None,
                WallErrors.of(patient, name, estimate, reference) if estimate else None,
                found.expected_error,
                bool(found.safe_box and _holds(found.safe_box, reference)),
                *(_measure_errors(found.confidence_map, mask, scan) if mask and not reference.cut else ()),
            )
        )
    return outcomes


def _holds(safe_box: Box, reference: Reference) -> bool:
    assert reference.box is not None
    return bool(
        ((OUTWARD * (reference.box.walls - safe_box.walls) < AT_WALL) | np.isin(SIDES, reference.cut)).all()
    )


def _measure_errors(found: Raster | None, mask: Raster, scan: LabelledScan) -> tuple[float, ...]:
    if found is None or not mask.values.any():
        return ()
    core = ndimage.binary_erosion(mask.values)
    true_hu = scan.hu.values[core if core.any() else mask.values].mean()
    return abs(volume_ml(found) / volume_ml(mask) - 1), abs(core_hu(found, scan.hu).mean() - true_hu)


def evaluate_ct(model: CtModel, dataset: Dataset) -> dict[str, Any]:
    """Every figure that ``organloc evaluate ct`` prints, for ``model`` on all cases of ``dataset``."""
    dataset = dataset.where(lambda case: case.exact_spacing)
    if not dataset.cases:
        raise InputError("There is no scan to evaluate on in this split. Try --split all.")
    if not set(dataset.organs) & set(model.organs):
        raise InputError(f"The data set labels none of the model's organs: {', '.join(model.organs)}.")
    outcomes, scans, levels = [], [], []
    for case in track(dataset.cases, "Evaluating"):
        scan = case.load()
        outcomes += outcomes_of(model, scan, dataset.organs, case.id, case.patient, maps=True)
        if case.anchored_levels and not set(VERTEBRA_NAMES).isdisjoint(model.organs):
            levels += level_errors(model, scan, dataset.organs, case.patient)
        scans.append((case.patient, scan_digest(scan.hu.values)))
    patients = {case.patient for case in dataset.cases}
    return {
        "model": model.description,
        "patients": len(patients),
        "patients_trained_on": familiar_patients(model.stored, scans),
        **summarise(outcomes),
        "levels": level_figures(levels),
    }


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Figures per organ and per group, apart for references by people and model-labelled ones."""
    boxes = {by: [o for o in outcomes if o.reference.box_by == by] for by in LABELLERS}
    masks = {by: [o for o in outcomes if o.maps and o.reference.mask_by == by] for by in LABELLERS}
    worst = sorted((o for o in outcomes if o.wall_distance), key=lambda o: -(o.wall_distance or 0))[:10]
    return {
        "boxes": {by: box_figures(chosen) for by, chosen in boxes.items()},
        "maps": {by: _by_organ(chosen, _map_row) for by, chosen in masks.items()},
        "safe_box": {by: _coverage(outcomes, chosen) for by, chosen in boxes.items()},
        "ranking": {by: _ranking(chosen) for by, chosen in boxes.items()},
        "worst": [
            {
                "case": o.case,
                "organ": o.organ,
                "by": o.reference.box_by,
                "status": o.status,
                "mm": o.wall_distance,
            }
            for o in worst
        ],
    }


def box_figures(outcomes: Sequence[Outcome]) -> dict[str, dict[str, float]]:
    return _by_organ(outcomes, _box_row)


def _box_row(outcomes: Sequence[Outcome]) -> dict[str, float]:
    present = [o for o in outcomes if o.reference.box is not None]
    counts = {
        "count": len(present),
        "patients": len({o.patient for o in present}),
        "missed": sum(o.status == "absent" for o in present),
        "invented": sum(o.status != "absent" for o in outcomes if o.reference.box is None),
    }
    if not present:
        return dict(counts)
    distances = [o.wall_distance for o in present]
    return {
        **counts,
        **_statistics(distances),
        "global_mean": _statistics(o.global_distance for o in present)["mean"],
        "iou": _statistics(o.iou for o in present)["mean"],
        "held": _statistics(o.is_held for o in present)["mean"],
    }


def _map_row(outcomes: Sequence[Outcome]) -> dict[str, float]:
    maps = [o.maps for o in outcomes if o.maps]
    return {
        "count": len(maps),
        **_statistics(m.contour_distance for m in maps),
        "sensitivity": _statistics(m.sensitivity for m in maps)["mean"],
        "precision": _statistics(m.precision for m in maps)["mean"],
        **{
            key: _statistics(errors)["mean"]
            for key in ("volume_error", "hu_error")
            if (errors := [getattr(o, key) for o in outcomes if getattr(o, key) is not None])
        },
    }


def _ranking(outcomes: Sequence[Outcome]) -> dict[str, float] | None:
    """How well the expected errors rank the real ones."""
    pairs = [(o.expected_error, o.wall_distance) for o in outcomes if o.expected_error and o.wall_distance]
    if len(pairs) < FEWEST_RANKED:
        return None
    expected, real = np.array(pairs).T
    worst = real >= np.quantile(real, 0.9)
    return {
        "count": len(pairs),
        "expected": float(expected.mean()),
        "real": float(real.mean()),
        "correlation": float(stats.spearmanr(expected, real)[0]),
        "worst_found": float((expected >= np.quantile(expected, 0.8))[worst].mean()),
    }


def _statistics(values: Iterable[float | None]) -> dict[str, float]:
    numbers = np.array(list(values), float)
    return {
        "mean": float(numbers.mean()),
        "deviation": float(numbers.std()),
        "median": float(np.median(numbers)),
    }


def _by_organ(
    outcomes: Sequence[Outcome], row_of: Callable[[Sequence[Outcome]], dict[str, float]]
) -> dict[str, dict[str, float]]:
    """A row per organ, then per group. A group counts together, and averages its organs' figures."""
    organs = list(dict.fromkeys(o.organ for o in outcomes))
    rows = {organ: row_of([o for o in outcomes if o.organ == organ]) for organ in organs}
    measured = [organ for organ in organs if "mean" in rows[organ]]
    for title, members in {**GROUPS, "all organs": measured}.items():
        if members and set(members) <= set(measured):
            together = row_of([o for o in outcomes if o.organ in members])
            rows[title] = {
                key: value
                if isinstance(value, int)
                else float(np.mean([rows[organ][key] for organ in members if key in rows[organ]]))
                for key, value in together.items()
            }
    return rows


def _coverage(everything: Sequence[Outcome], scored: Sequence[Outcome]) -> dict[str, Any] | None:
    """How often margins that were calibrated on the other patients hold the whole organ."""
    errors = [o.errors for o in everything if o.errors]
    held: dict[str, list[bool]] = {}
    margins: list[float] = []
    for patient in {o.patient for o in scored}:
        others = [error for error in errors if error.patient != patient]
        if not others:
            return None
        fitted = Margins.fitted(others)
        for outcome in scored:
            if outcome.patient != patient or outcome.reference.box is None:
                continue
            own, holds = outcome.errors, False
            if own is not None:
                margin = fitted.of(own)
                margins += margin[np.isfinite(own.shortfall)].tolist()
                holds = bool((own.shortfall <= margin).all())
            held.setdefault(outcome.organ, []).append(holds)
    if not margins:
        return None
    return {
        "count": sum(map(len, held.values())),
        "coverage": float(np.mean([np.mean(flags) for flags in held.values()])),
        "pooled_coverage": float(np.concatenate(list(held.values())).mean()),
        "median_margin": float(np.median(margins)),
        "by_organ": {
            organ: {"count": len(flags), "coverage": float(np.mean(flags))} for organ, flags in held.items()
        },
    }
