"""What a scout method hands to the localizer, which makes boxes, statuses and plans alike for both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from organloc.core.scout import Scout, View


@dataclass(frozen=True, eq=False)
class ViewEstimate:
    """A method's opinion of one view. Positions are ``(across, z)``, as ``Scout`` defines them."""

    landmarks: np.ndarray  # (21 or 13, 2), in the order of their numbers; may lie outside the image
    detected: np.ndarray  # per landmark: seen in the image, rather than inferred from the others
    outlines: dict[str, np.ndarray]  # per organ with any trace in this view, a closed polygon (n, 2)
    extents: dict[str, np.ndarray]  # for the same organs, (2, 2): the low position, then the high one
    confidence: dict[str, float]  # for the same organs, the probability that the view shows some of it
    # For the same organs, if the method can tell: (2, 2) mm that each wall of the extent may well be off by
    spreads: dict[str, np.ndarray] = field(default_factory=dict)
    # If the method can tell: the log odds that the view is flipped from side to side, and upside down
    flips: tuple[float, ...] = ()


class ScoutMethod(Protocol):
    """Built from a ``StoredModel``."""

    def estimate(self, scouts: Mapping[View, Scout]) -> dict[View, ViewEstimate]:
        """Analyse one view or both. A view with no trace of any organ may be left out."""
        ...
