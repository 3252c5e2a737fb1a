"""Fitting presence probabilities and conformal margins on patients that a method never trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.errors import InputError
from organloc.core.geometry import OUTWARD, SIDES
from organloc.ct.estimate import Estimate, Method
from organloc.ct.model import Calibration
from organloc.progress import track
from organloc.training.ct import variants
from organloc.training.ct.phantoms import phantom
from organloc.training.datasets.case import Dataset, LabelledScan, Reference
from organloc.training.statistics import conformal_bound, logistic_fit

FLOOR_SHARE = 0.25  # of the median spread: even the surest wall gets some margin
CUTS_PER_SCAN = 3
MOST_SCANS = 100
ENOUGH_BY_PEOPLE = 40  # boxes; with fewer, model-labelled ones set the margins too


@dataclass(frozen=True, eq=False)
class WallErrors:
    """How far one organ reached past its estimated box."""

    patient: str
    organ: str
    by_people: bool
    shortfall: np.ndarray  # (2, 3), mm; -inf where the scan cuts the organ
    spread: np.ndarray

    @classmethod
    def of(cls, patient: str, organ: str, estimate: Estimate, reference: Reference) -> "WallErrors":
        assert reference.box is not None
        shortfall = OUTWARD * (reference.box.walls - estimate.box.walls)
        shortfall[np.isin(SIDES, reference.cut)] = -np.inf
        return cls(patient, organ, reference.box_by == "people", shortfall, estimate.spread)


def calibrate(method: Method, held_out: Dataset, *, seed: int = 0) -> Calibration:
    rng = np.random.default_rng(seed)
    evidence, present, errors = [], [], []
    cases = [held_out.cases[index] for index in rng.permutation(len(held_out.cases))[:MOST_SCANS]]
    for case in track(cases, "Calibrating"):
        original = case.load()
        for scan, names in _with_negatives(original, held_out.organs, rng):
            for name, estimate in method.estimate(scan.hu, names).items():
                reference = scan.references[name]
                evidence.append(estimate.evidence)
                present.append(reference.box is not None)
                if scan is original and reference.box is not None:
                    errors.append(WallErrors.of(case.patient, name, estimate, reference))
    if not errors:
        raise InputError(
            "The model found no organ in the validation scans. Train for longer, or on more scans."
        )
    *weights, bias = logistic_fit(np.array(evidence), np.array(present)).tolist()
    return Calibration(weights, bias, *conformal_margins(errors))


def conformal_margins(errors: Sequence[WallErrors]) -> tuple[float, float]:
    """The floor and factor of ``Calibration``, pooled over organs, for a box to hold ``COVERAGE`` of them."""
    by_people = [error for error in errors if error.by_people]
    errors = by_people if len(by_people) >= ENOUGH_BY_PEOPLE else errors
    floor = max(FLOOR_SHARE * float(np.median([error.spread for error in errors])), 1.0)
    return floor, conformal_bound(
        max((error.shortfall / (floor + error.spread)).max(), 0) for error in errors
    )


def _with_negatives(
    scan: LabelledScan, organs: tuple[str, ...], rng: np.random.Generator
) -> Iterator[tuple[LabelledScan, list[str]]]:
    """``scan``, and scans that lack some of its organs, each with the organs to look for."""
    labelled = list(scan.references)
    yield scan, labelled
    for _ in range(CUTS_PER_SCAN):
        yield variants.cut_at_random(scan, organs, rng), labelled
    for slab in variants.ends_of(scan, organs, rng):
        yield slab, labelled
    for name in rng.permutation(variants.removable_organs(scan, organs))[:2].tolist():
        yield variants.painted_out(scan, name, organs, rng), [name]
    yield phantom(organs, rng), labelled
