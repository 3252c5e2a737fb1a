"""A model for CT volumes: a method, and the calibration that turns its opinions into promises."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from organloc.core.errors import Finding
from organloc.core.numbers import sigmoid
from organloc.ct import METHODS
from organloc.ct.estimate import Estimate, Method
from organloc.models.loading import Model

CALIBRATION_KEYS = (  # as stored, in the order of the fields. Format 1 has the first four
    *("presence_weights", "presence_bias", "margin_floor", "margin_factor"),
    *("margin_scales", "error_factors", "measured", "knows_bodies", "patients"),
)
ENOUGH_PATIENTS = 8  # to calibrate on


@dataclass(frozen=True)
class Calibration:
    """Fitted on patients that the method did not train on."""

    presence_weights: list[float]  # of a logistic model of an estimate's evidence
    presence_bias: float
    margin_floor: float  # mm; a wall's scale of error is this plus its spread
    margin_factor: float  # the conformal quantile of errors, in units of that scale
    margin_scales: dict[str, float] = field(default_factory=dict)  # for structures that need more, or less
    error_factors: dict[str, float] = field(default_factory=dict)  # from the mean scale to the mean error
    measured: list[str] = field(default_factory=list)  # the structures whose maps give a fair volume
    knows_bodies: bool = False  # its scans are of people, whom the check of the body recognises
    patients: int | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Calibration:
        return cls(*(stored[key] for key in CALIBRATION_KEYS[: len(stored)]))

    def to_dict(self) -> dict[str, Any]:
        return {
            key: deepcopy(getattr(self, each.name))
            for key, each in zip(CALIBRATION_KEYS, fields(self), strict=True)
        }

    def confidence(self, estimate: Estimate) -> float:
        return float(sigmoid(estimate.evidence @ self.presence_weights + self.presence_bias))

    def margins(self, name: str, estimate: Estimate) -> np.ndarray:
        """Millimetres (2, 3) to add to each wall."""
        return self.margin_factor * self.margin_scales.get(name, 1.0) * (self.margin_floor + estimate.spread)

    def wall_errors(self, name: str, estimate: Estimate) -> np.ndarray | None:
        """Millimetres (2, 3) that each wall can be expected to be off by."""
        return (
            self.error_factors[name] * (self.margin_floor + estimate.spread)
            if name in self.error_factors
            else None
        )


class CtModel(Model):
    task, methods = "ct", METHODS
    method: Method

    def check(self) -> None:
        super().check()
        own = self.calibration
        numbers = (own.presence_bias, own.margin_floor, own.margin_factor, *own.presence_weights)
        np.array([*numbers, *own.margin_scales.values(), *own.error_factors.values()], float)

    @property
    def default_organs(self) -> tuple[str, ...]:
        """What is located when nothing is asked for."""
        return tuple(self.stored.metadata.get("default_organs", self.organs))

    @property
    def findings(self) -> tuple[Finding, ...]:
        patients = self.calibration.patients
        if patients is None or patients >= ENOUGH_PATIENTS:
            return ()
        message = (
            f"The model was calibrated on too few patients ({patients}) to know its errors, so its safe "
            f"boxes are wide. Give it {ENOUGH_PATIENTS} validation patients or more."
        )
        return (Finding("few_calibration_patients", message),)

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.from_dict(self.stored.metadata["calibration"])


load_model = CtModel.load
