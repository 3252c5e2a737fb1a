"""What the scout localizer returns, and its JSON form."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from organloc.core.names import fingerprint
from organloc.core.numbers import rounded
from organloc.core.results import OrganResults
from organloc.core.scout import ACROSS_AXIS, Scout, View
from organloc.scout.planning import Plan, off_centre


@dataclass(frozen=True)
class Landmark:
    view: View
    number: int
    name: str
    position: tuple[float, float]  # (across, z), in the plane through the centre of rotation
    pixel: tuple[float, float]  # (column, row) in the file, from 0
    inferred: bool  # placed from the other landmarks, not seen in the image

    @property
    def mm(self) -> tuple[float | None, ...]:
        """LPS x, y and z, with None for the axis that the view looks along."""
        across, z = self.position
        return (None, across, z) if ACROSS_AXIS[self.view] else (across, None, z)

    def to_dict(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "name": self.name,
            "pixel": [round(index, 2) for index in self.pixel],
            "mm": [None if mm is None else round(mm, 2) for mm in self.mm],
            "inferred": self.inferred,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoutResult(OrganResults):
    """The organs, landmarks and plans of one scout or a pair."""

    task = "scout"
    scouts: dict[View, Scout] = field(repr=False)
    # Both views are keys of these two. One that is missing, or that shows no organ, is empty.
    landmarks: dict[View, tuple[Landmark, ...]] = field(repr=False)
    outlines: dict[View, dict[str, np.ndarray]] = field(repr=False)  # closed polygons of (across, z)
    plans: dict[str, Plan | None]
    spreads: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # (2, 3) mm; NaN where unknown

    @property
    def off_centre(self) -> tuple[float, float]:
        """Millimetres from the centre of rotation to the middle of the body, in x and y; NaN if unknown."""
        return off_centre(self.organs, self.scouts)

    @property
    def fingerprint(self) -> str:
        return fingerprint(*(self.scouts[view].values for view in sorted(self.scouts)))

    def to_dict(self) -> dict[str, Any]:
        return {
            **super().to_dict(),
            "landmarks": {view: [mark.to_dict() for mark in marks] for view, marks in self.landmarks.items()},
            "outlines": {
                view: {organ: outline.astype(float).round(1).tolist() for organ, outline in outlines.items()}
                for view, outlines in self.outlines.items()
            },
            "off_centre": [rounded(mm) for mm in self.off_centre],
            "plans": {name: plan and plan.to_dict() for name, plan in self.plans.items()},
        }
