"""From the errors of held-out boxes to the margins of ``safe_box``, and to expected errors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from organloc.core.geometry import OUTWARD, SIDES
from organloc.ct.estimate import Estimate
from organloc.ct.model import ENOUGH_PATIENTS
from organloc.ct.network.views import outputs_for
from organloc.training.datasets.case import TRUST, Reference
from organloc.training.statistics import weighted_quantile

FLOOR_SHARE = 0.5  # of the median spread: even the surest wall gets some margin
POOLED_PATIENTS = 5  # from this many on, a structure's own errors count for more than those of all
HIGH_QUANTILE = 0.9
AIM = 0.975  # of the held-out boxes, for 95% at other hospitals


@dataclass(frozen=True, eq=False)
class WallErrors:
    """How far one organ reached past its estimated box."""

    patient: str
    organ: str  # all vertebrae count as one
    trust: float
    shortfall: np.ndarray  # (2, 3), mm; -inf where the scan cuts the organ
    spread: np.ndarray

    @classmethod
    def of(cls, patient: str, organ: str, estimate: Estimate, reference: Reference) -> "WallErrors":
        assert reference.box is not None
        shortfall = OUTWARD * (reference.box.walls - estimate.box.walls)
        shortfall[np.isin(SIDES, reference.cut)] = -np.inf
        return cls(patient, outputs_for([organ])[0], TRUST[reference.box_by], shortfall, estimate.spread)


@dataclass(frozen=True)
class Margins:
    floor: float
    factor: float
    scales: dict[str, float]
    error_factors: dict[str, float]  # the key "" is for structures that were never measured

    @classmethod
    def fitted(cls, errors: Sequence[WallErrors]) -> "Margins":
        """Each structure counts alike, however rare. With few patients, the margins grow."""
        errors = [error for error in errors if np.isfinite(error.shortfall).any()] or errors
        floor = max(FLOOR_SHARE * float(np.median([error.spread for error in errors])), 1.0)
        ratios = np.array([error.shortfall / (floor + error.spread) for error in errors])
        needed = ratios.max(axis=(1, 2)).clip(0.1)
        means = np.ma.masked_invalid(np.abs(ratios)).mean(axis=(1, 2)).filled(1)
        rows = defaultdict(list)
        for row, error in enumerate(errors):
            rows[error.organ].append(row)
        weights = np.array([error.trust for error in errors])
        for own in rows.values():
            weights[own] /= weights[own].sum() + POOLED_PATIENTS * TRUST["model"]

        def by_structure(statistic: Callable[[list[int] | slice], float]) -> dict[str, float]:
            found = {"": statistic(slice(None))}
            for name, own in rows.items():
                patients = len({errors[row].patient for row in own})
                found[name] = float(
                    np.average([statistic(own), found[""]], weights=[patients, POOLED_PATIENTS])
                )
            return found

        highs = by_structure(lambda own: weighted_quantile(needed[own], weights[own], HIGH_QUANTILE))
        scales = {name: high / highs[""] for name, high in highs.items()}
        factor = weighted_quantile(needed / [scales[error.organ] for error in errors], weights, AIM)
        factor *= max(ENOUGH_PATIENTS / len({error.patient for error in errors}), 1)
        return cls(
            floor,
            factor,
            scales,
            by_structure(lambda own: float(np.average(means[own], weights=weights[own]))),
        )

    def scale(self, structure: str) -> float:
        """A structure's own errors only widen its margin: a few patients rarely hold its hard cases."""
        return max(self.scales.get(structure, max(self.scales.values())), 1.0)

    def error_factor(self, structure: str) -> float:
        return self.error_factors.get(structure, self.error_factors[""])

    def of(self, error: WallErrors) -> np.ndarray:
        return self.factor * self.scale(error.organ) * (self.floor + error.spread)
