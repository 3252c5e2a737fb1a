"""A pair of scouts with its references: simulated from a CT, or real and marked by a user."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from organloc.core.geometry import Box
from organloc.core.scout import Scout, View
from organloc.scout.landmarks import NAMES


@dataclass(frozen=True, eq=False)
class LabelledView:
    scout: Scout
    landmarks: np.ndarray  # (21 or 13, 2) positions; NaN where unknown; may lie outside the image
    # Per organ, for simulated scouts: its shadow on the scout's pixels, and that shadow's (2, 2) extent.
    shadows: dict[str, np.ndarray] = field(default_factory=dict)
    extents: dict[str, np.ndarray] = field(default_factory=dict)  # NaN for a wall that is unknown


@dataclass(frozen=True, eq=False)
class LabelledPair:
    patient: str
    views: dict[View, LabelledView]
    simulated: bool
    boxes: dict[str, Box] = field(default_factory=dict)  # true 3D boxes; NaN for a wall that is unknown
    pristine: bool = False  # real, or from a whole chest that is uncropped and in true HU

    @classmethod
    def without_landmarks(
        cls, patient: str, scouts: Mapping[View, Scout], boxes: Mapping[str, Box] | None = None
    ) -> "LabelledPair":
        """Real scouts that nobody has marked. ``boxes`` are from the CT that followed them."""
        views = {
            view: LabelledView(scout, np.full((len(NAMES[view]), 2), np.nan))
            for view, scout in scouts.items()
        }
        return cls(patient, views, simulated=False, boxes=dict(boxes or {}))
