"""Whether a fit is of a chest at all. Some candidates agree by chance in any image, a phantom's too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from organloc.core.numbers import sigmoid
from organloc.models import StoredModel
from organloc.scout.aam.texture import TextureModel, sample_texture
from organloc.scout.appearance import Appearance
from organloc.scout.boxes import inside

WALL_ERROR = 5.0  # mm
# Models of release 0.1.0 store no weights: these were fitted for its bundled one, and all used them.
RELEASED_WEIGHTS = (-3.6, -1.7, 0.16, -0.62, 8.1)


class Presence(NamedTuple):
    """The weights of a logistic model, which training fits."""

    prior: float
    second_view: float  # it brings more candidates to agree by chance, so it has to outweigh this
    per_strength: float
    per_miss: float
    per_likeness: float

    @classmethod
    def of(cls, stored: StoredModel) -> "Presence":
        return cls(*stored.metadata.get("presence", RELEASED_WEIGHTS))

    def of_view(self, evidence: np.ndarray | None) -> float:
        """The log odds that one view adds."""
        return -np.inf if evidence is None else float(evidence @ self[2:])

    def probability(self, views: Sequence[float]) -> float:
        """That the fit is right."""
        return float(sigmoid(self.prior + self.second_view * (len(views) - 1) + sum(views)))


def evidence_of(
    appearance: Appearance, model: TextureModel, landmarks: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """How strong a view's detections are, how many landmarks in it lack one, and how like a chest it looks.

    ``weights`` are those of its detections, 0 for inferred landmarks. None if there are no others.
    """
    if not weights.any():
        return None
    texture = sample_texture(appearance, model.warp, landmarks)
    seen, mean = texture[np.isfinite(texture)], model.mean[np.isfinite(texture)]
    likeness = seen @ mean / max(np.linalg.norm(seen) * np.linalg.norm(mean), 1e-6)
    misses = (inside(landmarks, appearance.field) & (weights == 0)).sum()
    return np.array([np.log1p(weights).sum(), misses, likeness])


def reaches_into(extent: np.ndarray, field: np.ndarray) -> float:
    """The probability that an organ's ``extent`` reaches into ``field``."""
    overlap = (np.minimum(extent[1], field[1]) - np.maximum(extent[0], field[0])).min()
    return float(sigmoid(overlap / WALL_ERROR))
