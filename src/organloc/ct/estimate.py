"""What a method hands to the localizer, which turns it into statuses and margins alike for both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from organloc.core.geometry import Box
from organloc.core.raster import Raster


@dataclass(frozen=True, eq=False)
class Estimate:
    """A method's opinion of one organ."""

    box: Box  # after the local step; reaches or passes the edge of a scan that cuts the organ
    global_box: Box  # after the global step
    spread: np.ndarray  # (2, 3), mm: how unsure each wall is
    confidence_map: Raster  # float32, 0 to 1
    evidence: np.ndarray  # a few numbers from which a calibrated logistic model tells if the organ is there
    centre: np.ndarray | None = None  # of a vertebra's body
    naming: float = 1.0  # the chance that it is this structure, and not its neighbour in a row


class Method(Protocol):
    """Built from a ``StoredModel``, whose metadata lists its ``organs``."""

    thin_slab: float  # mm; in a shorter scan, bowel can pass for an organ, so the odds of each are lowered

    def estimate(self, image: Raster, organs: Sequence[str]) -> dict[str, Estimate]:
        """Look for ``organs`` in a working image. Those with no trace in it are left out."""
        ...
