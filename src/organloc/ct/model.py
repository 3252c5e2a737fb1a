"""A model for CT volumes: a method, and the calibration that turns its opinions into promises."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from organloc.ct.estimate import Estimate, Method
from organloc.files import PathLike
from organloc.models import StoredModel
from organloc.models.loading import describe, load_once, method_of

METHODS = {"network": "organloc.ct.network:NetworkMethod", "forest": "organloc.ct.forest:ForestMethod"}


@dataclass(frozen=True)
class Calibration:
    """Fitted on patients that the method did not train on."""

    presence_weights: list[float]  # of a logistic model of an estimate's evidence
    presence_bias: float
    margin_floor: float  # mm; a wall's scale of error is this plus its spread
    margin_factor: float  # the conformal quantile of errors, in units of that scale

    def confidence(self, estimate: Estimate) -> float:
        return float(
            0.5 + 0.5 * np.tanh((estimate.evidence @ self.presence_weights + self.presence_bias) / 2)
        )

    def margins(self, estimate: Estimate) -> np.ndarray:
        """Millimetres (2, 3) to add to each wall."""
        return self.margin_factor * (self.margin_floor + estimate.spread)


@dataclass(frozen=True, eq=False)
class CtModel:
    method: Method
    organs: tuple[str, ...]
    calibration: Calibration
    description: dict[str, Any]
    trained_on: frozenset[str]  # digests of patient ids, so that an evaluation can tell them from new ones

    @classmethod
    def of(cls, stored: StoredModel) -> CtModel:
        organs = stored.metadata["organs"]
        return cls(
            method_of(stored, METHODS),
            tuple(organs),
            Calibration(**stored.metadata["calibration"]),
            {**describe(stored), "organs": organs},
            frozenset(stored.metadata["trained_on"]),
        )


def load_model(method: str | None = None, path: PathLike | None = None) -> CtModel:
    """The model at ``path``, or else the bundled one of ``method``. Each loads once per process."""
    return load_once("ct", METHODS, CtModel.of, method, path)
