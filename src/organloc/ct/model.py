"""A model for CT volumes: a method, and the calibration that turns its opinions into promises."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from organloc.ct import METHODS
from organloc.ct.estimate import Estimate, Method
from organloc.models.loading import Model

CALIBRATION_KEYS = ("presence_weights", "presence_bias", "margin_floor", "margin_factor")  # as stored


@dataclass(frozen=True)
class Calibration:
    """Fitted on patients that the method did not train on."""

    presence_weights: list[float]  # of a logistic model of an estimate's evidence
    presence_bias: float
    margin_floor: float  # mm; a wall's scale of error is this plus its spread
    margin_factor: float  # the conformal quantile of errors, in units of that scale

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(CALIBRATION_KEYS, astuple(self), strict=True))

    def confidence(self, estimate: Estimate) -> float:
        return float(
            0.5 + 0.5 * np.tanh((estimate.evidence @ self.presence_weights + self.presence_bias) / 2)
        )

    def margins(self, estimate: Estimate) -> np.ndarray:
        """Millimetres (2, 3) to add to each wall."""
        return self.margin_factor * (self.margin_floor + estimate.spread)


class CtModel(Model):
    task, methods = "ct", METHODS
    method: Method

    def check(self) -> None:
        super().check()
        np.hstack(astuple(self.calibration)).astype(float)

    @cached_property
    def calibration(self) -> Calibration:
        stored = self.stored.metadata["calibration"]
        return Calibration(*(stored[key] for key in CALIBRATION_KEYS))


load_model = CtModel.load
